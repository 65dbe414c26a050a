"""The import settings that determine whose data a file contains."""

from pydantic import Field

from gazewave.core.settings import Settings


class IdentitySettings(Settings):
    """Shared by the imports of recordings, Atari play and scanpath files."""

    consent_to_share: bool | None = None
    # Prepended to the ids in the files, to keep them distinct from another source's.
    participant_prefix: str = Field("", pattern=r"^[A-Za-z0-9]{0,16}$")
    # Whether an id that the study already has denotes the same participant.
    same_participants: bool = False
