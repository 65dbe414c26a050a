"""The Python API of gazewave. The GUI and the command line call the same functions.

A `study` argument is a study directory, or the object that `open_study` returns. Invalid input
raises `GazewaveError`. Long operations accept `progress`, a callback that receives each `Step` and
may raise `Cancelled`.
"""

import ast
import pkgutil
from pathlib import Path

# The stub is the only list of exports, for type checkers too. Each module is imported on first
# use, so that commands start quickly. `lazy_loader.attach_stub` accepts only a package's own
# submodules.
_IMPORT_PATHS = {
    alias.name: f"{statement.module}:{alias.name}"
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_IMPORT_PATHS)


def __getattr__(name: str) -> object:
    if name not in _IMPORT_PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_IMPORT_PATHS[name])


def __dir__() -> list[str]:
    return __all__
