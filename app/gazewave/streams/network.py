"""The LSL network settings of a process, and the lab's `lsl_api.cfg`."""

import configparser
import ipaddress
import os
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_text

_DEFAULT_PORTS = {"MulticastPort": 16571, "BasePort": 16572, "PortRange": 32}
_MULTICAST_KEYS = (
    "ResolveScope",
    "ListenAddress",
    "Interfaces",
    "TTLOverride",
    "AddressesOverride",
    *(f"{scope}Addresses" for scope in ("Machine", "Link", "Site", "Organization", "Global")),
)
_LOOPBACK_MULTICAST = {
    "ResolveScope": "machine",
    "MachineAddresses": "{127.0.0.1}",
    "ListenAddress": "127.0.0.1",
    "Interfaces": "{127.0.0.1}",
    "TTLOverride": "0",
}
_MAX_CONFIG_BYTES = 1 << 20


@dataclass(frozen=True)
class LslNetwork:
    """A process's LSL settings. `dataclasses.asdict` of it can be sent to a child as JSON."""

    session_id: str = "default"
    # If false, discovery and every socket are restricted to loopback.
    other_computers: bool = False
    # If false, an outlet that cannot be restricted to loopback is created anyway.
    requires_restriction: bool = True
    known_peers: list[str] = field(default_factory=list)
    ports: dict[str, int] = field(default_factory=_DEFAULT_PORTS.copy)
    # The lab's [multicast] section, which applies only with `other_computers`.
    multicast: dict[str, str] = field(default_factory=dict)
    # The lsl_api.cfg that these settings were read from, if any.
    config_path: str = ""

    @classmethod
    def create_private(cls, requires_restriction: bool = True) -> LslNetwork:
        """Return a loopback-only network with a random session ID."""
        return cls(secrets.token_hex(16), requires_restriction=requires_restriction)

    def list_peers(self) -> list[str]:
        """Return the hosts to query: only loopback addresses, unless `other_computers` is set."""
        peers = [peer for peer in self.known_peers if self.other_computers or _is_loopback(peer)]
        return list(dict.fromkeys(["127.0.0.1", *peers]))

    def format_config(self) -> str:
        """Return these settings in the format of lsl_api.cfg."""
        sections: dict[str, dict[str, object]] = {
            "log": {"level": -3},  # Fatal errors only.
            "ports": {**self.ports, "IPv6": "disable"},
            # liblsl would wait 0.5 s before it asks each port, which is what finds most streams.
            "tuning": {"MulticastMinRTT": 0.05},
            "lab": {
                "KnownPeers": f"{{{', '.join(self.list_peers())}}}",
                "SessionID": self.session_id,
            },
            "multicast": {**(self.multicast if self.other_computers else _LOOPBACK_MULTICAST)},
        }
        return "".join(
            f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in section.items())
            for name, section in sections.items()
        )

    def describe_lab_config(self) -> str:
        """Return a sentence with a leading space on the lab's lsl_api.cfg, or "" without one."""
        if not self.config_path:
            return ""
        text = f" {self.config_path} sets SessionID {self.session_id}"
        if self.known_peers:
            text += f" and KnownPeers {', '.join(self.known_peers)}"
        if set(self.known_peers) - {*self.list_peers(), "localhost"}:
            text += "; peers on the network are queried only with other_computers"
        return f"{text}."


def load_lab_network(other_computers: bool = False) -> LslNetwork:
    """Return the network of other programs' streams, from the lsl_api.cfg that liblsl would read.

    liblsl ignores that file once it is given settings, so they have to be passed on. Raises
    `GazewaveError` if the file is malformed.
    """
    path = _find_config_file()
    if path is None:
        return LslNetwork(other_computers=other_computers)
    values = _read_config(path)
    session_id = values.get("lab.sessionid") or "default"
    if "'" in session_id:
        raise GazewaveError(f"{path}: SessionID {session_id} contains ', which LSL cannot query.")
    return LslNetwork(
        session_id,
        other_computers,
        known_peers=re.findall(r"[^\s,;{}]+", values.get("lab.knownpeers", "").partition("}")[0]),
        ports=_parse_ports(values, path),
        multicast=_select_keys(values, "multicast", _MULTICAST_KEYS),
        config_path=str(path.absolute()),
    )


def _find_config_file() -> Path | None:
    """Return the first readable file in liblsl's search order (src/api_config.cpp)."""
    # Unlike Python, liblsl prefers HOME on Windows too.
    home_directory = os.environ.get("HOME") or Path.home()
    candidates = (
        os.environ.get("LSLAPICFG", ""),
        "lsl_api.cfg",
        f"{home_directory}/lsl_api/lsl_api.cfg",
        "/etc/lsl_api/lsl_api.cfg",
    )
    return next(
        (path for path in map(Path, candidates) if path.is_file() and os.access(path, os.R_OK)),
        None,
    )


def _read_config(path: Path) -> dict[str, str]:
    """Return the values in `path` by `section.key` in lower case."""
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        raise GazewaveError(f"{path} is larger than 1 MB, so it is not an LSL configuration.")
    parser = configparser.ConfigParser(delimiters="=", interpolation=None)
    try:
        # Stripped, because configparser would join an indented line to the previous value.
        parser.read_file(map(str.strip, read_text(path).splitlines()), str(path))
    except configparser.Error as error:
        reason = " ".join(str(error).split())
        raise GazewaveError(f"The LSL configuration is malformed. {reason:.300}") from None
    return {
        f"{section.strip().lower()}.{key}": value
        for section in parser.sections()
        for key, value in parser.items(section)
    }


def _select_keys(values: dict[str, str], section: str, keys: Iterable[str]) -> dict[str, str]:
    return {key: value for key in keys if (value := values.get(f"{section}.{key.lower()}"))}


def _parse_ports(values: dict[str, str], path: Path) -> dict[str, int]:
    ports = _DEFAULT_PORTS.copy()
    for key, value in _select_keys(values, "ports", _DEFAULT_PORTS).items():
        # liblsl reads the leading digits, so a comment may follow them.
        digits = re.match(r"[0-9]{1,5}\b", value)
        if not digits or not 0 < int(digits[0]) <= 65535:
            raise GazewaveError(f"{path}: {key} is {value:.60}, not a number from 1 to 65535.")
        ports[key] = int(digits[0])
    if ports["BasePort"] + ports["PortRange"] > 65536:
        raise GazewaveError(f"{path}: BasePort plus PortRange exceeds the last port, 65535.")
    return ports


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        return False
