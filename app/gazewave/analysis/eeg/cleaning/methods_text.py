"""Text that describes EEG cleaning: warnings for the user, and a methods paragraph."""

from collections import Counter
from collections.abc import Mapping, Sequence

import mne
import numpy as np

from gazewave.analysis.eeg.cleaning.blink_gating import CROSSOVER_HZ
from gazewave.analysis.eeg.cleaning.reference_signals import ReferenceSignal
from gazewave.core.eeg_findings import ChannelFinding, ComponentFinding, ComponentOverride
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_list
from gazewave.core.signals import Eeg
from gazewave.study.settings.eeg import EegSettings

_MAX_MEDIAN_UV = 100
_MIN_MEDIAN_UV = 0.1
BLINK_GATING_TEXT = (
    f"Above {CROSSOVER_HZ:g} Hz, blink components were subtracted only during eye movements."
)


def format_band(low_hz: float, high_hz: float | None) -> str:
    """Describe the pass band from `low_hz` to `high_hz`, where an edge of 0 or None is absent."""
    if low_hz and high_hz:
        return f"from {low_hz:g} to {high_hz:g} Hz"
    if low_hz:
        return f"above {low_hz:g} Hz"
    return f"below {high_hz:g} Hz" if high_hz else "at no frequency"


class CleaningLog:
    """Collects the sentences of a methods paragraph in `steps`, and warnings in `notes`."""

    def __init__(self, settings: EegSettings) -> None:
        self._settings = settings
        self._has_fitted = False
        self.notes: list[str] = []
        self.steps: list[str] = []

    def log_sampling_rate(self, nominal_hz: float, measured_hz: float) -> None:
        """Warn if the file's `nominal_hz` was replaced by `measured_hz`."""
        if nominal_hz != measured_hz:
            self.notes.append(
                f"The EEG's nominal rate is {nominal_hz:g} Hz, but its timestamps give "
                f"{measured_hz:.1f} Hz, which was used."
            )

    def log_filter(
        self, rate_hz: float, band_hz: tuple[float, float | None], tap_count: int
    ) -> None:
        """Record the filter of `tap_count` taps at `rate_hz`, and skipped edges of `band_hz`."""
        low_hz, high_hz = band_hz
        if low_hz or high_hz:
            self.steps.append(
                f"EEG at {rate_hz:g} Hz was filtered {format_band(low_hz, high_hz)} (zero-phase "
                f"Hamming FIR of {tap_count / rate_hz:.1f} s, designed by MNE-Python "
                f"{mne.__version__})."
            )
        if not low_hz:
            self.steps.append(
                f"The high-pass at {self._settings.highpass_hz:g} Hz was skipped, because the "
                "file's epochs are shorter than that filter."
            )
            self.notes.append(self.steps[-1])
        if not high_hz:
            self.notes.append(
                f"EEG at {rate_hz:g} Hz contains no frequencies above {rate_hz / 2:g} Hz, so the "
                f"low-pass at {self._settings.lowpass_hz:g} Hz was skipped."
            )

    def log_retained_window(
        self, eeg: Eeg, task_s: tuple[float, float] | None, filler_count: int
    ) -> None:
        """Record the extent of `eeg` around `task_s`, its gaps and `filler_count` lost samples."""
        duration_text = f"{len(eeg.time_s) / eeg.rate_hz:.0f} s"
        if eeg.epoch_window_s:
            start_s, end_s = eeg.epoch_window_s
            self.steps.append(
                f"The file contains epochs from {1000 * start_s:.0f} to {1000 * end_s:.0f} ms "
                f"({duration_text} in all), each of which was filtered separately."
            )
        elif not task_s:
            self.steps.append(f"The whole recording was kept ({duration_text}).")
        else:
            before_s = task_s[0] - eeg.time_s[0]
            after_s = eeg.time_s[-1] - task_s[1]
            if min(before_s, after_s) < -2 / eeg.rate_hz:
                self.notes.append("The EEG does not cover the whole task.")
            start_text, end_text = (
                f"{abs(offset_s):.1f} s {'before' if offset_s < 0 else 'after'}"
                for offset_s in (-before_s, after_s)
            )
            self.steps.append(
                f"It was kept from {start_text} the task's start to {end_text} its end "
                f"({duration_text})."
            )
        if filler_count:
            self.notes.append(
                f"In {format_count(filler_count, 'sample')} the channels were empty or all "
                "constant, so that time counts as lost."
            )
        if len(eeg.gaps) and not eeg.epoch_window_s:
            lost_s = np.sum(eeg.time_s[eeg.gaps] - eeg.time_s[eeg.gaps - 1] - 1 / eeg.rate_hz)
            gaps_text = f"{format_count(len(eeg.gaps), 'gap')} ({lost_s:.2f} s in all)"
            self.notes.append(f"The EEG has {gaps_text}.")
            self.steps.append(
                f"Data were lost in {gaps_text}; each continuous segment was filtered separately."
            )

    def log_bad_segments(self, duration_s: float) -> None:
        """Record that the file marks `duration_s` seconds of the retained EEG as bad."""
        if duration_s:
            self.steps.append(
                f"The file marks {duration_s:.2f} s of EEG as bad, which was excluded from "
                "artifact fitting, epochs, features and fixation-related potentials."
            )
            self.notes.append(self.steps[-1])

    def log_bad_channels(
        self, stream_name: str, findings: Sequence[ChannelFinding], overrides: Mapping[str, bool]
    ) -> None:
        """Record the bad channels in `findings` and the review's `overrides`.

        Raises `GazewaveError`, naming `stream_name`, if every channel is bad.
        """
        bad_descriptions = [
            f"{finding.label} ({finding.fault or 'by review'})"
            for finding in findings
            if finding.bad
        ]
        if len(bad_descriptions) == len(findings):
            raise GazewaveError(
                f"No channel of {stream_name} contains usable EEG: "
                f"{format_list(bad_descriptions)}. Check that the electrodes were connected."
            )
        if bad_descriptions:
            bad_count = len(bad_descriptions)
            bad_text = format_list(bad_descriptions, bad_count)
            verb = "was" if bad_count == 1 else "were"
            outcome = f"{bad_count} of {len(findings)} {verb} excluded: {bad_text}"
            self.notes.append(f"Bad channels, excluded: {bad_text}.")
        else:
            outcome = f"none of {len(findings)} was excluded"
        self.steps.append(
            "Channels were judged bad if marked so in the file, flat, railed or incomplete, or if "
            f"their power spectrum was more than {self._settings.bad_channel_db:g} dB above the "
            f"median channel's; {outcome}."
        )
        if retained_labels := [
            finding.label for finding in findings if finding.auto_bad and not finding.bad
        ]:
            self.steps.append(
                f"On review, {format_list(retained_labels, max_count=None)} was retained "
                "despite that rule."
            )
        if refused_labels := [
            finding.label
            for finding in findings
            if finding.bad and overrides.get(finding.label) is False
        ]:
            self.notes.append(
                f"Values are missing in {format_list(refused_labels)}, which cannot be kept."
            )
        if unknown_labels := sorted(set(overrides) - {finding.label for finding in findings}):
            self.notes.append(
                f"The review names {format_list(unknown_labels)}, which this EEG does not have."
            )
        unlocated_count = sum(not finding.position for finding in findings)
        if 2 * unlocated_count > len(findings):
            self.notes.append(
                f"{unlocated_count} of the {format_count(len(findings), 'channel')} have no 10-05 "
                "name, so their scalp position and region are unknown. Without names, ocular "
                "components can be identified only from an eye tracker or EOG."
            )

    def log_skipped_removal(self, reason: str) -> None:
        """Record that no artifacts were removed. A non-empty `reason` also makes this a warning."""
        sentence = "Blinks, saccades and heartbeat were not removed"
        if reason:
            self.steps.append(f"{sentence}: {reason}.")
            self.notes.append(self.steps[-1])
        else:
            self.steps.append(f"{sentence}.")

    def log_decomposition(
        self,
        component_count: int,
        highpass_hz: float,
        fitted_s: float,
        references: Sequence[ReferenceSignal],
    ) -> None:
        """Record that `component_count` components were fitted and compared with `references`.

        The fit used `fitted_s` seconds of EEG, high-passed at `highpass_hz`.
        """
        data_text = (
            f"{fitted_s:.0f} s of an average-referenced copy high-passed at {highpass_hz:g} Hz"
        )
        names = format_list([reference.name for reference in references], max_count=None)
        if self._settings.artefacts == "ica":
            self.steps.append(
                f"FastICA (scikit-learn, started from the principal components) found "
                f"{format_count(component_count, 'component')} in {data_text}."
            )
            reference_text = (
                f"They were compared with {names}, rotated where that concentrated saccades in "
                "one component, and searched for a pulse."
            )
        else:
            self.steps.append(f"Signal-space projectors were computed from {data_text}.")
            reference_text = f"Their topographies were estimated from {names}, and from heartbeats."
        if references:
            self.steps.append(reference_text)
        self._has_fitted = True

    def log_components(
        self, findings: Sequence[ComponentFinding], unmatched_choices: Sequence[ComponentOverride]
    ) -> None:
        """Record the removed components in `findings`, and warn of `unmatched_choices`."""
        for choice in unmatched_choices:
            peak_label = max(
                choice.weights, key=lambda label: abs(choice.weights[label]), default="none"
            )
            self.notes.append(
                f"The choice to {'remove' if choice.remove else 'keep'} a component (largest at "
                f"{peak_label}) matches none of the present ones and was not applied. Review them "
                "again."
            )
        if not self._has_fitted:
            return
        if not any(finding.kind == "blink" for finding in findings):
            self.notes.append(
                "No component was recognised as blinks. Any blinks may still be there."
            )
        removed = [finding for finding in findings if finding.removed]
        kind_counts = Counter(finding.kind for finding in removed)
        if removed:
            kinds_text = format_list([f"{count} {kind}" for kind, count in kind_counts.items()])
            variance_fraction = sum(finding.variance_share for finding in removed)
            verb = "was" if len(removed) == 1 else "were"
            self.steps.append(
                f"{format_count(len(removed), 'component')} ({kinds_text}), with "
                f"{variance_fraction:.0%} of that copy's variance, {verb} removed."
            )
        else:
            self.steps.append("No component was removed.")
        if self._settings.artefacts == "ica" and "blink" in kind_counts:
            self.steps.append(BLINK_GATING_TEXT)
        if override_count := sum(finding.removed != finding.auto_removed for finding in findings):
            self.steps.append(
                "Review overrode the automatic decision for "
                f"{format_count(override_count, 'component')}."
            )

    def check_amplitude(self, median_uv: float) -> None:
        """Warn if `median_uv` is implausible for EEG.

        Bad channels are detected relative to each other, which fails when all of them are bad.
        """
        if not _MIN_MEDIAN_UV < median_uv < _MAX_MEDIAN_UV:
            self.notes.append(
                f"After cleaning, the median absolute amplitude is {median_uv:,.2f} µV, which is "
                "implausible for EEG. Check the unit, and that the electrodes were connected."
            )

    def log_reference(self, good_count: int) -> None:
        """Record the reference, which depends on `good_count`, the number of good channels."""
        if good_count > 1:
            self.steps.append(f"The reference is the average of the {good_count} good channels.")
        else:
            self.steps.append("With one good channel, the reference stayed as it was recorded.")
            self.notes.append(self.steps[-1])
