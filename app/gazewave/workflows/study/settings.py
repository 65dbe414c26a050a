"""Change and save the settings of a study."""

from collections.abc import Mapping
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.settings import Settings
from gazewave.protocols.registry import PROTOCOLS
from gazewave.study.backup.copying import update_backup
from gazewave.workflows._arguments import PathOrStudy
from gazewave.workflows.study.lifecycle import open_study

_SECTIONS = ("screen", "rig", "limits", "analysis")
_SCREEN_LENGTH_NAMES = {"width_cm", "height_cm", "distance_cm"}


def change_settings(study: PathOrStudy, section: str, changes: Mapping[str, Any]) -> Settings:
    """Save changes to one section of `study.toml`, preserving its comments.

    Parameters
    ----------
    study : path-like or Study
        The study.
    section : str
        `screen`, `rig`, `limits`, `analysis` or the name of a protocol.
    changes : mapping
        New values by setting name. Giving `width_cm`, `height_cm` and `distance_cm` together marks
        the screen as measured.

    Returns
    -------
    Settings
        The section's settings after the change.

    Raises
    ------
    GazewaveError
        If the section, a name or a value is invalid. Nothing is saved then.
    """
    opened_study = open_study(study)
    section = section.strip().lower().replace("_", "-")
    if section not in (*_SECTIONS, *PROTOCOLS):
        choices = ", ".join((*_SECTIONS, *PROTOCOLS))
        raise GazewaveError(f"There is no section {section!r}. Choose {choices}.")
    if section == "screen" and set(changes) >= _SCREEN_LENGTH_NAMES:
        changes = {"measured": True, **changes}
    if section in PROTOCOLS:
        changes = PROTOCOLS[section].normalize_changes(changes)
    if changes:
        path = section if section in _SECTIONS else f"protocols.{section}"
        opened_study = opened_study.update_settings(path, changes)
        update_backup(opened_study.root)
    if section in PROTOCOLS:
        return opened_study.settings.protocols.get_protocol(section)
    section_settings: Settings = getattr(opened_study.settings, section)
    return section_settings
