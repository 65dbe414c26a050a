"""Test support: detectron2's environment, and a fake detector that works without it."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from gazewave.core.files import write_json
from gazewave.models.panoptic import environment
from gazewave.models.panoptic.detector import DetectorRecord, DetectorSettings

_BOOTSTRAP_DIRECTORY = Path(__file__).parents[2] / ".tools" / "detectron2"


def require_detectron2(monkeypatch):
    """Point the test at the bootstrapped detectron2 environment, or skip it if there is none."""
    name = environment.HOME_VARIABLE
    monkeypatch.setenv(name, os.environ.get(name, str(_BOOTSTRAP_DIRECTORY)))
    if environment.get_setup_error():
        pytest.skip("needs detectron2: run `python3 packaging/bootstrap.py detectron2`")


def write_fake_detector(directory, classes=("button", "word"), **fields):
    """Write a valid detector record with invalid weights to `directory`, and return that path."""
    record = DetectorRecord(
        classes=classes,
        settings=DetectorSettings(),
        start="random",
        seed=0,
        data="simulated",
        simulated=True,
        versions={},
        created=datetime.now(UTC),
        **fields,
    )
    write_json(directory / "detector.json", record.model_dump(mode="json"))
    (directory / "weights.safetensors").write_bytes(b"no weights")
    return directory
