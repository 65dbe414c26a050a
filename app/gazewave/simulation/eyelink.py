"""The EyeLink bridge, running on a fake pylink."""

from pathlib import Path

from gazewave.devices.bridge import run_bridge
from gazewave.devices.eyelink.device import EyeLinkDevice
from gazewave.jobs.process import ParentConnection, serve
from gazewave.simulation.eyelink_host import SimulatedHostPc
from gazewave.simulation.eyelink_pylink import FakePylink
from gazewave.streams import lsl


def _run_simulated_bridge(parent: ParentConnection) -> None:
    config = parent.config
    # Join first: creating the inlet would otherwise select a private network.
    lsl.join_network(lsl.LslNetwork(**config["network"]))
    feed = lsl.Inlet(config["feed"], direct=True)
    host = SimulatedHostPc(feed, feed.header.rate_hz, Path(config["host_folder"]))
    run_bridge(parent, EyeLinkDevice(parent, FakePylink(host), "simulated", simulated=True))


if __name__ == "__main__":
    serve(_run_simulated_bridge)
