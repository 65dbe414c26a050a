"""The decorator for API functions that write participant data."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from gazewave.core.progress import Progress, Step
from gazewave.study.backup.copying import update_backup
from gazewave.study.operations import Operation, get_current_operation, track_operation
from gazewave.study.participants.provenance import EXPORT, PROVENANCE_FILE
from gazewave.workflows._arguments import resolve_path


def register_operation[**P, R](
    kind: str, back_up: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Register each call as an operation of `kind` on the study in its first parameter.

    A withdrawal cancels the call at its next `progress` step or atomic write, and deletes its
    temporary files if it was killed. A call that succeeds updates the backup if `back_up` is set
    or if it recorded provenance.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @wraps(function)
        def run_operation(*args: P.args, **kwargs: P.kwargs) -> R:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            root = resolve_path(call.args[0])
            is_nested = get_current_operation() is not None
            provenance_size_bytes = _get_provenance_size_bytes(root)
            with track_operation(root, kind) as operation:
                if operation and "progress" in call.arguments:
                    progress = _add_cancellation(call.arguments["progress"], operation)
                    call.arguments["progress"] = progress
                result = function(*call.args, **call.kwargs)
                if operation and kind == EXPORT:
                    operation.roll_back_if_cancelled()
            has_new_provenance = _get_provenance_size_bytes(root) != provenance_size_bytes
            if (back_up or has_new_provenance) and not is_nested:
                update_backup(root, include_imports=kind == "import")
            return result

        return run_operation

    return decorate


def _get_provenance_size_bytes(root: Path) -> int:
    path = root / PROVENANCE_FILE
    return path.stat().st_size if path.is_file() else 0


def _add_cancellation(progress: Progress, operation: Operation) -> Progress:
    def report_step(step: Step) -> None:
        progress(step)
        operation.raise_if_cancelled()

    return report_step
