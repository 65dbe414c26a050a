"""Locate other labs' data, which is stored beside the repository and never in it."""

import os
from pathlib import Path

import pytest

EXTERNAL_DATA_DIRECTORY = Path(
    os.environ.get("GAZEWAVE_DATA", Path(__file__).parents[3] / "shared" / "data")
)


def get_external_data(name):
    """Return the path of `name` in the external data, or skip the test if it is absent."""
    if not (EXTERNAL_DATA_DIRECTORY / name).exists():
        pytest.skip(f"needs {name} from the external data; set GAZEWAVE_DATA to its directory")
    return EXTERNAL_DATA_DIRECTORY / name
