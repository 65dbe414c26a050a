"""Import trial 593 of Atari-HEAD (12,000 frames), or one trial that repeats it ten times.

The peer is a typical script: it extracts the archive, then opens, downsamples and stores each row's
frame, with no validation. Module imports are timed, and so is gazewave's copy of the files.
"""

import hashlib
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from rows._timing import measure_call

WORK = "an Atari-HEAD trial"
PEER = "a loop with Pillow"
TARGET = "1.5×, and never decoded twice"

_COMPARED_FRAMES = 20


def prepare_inputs(directory, scale):
    from external_data import EXTERNAL_DATA_DIRECTORY
    from gazewave.formats.atari.frames import TrialFrameReader, write_frame_archive
    from gazewave.formats.atari.labels import read_labels

    (txt,) = EXTERNAL_DATA_DIRECTORY.glob("atari-head/ms_pacman/593_*.txt")
    rows = read_labels(txt)
    (header, *lines) = txt.read_text().splitlines()
    pngs = list(TrialFrameReader(txt.with_suffix(".tar.bz2"), rows))
    (game := directory / "ms_pacman").mkdir(exist_ok=True)
    write_frame_archive(game / f"{txt.stem}.tar.bz2", rows.prefix, 1, pngs * scale)
    lines = [
        f"{rows.prefix}_{n},{line.partition(',')[2]}" for n, line in enumerate(lines * scale, 1)
    ]
    (game / txt.name).write_text("\n".join([header, *lines, ""]))


def _summarize_result(downsampled, get_frame, gaze_px):
    frame_indices = np.linspace(0, len(downsampled) - 1, _COMPARED_FRAMES).astype(int)
    return {
        "exact": [
            len(downsampled),
            len(gaze_px),
            *(hashlib.sha256(get_frame(n)).hexdigest() for n in frame_indices),
        ],
        "gaze_px": gaze_px.mean(axis=0, dtype=float).tolist(),
        "small": downsampled[frame_indices].tolist(),
    }


def run_gazewave(directory):
    from gazewave import api

    files = list(directory.glob("ms_pacman/*.txt"))
    with tempfile.TemporaryDirectory(dir=directory) as output_directory:
        import_s, _ = measure_call(lambda: api.import_files(Path(output_directory, "first"), files))

        from gazewave.analysis.atari import frame_cache
        from gazewave.workflows.atari.datasets import arrays_of, plays

        # The GUI's sequence of calls, with every PNG decoding counted.
        study = api.new_study(Path(output_directory, "second")).root
        decoded = frame_cache.decode_png
        decode_calls = []
        frame_cache.decode_png = lambda png: decode_calls.append(None) or decoded(png)
        settings = {"averaged": False}
        api.preview_import(study, files, settings, keep=True)
        after_s, _ = measure_call(api.import_files, study, files, settings)
        open_s, arrays = measure_call(
            lambda: arrays_of(study, plays(study)["imported-ms_pacman"][0])
        )
        assert len(decode_calls) == len(arrays.small)
        return {
            "importing": (
                import_s,
                _summarize_result(arrays.small, arrays.picture, arrays.steps.gaze_px),
            ),
            "Import in the window, after its preview": (after_s, "nothing is decoded again"),
            "opening it later": (open_s, "nothing is decoded again"),
        }


def run_peer(directory):
    (txt,) = directory.glob("ms_pacman/*.txt")

    def import_with_pillow(output_directory):
        from PIL import Image

        with tarfile.open(txt.with_suffix(".tar.bz2")) as archive:
            archive.extractall(output_directory, filter="data")
        paths = []
        downsampled = []
        gaze = []
        for line in txt.read_text().splitlines()[1:]:
            cells = line.split(",")
            gaze.append(np.array([float(cell) for cell in cells[6:] if cell != "null"]))
            paths.append(output_directory / txt.stem / f"{cells[0]}.png")
            with Image.open(paths[-1]) as image:
                resized = image.convert("RGB").resize((84, 84), Image.Resampling.BOX)
            downsampled.append(np.asarray(resized))
        np.save(output_directory / "small.npy", downsampled := np.array(downsampled))
        return downsampled, lambda n: Image.open(paths[n]).convert("RGB").tobytes(), gaze

    with tempfile.TemporaryDirectory(dir=directory) as output_directory:
        loop_s, (downsampled, get_frame, gaze) = measure_call(
            import_with_pillow, Path(output_directory)
        )
        return {
            "importing": (
                loop_s,
                _summarize_result(downsampled, get_frame, np.concatenate(gaze).reshape(-1, 2)),
            )
        }


def compare_results(result, peer_result):
    assert result["exact"] == peer_result["exact"]
    np.testing.assert_allclose(result["gaze_px"], peer_result["gaze_px"], rtol=1e-6)
    # Pillow's box filter takes whole pixels, whereas gazewave weights those that an edge crosses.
    r = np.corrcoef(np.ravel(result["small"]), np.ravel(peer_result["small"]))[0, 1]
    assert r > 0.97, r
    frame_count, sample_count, *_ = result["exact"]
    return (
        f"the same {frame_count:,} frames and {sample_count:,} gaze samples; r = {r:.3f} at 84×84"
    )
