"""The registry of protocols, and their settings in `study.toml`."""

import pkgutil

from pydantic import ConfigDict

from gazewave.core.errors import GazewaveError
from gazewave.core.settings import Settings
from gazewave.protocols.atari.protocol import Atari
from gazewave.protocols.images.protocol import ImageViewing
from gazewave.protocols.protocol import Protocol
from gazewave.protocols.stage import TaskHandler
from gazewave.protocols.stroop.gaze import Stroop
from gazewave.protocols.stroop.keys import StroopKeys


class ProtocolSettings(Settings):
    """The settings of each protocol. A field registers its protocol.

    The field's name is the protocol's `name`, with underscores for hyphens.
    """

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    stroop: Stroop = Stroop()
    stroop_keys: StroopKeys = StroopKeys()
    pictures: ImageViewing = ImageViewing()
    atari: Atari = Atari()

    def get_protocol(self, name: str) -> Protocol:
        """Return the settings of the protocol called `name`."""
        protocol: Protocol = getattr(self, get_protocol_type(name).name.replace("-", "_"))
        return protocol


PROTOCOLS: dict[str, type[Protocol]] = {
    field.default.name: type(field.default) for field in ProtocolSettings.model_fields.values()
}


def get_protocol_type(name: str) -> type[Protocol]:
    """Return the protocol class called `name`, ignoring case. Raises `GazewaveError` if none is."""
    protocol_type = PROTOCOLS.get(name.strip().lower().replace("_", "-"))
    if protocol_type is None:
        raise GazewaveError(f"There is no protocol {name!r}. Choose {', '.join(PROTOCOLS)}.")
    return protocol_type


def create_task_handler(protocol: Protocol, simulated: bool) -> TaskHandler | None:
    """Return the handler of the tasks that `protocol` adds to a real or `simulated` session."""
    if protocol.task_handler_import_path is None:
        return None
    handler: TaskHandler = pkgutil.resolve_name(protocol.task_handler_import_path)(
        protocol, simulated
    )
    return handler
