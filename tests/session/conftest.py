import psutil
import pytest

from gazewave import api


@pytest.fixture
def connect(study):
    """A function that connects sessions in `study`. No process outlives the test."""
    existing_processes = set(psutil.Process().children(recursive=True))
    yield lambda *arguments, **options: api.connect_session(study.root, *arguments, **options)
    if session := api.attach_session(study.root):
        session.send("stop")
        session.wait(timeout_s=60)
    new_processes = set(psutil.Process().children(recursive=True)) - existing_processes
    assert not psutil.wait_procs(new_processes, timeout=20)[1]


@pytest.fixture
def start_session(connect):
    """A function that starts a simulated session of a few short trials, without calibrating."""

    def start_simulated_session(protocol="stroop", **settings):
        defaults = {"trials": 3, "practice_trials": 0, "slide_s": 1.6, "gap_s": 0.6}
        session = connect("01", protocol, simulate=True, settings=defaults | settings)
        session.do("start")
        return session

    return start_simulated_session
