"""Migrating the settings of an import that release 0.2.0 stored, whose readers differed."""

from collections.abc import Sequence

from gazewave.core.electrodes import classify_channel
from gazewave.core.signals import Signals
from gazewave.study.sourcedata.imported import ImportMetadata

_LOW_BYTE = 0xFF
# The length of a 32-bit trigger code.
_MAX_CODE_DIGIT_COUNT = 10


def migrate_settings(settings: ImportMetadata, files: Sequence[Signals]) -> ImportMetadata:
    """Return the stored `settings` with the marker and channel names that `files` now have.

    That release included a trigger port's idle high bits in its codes, and read some auxiliary
    channels as EEG. Settings that already fit `files` are unchanged.
    """
    labels = {event.label for file in files for event in file.events}
    trial_markers = tuple(_migrate_marker(name, labels) for name in settings.trial_markers)
    channel_names = settings.eeg_channels
    if all(len(eeg.labels) != len(channel_names) for file in files for eeg in file.eeg):
        channel_names = tuple(
            name for name in channel_names if classify_channel(name) in ("eeg", "eog", "ecg")
        )
    return settings.model_copy(
        update={"trial_markers": trial_markers, "eeg_channels": channel_names}
    )


def _migrate_marker(name: str, labels: set[str]) -> str:
    if name in labels or not (name.isdecimal() and len(name) <= _MAX_CODE_DIGIT_COUNT):
        return name
    code = str(int(name) & _LOW_BYTE)
    return code if code in labels and int(name) > _LOW_BYTE else name
