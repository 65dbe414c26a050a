"""Select the preprocessed recordings and the scanpath trials that an export may contain."""

import pkgutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gazewave.core.errors import GazewaveError
from gazewave.core.progress import Progress, Step
from gazewave.core.scanpath import Scanpath
from gazewave.reports.results import RecordingResult
from gazewave.study.derivatives.summary import read_summary
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import make_participant_key
from gazewave.workflows.export.consent import format_consent_notes
from gazewave.workflows.export.registry import EXPORTERS
from gazewave.workflows.export.request import (
    ALL_SIMULATED_NOTE,
    SIMULATED_EXCLUDED_NOTE,
    ExportOutput,
    ExportRequest,
)
from gazewave.workflows.preprocessing.batch import list_finished_recordings, preprocess
from gazewave.workflows.scanpath.provenance import get_participant_keys
from gazewave.workflows.study.consent import iterate_imported_trials
from gazewave.workflows.study.provenance import read_trial_keys


@dataclass
class ExportSelection:
    """The recordings that pass the consent filter of `request`, and the notes on the others."""

    request: ExportRequest
    results: list[RecordingResult]
    # Whether the study has a usable real recording, including those without consent.
    has_real_recordings: bool
    # Why data is unusable, by its name.
    exclusion_reasons: dict[str, str]
    # An exporter appends its own notes.
    notes: list[str]

    def filter_results(self, simulated: bool) -> list[RecordingResult]:
        """Return either the real or the `simulated` results, which are never pooled."""
        return [result for result in self.results if result.summary.simulated == simulated]

    def drop_excluded_trials(self, trials: Iterable[Scanpath]) -> list[Scanpath]:
        """Return `trials` without those of recordings that are not in `results`.

        Trials are matched by key, so a copy that was imported from a scanpath file is dropped too.
        """
        return [trial for trial in trials if trial.key not in self._excluded_trial_keys]

    def select_trials(self, trials: Iterable[Scanpath]) -> tuple[list[Scanpath], list[str]]:
        """Return the `trials` that may be exported, and a note on imported ones without consent."""
        trials = self.drop_excluded_trials(trials)
        if not trials or not self.request.consent.is_enforced:
            return trials, []
        unshared_keys = self._unshared_import_keys
        labels = [f"subject {trial.participant}" for trial in trials if trial.key in unshared_keys]
        shared_trials = [trial for trial in trials if trial.key not in unshared_keys]
        return shared_trials, format_consent_notes(labels)

    def add_simulation_note(self, simulated: bool) -> None:
        """Note that the output is `simulated`, or else that simulated recordings are omitted."""
        if simulated:
            self.notes.append(ALL_SIMULATED_NOTE)
        elif self.filter_results(simulated=True):
            self.notes.append(SIMULATED_EXCLUDED_NOTE)

    def make_output(
        self, results: Iterable[RecordingResult], trials: Sequence[Scanpath] = ()
    ) -> ExportOutput:
        """Return the output of an exporter that wrote `results` and `trials`."""
        keys = {make_participant_key(result.participant.id, imported=False) for result in results}
        keys |= get_participant_keys(self.request.study, trials)
        notes = [f"{name} is excluded: {reason}" for name, reason in self.exclusion_reasons.items()]
        return ExportOutput(keys, notes + self.notes)

    def make_empty_error(self) -> GazewaveError:
        """Return the error for an export with no data, which lists the reasons."""
        reasons = " ".join((*self.notes, *self.exclusion_reasons.values()))
        root = self.request.study.root
        return GazewaveError(f"{root} has no recording for that export. {reasons}".strip())

    @cached_property
    def _excluded_trial_keys(self) -> set[str]:
        study = self.request.study
        included_sources = {result.source for result in self.results}
        return {
            key
            for source in study.list_sources()
            if source not in included_sources
            for key in read_trial_keys(study.get_derivatives_directory(source))
        }

    @cached_property
    def _unshared_import_keys(self) -> set[str]:
        """The keys of the trials of scanpath files that lack consent to share."""
        entries = list(iterate_imported_trials(self.request.study))
        shared_keys = {entry.trial.key for entry in entries if entry.is_shared}
        if not (unshared := [entry for entry in entries if entry.trial.key not in shared_keys]):
            return set()
        # A copy of a trial of a shareable recording needs no second consent.
        recorded_keys = {
            key for result in self.results for key in read_trial_keys(result.directory)
        }
        return {
            entry.trial.key
            for entry in unshared
            if entry.consent_to_share is False or entry.trial.key not in recorded_keys
        }


def select_export_data(request: ExportRequest) -> ExportSelection:
    """Update the study's preprocessing, and return the recordings that `request` may contain."""
    usable_results, exclusion_reasons = _load_results(request.study, request.progress)
    exclusion_reasons |= describe_exclusive_data(request.study)
    request.progress(Step(0, 1, f"Writing {request.path.name}"))
    results, notes = request.consent.select_items(
        usable_results, lambda result: (result.participant.id, result.summary.simulated)
    )
    has_real_recordings = any(not result.summary.simulated for result in usable_results)
    return ExportSelection(request, results, has_real_recordings, exclusion_reasons, notes)


def describe_exclusive_data(study: Study) -> dict[str, str]:
    """Return the data of `study` that only one format can contain, as a reason by label."""
    reasons: dict[str, str] = {}
    for spec in EXPORTERS.values():
        if spec.exclusive_data_describer:
            reasons |= pkgutil.resolve_name(spec.exclusive_data_describer)(study)
    return reasons


def _load_results(study: Study, progress: Progress) -> tuple[list[RecordingResult], dict[str, str]]:
    """Return the usable recordings, and the reason for excluding each other one by its name."""
    outcomes = {outcome["recording"]: outcome for outcome in preprocess(study.root, progress)}
    participants = {item.id.lower(): item for item in study.participants.read_all()}
    results, reasons = [], {}
    for source in list_finished_recordings(study):
        if (outcome := outcomes.get(source.name)) is None:
            reasons[source.name] = "It has only just ended."
        elif (reason := outcome.get("error", outcome.get("left_out"))) is not None:
            reasons[source.name] = reason
        elif (participant := participants.get(source.record.participant.lower())) is None:
            reasons[source.name] = "participants.tsv does not list its participant."
        elif participant.is_excluded:
            reasons[source.name] = "Its participant has withdrawn or refused consent."
        else:
            directory = study.get_derivatives_directory(source)
            decisions = study.get_decision_log(source).read()
            summary = read_summary(study, source)
            results.append(RecordingResult(source, participant, directory, summary, decisions))
    return results, reasons
