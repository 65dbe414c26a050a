"""Plan the import of Atari-HEAD trials, and copy them into a study."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gazewave.analysis.atari.episodes import format_inferred_games
from gazewave.analysis.atari.frame_cache import PlayArrays
from gazewave.core.atari import UNKNOWN_VALUE, AtariSteps, AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.files import (
    compute_sha256,
    create_atomic_directory,
    create_staging_directory,
    create_temporary_directory,
    make_read_only,
    write_json,
)
from gazewave.core.formatting import format_count
from gazewave.core.progress import Progress, Step
from gazewave.formats.atari.frames import ARCHIVE_SUFFIX
from gazewave.formats.atari.layout import find_label_file, parse_trial_number
from gazewave.study.atari.imported import (
    CHECKSUMS_FILE,
    FILES_DIRECTORY,
    RECORD_FILE,
    AtariImportRecord,
    AtariImportSettings,
    ImportedAtariTrial,
    find_imported_atari_trials,
    make_provenance_keys,
)
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import ProvenanceLog
from gazewave.study.sourcedata.staging import (
    IMPORT_STAGING_PREFIX,
    PREVIEW_CACHE_DIRECTORY,
    discard_staging,
)
from gazewave.workflows.atari.datasets import (
    get_arrays_directory,
    list_current_imports,
    list_recorded_trials,
    lock_arrays_directory,
    read_trial_source,
)
from gazewave.workflows.atari.participants import AtariParticipantResolver, find_dataset_directory
from gazewave.workflows.atari.trial_files import (
    Checksums,
    DecodedTrial,
    TrialFiles,
    compute_row_checksums,
)
from gazewave.workflows.importing.participants import register_participant
from gazewave.workflows.importing.plan import ImportPlan, ImportRequest, ImportResult
from gazewave.workflows.importing.skipped_files import SkippedFile


@dataclass(frozen=True)
class AtariImportPlan:
    """The import plan of one Atari-HEAD trial."""

    path: Path
    record: AtariImportRecord
    settings: AtariImportSettings
    notes: Sequence[str] = field(default_factory=list)
    # The staged source files and arrays. None if the study already has the trial.
    staged_directories: tuple[Path, Path] | None = None

    def make_result(self, directory: str | None = None) -> ImportResult:
        """Return this trial's result, with the `directory` that it was copied to, if any."""
        record = self.record
        origin = " (simulated)" if record.simulated else ""
        identity = f"sub-{record.participant}{origin} playing {record.game}"
        destination = (
            identity if self.staged_directories else f"the study already has it, as {identity}"
        )
        contents = (
            f"{format_count(record.frames, 'frame')}, {record.frames_with_gaze:,} with gaze; "
            f"colours are {'' if record.averaged else 'not '}averaged."
        )
        return {
            "file": self.path.name,
            "folder": directory,
            "is_new": bool(self.staged_directories) or self.settings.consent_to_share is not None,
            "participant": record.participant,
            "simulated": record.simulated,
            "game": record.game,
            "averaged": record.averaged,
            "frames": record.frames,
            "notes": list(self.notes),
            "text": "\n  ".join((f"{self.path.name}: {destination}.", contents, *self.notes)),
        }

    def execute(self, study: Study) -> ImportResult:
        """Move the staged trial into `study`, register its participant and return the result."""
        record = self.record
        if self.staged_directories:
            source = ImportedAtariTrial(study.sourcedata / record.name)
            _move_contents(self.staged_directories[0], source.directory)
        register_participant(study, record, self.settings.consent_to_share)
        if not self.staged_directories:
            return self.make_result()
        with lock_arrays_directory(cache_directory := get_arrays_directory(study, source.trial)):
            if not cache_directory.exists():
                _move_contents(self.staged_directories[1], cache_directory)
        return self.make_result(f"sourcedata/{record.name}")


def _move_contents(staged_directory: Path, target_directory: Path) -> None:
    with create_atomic_directory(target_directory) as temporary_directory:
        for item in list(staged_directory.iterdir()):
            shutil.move(item, temporary_directory)


@contextmanager
def plan_atari_imports(
    request: ImportRequest, paths: Sequence[Path], settings: AtariImportSettings
) -> Iterator[list[ImportPlan]]:
    """Yield the plans of `request` for the trials in `paths`, with `settings`.

    Checking a frame requires decoding it, so the arrays are built now, and staged until the context
    exits. A preview stages no source file.
    """
    if request.study and not request.is_preview:
        discard_staging(request.root, keep_name=PREVIEW_CACHE_DIRECTORY)
    with _create_staging_directory(request) as directory:
        planner = _AtariPlanner(
            request.study, settings, directory, request.is_preview, request.keeps_cache
        )
        frame_paths = [p for p in paths if p.is_dir() or p.name.lower().endswith(ARCHIVE_SUFFIX)]
        explicit_frame_paths = [path for path in frame_paths if path in request.explicit_paths]
        plans: list[ImportPlan] = []
        seen_paths: set[Path] = set()
        for path in sorted(paths, key=lambda path: path in frame_paths):
            try:
                if path.resolve() in seen_paths:
                    continue
                rows_path = find_label_file(path) if path in frame_paths else path
                if rows_path.resolve() in seen_paths:
                    continue
                seen_paths.add(rows_path.resolve())
                request.progress(Step(0, 1, f"Reading {rows_path.name}"))
                files = TrialFiles.from_rows_file(rows_path, explicit_frame_paths)
                seen_paths.add(files.frames_path.resolve())
                plans.append(planner.plan(files, request.progress))
            except GazewaveError as error:
                if path in request.explicit_paths:
                    raise
                plans.append(SkippedFile(path, str(error)))
        yield plans


def _create_staging_directory(request: ImportRequest) -> AbstractContextManager[Path]:
    """Stage on the study's file system if possible, so that the final move copies nothing."""
    if not request.is_preview:
        ancestors = request.root.absolute().parents
        candidates = (request.root, *ancestors) if request.study else ancestors
        for directory in candidates:
            if os.access(directory, os.W_OK):
                return create_staging_directory(directory, IMPORT_STAGING_PREFIX)
    return create_temporary_directory()


class _AtariPlanner:
    """Plans the trials of one import, and detects duplicates among them and in the study."""

    def __init__(
        self,
        study: Study | None,
        settings: AtariImportSettings,
        staging_directory: Path,
        is_preview: bool,
        keeps_cache: bool,
    ) -> None:
        self._study = study
        self._settings = settings
        self._staging_directory = staging_directory
        self._is_preview = is_preview
        self._discards_arrays = is_preview and not keeps_cache
        self._arrays_directory = (
            study.root / PREVIEW_CACHE_DIRECTORY
            if study and not self._discards_arrays
            else staging_directory
        )
        self._imported_trials = find_imported_atari_trials(study.sourcedata) if study else []
        self._participants = AtariParticipantResolver(study, settings)
        self._withdrawn_keys = ProvenanceLog(study.root).read_withdrawn_keys() if study else set()
        # The trials recorded in this study, with the digest of their rows once it is needed.
        self._recorded_digests: dict[AtariTrial, bytes | None] = dict.fromkeys(
            list_recorded_trials(study) if study else ()
        )

    def plan(self, files: TrialFiles, progress: Progress) -> AtariImportPlan:
        """Check and stage the trial in `files`, reporting to `progress`."""
        rows_path, settings = files.rows.path, self._settings
        sha256 = {
            path.name: compute_sha256(path)
            for path in (rows_path, files.frames_path)
            if path.is_file()
        }
        if self._withdrawn_keys & make_provenance_keys(files.rows.prefix, sha256):
            raise GazewaveError(f"{rows_path} is a trial of a participant who has withdrawn.")
        game = files.resolve_game(settings)
        averaged = files.resolve_averaging(settings)
        # An archive has a digest, so a duplicate is recognized without decoding it.
        if files.frames_path.is_file():
            for earlier in self._imported_trials:
                if set(earlier.record.sha256.values()) == set(sha256.values()):
                    return self._plan_duplicate(rows_path, earlier.record, game, averaged)
        if not game:
            raise files.make_missing_game_error()
        self._refuse_recorded_trial(files)
        version = _compute_version(files, sha256)
        staged_directory = self._staging_directory / f"files-{version}"
        cache_directory = self._arrays_directory / version
        try:
            decoded = files.decode_frames(cache_directory, game, averaged, progress)
            duplicate, replaced = self._find_overlaps(files, decoded)
            if duplicate:
                return self._plan_duplicate(rows_path, duplicate, game, averaged)
            record = self._make_record(files, decoded, sha256, replaced)
            self._stage_files(staged_directory, files, decoded, record)
            self._imported_trials.append(ImportedAtariTrial(staged_directory))
            notes = [*_iterate_notes(files, decoded, is_averaging_inferred=averaged is None)]
        finally:
            if self._discards_arrays or not (
                self._is_preview or (staged_directory / RECORD_FILE).exists()
            ):
                shutil.rmtree(cache_directory, ignore_errors=True)
        notes += [f"It replaces {earlier.name}." for earlier in replaced]
        return AtariImportPlan(
            rows_path, record, settings, notes, (staged_directory, cache_directory)
        )

    def _plan_duplicate(
        self, rows_path: Path, earlier: AtariImportRecord, game: str, averaged: bool | None
    ) -> AtariImportPlan:
        requested = {"game": game, "averaged": averaged, "participant": self._settings.participant}
        for name, value in requested.items():
            if (
                value not in ("", None)
                and str(value).lower() != str(getattr(earlier, name)).lower()
            ):
                raise GazewaveError(
                    f"{rows_path} is already in the study, so {name} cannot become "
                    f"{str(value).lower()}. To correct it, delete sourcedata/{earlier.name} and "
                    "import it again."
                )
        return AtariImportPlan(rows_path, earlier, self._settings)

    def _refuse_recorded_trial(self, files: TrialFiles) -> None:
        steps = files.rows.steps
        digest = _compute_rows_digest(files.rows.steps)
        for trial in (trial for trial in self._recorded_digests if trial.frames == len(steps)):
            assert self._study
            if self._recorded_digests[trial] is None:
                self._recorded_digests[trial] = _compute_rows_digest(
                    read_trial_source(self._study, trial)[0]
                )
            if self._recorded_digests[trial] == digest:
                raise GazewaveError(f"{files.rows.path} is this study's own {trial.name}.")

    def _find_overlaps(
        self, files: TrialFiles, decoded: DecodedTrial
    ) -> tuple[AtariImportRecord | None, list[AtariImportRecord]]:
        """Return an import that has all of these frames, or else the imports that they replace."""
        for earlier in self._imported_trials:
            if earlier.record.identity == decoded.arrays.play.identity:
                return earlier.record, []
        rows = files.rows
        replaced = []
        for earlier in list_current_imports(self._imported_trials):
            earlier_range, new_range = earlier.record.frame_numbers, rows.frame_numbers
            overlap = range(
                max(earlier_range.start, new_range.start), min(earlier_range.stop, new_range.stop)
            )
            if not overlap or earlier.record.prefix.lower() != rows.prefix.lower():
                continue
            earlier_checksums = _slice_checksums(
                np.load(earlier.directory / CHECKSUMS_FILE), earlier_range, overlap
            )
            has_same_rows, has_same_frames = (
                earlier_checksums == _slice_checksums(decoded.checksums, new_range, overlap)
            ).all(axis=0)
            if has_same_rows and has_same_frames and overlap == new_range:
                return earlier.record, []
            if has_same_rows or has_same_frames:
                if overlap != earlier_range:
                    raise GazewaveError(
                        f"Frames {overlap[0]:,} to {overlap[-1]:,} of {rows.path} are already in "
                        f"{earlier.record.name}, and would count twice. Import the whole trial."
                    )
                replaced.append(earlier.record)
        return None, replaced

    def _make_record(
        self,
        files: TrialFiles,
        decoded: DecodedTrial,
        sha256: dict[str, str],
        replaced: list[AtariImportRecord],
    ) -> AtariImportRecord:
        rows, trial = files.rows, decoded.arrays.play
        values = trial.model_dump(include=set(AtariImportRecord.model_fields)) | {
            "participant": self._resolve_participant_id(files, trial.participant, trial.game),
            "trial": parse_trial_number(rows.path),
            "prefix": rows.prefix,
            "first_frame": rows.first_frame,
            "frames_with_gaze": np.count_nonzero(np.diff(rows.steps.gaze_starts)),
            "rows_file": rows.path.name,
            "pictures_file": files.frames_path.name,
            "sha256": sha256,
            "listing": files.metadata_row,
            "replaces": tuple(earlier.identity for earlier in replaced),
        }
        return AtariImportRecord.validate_values(values, rows.path)

    def _resolve_participant_id(self, files: TrialFiles, subject: str, game: str) -> str:
        rows_path = files.rows.path
        records = [source.record for source in self._imported_trials]
        subject = re.sub(r"[^A-Za-z0-9]", "", subject)[:32]
        ids_with_same_prefix = (
            r.participant for r in records if subject and r.prefix == files.rows.prefix
        )
        return self._participants.resolve_id(
            rows_path,
            confirmed_id=self._settings.participant or next(ids_with_same_prefix, ""),
            source_id=subject,
            source_directory=find_dataset_directory(rows_path, game),
            simulated=files.simulated,
            records=records,
        )

    def _stage_files(
        self, directory: Path, files: TrialFiles, decoded: DecodedTrial, record: AtariImportRecord
    ) -> None:
        (directory / FILES_DIRECTORY).mkdir(parents=True)
        if not self._is_preview:
            for path in (files.rows.path, files.frames_path):
                copy = directory / FILES_DIRECTORY / path.name
                if path.is_dir():
                    _write_frames(copy, decoded.frame_names, decoded.arrays)
                    continue
                shutil.copyfile(path, copy)
                if compute_sha256(copy) != record.sha256[path.name]:
                    raise GazewaveError(
                        f"{path} changed while it was being copied. Import it again."
                    )
                make_read_only(copy)
        np.save(directory / CHECKSUMS_FILE, decoded.checksums)
        write_json(directory / RECORD_FILE, record.model_dump(mode="json"))


def _compute_version(files: TrialFiles, sha256: dict[str, str]) -> str:
    """Return a name that changes whenever one of the trial's files changes."""
    frame_paths = sorted(files.frames_path.iterdir()) if files.frames_path.is_dir() else []
    file_stats = [
        (p.name, (s := p.stat()).st_size, s.st_mtime_ns) for p in frame_paths if p.is_file()
    ]
    fingerprint = ascii((files.rows.path.resolve(), sha256, file_stats))
    # Short, since Windows limits paths to 260 characters.
    return hashlib.sha256(fingerprint.encode()).hexdigest()[:16]


def _compute_rows_digest(steps: AtariSteps) -> bytes:
    return hashlib.sha256(compute_row_checksums(steps).data).digest()


def _slice_checksums(checksums: Checksums, numbers: range, requested_range: range) -> Checksums:
    return checksums[requested_range.start - numbers.start : requested_range.stop - numbers.start]


def _write_frames(directory: Path, names: Sequence[str], arrays: PlayArrays) -> None:
    """Write the frames from `arrays`, so that the stored bytes are those that were checked."""
    directory.mkdir()
    for frame, name in enumerate(names):
        (directory / name).write_bytes(arrays.read_png(frame))
        make_read_only(directory / name)


def _iterate_notes(
    files: TrialFiles, decoded: DecodedTrial, is_averaging_inferred: bool
) -> Iterator[str]:
    rows = files.rows
    total = files.metadata_row.get("total_frame", "")
    range_text = f"Its rows are frames {rows.first_frame:,} to {rows.frame_numbers[-1]:,}"
    if decoded.unused_frame_count:
        yield (
            f"{range_text}, which leaves {format_count(decoded.unused_frame_count, 'image')} "
            "unused."
        )
    # The length limit rejects absurd values before they are converted.
    elif total.isdecimal() and len(total) < 10 and int(total) > len(rows.steps):
        yield f"{range_text}, of {int(total):,} in the whole trial."
    if is_averaging_inferred:
        yield "Colour averaging was inferred from the frames. To override that, set averaged."
    if np.isnan(rows.steps.score).all() and np.isfinite(rows.steps.reward).any():
        # A copy, so that no file stays mapped: Windows could not move the arrays afterwards.
        yield format_inferred_games(replace(decoded.arrays).steps)
    if missing_action_count := int((rows.steps.action == UNKNOWN_VALUE).sum()):
        yield f"There is no action in {format_count(missing_action_count, 'frame')}."
    if rows.skipped_row_count:
        yield f"Skipped: {format_count(rows.skipped_row_count, 'row')} with no frame."
