"""Benchmark gazewave against peer libraries, and print the table of docs/performance.md.

    xvfb-run .venv/bin/python tests/benchmarks/peers.py [ROW...] [--times 1 10] [--keep DIRECTORY]

A row is a module in `rows/`, with:

    WORK, PEER, TARGET                labels for the table
    PACKAGES                          the packages that the peer needs and gazewave lacks, if any
    IS_ESTIMATED                      true if the peer is not run
    prepare_inputs(directory, scale)  writes the input, at that multiple of the default size
    run_gazewave(directory)           returns (seconds, result), or a dict of them for several lines
    run_peer(directory)               the same; omitted if there is no peer
    compare_results(result, peer's)   asserts that the results agree, and returns how closely

Each of the first three functions runs in a new process, whose peak memory includes its children's.
Results are passed as JSON. A peer with PACKAGES runs in its own environment in `.tools/peers`, so a
row imports inside its functions.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
TOOLS_DIRECTORY = BENCHMARK_DIRECTORY.parents[1] / ".tools"
MISMATCH_MARKER = "**the results differ**"
sys.path[:0] = [str(BENCHMARK_DIRECTORY), str(BENCHMARK_DIRECTORY.parent / "support")]


def prepare_interpreter(name, packages):
    if not packages:
        return sys.executable
    uv = TOOLS_DIRECTORY / "bin" / "uv"
    python = TOOLS_DIRECTORY / "peers" / name / "bin" / "python"
    if not python.exists():
        subprocess.run(
            [uv, "venv", "-q", python.parents[1]], check=True, cwd=TOOLS_DIRECTORY.parent
        )
    install = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, *packages]
    subprocess.run(install, check=True)
    return python


def call_in_subprocess(python, name, function_name, directory, *arguments):
    """Return the result of `function_name`, and the peak memory in MB without mapped files."""
    import psutil

    result_file = directory / f"{function_name}.json"
    command = [
        python,
        __file__,
        "--call",
        name,
        function_name,
        directory,
        result_file,
        *map(str, arguments),
    ]
    child = psutil.Popen(command, stdout=sys.stderr)
    peak_bytes = 0
    while child.poll() is None:
        with suppress(psutil.Error):
            memory_infos = [
                process.memory_info() for process in (child, *child.children(recursive=True))
            ]
            peak_bytes = max(
                peak_bytes, sum(info.rss - getattr(info, "shared", 0) for info in memory_infos)
            )
        # Polled rarely, since polling takes a core from threads that wait for each other.
        time.sleep(0.5)
    assert child.returncode == 0, f"{function_name} of {name} failed"
    return json.loads(result_file.read_text()), peak_bytes / 2**20


def describe_agreement(row, gazewave_result, peer_result):
    try:
        return row.compare_results(gazewave_result, peer_result)
    except AssertionError as error:
        return f"{MISMATCH_MARKER}: {error}"


def generate_table_lines(name, directory, scale):
    row = importlib.import_module(f"rows.{name}")
    if not (directory / "prepare_inputs.json").exists():
        directory.mkdir(parents=True, exist_ok=True)
        call_in_subprocess(sys.executable, name, "prepare_inputs", directory, scale)
    gazewave_results, gazewave_mb = call_in_subprocess(
        sys.executable, name, "run_gazewave", directory
    )
    peer_results = {}
    peer_mb = 0
    if hasattr(row, "run_peer"):
        python = prepare_interpreter(name, getattr(row, "PACKAGES", ()))
        peer_results, peer_mb = call_in_subprocess(python, name, "run_peer", directory)
    gazewave_results, peer_results = (
        results if isinstance(results, dict) else {"": results}
        for results in (gazewave_results, peer_results)
    )
    for part, (gazewave_s, result) in gazewave_results.items():
        cells = [f"{row.WORK}: {part}" if part else row.WORK, f"{scale}×"]
        cells.append(f"{gazewave_s:.3g} s, {gazewave_mb:.0f} MB")
        if part in peer_results:
            peer_s, peer_result = peer_results[part]
            memory = "" if getattr(row, "IS_ESTIMATED", False) else f", {peer_mb:.0f} MB"
            cells += [f"{row.PEER}: {peer_s:.3g} s{memory}"]
            cells += [
                f"{peer_s / gazewave_s:.2f}×",
                row.TARGET,
                describe_agreement(row, result, peer_result),
            ]
        else:
            cells += ["", "", row.TARGET, str(result or "")]
        yield f"| {' | '.join(cells)} |"


def main():
    names = sorted(path.stem for path in BENCHMARK_DIRECTORY.glob("rows/[!_]*.py"))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", choices=names, metavar="ROW", help=", ".join(names))
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--keep", type=Path, help="make the inputs here, once for many runs")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f} at the start\n")
    print("| work | size | gazewave | peer | gain | target | agreement |\n" + "|---" * 7 + "|")
    has_mismatch = False
    for name in arguments.rows or names:
        for scale in arguments.times:
            with tempfile.TemporaryDirectory() as temporary_directory:
                directory = (
                    arguments.keep or Path(temporary_directory)
                ).resolve() / f"{name}-{scale}"
                for line in generate_table_lines(name, directory, scale):
                    print(line, flush=True)
                    has_mismatch |= MISMATCH_MARKER in line
    sys.exit(has_mismatch)


def call_row_function(name, function_name, directory, result_file, *arguments):
    function = getattr(importlib.import_module(f"rows.{name}"), function_name)
    Path(result_file).write_text(json.dumps(function(Path(directory), *map(int, arguments))))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        call_row_function(*sys.argv[2:])
    else:
        main()
