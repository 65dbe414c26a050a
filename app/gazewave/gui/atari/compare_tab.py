"""The Atari tab of the Compare page: the paper's tables, with its results next to the study's."""

from html import escape
from typing import Any

from PySide6.QtWidgets import QTextBrowser

from gazewave import api
from gazewave.gui.file_dialogs import ask_save_path, format_output_options
from gazewave.gui.layouts import (
    DOMINANT_STRETCH,
    STRETCH,
    make_column,
    make_row,
)
from gazewave.gui.page import Page, Workspace
from gazewave.gui.widgets import make_button, make_label, make_title, set_properties


class AtariCompareTab(Page):
    """Show the result tables of the finished Atari runs, and save them as TSV."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.description_label = make_label()
        self.save_button = make_button("Save as a table…", self._save_tables)
        self.table_browser = set_properties(QTextBrowser(openLinks=False), accessibleName="Tables")
        self.table_browser.document().setDocumentMargin(12)
        layout = make_column(
            make_row(make_title("Compare"), STRETCH, self.save_button),
            self.description_label,
            self.notice,
        )
        layout.addWidget(self.table_browser, DOMINANT_STRETCH)
        layout.addStretch(1)
        self.set_page_layout(layout)

    def activate(self, navigation_target: object = None) -> None:
        """Rebuild the tables from the study's finished runs."""
        self.notice.show_message("")
        result = api.atari_tables(self.workspace.study.root)
        tables = result["tables"]
        notes = result["notes"]
        for widget in (self.table_browser, self.save_button):
            widget.setVisible(bool(tables))
        hint = "Runs that differ only in their seed are pooled in one row."
        self.description_label.setText(hint if tables else "\n".join(notes))
        base_colour = self.palette().base().color()
        stripe_colour = (
            base_colour.darker(107) if base_colour.lightness() > 128 else base_colour.lighter(150)
        ).name()
        html_parts = [
            *(_format_table_html(table, stripe_colour) for table in tables),
            *(f"<p>{escape(note)}</p>" for note in notes),
        ]
        self.table_browser.setHtml("".join(html_parts))
        if tables:
            self.workspace.show_command("atari-tables")

    def _save_tables(self) -> None:
        if output_path := ask_save_path(
            self, "Save the tables", self.workspace.study, "atari_tables.tsv"
        ):
            self.workspace.show_command("atari-tables", *format_output_options(output_path))
            with self.notice.show_errors():
                api.atari_tables(self.workspace.study.root, output_path, overwrite=True)
                self.notice.show_message(f"Wrote {output_path}.")


def _format_table_html(table: dict[str, Any], stripe_colour: str) -> str:
    def format_row(cells: list[str], tag: str, colour: str) -> str:
        # Only the last column, which contains the settings, may wrap.
        cell_elements = [
            f'<{tag} align="left" style="white-space: pre; padding-right: '
            f'12px">{escape(cell)}</{tag}>'
            for cell in cells
        ]
        cell_elements[-1] = f'<{tag} align="left">{escape(cells[-1])}</{tag}>'
        return f'<tr style="background-color: {colour}">{"".join(cell_elements)}</tr>'

    rows = [
        format_row(row_cells, "td", stripe_colour if row_index % 2 else "transparent")
        for row_index, row_cells in enumerate(table["cells"])
    ]
    return (
        f'<h3>{escape(table["title"])}</h3><table width="99%" cellspacing="0" cellpadding="4">'
        f"{format_row(table['header'], 'th', stripe_colour)}{''.join(rows)}</table>"
        f"<p>{escape(' '.join(table['notes']))}</p>"
    )
