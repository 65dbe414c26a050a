import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtCore import QEvent, QPointF
from PySide6.QtGui import QHelpEvent, QTextDocument
from PySide6.QtWidgets import QApplication, QToolTip

from gazewave.core.health import SignalQuality
from gazewave.core.montage import project_electrode
from gazewave.devices.nautilus import MONTAGE
from gazewave.gui.session.head_layout import compute_head_layout
from gazewave.gui.session.head_map import HeadMap


@pytest.fixture
def head_map(qtbot):
    widget = HeadMap()
    qtbot.addWidget(widget)
    widget.resize(400, 400)
    widget.show()
    return widget


def test_electrode_positions_follow_10_20_system_case_insensitively():
    expected = {"CZ": (0, 0), "fpz": (0, -1), "Oz": (0, 1), "T8": (1, 0), "c3": (-0.5, 0)}
    for name, position in expected.items():
        assert project_electrode(name) == pytest.approx(position, abs=0.001)
    assert project_electrode("T3") == project_electrode("T7") and project_electrode("E12") is None


def test_head_layout_64_channels_are_large_enough_for_labels():
    assert all(map(project_electrode, MONTAGE))
    assert compute_head_layout(MONTAGE, 400, 362).sizes_px.min() > 26


@given(
    st.lists(st.sampled_from([*MONTAGE, "cz", "T3", "Iz", "FCC1h"]), max_size=70),
    st.integers(1, 256),
    st.integers(280, 900),
    st.integers(230, 900),
)
def test_head_layout_electrodes_are_in_bounds_and_do_not_overlap(
    names, extra_count, width_px, height_px
):
    labels = [*names, *(f"E{n}" for n in range(extra_count - bool(names)))]
    centres_px, sizes_px, *_ = compute_head_layout(labels, width_px, height_px)
    radii_px = sizes_px[:, None] / 2
    assert (centres_px >= radii_px).all() and (centres_px + radii_px <= (width_px, height_px)).all()
    distances_px = np.linalg.norm(centres_px[:, None] - centres_px, axis=2) + 99 * np.eye(
        len(labels)
    )
    assert (distances_px >= radii_px + radii_px.T).all()


def test_head_map_tooltip_gives_signal_quality_and_impedance(head_map):
    signals = {"Cz": SignalQuality.MAINS, "Oz": SignalQuality.GOOD}
    head_map.show_electrodes(MONTAGE, signals, {"Cz": 80.04, "Oz": 65, "Fz": float("nan")}, 65)
    tooltips = {
        name: head_map.get_tooltip_text(head_map.get_electrode_centre(name))
        for name in ("Cz", "Oz", "Fz")
    }
    assert "Mains" in tooltips["Cz"] and "80.0 kΩ, over the limit of 65 kΩ" in tooltips["Cz"]
    assert "good" in tooltips["Oz"] and "over" not in tooltips["Oz"]
    assert tooltips["Fz"] == "Fz\nThe signal quality is not yet known.\nThe impedance is not known."
    assert (
        "1 mains" in head_map.accessibleDescription()
        and "1 over 65" in head_map.accessibleDescription()
    )
    assert head_map.get_tooltip_text(QPointF(1, 1)) == ""


def test_head_map_signal_qualities_have_distinct_shapes(head_map):
    outlines = set()
    for signals in ({}, *({"E1": signal} for signal in SignalQuality)):
        head_map.show_electrodes(["E1"], signals, {}, 65)
        image = head_map.grab().toImage()
        x_px, y_px = head_map.get_electrode_centre("E1").toPoint().toTuple()
        neighbourhood = [(x_px + x, y_px + y) for x in range(-19, 20) for y in range(-19, 20)]
        outlines.add(tuple(image.pixel(*point) == image.pixel(0, 0) for point in neighbourhood))
    assert len(outlines) == 6


def test_head_map_html_in_label_is_shown_literally(head_map):
    labels = ["<h1>x</h1>&amp;", *(f"E{n}" for n in range(255))]
    head_map.show_electrodes(labels, {}, dict.fromkeys(labels, float("inf")), 65)
    assert not head_map.grab().isNull()
    point = head_map.get_electrode_centre(labels[0]).toPoint()
    QApplication.sendEvent(
        head_map, QHelpEvent(QEvent.Type.ToolTip, point, head_map.mapToGlobal(point))
    )
    document = QTextDocument()
    document.setHtml(QToolTip.text())
    QToolTip.hideText()
    assert document.toPlainText().splitlines()[0] == labels[0]
    assert "too high to measure" in document.toPlainText()
