"""Match the EEG files and gaze files that belong to one recording."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gazewave.analysis.preprocessing.aligned_recording import AlignedRecording
from gazewave.analysis.preprocessing.gaze_blocks import find_block_conflict, get_gaze_span_s
from gazewave.analysis.preprocessing.imported_recording import (
    BIDS_ALIGNMENT,
    AlignmentError,
    align_imported_files,
    has_matching_fixations,
)
from gazewave.analysis.sync.lag import measure_lag
from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256
from gazewave.core.formatting import format_list
from gazewave.core.progress import Progress, Step
from gazewave.core.signals import GazeSignal
from gazewave.core.stream_selection import select_stream
from gazewave.formats.bids.sidecars import find_dataset_root, get_run_entities, parse_bids_name
from gazewave.formats.registry import read_signals
from gazewave.study.sourcedata.imported import ImportedFile, ImportMetadata, ImportSettings

_ROLE_WORDS = re.compile(
    r"recording-[a-z0-9]+_physio|all.?gaze|gaze|eye(track\w*|link)?|eeg|raw|samples"
    r"|(?<![a-z])et(?![a-z])"
)
# In a BIDS dataset, these repeat its recordings in another form or are not recordings.
_BIDS_AUXILIARY_DIRECTORIES = ("derivatives", "sourcedata", "code", "stimuli", "phenotype")
_BIDS_TABLE_SUFFIXES = [
    "beh",
    "channels",
    "electrodes",
    "events",
    "participants",
    "physioevents",
    "scans",
    "sessions",
]

_Stem = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class CandidateFile:
    """A readable EEG or gaze file that may be imported."""

    path: Path
    file: ImportedFile
    has_eeg: bool
    has_gaze_samples: bool
    # The gaze of a file that has only the tracker's events, and no samples.
    event_only_gaze: GazeSignal | None
    # The directory that the names in `file` are relative to.
    directory: Path
    # The SHA-256 of each of its files, except for sidecars that other recordings may share.
    data_digests: frozenset[str]

    @property
    def paths(self) -> list[Path]:
        """The file and its companion files."""
        return [self.directory / name for name in self.file.sha256]

    def get_entity(self, key: str) -> str:
        """Return the BIDS entity `key` from the file or directory names, such as `07` for `sub`."""
        # As deep as in BIDS: sub-01/ses-01/eeg/FILE.
        for name in reversed(self.path.absolute().parts[-4:]):
            if match := re.search(rf"(?:^|_){key}-([a-z0-9]{{1,32}})(?:[_.]|$)", name, re.I | re.A):
                return match[1]
        return ""

    def has_conflicting_entities(self, other_file: CandidateFile) -> bool:
        """Return whether `other_file` has different BIDS entities or is in another BIDS dataset."""
        for key in ("sub", "ses", "task", "run"):
            names = {candidate.get_entity(key).lower() for candidate in (self, other_file)} - {""}
            if len({name.lstrip("0") for name in names}) > 1:
                return True
        # Two BIDS datasets use the same names for different participants.
        is_physio = any(
            "_physio." in candidate.path.name.lower() for candidate in (self, other_file)
        )
        find_root = find_dataset_root if is_physio else _find_described_root
        return len({find_root(self.path), find_root(other_file.path)} - {None}) > 1

    @property
    def stem(self) -> tuple[str, ...]:
        """The words of the name without role words: equal for `p07_eeg.vhdr` and `P07 gaze.csv`."""
        words = _ROLE_WORDS.sub("", self.path.name.lower().partition(".")[0])
        return tuple(re.findall(r"[^\W_]+", words))


class FileGroup(NamedTuple):
    """The files of one recording, with notes for the user on how they were matched."""

    files: Sequence[CandidateFile]
    notes: Sequence[str]


class FileMatcher:
    """Reads and groups the files of one import, with few files' samples in memory at a time."""

    def __init__(
        self,
        paths: Sequence[Path],
        explicit_paths: Collection[Path],
        settings: ImportSettings,
        progress: Progress,
    ) -> None:
        """Examine `paths`. An unusable file is skipped, unless it is among `explicit_paths`."""
        self.skip_reasons: dict[Path, str] = {}
        self.read_signals = lru_cache(3)(read_signals)
        self._settings, self._progress = settings, progress
        candidates = dict[str, CandidateFile]()
        seen_paths = set[Path]()
        auxiliary_paths = _find_auxiliary_paths(paths) - set(explicit_paths)
        for index, path in enumerate(paths):
            if path in auxiliary_paths:
                self.skip_reasons[path] = "It is not among its BIDS dataset's raw recordings."
            elif path.resolve() not in seen_paths:
                progress(Step(index, len(paths), f"Reading {path.name}"))
                try:
                    candidate = self._examine_file(path)
                except GazewaveError as error:
                    is_metadata = _is_bids_table(path)
                    if path in explicit_paths and not is_metadata:
                        raise
                    reason = "It is BIDS metadata that is not read."
                    self.skip_reasons[path] = reason if is_metadata else str(error)
                    continue
                if (
                    original := candidates.setdefault(candidate.file.identity, candidate)
                ) is not candidate:
                    self.skip_reasons[path] = f"It contains the same data as {original.path}."
                seen_paths.update(part.resolve() for part in candidate.paths)
        self._candidates = list(candidates.values())
        # A sidecar may come before the data file that it was read with.
        for path in [path for path in self.skip_reasons if _is_bids_table(path)]:
            if path.resolve() in seen_paths:
                del self.skip_reasons[path]

    def iterate_groups(self) -> Iterator[FileGroup]:
        """Yield the files of each recording. Only files that can be aligned are joined."""
        eeg_files = [f for f in self._candidates if f.has_eeg and not f.has_gaze_samples]
        gaze_groups = [[f] for f in self._candidates if f.has_gaze_samples and not f.has_eeg]
        event_files = [f for f in self._candidates if f.event_only_gaze and not f.has_eeg]
        for files in gaze_groups:
            if not event_files:
                break
            sampled_gaze = select_stream(self.read_signals(files[0].path).gaze, "", "gaze", [])
            compatible_files = [
                candidate
                for candidate in event_files
                if not candidate.has_conflicting_entities(files[0])
            ]
            for event_file in sorted(
                compatible_files,
                key=lambda candidate: candidate.path.parent != files[0].path.parent,
            ):
                if event_file.event_only_gaze and has_matching_fixations(
                    event_file.event_only_gaze, sampled_gaze
                ):
                    files.append(event_file)
                    event_files.remove(event_file)
                    break
        gaze_groups += [[event_file] for event_file in event_files]
        is_only_pair = len(eeg_files) == len(gaze_groups) == 1
        stems = {eeg_file.stem for eeg_file in eeg_files}
        for index, eeg_file in enumerate(eeg_files):
            self._progress(Step(index, len(eeg_files), f"Checking {eeg_file.path.name}"))
            candidates = [
                f
                for f in gaze_groups
                if self._can_match(eeg_file, f[0], len(eeg_files), is_only_pair, stems)
            ]
            # Another lab's sub-01 is in another directory.
            root = find_dataset_root(eeg_file.path)
            candidates = [
                f for f in candidates if root and find_dataset_root(f[0].path) == root
            ] or candidates
            # Sessions of one protocol can have identical triggers, so a matching name comes first.
            name_matches = [f for f in candidates if _find_eeg_stem(f[0], stems) == eeg_file.stem]
            sibling_matches = [
                files for files in name_matches if files[0].path.parent == eeg_file.path.parent
            ]
            unclaimed = [files for files in candidates if _find_eeg_stem(files[0], stems) is None]
            is_required = is_only_pair or bool(name_matches) or self._is_one_participant(eeg_file)
            blocks, notes = self._find_blocks(
                eeg_file, sibling_matches or name_matches or unclaimed, is_required
            )
            gaze_groups = [files for files in gaze_groups if files not in blocks]
            yield FileGroup(
                [eeg_file, *(candidate for files in blocks for candidate in files)], notes
            )
        yield from (FileGroup(files, ()) for files in gaze_groups)
        yield from (
            FileGroup([f], ()) for f in self._candidates if f.has_eeg and f.has_gaze_samples
        )

    def _is_one_participant(self, *files: CandidateFile) -> bool:
        return bool(self._settings.participant) or all(
            candidate.get_entity("sub") for candidate in files
        )

    def _can_match(
        self,
        eeg: CandidateFile,
        gaze: CandidateFile,
        eeg_count: int,
        is_only_pair: bool,
        eeg_stems: Collection[_Stem],
    ) -> bool:
        has_matching_name = _find_eeg_stem(gaze, eeg_stems) == eeg.stem
        is_only_candidate = is_only_pair or (eeg_count == 1 and not _has_different_id(eeg, gaze))
        is_likely = is_only_candidate or has_matching_name or self._is_one_participant(eeg, gaze)
        return is_likely and not eeg.has_conflicting_entities(gaze)

    def _find_blocks(
        self, eeg: CandidateFile, candidates: list[list[CandidateFile]], is_required: bool
    ) -> tuple[list[list[CandidateFile]], list[str]]:
        """Return the `candidates` that align with `eeg`, in order of time, and notes for the user.

        If they conflict, this raises `GazewaveError` or, without `is_required`, returns none.
        """
        matches: list[tuple[GazeSignal, list[CandidateFile]]] = []
        failures = []
        match_warnings = []
        alignment_keys = {"align", "eeg_channels", "eeg_stream", "gaze_stream", "clock_offsets"}
        metadata = ImportMetadata(
            **self._settings.model_dump(include=alignment_keys | {"screen_px"})
        )
        for files in candidates:
            try:
                recording = align_imported_files(
                    [self.read_signals(candidate.path) for candidate in (eeg, *files)], metadata
                )
            except AlignmentError as error:
                failures.append(f"{files[0].path.name}. {error}")
                continue
            except GazewaveError as error:
                raise GazewaveError(f"{eeg.path}: {error}") from None
            if recording.gaze:
                matches.append((recording.gaze, files))
                match_warnings.append(_list_match_warnings(recording))
        if failures and not matches and metadata.align != "auto":
            raise GazewaveError(f"{eeg.path}: with {failures[0]}")
        notes = [f"It is kept apart from {failure}" for failure in failures]
        if conflict := find_block_conflict([gaze for gaze, _ in matches]):
            names = format_list([files[0].path.name for _, files in matches])
            message = (
                f"{eeg.path} fits each of {names}, but they are not blocks of one recording: "
                f"{conflict}. Import it together with its own gaze files only."
            )
            if is_required:
                raise GazewaveError(message)
            return [], [message]
        matches.sort(key=lambda match: get_gaze_span_s(match[0]))
        # A short block may have too few saccades to show in the EEG.
        if match_warnings and all(match_warnings):
            notes += match_warnings[0]
        return [files for _, files in matches], notes

    def _examine_file(self, path: Path) -> CandidateFile:
        signals = self.read_signals(path)
        has_gaze_samples = any(len(gaze.time_s) for gaze in signals.gaze)
        event_only_gaze = next(
            (gaze for gaze in signals.gaze if gaze.events and not has_gaze_samples), None
        )
        if not (signals.eeg or has_gaze_samples or event_only_gaze):
            raise GazewaveError(
                " ".join((f"{path} contains neither EEG nor gaze.", *signals.warnings))
            )
        main_path = _make_absolute(path)
        sidecars = set(map(_make_absolute, signals.sidecars))
        digests = {
            p: compute_sha256(p) for p in (main_path, *map(_make_absolute, signals.companions))
        }
        directory = main_path.parent
        if any(part.parent != directory for part in digests):
            directory = find_dataset_root(path) or directory
        data_paths = sorted(digests.keys() - sidecars)
        file = ImportedFile(
            name=main_path.relative_to(directory).as_posix(),
            sha256={p.relative_to(directory).as_posix(): sha256 for p, sha256 in digests.items()},
            identity=digests[max(data_paths, key=lambda part: part.stat().st_size)],
        )
        data_digests = frozenset(digests[part] for part in data_paths)
        return CandidateFile(
            path,
            file,
            bool(signals.eeg),
            has_gaze_samples,
            event_only_gaze,
            directory,
            data_digests,
        )


def _make_absolute(path: Path) -> Path:
    """Return `path` without `..`, leaving a symbolic link beside its companions."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _find_eeg_stem(gaze: CandidateFile, eeg_stems: Collection[_Stem]) -> _Stem | None:
    """Return the longest of `eeg_stems` that starts the name of `gaze`, as p07 does p07_block2."""
    prefixes = [gaze.stem[:length] for length in range(len(gaze.stem), 0, -1)] or [()]
    return next((prefix for prefix in prefixes if prefix in eeg_stems), None)


def _has_different_id(first: CandidateFile, second: CandidateFile) -> bool:
    """Return whether both names start alike but for a number, as p07 and p09_block1 do."""
    matches = [re.match(r"(\D*)(\d+)", "_".join(candidate.stem)) for candidate in (first, second)]
    ids = [(match[1], int(match[2])) for match in matches if match]
    return len(ids) == 2 and ids[0][0] == ids[1][0] and ids[0][1] != ids[1][1]


def _find_described_root(path: Path) -> Path | None:
    root = find_dataset_root(path)
    return root if root and (root / "dataset_description.json").is_file() else None


def _find_auxiliary_paths(paths: Sequence[Path]) -> set[Path]:
    """Return the `paths` in an auxiliary directory of a BIDS dataset that is being imported."""
    roots = {root for path in paths if (root := _find_described_root(path))}
    directories = {root / name for root in roots for name in _BIDS_AUXILIARY_DIRECTORIES}
    return {path for path in paths if not directories.isdisjoint(_make_absolute(path).parents)}


def _is_bids_table(path: Path) -> bool:
    name = parse_bids_name(path)
    if not name or name.suffix not in _BIDS_TABLE_SUFFIXES or not name.extension.startswith(".tsv"):
        return False
    return bool(get_run_entities(path)) or (path.parent / "dataset_description.json").is_file()


def _list_match_warnings(recording: AlignedRecording) -> list[str]:
    assert recording.eeg and recording.gaze
    if any(c.method in ("signals", BIDS_ALIGNMENT) for c in recording.gaze.corrections):
        return []
    if len(recording.gaze.time_s) and measure_lag(recording.eeg, recording.gaze).correction:
        return []
    return ["The EEG does not show this gaze's saccades, so check that both are from one session."]
