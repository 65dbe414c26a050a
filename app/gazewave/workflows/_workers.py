"""Share the computer's cores, and a study's directories, with other processes."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from gazewave.core.errors import GazewaveError
from gazewave.study.layout import Study
from gazewave.study.lock import read_session_address

_LOCK_POLL_INTERVAL_S = 0.25


def validate_worker_count(worker_count: int | None) -> None:
    """Raise `GazewaveError` unless `worker_count` is None or at least 1."""
    if worker_count is not None and worker_count < 1:
        raise GazewaveError(f"workers is {worker_count}, and must be 1 or more.")


def get_max_worker_count(study: Study, worker_memory_bytes: float) -> int:
    """Return how many workers of `worker_memory_bytes` the cores and the available memory allow."""
    import psutil

    # A session that is being recorded has priority.
    core_count = 1 if read_session_address(study.root) else os.process_cpu_count() or 1
    return max(1, min(core_count, int(psutil.virtual_memory().available // worker_memory_bytes)))


def acquire_lock(path: Path, on_wait: Callable[[], None]) -> AcquireReturnProxy:
    """Acquire the file lock at `path`.

    `on_wait` is called repeatedly while waiting, and may raise `Cancelled`.
    """
    lock = FileLock(path)
    while True:
        try:
            return lock.acquire(timeout=_LOCK_POLL_INTERVAL_S)
        except Timeout:
            on_wait()
