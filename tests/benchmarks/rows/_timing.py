"""Timing functions that use only the standard library, so that peers can import them."""

import os
import subprocess
import sys
import time
from pathlib import Path

GAZEWAVE = Path(sys.executable).with_name("gazewave")


def measure_call(function, *arguments, **options):
    """Call `function`, and return its duration in seconds and its result."""
    start_s = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start_s, result


def measure_process(*command):
    """Run `command`, and return its seconds and the peak memory in MB of its largest process."""
    start_s = time.perf_counter()
    child = subprocess.Popen(map(str, command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = child.stdout.read().decode()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"{command}\n{output[-3000:]}"
    return time.perf_counter() - start_s, usage.ru_maxrss / 1024


def parse_scale(directory):
    """Return the multiple of the default input size that a row's `directory` contains."""
    return int(directory.name.rpartition("-")[2])
