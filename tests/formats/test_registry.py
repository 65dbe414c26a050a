"""A file format is one module and one entry in `FORMATS`."""

import json
import pkgutil
import sys

import numpy as np
import pytest

from gazewave import api
from gazewave.cli.main import main
from gazewave.formats.description import FileDescriptionJson, StreamDescriptionJson
from gazewave.formats.registry import FORMATS, FormatSpec

READER_MODULE = """
import numpy as np

from gazewave.core.signals import Eeg, Event, Signals


def read_signals(path):
    with np.load(path) as file:
        values_uv, onsets_s = file["values_uv"], file["onsets_s"].tolist()
    time_s = np.arange(values_uv.shape[1]) / 250
    eeg = Eeg(path.stem, ("Cz", "Pz"), ("eeg", "eeg"), 250.0, time_s, values_uv)
    events = tuple(Event(onset_s, "go") for onset_s in onsets_s)
    return Signals("npz", eeg=(eeg,), events=events, simulated=True)
"""
VALUES_UV = np.random.default_rng(0).normal(0, 10, (2, 2500)).astype(np.float32)


@pytest.fixture
def npz_path(tmp_path, monkeypatch):
    """Register a reader of NumPy archives, and return a file with six markers for it."""
    (tmp_path / "npz_reader.py").write_text(READER_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    spec = FormatSpec("NumPy", lambda name, head: name.endswith(".npz"), "npz_reader:read_signals")
    monkeypatch.setitem(FORMATS, "npz", spec)
    np.savez(tmp_path / "sub-07.npz", values_uv=VALUES_UV, onsets_s=1.0 + np.arange(6))
    yield tmp_path / "sub-07.npz"
    sys.modules.pop("npz_reader", None)


def test_import_files_with_registered_reader_stores_recording(study, npz_path):
    (result,) = api.import_files(study, npz_path)
    assert (result["participant"], result["is_new"]) == ("07", True)
    assert "6 trials" in result["text"]
    (stored_path,) = study.root.rglob("*.npz")
    assert stored_path.read_bytes() == npz_path.read_bytes()


def test_inspect_with_registered_reader_describes_its_signals(npz_path, capsys):
    assert main(["inspect", str(npz_path), "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    streams = [(s["kind"], s["channels"], s["samples"], s["rate_hz"]) for s in output["streams"]]
    assert streams == [("eeg", 2, 2500, 250), ("markers", 1, 6, 0)]
    assert (output["format"], output["trials"]) == ("npz", 6)
    assert output["warnings"] == ["The recording is simulated."]
    assert output.keys() == FileDescriptionJson.__required_keys__
    assert output["streams"][0].keys() == StreamDescriptionJson.__required_keys__


@pytest.mark.parametrize("spec", FORMATS.values(), ids=FORMATS)
def test_format_spec_paths_resolve_to_functions(spec):
    for path in filter(None, (spec.reader_import_path, spec.describer_import_path)):
        assert callable(pkgutil.resolve_name(path))
