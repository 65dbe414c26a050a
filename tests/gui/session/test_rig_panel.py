from gazewave import api
from gazewave.study.settings.devices import DEVICES
from gui_driver import click_widget, go_to_page, open_window


def test_nautilus_montage_range_and_names_are_offered_and_saved(qtbot, study):
    panel = go_to_page(qtbot, open_window(qtbot, study), "Session").setup.rig
    fields = panel.device_form.fields
    assert not fields["nautilus_montage"].isVisibleTo(panel)
    fields["eeg"].setCurrentText("g.Nautilus")
    assert fields["nautilus_montage"].isVisibleTo(panel)
    assert fields["nautilus_range_uv"].currentText() == "±750 mV"
    fields["nautilus_montage"].setCurrentText("Standard 64-channel cap")
    fields["nautilus_range_uv"].setCurrentText("±187.5 mV")
    qtbot.keyClicks(fields["nautilus_channels"], "Cz, Fp1")
    click_widget(qtbot, panel.save_button)
    rig = api.open_study(study.root).settings.rig
    assert (rig.nautilus_montage, rig.nautilus_range_uv) == ("standard-64", 187_500)
    assert rig.nautilus_channels == ("Cz", "Fp1")


def test_rig_panel_registered_device_shows_its_title_and_only_its_settings(qtbot, study):
    panel = go_to_page(qtbot, open_window(qtbot, study), "Session").setup.rig
    fields = panel.device_form.fields
    for spec in DEVICES:
        for role in ("gaze", "eeg"):
            fields[role].setCurrentText(spec.title if role == spec.role else "None")
        assert fields[spec.role].get_value() == spec.name
        expected = {"gaze", "eeg", "photodiode_patch", "light_delay_ms", "backup_folder"}
        expected.update(spec.settings_type.model_fields)
        if spec.uses_lab_network:
            expected.add("other_computers")
        assert {name for name, field in fields.items() if field.isVisibleTo(panel)} == expected
