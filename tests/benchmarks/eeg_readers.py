"""Measure the CPU time and peak memory of reading EEG, next to pyxdf and MNE.

    python tests/benchmarks/eeg_readers.py [MINUTES]...

The recordings are synthetic: 64 channels at 250 Hz. Each figure is a new process, with its imports.
"""

import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))
import synthetic_eeg
from gazewave.core.stream import Channel, StreamHeader
from gazewave.formats.xdf import chunks

LABELS = tuple(f"E{number}" for number in range(64))
GAZEWAVE_CODE = (
    "from pathlib import Path; from gazewave.formats import registry; registry.{}(Path(path))"
)
PYXDF_CODE = "import pyxdf; pyxdf.load_xdf(path)"
MNE_CODE = "import mne; mne.io.read_raw(path, preload=True, verbose='ERROR')"


def write_lab_recorder_file(path, values, labels):
    """Write XDF as LabRecorder does for blocks of 8 samples: one timestamp per block."""
    header = StreamHeader(
        "amp", "EEG", tuple(map(Channel, labels)), synthetic_eeg.RATE_HZ, "float32"
    )
    with path.open("wb") as file:
        file.write(chunks.MAGIC + chunks.encode_chunk(2, bytes(4) + header.xml.encode()))
        for first in range(0, values.shape[1], 125):
            rows = values[:, first : first + 125].T.astype("<f4")
            body = b"".join(
                (b"\0" if n % 8 else struct.pack("<Bd", 8, n / synthetic_eeg.RATE_HZ))
                + row.tobytes()
                for n, row in enumerate(rows, first)
            )
            file.write(chunks.encode_chunk(3, bytes(4) + chunks.encode_varint(len(rows)) + body))
            if not first % 1250:
                file.write(
                    chunks.encode_chunk(4, struct.pack("<Idd", 0, first / synthetic_eeg.RATE_HZ, 0))
                )


WRITERS = {"labrecorder.xdf": write_lab_recorder_file} | {
    name: synthetic_eeg.WRITERS[name]
    for name in ("a.xdf", "a.edf", "a.bdf", "a.vhdr", "a.fif", "a.set", "a.hdf5")
}


def measure_cost(code, path):
    # The child reports its own peak, since the system's figure would include this process's.
    report = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
    before = os.times()
    command = [sys.executable, "-c", f"path = {str(path)!r}; {code}; {report}"]
    peak_kb = subprocess.run(command, capture_output=True, check=True).stdout
    return f"{sum(os.times()[2:4]) - sum(before[2:4]):6.2f} s {int(peak_kb) / 1024:5.0f} MB"


if __name__ == "__main__":
    print(f"{'':28}{'inspect':>17}{'read_signals':>19}{'peer':>19}")
    for minutes in map(int, sys.argv[1:] or (20, 200)):
        values = synthetic_eeg.make_microvolts(len(LABELS), minutes * 60 * synthetic_eeg.RATE_HZ)
        for name, write in WRITERS.items():
            with tempfile.TemporaryDirectory() as directory:
                write(path := Path(directory, name), values, LABELS)
                peers = {".xdf": [PYXDF_CODE], ".hdf5": []}.get(path.suffix, [MNE_CODE])
                codes = [
                    GAZEWAVE_CODE.format("describe_file"),
                    GAZEWAVE_CODE.format("read_signals"),
                    *peers,
                ]
                print(
                    f"{minutes:4} min {name:17}",
                    *(measure_cost(code, path) for code in codes),
                    sep="  ",
                )
