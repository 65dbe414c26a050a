"""The real g.Nautilus bridge, on a pygds that starts up as g.tec's does."""

from pathlib import Path

import numpy as np
import pytest

from bridges import start_bridge
from gazewave.devices.nautilus import MONTAGE

pytestmark = pytest.mark.real_time("public")

HEADER_SUBDIRECTORY = "Documents/gtec/gNEEDaccessClientAPI/C"


@pytest.fixture(autouse=True)
def _use_fake_sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support/sdk"), prepend=":")
    monkeypatch.setenv("PYTHONUTF8", "1")
    monkeypatch.setenv("USERPROFILE", str(tmp_path))


def write_headers(directory, encoding="latin-1"):
    directory.mkdir(parents=True)
    for suffix in ("", "_gHIamp", "_gNautilus", "_gUSBamp"):
        (directory / f"GDSClientAPI{suffix}.h").write_text("// in µV\n", encoding)


@pytest.mark.parametrize("location", ["profile", "OneDrive", "GAZEWAVE_GTEC_HEADERS"])
def test_bridge_with_latin_1_headers_in_any_location_starts(tmp_path, monkeypatch, location):
    root = tmp_path if location == "profile" else tmp_path / "OneDrive - Universität"
    write_headers(root / HEADER_SUBDIRECTORY)
    if location != "profile":
        directory = root if location == "OneDrive" else root / HEADER_SUBDIRECTORY
        monkeypatch.setenv(location, str(directory))
    with start_bridge("gazewave.devices.nautilus", tmp_path, {}) as bridge:
        assert bridge.connect_inlet().manufacturer == "g.tec"


def test_bridge_without_headers_says_where_it_looked(tmp_path, monkeypatch):
    monkeypatch.setenv("GAZEWAVE_GTEC_HEADERS", str(tmp_path / "missing"))
    with start_bridge("gazewave.devices.nautilus", tmp_path, {}) as bridge:
        assert f"headers in {tmp_path / 'missing'}." in bridge.wait_for_message("error")["message"]


@pytest.mark.parametrize(
    ("rig", "expected_label", "expected_uv"),
    [
        ({}, "1", 300_000),
        ({"nautilus_range_uv": "187500", "nautilus_montage": "standard-64"}, "FP1", 187_500),
        ({"nautilus_channels": ", ".join(MONTAGE[::-1])}, "P10", 300_000),
    ],
)
def test_bridge_applies_the_rigs_range_and_labels(tmp_path, rig, expected_label, expected_uv):
    write_headers(tmp_path / HEADER_SUBDIRECTORY, "utf-8")
    with start_bridge("gazewave.devices.nautilus", tmp_path, rig) as bridge:
        assert bridge.connect_inlet().labels[0] == expected_label
        bridge.wait_for_health(lambda health: health.samples > 100)
        values, _ = bridge.read_all_samples()
    assert np.nanmean(values[:, 0]) == pytest.approx(expected_uv, abs=10)
