"""The consent filter that every exporter applies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gazewave.core.formatting import format_list
from gazewave.study.layout import Study
from gazewave.study.participants.sharing import is_shareable


@dataclass(frozen=True)
class ConsentFilter:
    """Selects the data of `study` that an export may contain.

    If `is_enforced` is False, as for an internal export, consent to share is not required.
    """

    study: Study
    is_enforced: bool

    def may_share(self, participant_id: str, simulated: bool) -> bool:
        """Return whether real or `simulated` data of `participant_id` may leave the lab."""
        return is_shareable(self._answers.get(participant_id.lower()), simulated)

    def select_items[Item](
        self, items: Iterable[Item], get_origin: Callable[[Item], tuple[str, bool]]
    ) -> tuple[list[Item], list[str]]:
        """Return the `items` that may be exported, and a note on the others.

        `get_origin` returns the participant id of an item, and whether the item is simulated.
        """
        selected_items, excluded_labels = [], []
        for item in items:
            participant_id, simulated = get_origin(item)
            if self.is_enforced and not self.may_share(participant_id, simulated):
                excluded_labels.append(f"sub-{participant_id}")
            else:
                selected_items.append(item)
        return selected_items, format_consent_notes(excluded_labels)

    @cached_property
    def _answers(self) -> dict[str, bool | None]:
        return {
            participant.id.lower(): participant.screening.consent_to_share
            for participant in self.study.participants.read_all()
        }


def format_consent_notes(labels: Sequence[str]) -> list[str]:
    """Return a note that `labels` were excluded for lack of consent, if there are any."""
    if not labels:
        return []
    return [
        f"Excluded for lack of consent to share: {format_list(list(dict.fromkeys(labels)))}. "
        "Record their consent_to_share under Export > “Consent to share…” (`gazewave consent "
        "STUDY ID --share yes`), or choose “Include participants without consent to share” "
        "(--internal) for the lab's own use."
    ]
