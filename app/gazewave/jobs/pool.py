"""Map a function over inputs in a process pool. A crashed worker loses only its current input."""

import importlib
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gazewave.jobs.process import ChildProcess, Message, ParentConnection, serve

_POLL_INTERVAL_S = 0.25
# The workers already occupy all cores, so more threads would only contend. One thread also makes
# floating-point sums independent of the core count.
SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}


class CallResult(NamedTuple):
    """The return `value` of one call, or None if its worker crashed."""

    call_index: int
    value: Any


def map_in_processes(
    function: Callable[..., Any], calls: Sequence[dict[str, Any]], worker_count: int, log_file: Path
) -> Generator[CallResult | None]:
    """Yield the result of each of `calls` as it completes, in up to `worker_count` processes.

    Each call is a dictionary of keyword arguments for `function`. Arguments and results are sent as
    JSON. None is yielded while waiting, so that the caller can cancel. The workers' output is
    appended to `log_file`.
    """
    inbox: queue.SimpleQueue[tuple[int, Message]] = queue.SimpleQueue()
    pending_calls = deque(enumerate(calls))
    children: list[ChildProcess] = []
    call_index_by_worker: dict[int, int] = {}

    def start_worker() -> None:
        worker = len(children)
        config = {"module": function.__module__, "name": function.__name__}
        children.append(
            ChildProcess(__name__, config, lambda message: inbox.put((worker, message)), log_file)
        )
        send_next_call(worker)

    def send_next_call(worker: int) -> None:
        call_index_by_worker[worker], arguments = pending_calls.popleft()
        children[worker].send({"kind": "call", "arguments": arguments})

    try:
        for _ in range(min(worker_count, len(calls))):
            start_worker()
        while call_index_by_worker:
            try:
                worker, message = inbox.get(timeout=_POLL_INTERVAL_S)
            except queue.Empty:
                yield None
                continue
            if message["kind"] in ("result", "exited") and worker in call_index_by_worker:
                call_index = call_index_by_worker.pop(worker)
                if pending_calls and message["kind"] == "result":
                    send_next_call(worker)
                elif pending_calls:
                    start_worker()
                yield CallResult(call_index, message.get("result"))
    finally:
        for child in children:
            child.kill()
        for child in children:
            child.stop()


def _run_worker(parent: ParentConnection) -> None:
    def exit_with_parent() -> None:
        parent.stopping.wait()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    function = getattr(importlib.import_module(parent.config["module"]), parent.config["name"])
    while message := parent.wait_for_message("call"):
        parent.send("result", result=function(**message["arguments"]))


if __name__ == "__main__":
    serve(_run_worker)
