"""The input and the output of an exporter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gazewave.core.progress import Progress
from gazewave.study.layout import Study
from gazewave.workflows.export.consent import ConsentFilter

ALL_SIMULATED_NOTE = "All of it is simulated."
SIMULATED_EXCLUDED_NOTE = (
    "Simulated data is not in it. Choose “Simulated data instead of real” (--simulated) for that."
)


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    """The validated arguments of one export.

    Attributes
    ----------
    study : Study
        The study to export.
    path : Path
        The output file or directory, which may be written.
    dataset_name : str or None
        The dataset that the caller selected, as entered.
    simulated : bool
        Whether the caller asked for the simulated data and not the real data.
    consent : ConsentFilter
        Selects the participants that the output may contain.
    progress : callable
        Called with each `Step`.
    """

    study: Study
    path: Path
    dataset_name: str | None
    simulated: bool
    consent: ConsentFilter
    progress: Progress

    @property
    def file_format(self) -> str:
        """The suffix of `path` in lower case, without its dot."""
        return self.path.suffix.lower()[1:]


@dataclass(frozen=True, kw_only=True)
class ReplayRequest(ExportRequest):
    """The arguments of a replay export. `export_replay` documents the added fields."""

    # None selects the default runs, and an empty sequence selects none.
    run_directories: Sequence[Path] | None = None
    participant: str | int | None = None
    trial: str | int | None = None
    others: Sequence[str | int] = ()
    sample: int = 1
    overlaid: bool = False
    heat: str | None = None
    belief: str | None = None
    eeg: bool = True
    channel: str | None = None
    speed: float = 1.0
    at_s: float | None = None
    duration_s: float | None = None
    agent_episode: int | None = None


class ExportOutput(NamedTuple):
    """What an exporter wrote.

    Attributes
    ----------
    participant_keys : set of str
        The provenance key of each participant in the output, by which a withdrawal lists it.
    notes : list of str
        Sentences for the user on what the output contains and excludes.
    """

    participant_keys: set[str]
    notes: list[str]
