"""Delete a directory tree without following links, and report what remains."""

import contextlib
import stat
import sys
from pathlib import Path


def remove_tree(path: Path) -> list[str]:
    """Delete `path` as far as possible, read-only files too. Return a message per failure."""
    try:
        if (path.is_symlink() or path.is_junction()) and path.exists():
            return [f"{path} is a link. Delete its target, {path.resolve()}, by hand."]
        if path.is_dir():
            _make_writable(path)
            if errors := [
                error for child in sorted(path.iterdir()) for error in remove_tree(child)
            ]:
                return errors
            path.rmdir()
        else:
            if sys.platform == "win32":
                _make_writable(path)
            path.unlink(missing_ok=True)
    except FileNotFoundError:
        pass  # Another process deleted it first.
    except OSError as error:
        return [
            f"{path}: {error.strerror}. Close any program that uses it, or get permission to "
            "delete it."
        ]
    return []


def _make_writable(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.chmod(path.stat().st_mode | stat.S_IRWXU)
