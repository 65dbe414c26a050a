"""Plan the import of EEG and gaze recordings, and copy them into a study."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gazewave.analysis.preprocessing.aligned_recording import AlignedRecording
from gazewave.analysis.preprocessing.imported_recording import align_imported_files, select_eeg
from gazewave.analysis.preprocessing.imported_trials import ENTIRE_RECORDING
from gazewave.analysis.preprocessing.stored_import_settings import migrate_settings
from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, create_atomic_directory, make_read_only, write_json
from gazewave.core.formatting import format_count, format_list
from gazewave.core.signals import Signals
from gazewave.study.decisions import Decision, ReviewDecisions
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import ProvenanceLog, make_file_key
from gazewave.study.sourcedata.imported import (
    IMPORTED_SESSION,
    RECORD_FILE,
    ImportedRecording,
    ImportMetadata,
    ImportRecord,
    ImportSettings,
    find_imported_recordings,
)
from gazewave.workflows.importing.file_matching import CandidateFile, FileGroup, FileMatcher
from gazewave.workflows.importing.participants import (
    RecordingParticipantResolver,
    find_source_directory,
    register_participant,
)
from gazewave.workflows.importing.plan import ImportPlan, ImportRequest, ImportResult
from gazewave.workflows.importing.skipped_files import SkippedFile

_REPLACED_REASON_PREFIX = "Its files were imported again, as"


@dataclass
class RecordingImportPlan:
    """The import plan of one recording."""

    files: Sequence[CandidateFile]
    record: ImportRecord
    notes: Sequence[str]
    settings: ImportSettings
    # An earlier import of exactly these files, and earlier imports of a subset of them.
    duplicate: ImportedRecording | None = None
    replaces: Sequence[ImportedRecording] = field(default_factory=list)
    # Review decisions to add: those of replaced imports, and those for renamed channels.
    decisions: Sequence[Decision] = ()

    @property
    def name(self) -> str:
        """The recording's directory, relative to `sourcedata`."""
        record = self.record
        session_directory = f"sub-{record.participant}/{IMPORTED_SESSION}{record.session}"
        return f"{session_directory}/task-{record.task}_run-{record.run:02d}"

    def make_result(self, directory: str | None = None) -> ImportResult:
        """Return this recording's result, with the `directory` that it was copied to, if any."""
        record = self.record
        names = format_list([candidate.path.name for candidate in self.files])
        destination = f"sub-{record.participant}"
        if record.simulated:
            destination += " (simulated)"
        if record.session:
            destination += f", session {record.session}"
        destination += f", task {record.task}, run {record.run}"
        notes = [*self.notes, *(f"It replaces {earlier.name}." for earlier in self.replaces)]
        if self.duplicate:
            destination = f"the study already has it as {destination}"
            if self.settings.model_fields_set:
                destination += ". Its settings change"
        return {
            "file": names,
            "folder": directory,
            "is_new": not self.duplicate or bool(self.settings.model_fields_set),
            "participant": record.participant,
            "simulated": record.simulated,
            "task": record.task,
            "session": record.session,
            "run": record.run,
            "holds": record.holds,
            "notes": notes,
            "text": "\n  ".join((f"{names}: {destination}.", *record.holds, *notes)),
        }

    def execute(self, study: Study) -> ImportResult:
        """Save the files, decisions and participant in `study`, and return the result."""
        record = self.record
        directory = study.sourcedata / self.name
        if self.duplicate and self.settings.model_fields_set:
            study.get_decision_log(self.duplicate).save_import_metadata(record.circumstances)
        if not self.duplicate:
            with create_atomic_directory(directory) as temporary_directory:
                for number, candidate in enumerate(self.files, 1):
                    _copy_files(candidate, temporary_directory / f"file-{number}")
                write_json(temporary_directory / RECORD_FILE, record.model_dump(mode="json"))
        if self.decisions:
            study.get_decision_log(ImportedRecording(directory)).append(*self.decisions)
        register_participant(study, record, self.settings.consent_to_share)
        for earlier in self.replaces:
            reason = f"{_REPLACED_REASON_PREFIX} {self.name}."
            study.get_decision_log(earlier).append(
                Decision(kind="recording", name="", choice="reject", reason=reason)
            )
        return self.make_result(None if self.duplicate else f"sourcedata/{self.name}")


@contextmanager
def plan_recordings(
    request: ImportRequest, paths: Sequence[Path], settings: ImportSettings
) -> Iterator[list[ImportPlan]]:
    """Yield the plans of `request` for the EEG and gaze files `paths`, with `settings`."""
    matcher = FileMatcher(paths, request.explicit_paths, settings, request.progress)
    planner = _RecordingPlanner(request.study, settings, matcher, paths)
    skipped_files = [SkippedFile(*item) for item in matcher.skip_reasons.items()]
    yield [*map(planner.plan, matcher.iterate_groups()), *skipped_files]


class _RecordingPlanner:
    """Plans the recordings of one import, and detects duplicates among them and in the study."""

    def __init__(
        self,
        study: Study | None,
        settings: ImportSettings,
        matcher: FileMatcher,
        paths: Sequence[Path],
    ) -> None:
        self._study = study
        self._settings = settings
        self._matcher = matcher
        self._earlier_imports = find_imported_recordings(study.sourcedata) if study else []
        self._participants = RecordingParticipantResolver(study, settings, paths)
        self._withdrawn_keys = ProvenanceLog(study.root).read_withdrawn_keys() if study else set()
        self._records = [recording.record for recording in self._earlier_imports]

    def plan(self, group: FileGroup) -> RecordingImportPlan:
        """Return the import plan for the files of `group`."""
        files, settings = group.files, self._settings
        names = format_list([str(candidate.path) for candidate in files])
        duplicate, replaces = self._find_earlier_imports(files, names)
        previous = duplicate or next(iter(replaces), None)
        metadata = settings.apply_to(
            self._read_metadata(previous) if previous else ImportMetadata()
        )
        if duplicate:
            group = FileGroup(files, ())
        try:
            signals = [
                self._matcher.read_signals(p)
                for p in (duplicate.files if duplicate else [f.path for f in files])
            ]
            recording = align_imported_files(signals, metadata)
        except GazewaveError as error:
            raise GazewaveError(f"{names}: {error}") from None
        simulated = {file.simulated for file in signals}
        if len(simulated) > 1:
            raise GazewaveError(f"Of {names}, one is simulated and one is not.")
        description = {
            "circumstances": metadata,
            "holds": tuple(_describe_contents(recording, signals)),
        }
        if duplicate:
            record = duplicate.record.model_copy(update=description)
        else:
            participant_id = self._resolve_participant_id(files[0], previous, any(simulated))
            task = self._resolve_label("task", files[0], previous) or "imported"
            session = self._resolve_label("session", files[0], previous)
            run_key = (participant_id, session, task)
            declared_run = files[0].get_entity("run")
            runs = [r.run for r in self._records if (r.participant, r.session, r.task) == run_key]
            is_run_available = (
                declared_run.isdecimal() and len(declared_run) < 5 and int(declared_run) not in runs
            )
            record = ImportRecord(
                participant=participant_id,
                simulated=any(simulated),
                task=task,
                session=session,
                run=int(declared_run) if is_run_available else max(runs, default=0) + 1,
                files=tuple(candidate.file for candidate in files),
                **description,
            )
            self._records.append(record)
        notes = [
            *recording.notes,
            *group.notes,
            *([] if previous else self._suggest_joining(record)),
        ]
        # An earlier import that was itself replaced has already transferred its decisions.
        sources = (
            [duplicate]
            if duplicate
            else [previous for previous in replaces if not self._is_replaced(previous)]
        )
        decisions = [] if duplicate else _make_declared_exclusions(recording)
        for earlier in sources:
            decisions += self._transfer_decisions(earlier, earlier is duplicate, recording, notes)
        # Excluding one eye's run as a duplicate does not exclude the binocular run.
        if not duplicate and not all(
            self._read_decisions(previous).is_excluded for previous in sources
        ):
            decisions = [decision for decision in decisions if decision.kind != "recording"]
        return RecordingImportPlan(files, record, notes, settings, duplicate, replaces, decisions)

    def _resolve_label(
        self, name: str, candidate: CandidateFile, previous: ImportedRecording | None
    ) -> str:
        """Return the task or session label, in the letter case that the study already uses."""
        declared = (
            getattr(previous.record, name)
            if previous
            else candidate.get_entity(name.replace("session", "ses"))
        )
        label: str = getattr(self._settings, name) or declared
        spellings = {getattr(r, name).lower(): getattr(r, name) for r in reversed(self._records)}
        return str(spellings.get(label.lower(), label))

    def _suggest_joining(self, record: ImportRecord) -> list[str]:
        """Return a note if an earlier import of this participant has the complementary signal."""
        participant_imports = [
            earlier
            for earlier in self._earlier_imports
            if earlier.record.participant == record.participant
        ]
        for earlier in participant_imports:
            if not earlier.record.signals & record.signals:
                return [
                    f"If it was recorded together with {earlier.name}, import both files at once "
                    "to join them."
                ]
        return []

    def _transfer_decisions(
        self,
        earlier: ImportedRecording,
        is_duplicate: bool,
        recording: AlignedRecording,
        notes: list[str],
    ) -> list[Decision]:
        """Return the review decisions of `earlier` that must also apply after this import."""
        review = self._read_decisions(earlier)
        if not review.decisions:
            return []
        files = map(self._matcher.read_signals, earlier.files)
        earlier_eeg = next(
            (select_eeg(f, self._read_metadata(earlier), []) for f in files if f.eeg), None
        )
        labels: Mapping[str, str] = {}
        if earlier_eeg and recording.eeg and len(earlier_eeg.labels) == len(recording.eeg.labels):
            labels = dict(zip(earlier_eeg.labels, recording.eeg.labels, strict=True))
        transferred = [] if is_duplicate else list(review.decisions)
        if recording.eeg and not earlier_eeg and any(d.kind == "trial" for d in transferred):
            notes.append(f"The trials of {earlier.name} were on another clock. Review them again.")
            transferred = [d for d in transferred if d.kind != "trial"]
        return [
            d for d in transferred if not d.reason.startswith(_REPLACED_REASON_PREFIX)
        ] + review.make_relabeling_decisions(labels)

    def _read_metadata(self, earlier: ImportedRecording) -> ImportMetadata:
        settings = self._read_decisions(earlier).circumstances or earlier.record.circumstances
        if not (settings.trial_markers or settings.eeg_channels):
            return settings
        return migrate_settings(
            settings, [self._matcher.read_signals(path) for path in earlier.files]
        )

    def _read_decisions(self, earlier: ImportedRecording) -> ReviewDecisions:
        assert self._study is not None
        return self._study.get_decision_log(earlier).read()

    def _is_replaced(self, earlier: ImportedRecording) -> bool:
        return (self._read_decisions(earlier).exclusion_reason or "").startswith(
            _REPLACED_REASON_PREFIX
        )

    def _find_earlier_imports(
        self, files: Sequence[CandidateFile], names: str
    ) -> tuple[ImportedRecording | None, list[ImportedRecording]]:
        """Return the import that has exactly `files`, or else the imports that `files` replace."""
        new_digests = {digest for candidate in files for digest in candidate.data_digests}
        if self._withdrawn_keys & set(map(make_file_key, new_digests)):
            raise GazewaveError(f"{names} is a recording of someone who has withdrawn.")
        sessions = self._study.list_recordings() if self._study else []
        sizes = {candidate.path.stat().st_size for candidate in files}
        for session in sessions:
            if any(
                p.stat().st_size in sizes and compute_sha256(p) in new_digests
                for p in session.parts
            ):
                raise GazewaveError(f"{names} is this study's own {session.name}.")
        identities = {
            earlier: {file.identity for file in earlier.record.files}
            for earlier in self._earlier_imports
        }
        overlapping = sorted(
            (earlier for earlier in identities if identities[earlier] & new_digests),
            key=lambda earlier: -len(identities[earlier]),
        )
        # A marker file or header may have been corrected since, with the samples unchanged.
        contents = {sha256 for candidate in files for sha256 in candidate.file.sha256.values()}
        duplicate = next(
            (earlier for earlier in overlapping if contents <= earlier.record.file_digests), None
        )
        if not duplicate and (
            conflicting := [
                earlier for earlier in overlapping if not identities[earlier] <= new_digests
            ]
        ):
            raise GazewaveError(
                f"Part of {names} is in {conflicting[0].name}, paired with another file. To "
                "replace that recording, import all of its files."
            )
        # A replacement is a new recording, so only its participant is fixed.
        fixed_names = ["participant", "task", "session"] if duplicate else ["participant"]
        affected_imports = [duplicate] if duplicate else overlapping
        for earlier in affected_imports:
            for name in fixed_names:
                stored = getattr(earlier.record, name)
                requested = getattr(self._settings, name)
                if requested and requested.lower() != stored.lower():
                    raise GazewaveError(
                        f"{names} is already in the study as {earlier.name}, so its {name} cannot "
                        f"become {requested}."
                    )
        return duplicate, [] if duplicate else overlapping

    def _resolve_participant_id(
        self, candidate: CandidateFile, previous: ImportedRecording | None, simulated: bool
    ) -> str:
        return self._participants.resolve_id(
            candidate.path,
            confirmed_id=self._settings.participant
            or (previous.record.participant if previous else ""),
            source_id=candidate.get_entity("sub"),
            source_directory=find_source_directory(candidate.path),
            simulated=simulated,
            records=self._records,
        )


def _make_declared_exclusions(recording: AlignedRecording) -> list[Decision]:
    """Return a review decision for each trial that the imported file marks as excluded."""
    return [
        Decision(
            kind="trial",
            name=str(shown.trial.number),
            choice="reject",
            reason=f"Excluded in events.tsv ({reason[:200]})",
            onset_s=shown.onset_s,
        )
        for shown in recording.trials
        if shown.is_counted and not shown.trial.practice
        if (reason := recording.file_exclusions.get(shown.trial.number))
    ]


def _copy_files(candidate: CandidateFile, directory: Path) -> None:
    for name, sha256 in candidate.file.sha256.items():
        source = candidate.directory / name
        copy = directory / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
        if compute_sha256(copy) != sha256:
            raise GazewaveError(f"{source} changed while it was being copied. Import it again.")
        make_read_only(copy)


def _describe_contents(recording: AlignedRecording, files: Sequence[Signals]) -> list[str]:
    lines = []
    if eeg := recording.eeg:
        channels = format_count(len(eeg.labels), "channel")
        duration_s = len(eeg.time_s) / eeg.rate_hz
        lines.append(f"EEG: {channels} at {eeg.rate_hz:g} Hz for {duration_s:.0f} s.")
    if gaze := recording.gaze:
        fixations = format_count(sum(e.kind == "fixation" for e in gaze.events), "fixation")
        samples = f"{format_count(len(gaze.time_s), 'sample')} at {gaze.rate_hz:.4g} Hz"
        unit = "pixels" if gaze.unit == "px" else "fractions of the screen"
        unit += " of {}×{}".format(*gaze.screen_px) if gaze.screen_px else ""
        degrees = (
            f"A degree is {recording.px_per_deg:.1f} pixels."
            if recording.px_per_deg
            else "Degrees are unknown without screen_px, screen_cm and distance_cm."
        )
        lines.append(f"Gaze: {samples if len(gaze.time_s) else fixations}, in {unit}. {degrees}")
        reader_corrections = {
            correction for file in files for g in file.gaze for correction in g.corrections
        }
        lines += [
            correction.text
            for correction in gaze.corrections
            if correction not in reader_corrections
        ]
    trials = [
        shown.trial for shown in recording.trials if shown.is_counted and not shown.trial.practice
    ]
    conditions = Counter(re.sub(r"\s+", " ", trial.condition[:40]) for trial in trials)
    if list(conditions) == [ENTIRE_RECORDING]:
        return [
            *lines,
            "No trials are marked, so the recording is one trial. Set trial_markers to split it.",
        ]
    condition_list = format_list(
        [f"{name} ({n})" if n > 1 else name for name, n in conditions.items()], max_count=6
    )
    return [*lines, f"{format_count(len(trials), 'trial')}: {condition_list}."]
