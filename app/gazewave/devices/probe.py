"""A child process for `doctor` that tests LSL or loads one SDK. It contacts no device.

Its argument is the name of a check, or a bridge module with `check_sdk`. Its last line of output
is JSON: the check's text, which is "" if a test passed, or an object with an "error".
"""

import json
import sys
import time
from importlib import import_module

from gazewave.core.errors import GazewaveError

_DISCOVERY_TIMEOUT_S = 1.0
_TRANSFER_TIMEOUT_S = 5.0


def _check_lsl() -> str:
    from gazewave.core.stream import make_marker_header
    from gazewave.streams import lsl

    lsl.join_network(lsl.LslNetwork.create_private(requires_restriction=False))
    outlet = lsl.Outlet(make_marker_header(simulated=True))
    inlet = lsl.Inlet(outlet.address, direct=True, timeout_s=_TRANSFER_TIMEOUT_S)
    outlet.push_text("probe", lsl.now_s())
    deadline_s = time.monotonic() + _TRANSFER_TIMEOUT_S
    while not len(inlet.pull_samples()[1]):
        if time.monotonic() > deadline_s:
            return "A sample that was sent never arrived."
        time.sleep(0.01)
    return ""


def _check_isolation() -> str:
    from gazewave.core.stream import make_marker_header
    from gazewave.streams import lsl

    # Creating an outlet raises if its ports cannot be restricted to loopback.
    lsl.Outlet(make_marker_header(simulated=True))
    return ""


def _list_outside_streams() -> str:
    from gazewave.core.stream import StreamHeader
    from gazewave.streams import discovery
    from gazewave.streams.network import load_lab_network

    network = load_lab_network()
    addresses = discovery.resolve_local_streams(network, _DISCOVERY_TIMEOUT_S).values()
    names = sorted(StreamHeader.from_xml(address).name for address in addresses)
    text = f"On this computer: {', '.join(names)}." if names else "Start its maker's LSL program."
    return text + network.describe_lab_config()


def _run_check(name: str) -> str:
    checks = {"lsl": _check_lsl, "isolation": _check_isolation, "streams": _list_outside_streams}
    if name in checks:
        return checks[name]()
    return str(import_module(name).check_sdk())


if __name__ == "__main__":
    try:
        print(f"\n{json.dumps(_run_check(sys.argv[1]))}")
    except GazewaveError as error:
        print(f"\n{json.dumps({'error': str(error)})}")
