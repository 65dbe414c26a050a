"""Monitor free disk space, and reserve enough to end a session cleanly when the disk fills."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gazewave.core.files import write_atomically
from gazewave.core.stream import StreamHeader
from gazewave.session.status import SessionEnded, SessionState

_RESERVE_BYTES = 8_000_000
_MIN_FREE_BYTES = 1_000_000
# The warning appears this long before the disk is expected to be full.
_WARNING_LEAD_S = 300


def compute_bytes_per_s(headers: Iterable[StreamHeader]) -> float:
    """Return the rate at which streams with these `headers` fill an XDF file."""
    return sum(header.rate_hz * header.xdf_sample_dtype.itemsize for header in headers)


class DiskSpaceMonitor:
    """The free space and the reserve file of the disk that contains the study."""

    def __init__(self, scratch_directory: Path) -> None:
        self._directory = scratch_directory
        self.reserve_path = scratch_directory / "reserve"

    @property
    def free_bytes(self) -> int:
        """The free space on the disk."""
        return shutil.disk_usage(self._directory).free

    @property
    def disk_full_error(self) -> SessionEnded:
        """The exception that ends the session because the disk is full."""
        return SessionEnded(SessionState.FAILED, "The disk is full, so the session was stopped.")

    def create_reserve(self) -> None:
        """Write the reserve file."""
        # Random bytes, because some file systems compress zeros.
        write_atomically(self.reserve_path, os.urandom(_RESERVE_BYTES))

    def release_reserve(self) -> None:
        """Delete the reserve file."""
        self.reserve_path.unlink(missing_ok=True)

    def check_free_space(self, rate_bytes_per_s: float) -> str:
        """Return a warning if the disk will soon fill at `rate_bytes_per_s`, and otherwise "".

        Raises `SessionEnded` once it is full.
        """
        if (free_bytes := self.free_bytes) < _MIN_FREE_BYTES:
            raise self.disk_full_error
        if free_bytes > _WARNING_LEAD_S * rate_bytes_per_s:
            return ""
        return f"The disk will be full within {_WARNING_LEAD_S // 60} minutes. Free some space now."
