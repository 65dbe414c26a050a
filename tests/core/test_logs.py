import os
import subprocess
import sys
from datetime import date, timedelta

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets the XDG log directory")

_PROGRAM = """
import logging, sys
from gazewave.core.logs import configure_logging
configure_logging()
configure_logging()
logger = logging.getLogger("gazewave.example")
logger.info("Opened %s", "study/sub-" + sys.argv[1])
logger.warning("Backup of %s failed", sys.argv[1])
try:
    try:
        {}[sys.argv[1]]
    except KeyError as error:
        raise ValueError(sys.argv[1]) from error
except ValueError:
    logger.info("Lookup failed", exc_info=True)
"""


def run_python(state_directory, *arguments):
    environment = os.environ | {"XDG_STATE_HOME": str(state_directory)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def read_log(state_directory):
    return "".join(path.read_text("utf-8") for path in state_directory.rglob("*.log"))


def test_log_file_has_stack_frames_and_no_participant_id(tmp_path):
    result = run_python(tmp_path, "-c", _PROGRAM, "XY17")
    log = read_log(tmp_path)
    assert result.stderr == "Backup of XY17 failed\n"
    assert log.count("INFO gazewave.example: Opened study/sub-*") == 1
    assert "ValueError\n  File" in log and "Caused by KeyError\n  File" in log
    assert "XY17" not in log


def test_failed_command_is_logged_without_its_arguments(tmp_path):
    program = "import sys; from gazewave.cli.main import main; sys.exit(main())"
    result = run_python(tmp_path, "-c", program, "verdict", str(tmp_path / "missing"), "XY17")
    log = read_log(tmp_path)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "Command verdict" in log and "GazewaveError\n  File" in log
    assert "XY17" not in log and "missing" not in log


def test_log_files_expire_after_two_weeks(tmp_path):
    directory = tmp_path / "gazewave" / "log"
    directory.mkdir(parents=True)
    recent, expired = (
        directory / f"gazewave-{date.today() - timedelta(days=age_days)}.log"
        for age_days in (13, 15)
    )
    recent.touch()
    expired.touch()
    run_python(tmp_path, "-c", _PROGRAM, "XY17")
    assert recent.exists() and not expired.exists()


def test_unwritable_log_directory_does_not_stop_the_program(tmp_path):
    (tmp_path / "file").touch()
    result = run_python(tmp_path / "file", "-c", _PROGRAM, "XY17")
    assert (result.returncode, result.stderr) == (0, "Backup of XY17 failed\n")
