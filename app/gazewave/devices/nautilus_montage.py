"""Label the electrodes of a g.Nautilus, whose own channel names may be only numbers."""

from collections import Counter
from collections.abc import Sequence

from gazewave.core.errors import GazewaveError

# In channel order. The 64-channel cap is as g.tec's own configuration file describes it.
MONTAGES = {
    "standard-32": (  # noqa: SIM905
        "FP1 FP2 AF3 AF4 F7 F3 Fz F4 F8 FC5 FC1 FC2 FC6 T7 C3 Cz C4 T8 CP5 CP1 CP2 CP6 "
        "P7 P3 Pz P4 P8 PO7 PO3 PO4 PO8 Oz"
    ).split(),
    "standard-64": (  # noqa: SIM905
        "FP1 FPz FP2 AF7 AF3 AF4 AF8 F7 F5 F3 F1 Fz F2 F4 F6 F8 FT7 FC5 FC3 FC1 FCz FC2 FC4 FC6 "
        "FT8 T7 C5 C3 C1 Cz C2 C4 C6 T8 TP7 CP5 CP3 CP1 CPz CP2 CP4 CP6 TP8 P7 P5 P3 P1 Pz P2 P4 "
        "P6 P8 PO7 PO3 POz PO4 PO8 O1 Oz O2 F9 F10 P9 P10"
    ).split(),
}


def select_labels(
    device_labels: Sequence[str],
    montage: str,
    custom_labels: Sequence[str],
    reserved_labels: Sequence[str],
) -> list[str]:
    """Return a label per electrode: `custom_labels`, else those of `montage`, else the device's.

    Raises `GazewaveError` if they do not fit the headset, or repeat one of `reserved_labels`.
    """
    if custom_labels:
        labels = [label.strip() for label in custom_labels]
        _validate_custom_labels(labels, len(device_labels), reserved_labels)
        return labels
    if montage not in MONTAGES:
        return list(device_labels)
    labels = MONTAGES[montage]
    advice = "Choose another nautilus_montage, or name each electrode in nautilus_channels."
    if len(labels) != len(device_labels):
        raise GazewaveError(
            f"The montage {montage} has {len(labels)} electrodes, and this g.Nautilus has "
            f"{len(device_labels)}. {advice}"
        )
    for number, (label, device_label) in enumerate(zip(labels, device_labels, strict=True), 1):
        # A headset with freely placed electrodes has Cz on channel 1, and no standard order.
        if not device_label.isdecimal() and device_label.lower() != label.lower():
            raise GazewaveError(
                f"This g.Nautilus has {device_label} on channel {number}, where the montage "
                f"{montage} has {label}. {advice}"
            )
    return list(labels)


def _validate_custom_labels(
    labels: Sequence[str], electrode_count: int, reserved_labels: Sequence[str]
) -> None:
    if len(labels) != electrode_count or not all(labels):
        raise GazewaveError(
            f"nautilus_channels names {sum(map(bool, labels))} of this g.Nautilus's "
            f"{electrode_count} electrodes. Name each one, in channel order."
        )
    label, count = Counter(map(str.lower, [*labels, *reserved_labels])).most_common(1)[0]
    if count > 1:
        raise GazewaveError(
            f"With nautilus_channels, {count} channels are named {label}. Give each its own name."
        )
