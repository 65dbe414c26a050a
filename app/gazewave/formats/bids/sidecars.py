"""Find the metadata files that apply to a BIDS data file, by the inheritance principle.

mne-bids returns only the nearest sidecar and requires a complete dataset, whereas BIDS merges the
sidecars of every level and labs also import single files.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json

# The data type, session and subject directories.
_MAX_DEPTH = 3
_FILE_NAME = re.compile(r"((?:[a-z]+-[^_.]+_)*)([a-z0-9]+)(\..+)")


class BidsName(NamedTuple):
    """The parts of a BIDS file name, in lower case."""

    entities: dict[str, str]
    suffix: str
    extension: str


def parse_bids_name(path: Path) -> BidsName | None:
    """Return the entities, suffix and extension of `path`, or None if it has no BIDS name."""
    if not (match := _FILE_NAME.fullmatch(path.name.lower())):
        return None
    entities = dict(entity.split("-", 1) for entity in match[1].split("_")[:-1])
    if "run" in entities:
        entities["run"] = entities["run"].lstrip("0")
    return BidsName(entities, match[2], match[3])


def get_run_entities(path: Path) -> dict[str, str]:
    """Return the entities that `path` shares with the other files of its run.

    The result is empty unless `path` has a BIDS name with a subject.
    """
    name = parse_bids_name(path)
    if not name or "sub" not in name.entities:
        return {}
    return {key: value for key, value in name.entities.items() if key not in ("recording", "split")}


def find_dataset_root(path: Path) -> Path | None:
    """Return the parent of the subject directory that contains `path`, if there is one."""
    subject = get_run_entities(path).get("sub")
    for directory in Path(os.path.abspath(path)).parents[:_MAX_DEPTH]:  # noqa: PTH100
        if subject and directory.name.lower() == f"sub-{subject}":
            return directory.parent
    return None


def find_sidecars(path: Path, suffix: str, extension: str) -> list[Path]:
    """Return the files with `suffix` and `extension` that apply to `path`, most specific last."""
    if not (data_name := parse_bids_name(path)) or not get_run_entities(path):
        return []
    # Symbolic links are not resolved: DataLad's point into a store that has no sidecars.
    ancestors = Path(os.path.abspath(path)).parents  # noqa: PTH100
    root = find_dataset_root(path) or ancestors[0]
    sidecars = []
    for directory in reversed(ancestors[: ancestors.index(root) + 1]):
        matches = [
            (len(name.entities), candidate)
            for candidate in directory.iterdir()
            if (name := parse_bids_name(candidate))
            and (name.suffix, name.extension) == (suffix, extension)
            and name.entities.items() <= data_name.entities.items()
        ]
        sidecars += [candidate for _, candidate in sorted(matches)]
    return sidecars


def merge_metadata(sidecars: list[Path]) -> dict[str, Any]:
    """Return the keys of the JSON files `sidecars`, with later files overriding earlier ones."""
    metadata: dict[str, Any] = {}
    for sidecar in sidecars:
        if not isinstance(values := read_json(sidecar), dict):
            raise GazewaveError(f"{sidecar} is not a JSON object, which a BIDS sidecar must be.")
        metadata |= values
    return metadata
