from gazewave import api
from gui_driver import choose_file, click_widget, open_window, wait_for_gui
from synthetic_scanpaths import make_entries, write_json_file


def test_study_page_asks_for_consent_and_records_it_later(qtbot, study, tmp_path):
    api.import_files(
        study, write_json_file(tmp_path / "labA.json", make_entries(participant_count=2))
    )
    window = open_window(qtbot, study)
    page = window.pages["Study"]
    choose_file(
        qtbot,
        page.import_files_button,
        write_json_file(tmp_path / "labB.json", make_entries(1, seed=1)),
    )
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "subject 1 is labB-1" in page.import_panel.preview_text.toPlainText()
    assert page.import_panel.fields["same_participants"].isVisible()
    assert page.import_panel.consent_buttons[""].isChecked()
    page.import_panel.consent_buttons["no"].click()
    assert page.import_panel.submit_button.text() == "Import"
    click_widget(qtbot, page.import_panel.submit_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)

    page.exporter.consent_action.trigger()
    dialog = page.exporter.consent_dialog
    dialog.table.selectRow(1)
    click_widget(qtbot, dialog.answer_buttons["yes"])
    assert [dialog.table.get_row_texts(index) for index in range(3)] == [
        ["subject 1 of labA.json", "unknown", "no"],
        ["subject 2 of labA.json", "yes", "yes"],
        ["subject labB-1 of labB.json", "no", "no"],
    ]
    assert window.command_edit.text().endswith(" 2 --share yes --imported")
    dialog.accept()
