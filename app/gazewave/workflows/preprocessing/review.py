"""List the automatic rejections of preprocessing, and record manual decisions on them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.study.decisions import Decision, DecisionChoice, DecisionKind, ReviewDecisions
from gazewave.study.derivatives.summary import ReviewData, read_review
from gazewave.study.layout import RecordingSource, Study
from gazewave.study.sourcedata.imported import ImportedRecording
from gazewave.study.sourcedata.registry import find_imported_trial
from gazewave.workflows._arguments import PathOrStudy, ensure_list
from gazewave.workflows._operations import register_operation
from gazewave.workflows.study.lifecycle import open_study

CHOICES = ("accept", *get_args(DecisionChoice))


class ReviewItem(NamedTuple):
    """A channel, ICA component or trial under review. The field names are keys of `--json`."""

    kind: DecisionKind
    name: str
    # A short description, and the result of the automatic rule.
    about: str
    finding: str
    rejected_by_rule: bool
    # The state in the last preprocessing results.
    rejected: bool
    decision: Decision | None
    epoch_dropped: bool = False

    @property
    def will_be_rejected(self) -> bool:
        """Whether the next preprocessing rejects it."""
        return self.decision.choice == "reject" if self.decision else self.rejected_by_rule


def review(study: PathOrStudy, recording: str) -> list[ReviewItem]:
    """List the channels, ICA components and trials of a preprocessed recording.

    Parameters
    ----------
    study : path-like or Study
        The study.
    recording : str
        The recording's name, or a part that identifies it, such as `sub-01`.

    Returns
    -------
    list of ReviewItem
        Each item with its automatic result and its current manual decision. If the recording itself
        is rejected, there is a last item of the kind `recording`.

    Raises
    ------
    GazewaveError
        If `recording` matches no recording or several, or has not been preprocessed.
    """
    opened_study = open_study(study)
    source = _find_reviewable_source(opened_study, _expand_participant_id(opened_study, recording))
    decisions = opened_study.get_decision_log(source).read()
    items = list_review_items(read_review(opened_study, source)[1], decisions)
    if decisions.is_excluded:
        decision = decisions.get_active("recording").get("")
        items.append(_make_recording_item(source.name, decision, is_rejected=True))
    return items


@register_operation("review decision", back_up=True)
def decide(
    study: PathOrStudy,
    recording: str,
    choice: str,
    kind: str,
    names: str | int | Iterable[str | int] = (),
    reason: str = "",
) -> list[Decision]:
    """Record a manual review decision, which the next `preprocess` applies.

    Parameters
    ----------
    study : path-like or Study
        The study.
    recording : str
        The recording's name, or a part that identifies it.
    choice : {"keep", "reject", "accept", "auto"}
        `accept` confirms the current state: an earlier `keep` or `reject`, or else the automatic
        result. `auto` removes the override.
    kind : {"channel", "component", "trial", "recording"}
        What the decision applies to.
    names : str, int or iterable of them
        Channel labels, trial numbers, or component numbers in the last results. Empty for
        `recording`.
    reason : str
        Required for `keep` and `reject`.

    Returns
    -------
    list of Decision
        The saved decisions.

    Raises
    ------
    GazewaveError
        If an argument is invalid or names no item. Nothing is saved then.
    """
    opened_study = open_study(study)
    choice = choice.strip().lower()
    reason = reason.strip()
    kind = kind.strip().lower().removesuffix("s")
    for value, valid_values in ((choice, CHOICES), (kind, get_args(DecisionKind))):
        if value not in valid_values:
            raise GazewaveError(f"{value!r} is none of {format_list(valid_values)}.")
    names = ensure_list(names) if names != "" else []
    if bool(names) == (kind == "recording"):
        raise GazewaveError("A recording takes no name." if names else f"Say which {kind}.")
    recording = _expand_participant_id(opened_study, recording)
    if kind == "recording":
        imported_trial = find_imported_trial(opened_study.sourcedata, recording)
        decision_log = (
            imported_trial.decision_log
            if imported_trial
            else opened_study.get_decision_log(opened_study.find_source(recording))
        )
        current = decision_log.read().get_active("recording").get("")
        new_decisions = [
            _make_decision(_make_recording_item("", current, is_rejected=False), choice, reason)
        ]
    else:
        source = _find_reviewable_source(opened_study, recording)
        decision_log = opened_study.get_decision_log(source)
        findings = read_review(opened_study, source)[1]
        current_decisions = decision_log.read()
        items = [
            item for item in list_review_items(findings, current_decisions) if item.kind == kind
        ]
        selected_items = [_find_item(items, kind, str(name), source.name) for name in names]
        new_decisions = [
            _bind_decision(_make_decision(i, choice, reason), i, choice, findings)
            for i in selected_items
        ]
        if kind == "trial" and isinstance(source, ImportedRecording):
            new_decisions = [
                d.model_copy(update={"onset_s": findings.onsets_s[int(d.name)]})
                for d in new_decisions
            ]
    decision_log.append(*new_decisions)
    return new_decisions


def _make_recording_item(name: str, decision: Decision | None, is_rejected: bool) -> ReviewItem:
    """Return the item for an entire recording, which no automatic rule rejects."""
    return ReviewItem(
        "recording",
        name,
        about="",
        finding="",
        rejected_by_rule=False,
        rejected=is_rejected,
        decision=decision,
    )


def _expand_participant_id(study: Study, name: str) -> str:
    """Add `sub-` to `name` if it starts with a participant id, as other commands do."""
    ids = {participant.id.lower() for participant in study.participants.read_all()}
    name = str(name).strip()
    return f"sub-{name}" if re.split(r"[/\\_ ]", name.lower())[0] in ids else name


def _find_reviewable_source(study: Study, name: str) -> RecordingSource:
    if imported_trial := find_imported_trial(study.sourcedata, name):
        raise GazewaveError(
            f"{imported_trial.name} is {imported_trial.description}, which has no channels, "
            "components or trials to review. It can be rejected as a whole recording."
        )
    return study.find_source(name)


def list_review_items(findings: ReviewData, decisions: ReviewDecisions) -> list[ReviewItem]:
    """Return the channels, components and trials of `findings`, with their `decisions`."""
    channels = decisions.get_active("channel")
    trials = findings.match_trial_decisions(decisions)
    components = decisions.match_components(findings.components)
    items = []
    for channel in findings.channels:
        description = channel.fault or (
            "" if channel.max_deviation_db is None else f"{channel.max_deviation_db:+z.0f} dB"
        )
        rule = channel.reason, channel.auto_bad, channel.bad
        items.append(
            ReviewItem("channel", channel.label, description, *rule, channels.get(channel.label))
        )
    for component in findings.components:
        description = f"{component.kind}, {component.variance_share:.1%}"
        rule = component.reason, component.auto_removed, component.removed
        items.append(
            ReviewItem(
                "component",
                str(component.number),
                description,
                *rule,
                components.get(component.number),
            )
        )
    for trial in findings.trials:
        name = str(trial.number)
        description = f"{trial.condition}, {trial.outcome}"
        finding = f"{trial.reason[:1].upper()}{trial.reason[1:]}." if trial.reason else ""
        rule = finding, trial.auto_excluded, trial.excluded
        items.append(
            ReviewItem(
                "trial", name, description, *rule, trials.get(trial.number), trial.epoch_dropped
            )
        )
    return items


def _find_item(items: Sequence[ReviewItem], kind: str, name: str, recording: str) -> ReviewItem:
    key = name.strip().casefold()
    key = key if kind == "channel" else key.lstrip("0")
    exact_matches = [item for item in items if item.name == name]
    if not (matches := exact_matches or [item for item in items if item.name.casefold() == key]):
        valid_names = format_list([item.name for item in items]) or "none"
        raise GazewaveError(f"{recording} has no {kind} {name}. It has {valid_names}.")
    return matches[0]


def _make_decision(item: ReviewItem, choice: str, reason: str) -> Decision:
    current_choice = "reject" if item.will_be_rejected else "keep"
    if choice == "accept" and item.decision:
        reason = reason or item.decision.reason
    if not reason and choice not in ("accept", "auto"):
        raise GazewaveError(f"Give a reason to {choice} {item.kind} {item.name}".strip() + ".")
    default_reason = (
        "Reset to the automatic result."
        if choice == "auto"
        else f"Accepted. {item.finding}".strip()
    )
    values = {"kind": item.kind, "name": item.name, "reason": reason or default_reason}
    return Decision.validate_values(
        values | {"choice": current_choice if choice == "accept" else choice}, "Decision"
    )


def _bind_decision(
    decision: Decision, item: ReviewItem, choice: str, findings: ReviewData
) -> Decision:
    """Identify a component by its topography, and keep `accept` from restoring a dropped epoch."""
    if item.kind == "component":
        name = item.decision.name if item.decision else f"{item.name} of {decision.at.isoformat()}"
        weights = next(c.weights for c in findings.components if str(c.number) == item.name)
        return decision.model_copy(update={"name": name, "weights": weights})
    # An explicit `keep` would restore the epoch, which differs from the automatic result.
    has_large_epoch = item.kind == "trial" and any(
        t.large_epoch for t in findings.trials if str(t.number) == item.name
    )
    if has_large_epoch and choice == "accept" and decision.choice == "keep" and not item.decision:
        return decision.model_copy(update={"choice": "auto"})
    return decision
