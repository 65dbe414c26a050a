"""The Session page: setup, checks, recording and the quality report.

In a `SessionStatus`, `verdict` is the quality report, `held` means that the researcher has
requested a pause, and `picture` is the file that the participant's screen shows.
"""

import contextlib
import gc
import time
from concurrent.futures import Future, ThreadPoolExecutor
from enum import Enum
from typing import Any

from filelock import Timeout
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QStackedWidget

from gazewave import api
from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import Page, Workspace
from gazewave.gui.session.key_guard import KeyGuard
from gazewave.gui.session.monitors import move_off_screen
from gazewave.gui.session.setup import SessionSetup
from gazewave.gui.session.verdict_panel import VerdictPanel
from gazewave.gui.session.view import SessionView
from gazewave.gui.widgets import make_button, make_label, make_title
from gazewave.session.ipc import Session
from gazewave.session.status import SIMULATED_WINDOW_PX, SessionState, SessionStatus
from gazewave.study.lock import make_control_lock
from gazewave.workflows.study.overview import format_rerun_label

_TICK_INTERVAL_MS = 40
# Counters change constantly and are redrawn at this interval. Other changes show at once.
_COUNTER_REFRESH_S = 0.25
_STOP_TIMEOUT_S = 5
_READ_ONLY_HINT = "Another window controls this session. This one is read-only."


class _Step(Enum):
    """The stages of a session that the page's header shows, with their labels."""

    SETUP = "Setup"
    CHECKS = "Checks"
    RECORDING = "Recording"
    QUALITY_REPORT = "Quality report"


class SessionPage(Page):
    """The page that starts a session or attaches to one, and polls its status.

    The session runs in separate processes. Only the window that has the control lock sends
    commands.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.session: Session | None = None
        self._connect_future: Future[Session] | None = None
        self._executor = ThreadPoolExecutor(max_workers=4)
        self._control_lock = make_control_lock(workspace.study.root)
        self._key_guard = KeyGuard(self)
        self._displayed_status: SessionStatus | None = None
        self._displayed_at_s = 0.0
        self._last_command_id = ""
        # False if this window attached to a session that was already running.
        self._is_started_here = False

        self.setup = SessionSetup(workspace, self.notice)
        self.setup.participant.changed.connect(self._update_rerun_button)
        self.setup.protocol.changed.connect(self._update_rerun_button)
        self.view = SessionView(self._send_command, self._executor)
        self.verdict_panel = VerdictPanel(
            self._rerun_bad_trials,
            lambda: workspace.page_requested.emit("Study", "preprocess"),
            self._return_to_setup,
        )
        self._stack = QStackedWidget()
        for widget in (self.setup, self.view, self.verdict_panel):
            self._stack.addWidget(widget)
        self.title_label = make_title()
        self._steps_label = make_label(word_wrap=False)
        self._simulated_badge = make_label(
            "Simulated participant and devices", "notice", word_wrap=False
        )
        self.rerun_button = make_button("", lambda: self._connect_selected(rerun=True))
        self.connect_button = make_button("Connect devices", self._connect_selected, primary=True)
        header = make_row(
            self.title_label,
            STRETCH,
            self._simulated_badge,
            self._steps_label,
            self.rerun_button,
            self.connect_button,
        )
        header.setSpacing(16)
        layout = make_column(header, self.notice)
        layout.addWidget(self._stack, 1)
        self.set_page_layout(layout)
        self._timer = QTimer(self, interval=_TICK_INTERVAL_MS)
        self._timer.timeout.connect(self._poll_session)
        self._show_status(None)
        self._disconnect_streams()
        # Render once now: Qt loads fonts and styles lazily, which would stall the GUI in a session.
        self.verdict_panel.finding_list.set_entries(
            [(passed, "", "") for passed in (True, False, None)]
        )
        view = self.view
        for prerendered_widget in (
            view,
            view.check_panel,
            view.run_panel,
            view.quality,
            self.verdict_panel,
        ):
            prerendered_widget.grab()

    def activate(self, navigation_target: object = None) -> None:
        """Refresh the setup, and attach to the study's session if one is running."""
        if self.is_busy:
            return
        self.workspace.reload_study()
        self.setup.refresh()
        if session := api.attach_session(self.workspace.study.root):
            self.session = session
            self._is_started_here = False
            self._start_polling()

    @property
    def is_busy(self) -> bool:
        """Whether a session is connecting or running."""
        return bool(self.session or self._connect_future)

    def shut_down(self) -> None:
        """Save pending edits and detach. A session that is recording continues without the GUI."""
        self._timer.stop()
        self.setup.protocol.shut_down()
        gc.unfreeze()
        with self.notice.show_errors():
            self.setup.participant.save_screening()
            if self.setup.rig.has_changes:
                self.setup.rig.save_settings()
        self._disconnect_streams()
        self._executor.shutdown()
        self.view.live.mirror.image_loader.shutdown()
        if self._connect_future and not self._connect_future.exception():
            self.session = self._connect_future.result()
        if self.session:
            if self._is_started_here and self.session.status.recording is None:
                self.session.send("stop")
                self.session.wait(timeout_s=_STOP_TIMEOUT_S)
            self.session.detach()
        self._control_lock.release(force=True)

    def _connect_selected(self, rerun: bool = False) -> None:
        self.notice.show_message("")
        with self.notice.show_errors():
            self.setup.participant.save_screening()
            self.setup.rig.save_settings()
            if (participant := self.setup.participant.selected_participant) is None:
                raise api.GazewaveError("Add a participant first.")
            protocol = self.setup.protocol
            changes = {} if rerun else protocol.get_changes()
            self._connect_session(
                participant.id, protocol.protocol_name, participant.simulated, changes, rerun=rerun
            )

    def _rerun_bad_trials(self) -> None:
        if status := self._displayed_status:
            self._connect_session(
                status.participant, status.protocol, status.simulated, changes={}, rerun=True
            )

    def _connect_session(
        self,
        participant_id: str,
        protocol: str,
        simulated: bool,
        changes: dict[str, Any],
        rerun: bool,
    ) -> None:
        self._is_started_here = True
        root = self.workspace.study.root
        self._connect_future = self._executor.submit(
            api.connect_session, root, participant_id, protocol, simulated, changes, rerun
        )
        flags = ["--simulate"] if simulated else []
        if rerun:
            flags.append("--rerun")
        arguments = ("--participant", participant_id, "--protocol", protocol, *flags)
        self.workspace.show_command("run", *arguments, settings=changes)
        self._show_status(
            SessionStatus(participant=participant_id, simulated=simulated, protocol=protocol)
        )
        # By default the focus would move to Disconnect, which a second Enter would press.
        self.view.tabs.setFocus()
        self._start_polling()

    def _update_rerun_button(self) -> None:
        participant = self.setup.participant.selected_participant
        button_text = ""
        with self.notice.show_errors():
            if participant:
                button_text = format_rerun_label(
                    self.workspace.study, participant.id, self.setup.protocol.protocol_name
                )
        self.rerun_button.setText(button_text)
        self.rerun_button.setVisible(
            bool(button_text) and self._stack.currentWidget() is self.setup
        )

    def _return_to_setup(self) -> None:
        self.notice.show_message("")
        self._show_status(None)
        with self.notice.show_errors():
            self.activate()

    def _send_command(self, command: str, text: str) -> None:
        if self.session and self._control_lock.is_locked:
            self._last_command_id = self.session.send(command, text)
            if self.session.status.recording:
                arguments = [command, text] if text else [command]
                self.workspace.show_command("control", *arguments)

    def _poll_session(self) -> None:
        if self._connect_future:
            if not self._connect_future.done():
                return
            future = self._connect_future
            self._connect_future = None
            with self.notice.show_errors():
                self.session = future.result()
        status = self.session.status if self.session else None
        if status is None or status.state.is_final:
            self._timer.stop()
            self.session = None
            self._control_lock.release(force=True)
            self._disconnect_streams()
            self._show_status(status)
            gc.unfreeze()
            return
        # A tick either shows a status change or draws the live views, which keeps each tick short.
        has_changed = _get_change_key(status) != _get_change_key(self._displayed_status)
        if has_changed or time.monotonic() - self._displayed_at_s > _COUNTER_REFRESH_S:
            self._show_status(status)
        if not has_changed:
            # The processes need all CPU cores during startup.
            is_live = status.state not in (SessionState.CONNECTING, SessionState.SAVING)
            addresses = status.addresses if is_live else {}
            self.view.live.update_views(
                status.screen, status.picture, addresses, status.picture_bytes
            )

    def _start_polling(self) -> None:
        # A full garbage collection takes 100 ms unless the existing objects are frozen.
        gc.freeze()
        self._timer.start()

    def _disconnect_streams(self) -> None:
        self.view.live.disconnect_streams(
            self.workspace.study.settings.screen.to_screen(*SIMULATED_WINDOW_PX)
        )

    def _show_status(self, status: SessionStatus | None) -> None:
        if (
            status
            and status.simulated
            and status.screen
            and not (self._displayed_status and self._displayed_status.screen)
        ):
            # The mirror shows the same content as the simulated participant's small window.
            self.window().raise_()
            self.window().activateWindow()
        is_new_state = status and (
            self._displayed_status is None or self._displayed_status.state is not status.state
        )
        if status and is_new_state and not (status.simulated or status.state.is_final):
            move_off_screen(self.window(), self.workspace.study.settings.screen.number)
        self._displayed_status = status
        self._displayed_at_s = time.monotonic()
        step = _get_step(status)
        step_widgets = {_Step.SETUP: self.setup, _Step.QUALITY_REPORT: self.verdict_panel}
        self._stack.setCurrentWidget(step_widgets.get(step, self.view))
        self._steps_label.setText(
            "   ".join(f"{'●' if member is step else '○'} {member.value}" for member in _Step)
        )
        is_setup = step is _Step.SETUP
        self.connect_button.setVisible(is_setup)
        self.rerun_button.setVisible(is_setup and bool(self.rerun_button.text()))
        self._simulated_badge.setVisible(bool(status and status.simulated and not is_setup))
        text = "Session"
        if status and not is_setup:
            text = f"sub-{status.participant}: {status.activity_text}"
        self.title_label.setText(text)
        is_guarded = bool(
            status and not status.simulated and _is_participant_using_keyboard(status)
        )
        self._key_guard.set_enabled(is_guarded)
        self.view.live.eeg.set_keyboard_enabled(not is_guarded)
        if status:
            self._update_panels(status)

    def _update_panels(self, status: SessionStatus) -> None:
        has_failed = status.state is SessionState.FAILED
        if status.verdict or status.state.is_final:
            self.verdict_panel.show_status(status)
        self.workspace.alarm_changed.emit(status.message if has_failed else status.alarm)
        if status.state.is_final:
            stopped_early = status.state is SessionState.ABORTED and status.recording is None
            self.notice.show_message("" if stopped_early else status.message, is_error=has_failed)
            self.workspace.session_ended.emit()
            with self.notice.show_errors():
                self.workspace.reload_study()
                self.setup.refresh()
            return
        if not self._control_lock.is_locked and self.session:
            with contextlib.suppress(Timeout, OSError):
                self._control_lock.acquire(blocking=False)
        is_read_only = bool(self.session) and not self._control_lock.is_locked
        self.view.controls.setEnabled(not is_read_only)
        self.view.show_status(status, self.workspace.study.settings.limits.impedance_kohm)
        error_text = f"{status.alarm} {status.replies.get(self._last_command_id, '')}".strip()
        message = _READ_ONLY_HINT if is_read_only else status.message
        self.view.show_message(status, message, error_text)
        self.notice.show_message(status.message if status.verdict else "")


def _get_step(status: SessionStatus | None) -> _Step:
    if status is None or (status.state.is_final and status.recording is None):
        return _Step.SETUP
    if status.state.is_final or status.verdict:
        return _Step.QUALITY_REPORT
    return _Step.RECORDING if status.recording else _Step.CHECKS


def _is_participant_using_keyboard(status: SessionStatus) -> bool:
    resumes_automatically = status.state is SessionState.PAUSED and not status.held
    return resumes_automatically or status.state in (SessionState.RUNNING, SessionState.CALIBRATING)


def _get_change_key(status: SessionStatus | None) -> object:
    """Return the fields of `status` whose change must be displayed immediately."""
    return status and (
        status.state,
        status.alarm,
        status.trial,
        status.last_shown,
        status.held,
        status.waits_for_space,
        status.replies,
        status.verdict,
    )
