"""The tabs of a page that has a separate view for each model family."""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

from PySide6.QtWidgets import QLayout, QTabWidget

from gazewave.core.errors import GazewaveError
from gazewave.gui.layouts import make_column, make_panel
from gazewave.gui.page import MARGINS_PX, Page, ReplayTarget
from gazewave.gui.registry import DEFAULT_FAMILY, FAMILY_WIDGETS
from gazewave.workflows.families import get_family


class FamilyTabs(QTabWidget):
    """Tabs whose bar is visible only if the study has data of several families.

    The first tab contains `default_layout`. The others are registered for `page_title`, and are
    created on first use and kept in `tabs` by family name.
    """

    def __init__(self, page: Page, page_title: str, default_layout: QLayout) -> None:
        super().__init__(documentMode=True)
        self._workspace = page.workspace
        self._page_title = page_title
        self.tabs: dict[str, Page] = {}
        default_layout.setContentsMargins(*MARGINS_PX)
        self.addTab(make_panel(default_layout), FAMILY_WIDGETS[DEFAULT_FAMILY].title)
        page.setLayout(make_column(self))
        self.tabBar().hide()
        self.currentChanged.connect(lambda: self._activate_current_tab(None))

    def update_tabs(self, has_default_data: bool, target: ReplayTarget | None = None) -> None:
        """Show a tab for each family that has data, and select the tab for `target`.

        `has_default_data` tells whether the first tab has data, which the page has loaded itself.
        """
        indices = {DEFAULT_FAMILY: 0} if has_default_data else {}
        for name, widgets in FAMILY_WIDGETS.items():
            has_tab = self._page_title in widgets.tab_import_paths
            if has_tab and get_family(name).load_datasets(self._workspace.study):
                indices[name] = self.indexOf(self._ensure_tab(name))
        self.blockSignals(True)
        if target and target.family in indices:
            self.setCurrentIndex(indices[target.family])
        elif self.currentIndex() not in indices.values():
            self.setCurrentIndex(min(indices.values(), default=0))
        self.blockSignals(False)
        self.tabBar().setVisible(len(indices) > 1)
        self._activate_current_tab(target)

    @contextmanager
    def show_first_tab_on_error(self) -> Iterator[None]:
        """Select the first tab if the block fails, because that tab contains the error banner."""
        try:
            yield
        except GazewaveError, OSError:
            self.setCurrentIndex(0)
            raise

    @property
    def is_busy(self) -> bool:
        """Whether one of the registered tabs is running a job."""
        return any(tab.is_busy for tab in self.tabs.values())

    def shut_down(self) -> None:
        """Shut down the registered tabs that have been created."""
        for tab in self.tabs.values():
            tab.shut_down()

    def _ensure_tab(self, family_name: str) -> Page:
        if family_name not in self.tabs:
            widgets = FAMILY_WIDGETS[family_name]
            tab_type = resolve_name(widgets.tab_import_paths[self._page_title])
            self.tabs[family_name] = tab_type(self._workspace)
            self.addTab(self.tabs[family_name], widgets.title)
        return self.tabs[family_name]

    def _activate_current_tab(self, target: ReplayTarget | None) -> None:
        if isinstance(tab := self.currentWidget(), Page):
            with tab.notice.show_errors():
                tab.activate(target)
