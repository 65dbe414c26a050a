"""Create and open studies, and add participants to them."""

from collections.abc import Mapping
from typing import Any

from gazewave.study.layout import Study
from gazewave.study.participants.screening import Screening
from gazewave.study.participants.table import Participant, parse_participant_id
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._operations import register_operation


def new_study(folder: PathOrStudy) -> Study:
    """Create an empty study.

    Parameters
    ----------
    folder : path-like
        A missing or empty directory.

    Returns
    -------
    Study
        The new study.

    Raises
    ------
    GazewaveError
        If `folder` is not empty.
    """
    return Study.create(resolve_path(folder))


def open_study(folder: PathOrStudy) -> Study:
    """Open a study and validate its settings.

    Parameters
    ----------
    folder : path-like or Study
        The study directory.

    Returns
    -------
    Study
        The study, with its current settings.

    Raises
    ------
    GazewaveError
        If `folder` is not a study or its settings are invalid.
    """
    return Study.open(resolve_path(folder))


@register_operation("participant update", back_up=True)
def add_participant(
    study: PathOrStudy,
    participant: str | int,
    simulated: bool = False,
    screening: Mapping[str, Any] | None = None,
) -> Participant:
    """Add a participant to `participants.tsv`, in the smaller counterbalancing group.

    Parameters
    ----------
    study : path-like or Study
        The study.
    participant : str or int
        The id, with or without `sub-`.
    simulated : bool
        Whether the participant is simulated.
    screening : mapping, optional
        Consent and screening answers, as for `set_screening`.

    Returns
    -------
    Participant
        The new row.

    Raises
    ------
    GazewaveError
        If the id is invalid or in use, or an answer is invalid.
    """
    participant_table = open_study(study).participants
    participant = str(participant)
    answers = Screening.validate_values(
        dict(screening or {}), f"sub-{parse_participant_id(participant)}"
    )
    participant_table.refuse_unlisted(participant)
    return participant_table.add(participant, simulated, answers)


@register_operation("participant update", back_up=True)
def set_screening(study: PathOrStudy, participant: str | int, /, **changes: Any) -> Participant:
    """Save a participant's consent and screening answers.

    Parameters
    ----------
    study : path-like or Study
        The study.
    participant : str or int
        The id.
    **changes : object
        Answers by column name, such as `consent=True`. None deletes an answer.

    Returns
    -------
    Participant
        The updated row.

    Raises
    ------
    GazewaveError
        If the participant is not listed or an answer is invalid.
    """
    return open_study(study).participants.update(str(participant), changes)


def list_excluded_ids(study: Study) -> set[str]:
    """Return the lower-case ids of the participants of `study` who withdrew or refused consent."""
    return {
        participant.id.lower()
        for participant in study.participants.read_all()
        if participant.is_excluded
    }
