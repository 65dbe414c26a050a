"""Cleaned EEG, with its channel and component findings and a log of the cleaning steps."""

from dataclasses import dataclass
from typing import NamedTuple

import mne
import numpy as np

from gazewave.core.eeg_findings import ChannelFinding, ComponentFinding
from gazewave.core.geometry import Array
from gazewave.core.signals import Event


class ArtifactSources(NamedTuple):
    """The components that were removed or classified as artifacts, at the full sampling rate."""

    findings: tuple[ComponentFinding, ...]
    # (good channels, components) and (components, samples)
    topographies: Array
    sources_uv: Array

    def project_to_scalp_uv(self, component_mask: list[bool], samples: slice) -> Array:
        """Return the components in `component_mask` at `samples`, as (good channels, samples)."""
        return self.topographies[:, component_mask] @ self.sources_uv[component_mask, samples]


@dataclass(frozen=True, eq=False)
class CleanEeg:
    """The output of `clean_eeg`."""

    # Lost samples are omitted, so use `time_s` and not `raw.times` for timestamps.
    # Bad channels, EOG and ECG are only filtered.
    raw: mne.io.RawArray
    time_s: Array
    # The index of the first sample after each gap.
    gaps: Array
    # The segments that the file marks as bad, and the sorted indices of their samples in `raw`.
    bad_segments: tuple[Event, ...]
    bad_sample_indices: Array
    # As in `Eeg`: set for an epoched file, whose gaps are the boundaries between its epochs.
    epoch_window_s: tuple[float, float] | None
    channels: tuple[ChannelFinding, ...]
    components: tuple[ComponentFinding, ...]
    # Decimated: (components, samples) as float32, in µV at each topography's peak channel.
    display_sources_uv: Array
    display_time_s: Array
    sources: ArtifactSources
    # Complete sentences: warnings for the user, and a methods paragraph.
    notes: tuple[str, ...]
    steps: tuple[str, ...]

    @property
    def rate_hz(self) -> float:
        """The sampling rate."""
        return self.raw.info["sfreq"]

    @property
    def good_labels(self) -> list[str]:
        """The labels of the scalp channels that are not bad."""
        return [channel.label for channel in self.channels if not channel.bad]

    @property
    def good_rows(self) -> Array:
        """The indices in `raw` of the scalp channels that are not bad."""
        return mne.pick_types(self.raw.info, eeg=True, exclude="bads")

    def overlaps_bad_segment(self, first: Array, end: Array) -> Array:
        """Return whether each index range from `first` up to `end` contains a bad sample."""
        indices = self.bad_sample_indices
        return np.searchsorted(indices, first) < np.searchsorted(indices, end)

    def locate_windows(
        self, start_s: Array | float, end_s: Array | float
    ) -> tuple[Array, Array, Array]:
        """Return the first and end indices of each window from `start_s` to `end_s`, and a mask.

        The mask is True where the window has no missing or bad sample.
        """
        first, end, is_complete = locate_sample_ranges(
            self.time_s, self.gaps, self.rate_hz, start_s, end_s
        )
        return first, end, is_complete & ~self.overlaps_bad_segment(first, end)

    def get_window_uv(self, start_s: float, end_s: float) -> Array | None:
        """Return (good channels, samples) from `start_s` to `end_s`, or None if incomplete."""
        first, end, is_complete = self.locate_windows(start_s, end_s)
        return (
            self.raw.get_data(self.good_rows, start=int(first), stop=int(end)) * 1e6
            if is_complete
            else None
        )

    def get_ocular_window_uv(self, start_s: float, end_s: float) -> Array | None:
        """Return the scalp projection of the ocular components from `start_s` to `end_s`.

        The shape is as in `get_window_uv`. None if the window is incomplete or there are no such
        components.
        """
        first, end, is_complete = self.locate_windows(start_s, end_s)
        is_ocular = [finding.kind in ("blink", "saccade") for finding in self.sources.findings]
        return (
            self.sources.project_to_scalp_uv(is_ocular, slice(first, end))
            if is_complete and any(is_ocular)
            else None
        )


def locate_sample_ranges(
    time_s: Array, gaps: Array, rate_hz: float, start_s: Array | float, end_s: Array | float
) -> tuple[Array, Array, Array]:
    """Return the first and end indices of each window from `start_s` to `end_s`, and a mask.

    The mask is True where no sample is missing. `time_s` has the timestamps at `rate_hz`, and
    `gaps` the index of the first sample after each gap.
    """
    first = np.searchsorted(time_s, start_s)
    end = np.searchsorted(time_s, end_s)
    # At a gap or at either end, a sample is missing if one more would fit in the window.
    period_s = 1 / rate_hz
    starts_segment = np.isin(first, (0, *gaps))
    ends_segment = np.isin(end, (*gaps, len(time_s)))
    # The factors allow for rounding in the timestamps.
    is_complete = (
        (first < end)
        & ~(
            starts_segment
            & (time_s[np.minimum(first, len(time_s) - 1)] - start_s > 0.999 * period_s)
        )
        & ~(ends_segment & (end_s - time_s[end - 1] > 1.001 * period_s))
        & (np.searchsorted(gaps, first, "right") == np.searchsorted(gaps, end, "left"))
    )
    return np.asarray(first), np.asarray(end), is_complete
