import pytest
from PIL import Image

from gazewave import api
from gazewave.session.status import SessionState
from sessions import wait_for_end, wait_for_status

pytestmark = pytest.mark.real_time("private")


def test_command_during_transition_is_deferred_and_executed(connect):
    session = connect("01", simulate=True, settings={"trials": 2, "practice_trials": 0})
    # `pause` arrives while the recorder starts, and `impedances` while the pause page is drawn.
    session.send("start")
    pause_id = session.send("pause")
    assert (
        wait_for_status(session, lambda status: pause_id in status.replies).replies[pause_id] == ""
    )
    wait_for_status(session, lambda status: status.state is SessionState.PAUSED)
    assert session.do("impedances").message == "The impedances were measured."

    session.do("fault", "gaze unplug")
    assert wait_for_status(session, lambda status: status.at_fault).blocking_faults == ["gaze"]
    with pytest.raises(api.GazewaveError, match="cannot continue without the gaze"):
        session.do("waive")


def test_search_with_skipped_images_fails_check_and_names_them(study, connect):
    directory = study.root / "pictures"
    for name in ("cup.png", "empty.png", "indoor/hall.png", "park.ppm", ".cache/thumbnail.png"):
        (directory / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (200, 100), "blue").save(directory / name)
    (directory / "regions.csv").write_text(
        "picture,label,x,y,width,height,target\ncup.png,cup,10,20,30,40,yes\n"
    )
    session = connect("01", "pictures", simulate=True, settings={"task": "search"})
    status = wait_for_status(session, lambda status: status.state is SessionState.CHECKING)
    expected = (
        "Skipped: 1 image without a target in regions.tsv (empty.png). "
        "Skipped: 1 image in a subdirectory (indoor/hall.png). "
        "Skipped: 1 image in an unsupported format (park.ppm)."
    )
    assert expected in [check.text for check in status.failed_checks]
    session.do("start")
    session.send("stop")
    assert expected in wait_for_end(session, SessionState.ABORTED).verdict.reasons
