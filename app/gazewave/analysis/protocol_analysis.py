"""The parts of analysis that differ between protocols, and the registry that selects them."""

import pkgutil
from collections.abc import Sequence
from typing import ClassVar

from gazewave.analysis.preprocessing.trials import find_slide_presentations
from gazewave.core.marker import Marker
from gazewave.protocols.trial import Shown
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.reruns import NOT_SHOWN
from gazewave.study.sourcedata.session_record import SessionCheck

# Protocol name to "module:class". A protocol without an entry uses `ProtocolAnalysis`.
_ANALYSIS_PATHS = {"atari": "gazewave.analysis.atari.protocol_analysis:AtariAnalysis"}


class ProtocolAnalysis:
    """Finds the trials of one recording and adds protocol-specific quality checks.

    This base class suits any protocol whose trials are slides between two markers.
    """

    # The fault of a planned trial that has no presentation.
    missing_trial_fault: ClassVar[str] = NOT_SHOWN

    def __init__(self, recording: Recording, markers: Sequence[Marker]) -> None:
        self.recording = recording
        self.markers = markers

    def find_presentations(self) -> list[Shown]:
        """Return the trial presentations, corrected for display latency."""
        display_latency_s = self.recording.record.light_delay_ms / 1000
        return find_slide_presentations(self.markers, self.recording.trials, display_latency_s)

    def find_faults(self, presentation: Shown) -> list[str]:
        """Return the faults of `presentation`, in addition to those that any trial can have."""
        return []

    def make_checks(self, presentations: Sequence[Shown]) -> list[SessionCheck]:
        """Return additional lines of the quality report for the counted `presentations`."""
        return []


def create_protocol_analysis(recording: Recording, markers: Sequence[Marker]) -> ProtocolAnalysis:
    """Create the analysis that is registered for the protocol of `recording`, with `markers`."""
    analysis_type: type[ProtocolAnalysis] = ProtocolAnalysis
    if path := _ANALYSIS_PATHS.get(recording.record.protocol):
        analysis_type = pkgutil.resolve_name(path)
    return analysis_type(recording, markers)
