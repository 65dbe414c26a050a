"""Synthetic BIDS runs, written without gazewave's exporter."""

import gzip
import json

import numpy as np

from synthetic_eeg import make_microvolts, write_brainvision

GAZE_RATE_HZ = 250
PHYSIO_METADATA = {
    "PhysioType": "eyetrack",
    "SamplingFrequency": GAZE_RATE_HZ,
    "StartTime": 0,
    "SampleCoordinateSystem": "gaze-on-screen",
    "Columns": ["timestamp", "x_coordinate", "y_coordinate", "pupil_size"],
    "timestamp": {"Units": "ms"},
    "x_coordinate": {"Units": "pixel"},
    "y_coordinate": {"Units": "pixel"},
}


def write_sidecar(path, values):
    """Write `values` to the JSON file `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values))
    return path


def write_rows(path, *rows):
    """Write `rows` to the TSV file `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), "utf-8")
    return path


def write_physio(stem, metadata, number=1, shift_px=0.0, first_ms=0, samples=slice(None)):
    """Write five fixations of 0.4 s, at x = 300, 500, ... 1100 and y = 100, as eye `number`."""
    positions_px = np.repeat([(x_px, 100.0) for x_px in range(300, 1300, 200)], 100, axis=0)
    positions_px += np.random.default_rng(number).normal(0, 0.2, positions_px.shape)
    positions_px[:, 0] += shift_px
    time_ms = first_ms + 1000 * np.arange(500) / GAZE_RATE_HZ
    rows = np.column_stack((time_ms, positions_px, np.full(500, 900)))[samples].round(2)
    name = f"{stem.name}_recording-eye{number}_physio"
    write_sidecar(stem.with_name(f"{name}.json"), metadata)
    path = stem.with_name(f"{name}.tsv.gz")
    text = "".join("\t".join(map(str, row)) + "\n" for row in rows.tolist())
    path.write_bytes(gzip.compress(text.encode(), mtime=0))
    return path


def write_eeg(stem, labels=("Fz", "Cz", "Pz", "Oz"), more_marks=()):
    """Write 8 s at 250 Hz, with the markers Comment/go at 0.4 s and Comment/stop at 2.4 s."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    values_uv = make_microvolts(len(labels), 2000) // 10
    return write_brainvision(stem.with_name(f"{stem.name}_eeg.vhdr"), values_uv, labels, more_marks)
