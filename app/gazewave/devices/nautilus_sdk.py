"""Load g.tec's pygds, which parses the C headers of g.NEEDaccess when it is imported."""

import builtins
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from gazewave.core.errors import GazewaveError

_HEADER_DIRECTORY_VARIABLE = "GAZEWAVE_GTEC_HEADERS"
# The first defines macros that the others use.
_HEADER_NAMES = tuple(
    f"GDSClientAPI{suffix}.h" for suffix in ("", "_gHIamp", "_gNautilus", "_gUSBamp")
)
_INSTALL_ADVICE = (
    "Install g.NEEDaccess with its Client API on Windows, then the pygds wheel that comes with "
    "it. The pygds on PyPI is another program."
)


def load_sdk() -> Any:
    """Return the initialized `pygds` module, or raise `GazewaveError` with how to get it."""
    try:
        with _open_headers_as_latin_1():
            sdk = importlib.import_module("pygds")
            if not hasattr(sdk, "GDS"):
                raise GazewaveError(
                    f"The pygds that is installed is not g.tec's. Uninstall it. {_INSTALL_ADVICE}"
                )
            # By itself, pygds looks only in %USERPROFILE%/Documents.
            if sdk.OpenDevices is None:
                sdk.Initialize(gds_headers=_find_headers())
    except GazewaveError:
        raise
    except ModuleNotFoundError as error:
        raise GazewaveError(
            f"The g.Nautilus needs g.tec's pygds, and {error.name} is missing. {_INSTALL_ADVICE}"
        ) from None
    except Exception as error:
        raise GazewaveError(f"g.tec's pygds does not load: {error}. {_INSTALL_ADVICE}") from None
    if sdk.OpenDevices is None:
        raise GazewaveError(f"g.tec's pygds cannot load g.NEEDaccess's library. {_INSTALL_ADVICE}")
    return sdk


def _find_headers() -> list[str]:
    directories = _list_header_directories()
    for directory in directories:
        paths = [str(directory / name) for name in _HEADER_NAMES]
        if all(map(os.path.isfile, paths)):
            return paths
    raise GazewaveError(
        f"g.tec's pygds cannot find g.NEEDaccess's headers in {', '.join(map(str, directories))}. "
        f"Set the environment variable {_HEADER_DIRECTORY_VARIABLE} to the directory with "
        f"{_HEADER_NAMES[0]}. {_INSTALL_ADVICE}"
    )


def _list_header_directories() -> list[Path]:
    if directory := os.environ.get(_HEADER_DIRECTORY_VARIABLE, "").strip(' "'):
        return [Path(directory)]
    # OneDrive and group policies redirect Documents, and g.tec's installer follows them.
    roots = [platformdirs.user_documents_path()]
    for variable, subdirectory in [
        ("OneDrive", "Documents"),
        ("PUBLIC", "Documents"),
        ("ProgramFiles", ""),
    ]:
        if variable in os.environ:
            roots.append(Path(os.environ[variable], subdirectory))
    return [root / "gtec" / "gNEEDaccessClientAPI" / "C" for root in dict.fromkeys(roots)]


@contextmanager
def _open_headers_as_latin_1() -> Iterator[None]:
    """Override the default encoding, with which pygds opens headers that contain a Latin-1 µ."""
    original_open = builtins.open

    def open_file(file: Any, *arguments: Any, **options: Any) -> Any:
        if str(file).endswith(_HEADER_NAMES) and arguments in ((), ("r",)):
            options.setdefault("encoding", "latin-1")
        return original_open(file, *arguments, **options)

    builtins.open = open_file
    try:
        yield
    finally:
        builtins.open = original_open
