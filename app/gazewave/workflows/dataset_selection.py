"""Select among a study's datasets. Each dataset is either all real or all simulated."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gazewave.core.errors import GazewaveError


class _DatasetTrial(Protocol):
    @property
    def simulated(self) -> bool: ...


type Datasets = Mapping[str, Sequence[_DatasetTrial]]


def match_datasets(datasets: Datasets, name: str | None, simulated: bool, root: Path) -> list[str]:
    """Return the names of the `datasets` that a request matches, which is at least one.

    A `name` matches that dataset alone, in any letter case. Without it, the real datasets match,
    or the simulated ones if `simulated` is set or none is real. `root` is the study's directory,
    for error messages.
    """
    if name is not None:
        if (normalized_name := name.strip().lower()) not in datasets:
            available = ", ".join(datasets) or "none"
            raise GazewaveError(f"{root} has no data named {name!r}. It has {available}.")
        return [normalized_name]
    real_names = [key for key, trials in datasets.items() if not trials[0].simulated]
    if real_names and not simulated:
        return real_names
    if simulated_names := [key for key in datasets if key not in real_names]:
        return simulated_names
    raise GazewaveError(f"{root} has no simulated data." if datasets else f"{root} has no data.")


def select_dataset(
    datasets: Datasets,
    name: str | None,
    simulated: bool,
    default: Callable[[list[str]], str],
    root: Path,
) -> str:
    """Return the name of one of `datasets`.

    Without a `name`, `default` receives the result of `match_datasets`. It returns one of those
    names, or raises `GazewaveError` if the user has to choose.
    """
    matches = match_datasets(datasets, name, simulated, root)
    return default(matches) if name is None else matches[0]
