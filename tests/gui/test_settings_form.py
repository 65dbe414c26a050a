from typing import Literal

import pytest
from pydantic import Field
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication, QFileDialog, QPlainTextEdit, QToolButton

from gazewave.core.health import Limits
from gazewave.core.settings import Settings
from gazewave.gui.settings_form import SettingsForm
from gazewave.protocols.registry import PROTOCOLS
from gazewave.study.settings.rig import RigSettings


class AllTypesSettings(Settings):
    sound: bool = False
    consent: bool | None = None
    hand: Literal["left", "right"] | None = None
    rate_hz: Literal[250, 500] = 250
    age_years: int | None = Field(None, ge=0, le=120, title="Age of the person")
    seed: int = Field(0, ge=0)
    cross_dwell_s: float = Field(0.5, gt=0, le=60)
    word: str = "red"
    welcome: str = "Hello.\n\nPress Space."
    output: str = Field("", json_schema_extra={"format": "directory-path"})
    keys: tuple[str, ...] = ("d", "f")
    points: dict[str, int] = {"a": 1, "b": 2}  # noqa: RUF012
    limits: Limits = Limits()


@pytest.fixture
def form(qtbot):
    widget = SettingsForm(AllTypesSettings)
    qtbot.addWidget(widget)
    widget.show()
    return widget


def replace_text(qtbot, field, text):
    field.selectAll()
    qtbot.keyClick(field, Qt.Key.Key_Delete)
    qtbot.keyClicks(field, text)


def test_settings_form_derives_widget_title_and_unit_from_field(form):
    fields = form.fields
    assert list(fields) == [name for name in AllTypesSettings.model_fields if name != "limits"]
    assert [fields["consent"].itemText(n) for n in range(3)] == ["unknown", "yes", "no"]
    assert (fields["hand"].currentText(), fields["rate_hz"].currentText()) == (
        "unknown",
        "250 Hz",
    )
    dwell = fields["cross_dwell_s"]
    assert (dwell.accessibleName(), dwell.text(), dwell.maximum()) == ("Cross dwell", "0.5 s", 60)
    assert dwell.minimum() > 0
    assert fields["age_years"].accessibleName() == "Age of the person"
    assert (fields["keys"].text(), fields["points"].text()) == ("d, f", "a: 1, b: 2")
    assert isinstance(fields["welcome"], QPlainTextEdit)


def test_settings_form_unedited_values_are_not_changes(qtbot, form):
    precise_settings = AllTypesSettings(
        cross_dwell_s=1 / 60, seed=2**40, keys=("a,b",), welcome="Oui\xa0?\r\n", word="a\nb"
    )
    with qtbot.assertNotEmitted(form.edited):
        form.show_values(precise_settings)
    for name in ("cross_dwell_s", "seed", "age_years"):
        form.fields[name].interpretText()
    assert form.fields["seed"].text() == str(2**40)
    assert form.get_changes() == {}
    with qtbot.waitSignal(form.edited):
        form.fields["sound"].click()
    assert form.get_changes() == {"sound": True}
    form.fields["sound"].click()
    assert form.get_changes() == {}


def test_settings_form_user_input_parses_to_settings(qtbot, form):
    user_input = {"age_years": "23", "cross_dwell_s": "0,25", "keys": "j; k", "points": "c = 3"}
    for name, text in user_input.items():
        replace_text(qtbot, form.fields[name], text)
    form.fields["consent"].setCurrentText("no")
    form.fields["rate_hz"].setCurrentIndex(1)
    form.fields["welcome"].setPlainText("<b>Prêt\xa0?</b>\nOui")
    assert AllTypesSettings().copy_with(form.get_changes(), "form") == AllTypesSettings(
        age_years=23,
        cross_dwell_s=0.25,
        keys=("j", "k"),
        points={"c": 3},
        consent=False,
        rate_hz=500,
        welcome="<b>Prêt\xa0?</b>\nOui",
    )


def test_number_field_blank_is_none_and_not_zero(qtbot, form):
    age = form.fields["age_years"]
    assert not age.text().strip()
    qtbot.keyClicks(age, "0")
    assert form.get_changes() == {"age_years": 0}
    form.show_values(AllTypesSettings(age_years=30, hand="left"))
    assert age.text() == "30 years"
    replace_text(qtbot, age, "")
    form.fields["hand"].setCurrentIndex(0)
    assert form.get_changes() == {"age_years": None, "hand": None}


@pytest.mark.parametrize("name", ["cross_dwell_s", "seed", "rate_hz", "consent"])
def test_field_without_focus_ignores_mouse_wheel(form, name):
    form.show_values(AllTypesSettings(seed=5))
    field = form.fields[name]
    no_phase, no_button = Qt.ScrollPhase.NoScrollPhase, Qt.MouseButton.NoButton
    position, angle_delta = QPointF(5, 5), QPoint(0, -120)
    wheel = QWheelEvent(
        position,
        position,
        QPoint(),
        angle_delta,
        no_button,
        Qt.KeyboardModifier.NoModifier,
        no_phase,
        False,
    )
    QApplication.sendEvent(field, wheel)
    assert form.get_changes() == {} and not wheel.isAccepted()
    assert field.focusPolicy() == Qt.FocusPolicy.StrongFocus


def test_directory_field_browse_button_sets_path(form, tmp_path):
    form.findChild(QToolButton).click()
    dialog = form.findChild(QFileDialog)
    dialog.setDirectory(str(tmp_path))
    dialog.accept()
    assert form.get_changes() == {"output": tmp_path.as_posix()}


@pytest.mark.parametrize(
    ("settings_type", "name"), [(RigSettings, "backup_folder"), (PROTOCOLS["pictures"], "folder")]
)
def test_settings_form_directory_setting_has_browse_button(qtbot, settings_type, name):
    qtbot.addWidget(form := SettingsForm(settings_type, [name]))
    assert form.findChild(QToolButton).accessibleName() == "Browse"


def test_settings_form_selects_and_hides_rows_and_fits_narrow_panel(qtbot, form):
    rig = SettingsForm(RigSettings, ["eeg", "gaze", "gp3_port"])
    qtbot.addWidget(rig)
    rig.show()
    rig.set_visible_rows(["gaze"])
    visibility = {name: field.isVisible() for name, field in rig.fields.items()}
    assert visibility == {"eeg": False, "gaze": True, "gp3_port": False}
    assert form.minimumSizeHint().width() <= 290
    form.resize(290, form.height())
    qtbot.waitUntil(lambda: form.width() == 290)
    assert all(100 < field.width() <= 290 for field in form.fields.values())
