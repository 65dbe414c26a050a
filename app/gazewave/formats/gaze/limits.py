"""Size limits for gaze files, and the warning for a truncated one."""

from pathlib import Path

from gazewave.core.errors import GazewaveError

# An hour of both eyes at 1,000 Hz takes 0.22 GB as ASC, and at most 0.18 GB as EDF.
MAX_TEXT_BYTES = 4 * 10**9
MAX_EDF_BYTES = 2 * 10**9
TRUNCATION_WARNING = "The file is truncated. Everything before its incomplete end was read."


def check_file_size(path: Path, size_bytes: int, max_bytes: int) -> None:
    """Raise `GazewaveError` if `size_bytes`, the content size of `path`, exceeds `max_bytes`."""
    if size_bytes > max_bytes:
        raise GazewaveError(
            f"{path} contains more than {max_bytes / 1e9:g} GB, the size limit for "
            "this format. Export it in parts."
        )
