"""The Replay page's controls for additional runs, participants and overlays."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QListWidget, QWidget

from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.widgets import (
    CheckableList,
    make_combo_box,
    make_label,
    make_spin_box,
    set_combo_items,
)
from gazewave.workflows.scanpath.replay.heatmaps import HEATMAP_TITLES
from gazewave.workflows.scanpath.replay.scene import ReplayOptions


class MultiSelectList(QWidget):
    """A titled list of check boxes. An entry stays checked while it is temporarily not listed."""

    changed = Signal()

    def __init__(self, title: str, has_select_all: bool = False, max_row_count: int = 4) -> None:
        super().__init__()
        self._max_row_count = max_row_count
        self.item_list = CheckableList(title)
        self.all_checkbox = QCheckBox("All")
        self.item_list.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self._checked_values: set[str] = set()
        self._entries: Sequence[tuple[str, str]] = []
        heading = make_label(title, "heading", word_wrap=False)
        self.setLayout(make_column(make_row(heading, STRETCH, self.all_checkbox), self.item_list))
        self.all_checkbox.setVisible(has_select_all)
        self.all_checkbox.toggled.connect(self._on_all_toggled)
        self.item_list.itemChanged.connect(self._on_item_toggled)

    @property
    def selected_values(self) -> list[str]:
        """The values of the listed entries that are checked."""
        return [
            value
            for _, value in self._entries
            if self.all_checkbox.isChecked() or value in self._checked_values
        ]

    def set_entries(self, entries: Sequence[tuple[str, str]]) -> None:
        """List the (text, value) `entries`. The widget is hidden if there are none."""
        self.setVisible(bool(entries))
        if entries != self._entries:
            self._entries = entries
            self._populate_list()

    def set_checked(self, values: Sequence[str]) -> None:
        """Check exactly `values`, without emitting `changed`."""
        self._checked_values = set(values)
        self._populate_list()

    def _populate_list(self) -> None:
        self.item_list.set_entries(self._entries, set(self.selected_values))
        row_count = min(len(self._entries), self._max_row_count)
        self.item_list.setFixedHeight(self.item_list.sizeHintForRow(0) * row_count + 6)

    def _on_item_toggled(self) -> None:
        self._checked_values -= {value for _, value in self._entries}
        self._checked_values.update(self.item_list.checked_values)
        self.changed.emit()

    def _on_all_toggled(self, is_checked: bool) -> None:
        self.item_list.setEnabled(not is_checked)
        self._populate_list()
        self.changed.emit()


class ReplayOptionsBar(QWidget):
    """The controls for the model sample, the layout, the heatmap and the EEG channel."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.sample_box = make_spin_box(minimum=1, maximum=1, value=1)
        self.layout_combo = make_combo_box("Side by side", "Overlaid")
        self.heatmap_combo = make_combo_box()
        self.belief_combo = make_combo_box()
        self.channel_combo = make_combo_box()
        self._sample_label = make_label("Sample")
        combo_boxes = {
            "Layout": self.layout_combo,
            "Heatmap": self.heatmap_combo,
            "Belief": self.belief_combo,
            "EEG": self.channel_combo,
        }
        for name, combo_box in combo_boxes.items():
            combo_box.setAccessibleName(name)
            combo_box.setMinimumContentsLength(12)
            combo_box.currentIndexChanged.connect(self.changed)
        self.sample_box.setAccessibleName("Sample")
        self.sample_box.valueChanged.connect(self.changed)
        self.setLayout(
            make_row(self._sample_label, self.sample_box, *combo_boxes.values(), STRETCH)
        )

    @property
    def options(self) -> ReplayOptions:
        """The replay options that are currently selected."""
        heatmap = self.heatmap_combo.currentData() or None
        belief = self.belief_combo.currentData() if heatmap == "belief" else None
        # A channel name, "" for the default channels, or False for no trace.
        channel = self.channel_combo.currentData()
        return ReplayOptions(
            sample=self.sample_box.value(),
            overlaid=self.layout_combo.currentText() == "Overlaid",
            heat=heatmap,
            belief=belief or None,
            eeg=channel is not False,
            channel=channel or None,
        )

    def set_available(
        self,
        sample_count: int,
        heatmap_names: Sequence[str],
        class_names: Sequence[str],
        channel_names: Sequence[str],
    ) -> None:
        """List the available `heatmap_names`, belief `class_names` and EEG `channel_names`.

        `sample_count` is the number of scanpaths that each run sampled for the trial.
        """
        self.sample_box.blockSignals(True)
        self.sample_box.setMaximum(max(1, sample_count))
        self.sample_box.blockSignals(False)
        self.sample_box.setSuffix(f" of {sample_count}")
        set_combo_items(
            self.heatmap_combo,
            [("No heatmap", ""), *((HEATMAP_TITLES[name], name) for name in heatmap_names)],
        )
        set_combo_items(
            self.belief_combo, [("Any class", ""), *((name, name) for name in class_names)]
        )
        channel_items = [(f"EEG at {name}", name) for name in channel_names]
        set_combo_items(
            self.channel_combo, [("EEG, midline", ""), ("No EEG", False), *channel_items]
        )
        for widget in (self._sample_label, self.sample_box, self.layout_combo, self.heatmap_combo):
            widget.setVisible(sample_count > 0)
        self.belief_combo.setVisible(self.heatmap_combo.currentData() == "belief")
        self.channel_combo.setVisible(bool(channel_names))
        self.setVisible(bool(sample_count or channel_names))
