"""Measure the time and memory of reading synthetic gaze files, next to other readers.

    python tests/benchmarks/gaze_readers.py [MINUTES [PEERS_PYTHON]]

PEERS_PYTHON is the interpreter of an environment with pymovements and eyelinkio. Each reader runs
in a new process on one thread, imports included. Times are user + system. ASC is a row of
`peers.py`.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from synthetic_gaze import make_eyelink_edf

GAZEWAVE_CODE = "from gazewave.formats.registry import read_signals; read_signals(path)"
PEERS = {
    "table.csv": {
        "pymovements": "import pymovements as pm; pm.gaze.from_csv(path, time_column='time_s', "
        "time_unit='s', pixel_columns=['x_px', 'y_px'])"
    },
    "left.edf": {"eyelinkio": "import eyelinkio; eyelinkio.read_edf(path)"},
}


def generate_table_lines(seconds, rng):
    yield "time_s,x_px,y_px\n"
    rows = [",{:.2f},{:.2f}\n".format(*rng.normal(500, 50, 2)) for _ in range(1000)]
    for second in range(seconds):
        yield "".join(f"{second}.{n:03}{row}" for n, row in enumerate(rows))


def generate_gazepoint_lines(seconds, rng):
    """Yield a Gazepoint export at 150 Hz, with 50 columns."""
    used_columns = "CNT,TIME,FPOGID,FPOGS,FPOGD,FPOGV,BPOGV,FPOGX,FPOGY,BPOGX,BPOGY,LPMM,RPMM"
    yield used_columns + "".join(f",OTHER{n}" for n in range(37)) + ",\n"
    rows = ["".join(f",{v:.5f}" for v in rng.random(43)) + ",\n" for _ in range(150)]
    for n in range(150 * seconds):
        fixation = f"{n // 50},{n // 50 / 3:.5f},{n % 50 / 150:.5f}"
        yield f"{n},{n / 150:.5f},{fixation},1,1{rows[n % 150]}"


def measure_reader(name, python, code, path):
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
    code = f"import pathlib, sys; path = pathlib.Path(sys.argv[1]); {code}"
    command = [python, "-W", "ignore", "-c", code, path]
    child = subprocess.Popen(command, env=os.environ | threads, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    cost = f"{usage.ru_utime + usage.ru_stime:6.2f} s {usage.ru_maxrss / 1000:6.0f} MB"
    print(f"  {name:12} {cost}{' (failed)' if status else ''}", flush=True)


def write_gaze_file(path, seconds):
    if path.suffix == ".edf":
        path.write_bytes(make_eyelink_edf(1000 * seconds))
        return
    lines = {"table.csv": generate_table_lines, "gazepoint.csv": generate_gazepoint_lines}[
        path.name
    ]
    with path.open("w") as file:
        file.writelines(lines(seconds, np.random.default_rng(0)))


def main(minutes="60", peers_python=None):
    for name in ("table.csv", "gazepoint.csv", "left.edf"):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, name)
            # In another process, because a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as writer:
                writer.submit(write_gaze_file, path, round(60 * float(minutes))).result()
            print(f"{name}, {path.stat().st_size / 1e6:.0f} MB")
            measure_reader("gazewave", sys.executable, GAZEWAVE_CODE, path)
            for peer, code in PEERS.get(name, {}).items() if peers_python else ():
                measure_reader(peer, peers_python, code, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
