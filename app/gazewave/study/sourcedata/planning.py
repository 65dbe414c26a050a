"""Plan the trials of a run, and assign the protocol version that it belongs to."""

import contextlib
import pkgutil
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.protocols.protocol import Protocol
from gazewave.protocols.trial import Trial
from gazewave.study.layout import Study
from gazewave.study.participants.table import Participant
from gazewave.study.sourcedata.recordings import Recording, get_next_run_number
from gazewave.study.sourcedata.session_record import SessionDesign, SessionRecord

# For the protocols whose practice depends on earlier sessions: a "module:function" that takes
# `sourcedata`, the participant's id and the protocol, and returns whether to practise.
_PRACTICE_RULES = {"atari": "gazewave.study.atari.history:needs_practice"}


class SessionPlan(NamedTuple):
    """The design and the trials of a run that has not started."""

    design: SessionDesign
    trials: list[Trial]
    # For a new protocol version, how it differs from the previous one.
    version_note: str = ""


def plan_session(study: Study, participant: Participant, protocol: Protocol) -> SessionPlan:
    """Plan the next run of `protocol` for `participant`.

    The run reuses the version of an earlier run with the same settings and stimuli.
    """
    run = get_next_run_number(study.sourcedata, participant.id, protocol.name)
    resolved_protocol = protocol.resolve_paths(study.root)
    trials = resolved_protocol.plan_trials(participant.id, participant.group, run)
    materials = resolved_protocol.describe_materials()
    if not _needs_practice(study, participant, protocol):
        trials = [trial for trial in trials if not trial.practice]
    previous_records = sorted(
        _iterate_records(study, protocol.name, participant.simulated),
        key=lambda record: record.started,
    )
    content = _get_versioned_content(protocol, materials)
    matching_records = [
        record
        for record in previous_records
        if _get_versioned_content(record.settings, record.materials) == content
    ]
    version_note = ""
    if matching_records:
        version = matching_records[0].version
    else:
        version = _make_version_name(protocol, {record.version for record in previous_records})
        if previous_records:
            version_note = _describe_changes(previous_records[-1], content)
    design = SessionDesign(
        participant=participant.id,
        simulated=participant.simulated,
        group="A" if participant.group == "A" else "B",
        protocol=protocol.name,
        version=version,
        settings=protocol,
        materials=materials,
        run=run,
        of_trials=sum(not trial.practice for trial in trials),
    )
    return SessionPlan(design, trials, version_note)


def plan_rerun(study: Study, recording: Recording, trial_numbers: Collection[int]) -> SessionPlan:
    """Plan a run that repeats `trial_numbers` of `recording` exactly, without practice."""
    original_record = recording.record
    if original_record.is_demonstration:
        raise GazewaveError(f"{recording.name} contains demonstrations. Make new ones instead.")
    if (
        original_record.settings.resolve_paths(study.root).describe_materials()
        != original_record.materials
    ):
        raise GazewaveError(
            f"The images or regions have changed since {recording.name}, so its trials cannot "
            "be shown again. Restore the original files."
        )
    design = SessionDesign(
        **{name: getattr(original_record, name) for name in SessionDesign.model_fields}
        | {
            "run": get_next_run_number(
                study.sourcedata, original_record.participant, original_record.protocol
            ),
            "rerun_of": original_record.rerun_of or original_record.run,
        }
    )
    return SessionPlan(
        design, [t for t in recording.trials if not t.practice and t.number in trial_numbers]
    )


def _needs_practice(study: Study, participant: Participant, protocol: Protocol) -> bool:
    if rule_path := _PRACTICE_RULES.get(protocol.name):
        # If earlier recordings are unreadable, the participant practises again.
        with contextlib.suppress(GazewaveError, OSError):
            return bool(pkgutil.resolve_name(rule_path)(study.sourcedata, participant.id, protocol))
    return True


def _iterate_records(study: Study, protocol: str, simulated: bool) -> Iterator[SessionRecord]:
    for recording in study.list_recordings():
        # Another participant's damaged recording must not block this session.
        with contextlib.suppress(GazewaveError, OSError):
            record = recording.record
            is_same_protocol = (record.protocol, record.simulated) == (protocol, simulated)
            if is_same_protocol and not record.is_demonstration:
                yield record


def _get_versioned_content(protocol: Protocol, materials: Mapping[str, str]) -> dict[str, Any]:
    """Return all that a participant could notice. Tables become lists, as order matters."""
    values = protocol.model_dump(mode="json", exclude=protocol.unversioned_settings)
    ordered_values = {
        name: list(value.items()) if isinstance(value, dict) else value
        for name, value in values.items()
    }
    return ordered_values | {"the images or regions": sorted(materials.items())}


def _make_version_name(protocol: Protocol, used_names: set[str]) -> str:
    if protocol.version and protocol.version not in used_names:
        return protocol.version
    stem = f"{protocol.version}." if protocol.version else "v"
    first_number = 2 if protocol.version else len(used_names) + 1
    return next(
        name for number in count(first_number) if (name := f"{stem}{number}") not in used_names
    )


def _describe_changes(previous_record: SessionRecord, content: dict[str, Any]) -> str:
    previous_content = _get_versioned_content(previous_record.settings, previous_record.materials)
    changes = [
        f"{name} ({previous_content[name]} to {value})" if isinstance(value, int | float) else name
        for name, value in content.items()
        if value != previous_content[name]
    ]
    return f"It differs from {previous_record.version} in {format_list(changes, max_count=4)}."
