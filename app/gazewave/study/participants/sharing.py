"""The rule on whose data an export for sharing may contain."""

ANSWER_LABELS = {True: "yes", False: "no", None: "unknown"}


def is_shareable(consent_to_share: bool | None, simulated: bool, is_public: bool = False) -> bool:
    """Return whether data may be shared. An unknown `consent_to_share` counts as a refusal.

    Data that is `simulated`, or `is_public` already, is shared unless a refusal is recorded.
    """
    if consent_to_share is None:
        return simulated or is_public
    return consent_to_share
