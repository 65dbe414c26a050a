"""Wait for a session's status, and find its processes."""

import psutil

from gazewave.session.status import SessionState

MODULES = {
    "stimulus": "gazewave.stimuli.presenter",
    "recorder": "gazewave.recording.process",
    "eeg": "gazewave.simulation.nautilus",
    "gaze": "gazewave.devices.gp3",
    "supervisor": "gazewave.session.supervisor",
}


def find_process(name):
    """Return the running process of the session component `name`."""
    children = psutil.Process().children(recursive=True)
    (process,) = (
        child
        for child in children
        if child.status() != "zombie" and MODULES[name] in child.cmdline()
    )
    return process


def wait_for_status(session, condition, timeout_s=120):
    """Return the first status that satisfies `condition`, or fail after `timeout_s`."""
    status = session.wait(condition, timeout_s)
    assert condition(status), status.model_dump(exclude={"health", "addresses", "electrodes"})
    return status


def wait_for_slide(session, trial):
    """Wait until the Stroop stimulus of `trial` is on the screen."""
    return wait_for_status(
        session, lambda status: status.last_shown == trial and "-in-" in str(status.picture)
    )


def wait_for_end(session, state=SessionState.DONE):
    """Wait until the session ends in `state`."""
    return wait_for_status(session, lambda status: status.state is state, 240)
