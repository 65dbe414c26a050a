import os
from pathlib import Path

import psutil

from gazewave.jobs.pool import map_in_processes
from pool_functions import halve_number


def test_pool_crashed_worker_loses_one_input_and_leaks_no_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support"), os.pathsep)
    before = set(psutil.Process().children())
    calls = [{"number": number} for number in (2, 3, 4, 5, 6)]
    results = dict(filter(None, map_in_processes(halve_number, calls, 2, tmp_path / "log")))
    assert results == {0: 1, 1: None, 2: 2, 3: None, 4: 3}

    pending_results = map_in_processes(halve_number, [{"number": 0}] * 2, 2, tmp_path / "log")
    assert next(pending_results) is None
    pending_results.close()
    assert set(psutil.Process().children()) <= before
