"""The main window: menus, navigation and the stack of pages."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name

from PySide6.QtCore import QSize, Qt, QUrl
from PySide6.QtGui import (
    QActionGroup,
    QCloseEvent,
    QDesktopServices,
    QDragEnterEvent,
    QDropEvent,
    QGuiApplication,
    QKeySequence,
)
from PySide6.QtWidgets import QLineEdit, QListWidget, QMainWindow, QStackedWidget

from gazewave.gui.diagnostics_dialog import DiagnosticsDialog, format_version
from gazewave.gui.error_bar import ErrorBar
from gazewave.gui.keyboard import TabNavigator
from gazewave.gui.layouts import make_column, make_panel, make_row
from gazewave.gui.log_dialog import LogDialog
from gazewave.gui.manual_window import ManualWindow
from gazewave.gui.page import Page, Workspace
from gazewave.gui.prefetch import Prefetcher
from gazewave.gui.recent_studies import add_recent_study, read_recent_studies
from gazewave.gui.registry import PAGES
from gazewave.gui.settings_dialog import SettingsDialog
from gazewave.gui.theme import STYLE_SHEET
from gazewave.gui.welcome_page import WelcomePage
from gazewave.gui.widgets import Notice, make_button, make_label, set_properties, show_wait_cursor
from gazewave.study.layout import Study
from gazewave.study.lock import read_session_address

_DEFAULT_SIZE = QSize(1320, 820)


class MainWindow(QMainWindow):
    """The application window, which shows the welcome page until a study is open."""

    def __init__(self, study: Study | None = None) -> None:
        super().__init__()
        set_properties(self, windowTitle="gazewave", styleSheet=STYLE_SHEET, acceptDrops=True)
        self._fit_to_screen()
        self.pages: dict[str, Page] = {}
        self._workspace: Workspace | None = None
        self._navigation_target: object = None
        self._alarm_text = ""

        self.navigation = set_properties(
            QListWidget(), objectName="pages", accessibleName="Pages", visible=False
        )
        self.navigation.setFixedWidth(116)
        self.navigation.addItems(list(PAGES))
        self.navigation.currentRowChanged.connect(self._activate_page)
        self.welcome_page = WelcomePage()
        self.welcome_page.study_opened.connect(self.open_study)
        self._stack = QStackedWidget()
        self._stack.addWidget(self.welcome_page)
        self.alarm_notice = Notice()
        self.error_bar = ErrorBar()
        page_column = make_column(self.error_bar, self.alarm_notice)
        page_column.addWidget(self._stack, 1)
        layout = make_row(self.navigation, page_column)
        layout.setSpacing(0)
        self.setCentralWidget(central_widget := make_panel(layout))
        self._prefetcher = Prefetcher(
            self, lambda: any(page.is_busy for page in self.pages.values())
        )

        self.command_edit = set_properties(
            QLineEdit(readOnly=True, frame=False), accessibleName="Command"
        )
        self.command_edit.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.command_edit.setPlaceholderText(
            "The equivalent command for your last action appears here"
        )
        self.copy_button = make_button(
            "Copy", lambda: QGuiApplication.clipboard().setText(self.command_edit.text())
        )
        self.copy_button.setStyleSheet("padding: 2px 10px")
        self.statusBar().addWidget(make_label(" Command "))
        self.statusBar().addWidget(self.command_edit, 1)
        self.statusBar().addWidget(self.copy_button)
        self.statusBar().setSizeGripEnabled(False)
        self.welcome_page.command_issued.connect(self.command_edit.setText)

        self._tab_navigator = TabNavigator(self, central_widget, self.copy_button)
        self._add_menus()
        if study:
            self.open_study(study)

    def open_study(self, study: Study) -> None:
        """Close the current pages and open `study`, on the Session page if a session is running."""
        self._close_pages()
        self._workspace = Workspace(study)
        self._workspace.command_issued.connect(self.command_edit.setText)
        self._workspace.page_requested.connect(self.show_page)
        self._workspace.alarm_changed.connect(self._show_alarm)
        self.alarm_notice.show_message("")
        self.setWindowTitle(f"{study.root.resolve().name} – gazewave")
        add_recent_study(study.root.resolve())
        self._study_actions.setEnabled(True)
        self.navigation.show()
        self.show_page("Session" if read_session_address(study.root) else "Study")
        self._prefetcher.start(study)

    def show_page(self, name: str, navigation_target: object = None) -> None:
        """Switch to the page `name`, and pass `navigation_target` to its `activate` method."""
        self._navigation_target = navigation_target
        # Deselect first, so that the page is activated even if it is already the current one.
        self.navigation.setCurrentRow(-1)
        self.navigation.setCurrentRow(list(PAGES).index(name))

    def focusNextPrevChild(self, forwards: bool) -> bool:
        """Replace Qt's tab order with the layout order."""
        self._tab_navigator.move_focus(forwards)
        return True

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """Accept local files while a study is open."""
        urls = event.mimeData().urls()
        event.setAccepted(bool(self._workspace and urls and all(url.isLocalFile() for url in urls)))

    def dropEvent(self, event: QDropEvent) -> None:
        """Preview the import of the dropped files on the Study page."""
        # With any other drop action, the file manager would delete the originals.
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        self.show_page("Study", [url.toLocalFile() for url in event.mimeData().urls()])

    def closeEvent(self, event: QCloseEvent) -> None:
        """Stop background jobs and threads. A session that is recording continues."""
        self._close_pages()
        self.welcome_page.job_bar.shut_down()
        self.error_bar.shut_down()
        super().closeEvent(event)

    def _fit_to_screen(self) -> None:
        available_size = self.screen().availableSize()
        self.resize(_DEFAULT_SIZE.expandedTo(available_size * 0.6).boundedTo(available_size))
        # Otherwise the title bar would push the bottom edge off the screen.
        if available_size.height() < self.height() + 60:
            self.setWindowState(Qt.WindowState.WindowMaximized)

    def _add_menus(self) -> None:
        welcome = self.welcome_page
        shortcut = QKeySequence
        menu = self.menuBar().addMenu("&File")
        menu.addAction(
            "&New study…", shortcut("Ctrl+N"), lambda: self._run_if_idle(welcome.create_study)
        )
        menu.addAction(
            "&Open study…", shortcut("Ctrl+O"), lambda: self._run_if_idle(welcome.browse_for_study)
        )
        self._recent_menu = menu.addMenu("Open &recent")
        menu.aboutToShow.connect(self._populate_recent_menu)
        menu.addSeparator()
        self.settings_action = menu.addAction(
            "Study &settings…", lambda: self._run_if_idle(self._edit_settings)
        )
        directory_action = menu.addAction("Show study &directory", self._show_study_directory)
        menu.addSeparator()
        menu.addAction("&Quit", shortcut("Ctrl+Q"), self.close)

        menu = self.menuBar().addMenu("&Go")
        page_actions = [
            menu.addAction(name, shortcut(f"Ctrl+{number}"), partial(self.show_page, name))
            for number, name in enumerate(PAGES, 1)
        ]
        self._study_actions = QActionGroup(self, enabled=False)
        for action in (self.settings_action, directory_action, *page_actions):
            self._study_actions.addAction(action)

        menu = self.menuBar().addMenu("&Help")
        self.tutorial_action = menu.addAction(
            "A &first study", lambda: ManualWindow(self, "docs/first-study.md").show()
        )
        menu.addAction(
            "&Manual", shortcut("F1"), lambda: ManualWindow(self, "README.md#manual").show()
        )
        self.diagnostics_action = menu.addAction("System &diagnostics", self._show_diagnostics)
        self.log_action = menu.addAction("Show &log file", self._show_log)
        menu.addSeparator()
        about_action = menu.addAction("", lambda: ManualWindow(self, "README.md").show())
        menu.aboutToShow.connect(lambda: about_action.setText(f"&About {format_version()}"))

    def _populate_recent_menu(self) -> None:
        self._recent_menu.clear()
        for directory in read_recent_studies():
            reopen = partial(self.welcome_page.open_study, directory)
            self._recent_menu.addAction(
                str(directory).replace("&", "&&"), partial(self._run_if_idle, reopen)
            )
        self._recent_menu.setEnabled(not self._recent_menu.isEmpty())

    def _edit_settings(self, notice: Notice) -> None:
        assert self._workspace
        with notice.show_errors():
            if SettingsDialog(self._workspace, self).exec():
                self._activate_page(self.navigation.currentRow())

    def _show_diagnostics(self) -> None:
        with self._current_notice.show_errors():
            if self._workspace:
                self._workspace.require_no_session()
            DiagnosticsDialog(self).show()

    def _show_log(self) -> None:
        with self._current_notice.show_errors():
            LogDialog(self).show()

    def _show_study_directory(self) -> None:
        assert self._workspace
        QDesktopServices.openUrl(QUrl.fromLocalFile(self._workspace.study.root))

    def _activate_page(self, page_index: int) -> None:
        if page_index < 0 or self._workspace is None:
            return
        name = list(PAGES)[page_index]
        navigation_target = self._navigation_target
        self._navigation_target = None
        with show_wait_cursor():
            if name not in self.pages:
                self.pages[name] = resolve_name(PAGES[name])(self._workspace)
                self._stack.addWidget(self.pages[name])
            page = self.pages[name]
            self._stack.setCurrentWidget(page)
            # The Session page shows its own alarms, and a failure that was shown there is cleared.
            session_page = self.pages.get("Session")
            self._show_alarm(self._alarm_text if session_page and session_page.is_busy else "")
            with page.notice.show_errors():
                page.activate(navigation_target)

    def _show_alarm(self, text: str) -> None:
        self._alarm_text = text
        is_other_page = self._stack.currentWidget() is not self.pages.get("Session")
        self.alarm_notice.show_message(text if is_other_page else "", is_error=True)

    @property
    def _current_notice(self) -> Notice:
        current_widget = self._stack.currentWidget()
        return (
            current_widget.notice if isinstance(current_widget, Page) else self.welcome_page.notice
        )

    def _run_if_idle(self, action: Callable[[Notice], None]) -> None:
        notice = self._current_notice
        if busy_names := [name for name, page in self.pages.items() if page.is_busy]:
            notice.show_message(
                f"The {busy_names[0]} page is busy. Wait for it or cancel its job.", is_error=True
            )
        else:
            action(notice)

    def _close_pages(self) -> None:
        self._prefetcher.timer.stop()
        for page in self.pages.values():
            page.shut_down()
            self._stack.removeWidget(page)
            page.deleteLater()
        self.pages.clear()
