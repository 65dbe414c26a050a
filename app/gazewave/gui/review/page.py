"""The Review page: inspect a preprocessed recording, and accept or override automatic decisions.

A source is a session's recording or an imported one. A verdict is a session's quality report.
"""

from PySide6.QtWidgets import QTabWidget

from gazewave import api
from gazewave.core.errors import GazewaveError
from gazewave.gui.job_bar import format_job_errors
from gazewave.gui.layouts import (
    DOMINANT_STRETCH,
    make_column,
    make_panel,
    make_row,
)
from gazewave.gui.page import Page, Workspace
from gazewave.gui.review.findings_panel import FindingsPanel
from gazewave.gui.review.recording_panel import RecordingPanel
from gazewave.gui.review.timeline_view import TimelineView
from gazewave.gui.widgets import (
    make_button,
    make_combo_box,
    make_label,
    make_title,
    set_combo_items,
    show_wait_cursor,
)
from gazewave.jobs.job import Job
from gazewave.study.derivatives.summary import (
    REVIEW_FILE,
    ReviewData,
    read_current_summary,
    read_review,
)
from gazewave.study.derivatives.timeline import Timeline
from gazewave.study.layout import RecordingSource
from gazewave.study.sourcedata.imported import ImportRecord
from gazewave.study.sourcedata.recordings import Recording, find_participant_runs
from gazewave.workflows.preprocessing.batch import list_finished_recordings
from gazewave.workflows.preprocessing.review import ReviewItem, list_review_items

_ITEM_KINDS = ("channel", "component", "trial")
# A channel whose power exceeds the median channel's by this much is drawn in full red.
_FULL_SCALE_DB = 15
_MAX_DISPLAYED_REASON_LENGTH = 150


class ReviewPage(Page):
    """The page with the signal viewer and the tabs for channels, components and trials."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._sources: dict[str, RecordingSource] = {}
        self._review: ReviewData | None = None
        self._loaded_source: RecordingSource | None = None
        self.recording_combo = make_combo_box()
        self.status_label = make_label()
        self.recording_combo.setMinimumWidth(360)
        self.recording_combo.setAccessibleName("Recording")
        self.recording_combo.currentIndexChanged.connect(self._refresh)
        self.apply_button = make_button("Preprocess", self._preprocess, primary=True)
        self.timeline = TimelineView(self.notice)
        self.tabs = QTabWidget()
        self.panels = {kind: FindingsPanel(kind, self._save_decision) for kind in _ITEM_KINDS}
        self.recording_panel = RecordingPanel(
            lambda decision, reason: self._save_decision(decision, [], reason),
            self._create_quality_report,
        )
        for kind, findings_panel in self.panels.items():
            self.tabs.addTab(findings_panel, f"{kind.capitalize()}s")
            findings_panel.item_selected.connect(self._highlight_item)
        self.tabs.addTab(self.recording_panel, "Recording")
        self.tabs.setFixedWidth(410)
        self.tabs.currentChanged.connect(self._on_tab_changed)
        body = make_row(self.timeline, self.tabs)
        # This spacer keeps the tabs on the right while the timeline is hidden.
        body.insertStretch(1, 0)
        body.setStretch(0, 1)
        self._body = make_panel(body)
        header = make_row(self.recording_combo, self.status_label, self.apply_button)
        header.setStretch(1, 1)
        self._header = make_panel(header)
        self._title_label = make_title("Review")
        layout = make_column(self._title_label, self._header, self.job_bar, self.notice)
        layout.addWidget(self._body, DOMINANT_STRETCH)
        layout.addStretch(1)
        self.set_page_layout(layout)

    def activate(self, navigation_target: object = None) -> None:
        """List the finished recordings, and select the one that `navigation_target` names."""
        study = self.workspace.reload_study()
        self._sources = {source.name: source for source in list_finished_recordings(study)}
        set_combo_items(
            self.recording_combo,
            [(_format_source_name(source), name) for name, source in self._sources.items()],
            navigation_target,
        )
        self._refresh()

    def _refresh(self) -> None:
        source = self._sources.get(self.recording_combo.currentData())
        for widget in (self.recording_combo, self.apply_button, self._body):
            widget.setVisible(source is not None)
        self._title_label.setVisible(source is None)
        self.status_label.setText("There is no recording to review. Run a session, or import one.")
        if source:
            with self.notice.show_errors():
                self._show_source(source)

    def _show_source(self, source: RecordingSource) -> None:
        study = self.workspace.study
        decisions = study.get_decision_log(source).read()
        directory = study.get_derivatives_directory(source)
        is_current = bool(read_current_summary(study, source))
        has_results = (directory / REVIEW_FILE).exists()
        self.apply_button.setText("Apply" if has_results else "Preprocess")
        self.apply_button.setVisible(not (is_current or decisions.is_excluded))
        if decisions.is_excluded:
            reason = (decisions.exclusion_reason or "")[:_MAX_DISPLAYED_REASON_LENGTH]
            self.status_label.setText(f"Excluded: {reason}")
        elif is_current:
            self.status_label.setText("The results are up to date.")
        elif has_results:
            self.status_label.setText(
                "The results are outdated: decisions or settings have changed."
            )
        else:
            self.status_label.setText("This recording has not been preprocessed yet.")
        self._review = None
        self.timeline.hide()
        if not has_results:
            for tab_index in range(len(_ITEM_KINDS)):
                self.tabs.setTabVisible(tab_index, False)
        self.recording_panel.show_summary(None, decisions.is_excluded)
        verdict = source.read_verdict() if isinstance(source, Recording) else None
        self.recording_panel.show_verdict(verdict, isinstance(source, Recording))
        if not has_results:
            return
        summary, self._review = read_review(study, source)
        self.recording_panel.show_summary(summary, decisions.is_excluded)
        is_new_recording = self._loaded_source != source
        self._loaded_source = source
        self.timeline.show()
        self.timeline.show_recording(Timeline(directory), self._review, summary.start_s)
        items = list_review_items(self._review, decisions)
        for tab_index, (kind, findings_panel) in enumerate(self.panels.items()):
            findings_panel.show_items(
                [item for item in items if item.kind == kind], is_new_recording
            )
            self.tabs.setTabVisible(tab_index, bool(findings_panel.items))
        if is_new_recording:
            self.tabs.setCurrentIndex(
                next(index for index in range(self.tabs.count()) if self.tabs.isTabVisible(index))
            )
            if self._review.trials:
                self.timeline.scroll_to_time(self._review.trials[0].onset_s)
        self._on_tab_changed()

    def _on_tab_changed(self) -> None:
        self.timeline.hide_component()
        if (
            isinstance(current_tab := self.tabs.currentWidget(), FindingsPanel)
            and current_tab.selected_item
        ):
            self._highlight_item(current_tab.selected_item)

    def _highlight_item(self, item: ReviewItem) -> None:
        findings_panel = self.panels[item.kind]
        review = self._review
        if review is None or findings_panel is not self.tabs.currentWidget():
            return
        if item.kind == "channel":
            colour_scale_fractions = {
                channel.label: (channel.max_deviation_db or 0) / _FULL_SCALE_DB
                for channel in review.channels
            }
            findings_panel.topography.show_values(colour_scale_fractions, item.name)
            findings_panel.topography.setToolTip(
                "Power relative to the median channel: red is higher, blue is lower"
            )
            self.timeline.show_channel(item.name)
        elif item.kind == "component":
            findings_panel.topography.show_values(review.components[int(item.name) - 1].weights)
            self.timeline.show_component(int(item.name))
        else:
            self.timeline.scroll_to_time(
                next(trial.onset_s for trial in review.trials if str(trial.number) == item.name)
            )

    def _save_decision(self, decision: str, items: list[ReviewItem], reason: str) -> bool:
        """Record `decision` on `items`, or on the recording if empty. Return True on success."""
        recording_name = self.recording_combo.currentData()
        kind = items[0].kind if items else "recording"
        item_names = [item.name for item in items]
        self.notice.show_message("")
        with self.notice.show_errors():
            api.decide(
                self.workspace.study.root, recording_name, decision, kind, item_names, reason
            )
            options = [f"--reason={reason}"] if reason else []
            self.workspace.show_command(
                "decide", recording_name, decision, kind, *item_names, *options
            )
            self._refresh()
            return True
        return False

    def _create_quality_report(self) -> None:
        source = self._sources[self.recording_combo.currentData()]
        assert isinstance(source, Recording)
        with self.notice.show_errors(), show_wait_cursor():
            study = self.workspace.study
            record = source.record
            if (
                find_participant_runs(study.sourcedata, record.participant, record.protocol)[-1]
                != source
            ):
                raise GazewaveError(
                    "A quality report can be created only for a participant's last run of a "
                    "protocol."
                )
            api.verdict(study.root, record.participant, record.protocol)
            self.workspace.show_command(
                "verdict", record.participant, "--protocol", record.protocol
            )
            self._refresh()

    def _preprocess(self) -> None:
        self.workspace.show_command("preprocess")
        # Release the files, which preprocessing replaces.
        self.timeline.release_recording()
        root = str(self.workspace.study.root)
        self.job_bar.run_job(
            api.preprocess, self._on_preprocessing_finished, self._header, self._body, study=root
        )

    def _on_preprocessing_finished(self, job: Job) -> None:
        self.notice.show_message(format_job_errors(job), is_error=True)
        self._refresh()


def _format_source_name(source: RecordingSource) -> str:
    try:
        record = source.record
    except GazewaveError, OSError:
        return source.name
    parts = [f"sub-{record.participant}", record.task, f"run {record.run}"]
    if isinstance(record, ImportRecord):
        # "imported" is also the default task name, which already says so.
        if record.task != "imported":
            parts.append("imported")
        if record.session:
            parts.append(f"session {record.session}")
    text = ", ".join(parts)
    return f"{text} (simulated)" if record.simulated else text
