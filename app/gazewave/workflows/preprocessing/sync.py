"""Measure the time lag between the EEG and gaze of one or two files."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gazewave.analysis.sync.align import AlignmentMethod, align_files
from gazewave.analysis.sync.clocks import unify_clocks
from gazewave.analysis.sync.lag import measure_lag
from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.lag import Lag
from gazewave.core.signals import Correction, Signals
from gazewave.core.stream_selection import select_stream
from gazewave.formats.registry import read_signals
from gazewave.study.sourcedata.imported import ImportMetadata
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._output_paths import validate_output_file

_PLOT_SUFFIXES = (".png", ".pdf", ".svg")


class SyncResult(NamedTuple):
    """The lag that remains after `alignment`, which is empty for streams on one clock."""

    lag: Lag
    alignment: tuple[Correction, ...]
    simulated: bool
    warnings: tuple[str, ...]
    # How much later the gaze's original timestamps are than the EEG's: alignment and lag together.
    offset_s: float | None = None

    @property
    def lag_is_residual(self) -> bool:
        """Whether `alignment` was fitted to the same saccades, so that `lag` is near zero."""
        return any(correction.method == "signals" for correction in self.alignment)

    def as_json(self) -> dict[str, Any]:
        """Return the result as `gazewave sync --json` prints it."""
        return self.lag.model_dump() | {
            "offset_s": self.offset_s,
            "lag_is_residual": self.lag_is_residual,
            "alignment": [correction.model_dump() for correction in self.alignment],
            "simulated": self.simulated,
            "warnings": self.warnings,
        }

    @property
    def summary(self) -> str:
        """The offset and the lag as sentences. A residual lag is omitted."""
        if not self.alignment or self.offset_s is None:
            return self.lag.text
        direction = "earlier" if self.offset_s < 0 else "later"
        total = (
            f"Before alignment, gaze timestamps are {abs(self.offset_s):.4f} s {direction} than EEG"
        )
        if not self.lag_is_residual:
            return f"{total}. After alignment: {self.lag.text}"
        if self.lag.drift_ppm is None:
            return f"{total}."
        drift_ppm = self.lag.drift_ppm - sum(correction.drift_ppm for correction in self.alignment)
        uncertainty_ppm = self.lag.drift_uncertainty_ppm
        return f"{total}, with a drift of {drift_ppm:+z.0f} ± {uncertainty_ppm:.0f} ppm."

    @property
    def text(self) -> str:
        """The alignment, the summary and the warnings, one per line."""
        lines = ["These signals are simulated."] if self.simulated else []
        lines += [correction.text for correction in self.alignment]
        lines += [self.summary, *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n".join(lines)


def measure_sync(
    file: PathOrStudy,
    second_file: PathOrStudy | None = None,
    by: AlignmentMethod = "auto",
    plot: PathOrStudy | None = None,
    overwrite: bool = False,
    eeg_stream: str = "",
    gaze_stream: str = "",
) -> SyncResult:
    """Measure the lag and drift between EEG and gaze, from the saccades that both contain.

    Two files are aligned first, and so are streams of one file that are on different clocks.

    Parameters
    ----------
    file : path-like
        A file with EEG, gaze or both.
    second_file : path-like, optional
        A file with the other signal. The order of the two files does not matter.
    by : str
        The alignment method, with the choices of the import setting `align`.
    plot : path-like, optional
        A PNG, PDF or SVG file for a figure of the lag over time.
    overwrite : bool
        Whether to replace an existing `plot`.
    eeg_stream : str
        The name of the EEG stream. The default is the one with the most samples.
    gaze_stream : str
        The name of the gaze stream, with the same default.

    Returns
    -------
    SyncResult
        `lag.lag_ms` is positive if gaze timestamps are later than EEG timestamps after alignment,
        and None if it cannot be estimated. `offset_s` includes the alignment.

    Raises
    ------
    GazewaveError
        If a file is unreadable, the files cannot be aligned, or `plot` is invalid or exists.
    """
    if plot is not None and resolve_path(plot).suffix.lower() not in _PLOT_SUFFIXES:
        raise GazewaveError(f"{plot} is no name for a plot. End it in .png, .pdf or .svg.")
    paths = [resolve_path(name) for name in (file, second_file) if name is not None]
    files = [read_signals(path) for path in paths]
    if second_file is None and by != "auto" and not files[0].clocks:
        raise GazewaveError(f"Aligning by {by} takes a second file beside {file}.")
    if plot is not None:
        companions = [path for signals in files for path in signals.companions]
        validate_output_file(resolve_path(plot), overwrite, [*paths, *companions])
    settings = ImportMetadata.validate_values(
        {"align": by, "eeg_stream": eeg_stream, "gaze_stream": gaze_stream}, "The options"
    )
    missing_kinds = [
        kind for kind in ("EEG", "gaze") if not any(getattr(s, kind.lower()) for s in files)
    ]
    if missing_kinds:
        names = " or ".join(path.name for path in paths)
        result = SyncResult(
            Lag(reason=f"there is no {' and no '.join(missing_kinds)} in {names}."),
            alignment=(),
            simulated=any(signals.simulated for signals in files),
            warnings=tuple(warning for signals in files for warning in signals.warnings),
        )
    else:
        try:
            result = _measure_files(files, settings)
        except GazewaveError as error:
            raise GazewaveError(f"{' and '.join(map(str, paths))}: {error}") from None
    if plot is not None:
        _save_plot(result, resolve_path(plot))
    return result


def _measure_files(files: list[Signals], settings: ImportMetadata) -> SyncResult:
    """Measure one or two `files`, which have EEG and gaze between them."""
    if not (files[0].eeg and files[-1].gaze):
        files = files[::-1]
    reader_corrections = {c for gaze in files[-1].gaze for c in gaze.corrections}
    files = [unify_clocks(signals, settings) for signals in files]
    eeg_file = files[0]
    gaze_file = files[-1]
    warnings = [warning for signals in files for warning in signals.warnings]
    simulated = any(signals.simulated for signals in files)
    if not gaze_file.gaze:
        lag = Lag(reason="they are on different clocks, and could not be aligned.")
        return SyncResult(lag, (), simulated, tuple(warnings))
    eeg = select_stream(eeg_file.eeg, settings.eeg_stream, "eeg", warnings)
    gaze = select_stream(gaze_file.gaze, settings.gaze_stream, "gaze", warnings)
    if len(files) > 1:
        selection = replace(eeg_file, eeg=(eeg,)), replace(gaze_file, gaze=(gaze,))
        for correction in align_files(*selection, settings.align):
            gaze = gaze.apply_correction(correction)
    alignment = tuple(c for c in gaze.corrections if c not in reader_corrections)
    lag = measure_lag(eeg, gaze)
    warnings = [warning for warning in warnings if warning not in {c.text for c in alignment}]
    offset_s = _compute_offset_s(lag, alignment, float(eeg.time_s[[0, -1]].mean()))
    return SyncResult(lag, alignment, simulated, tuple(warnings), offset_s)


def _compute_offset_s(lag: Lag, alignment: Sequence[Correction], middle_s: float) -> float | None:
    """Return gaze's original timestamp minus the EEG's, at `lag.at_s` or else at `middle_s`."""
    if lag.lag_ms is None and not alignment:
        return None
    eeg_time_s = middle_s if lag.at_s is None else lag.at_s
    gaze_time_s = eeg_time_s + (lag.lag_ms or 0.0) / 1000
    for correction in reversed(alignment):
        elapsed_s = gaze_time_s - correction.offset_s - correction.at_s
        gaze_time_s = correction.at_s + elapsed_s / (1 + 1e-6 * correction.drift_ppm)
    return round(gaze_time_s - eeg_time_s, 5)


def _save_plot(result: SyncResult, path: Path) -> None:
    from gazewave.reports.sync_figure import plot_sync

    title = result.summary
    if result.lag_is_residual:
        title += " The points are the residuals after alignment."
    figure = plot_sync(result.lag, title)
    content = io.BytesIO()
    if result.simulated:
        figure.suptitle("Simulated", fontweight="bold")
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    write_atomically(path, content.getvalue())
