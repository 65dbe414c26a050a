"""Read 1 or 10 hours of monocular 1,000 Hz gaze: a real recording of Pong, repeated.

Module imports are not timed. MNE does not detect eye events, so that step is compared with
pymovements at its default thresholds.
"""

import re

import numpy as np
from rows._timing import measure_call, parse_scale

WORK = "an hour of EyeLink ASC"
PEER = "the faster of MNE and pymovements"
TARGET = "2×"
PACKAGES = ("mne", "pandas", "pymovements")

_TIMESTAMP_PATTERN = re.compile(r"(?<![\d.])([45]\d{5})(?![\d.])")


def prepare_inputs(directory, scale):
    from external_data import EXTERNAL_DATA_DIRECTORY
    from gazewave.formats.registry import read_signals

    text = (EXTERNAL_DATA_DIRECTORY / "eyelink" / "atari_pong.asc").read_text()
    first = re.search(r"(?m)^\d{6}\t", text).start()
    end = text.index("\nEND\t") + 1
    timestamps_ms = re.findall(r"(?m)^\d{6}(?=\t)", text)
    length_ms = int(timestamps_ms[-1]) + 1 - int(timestamps_ms[0])

    def shift_timestamps(parts, shift_ms):
        return "".join(str(int(p) + shift_ms) if n % 2 else p for n, p in enumerate(parts))

    body = _TIMESTAMP_PATTERN.split(text[first:end])
    shifts_ms = range(0, scale * 3_600_000, length_ms)
    with (directory / "gaze.asc").open("w") as file:
        file.write(text[:first])
        file.writelines(shift_timestamps(body, shift_ms) for shift_ms in shifts_ms)
        file.write(shift_timestamps(_TIMESTAMP_PATTERN.split(text[end:]), shifts_ms[-1]))
    (gaze,) = read_signals(directory / "gaze.asc").gaze
    np.save(directory / "degrees.npy", np.column_stack((gaze.x, gaze.y)) / gaze.px_per_deg)


def _summarize_samples(x_px, y_px, fixation_count):
    return [int(np.isfinite(x_px).sum()), np.nansum(x_px), np.nansum(y_px), fixation_count]


def run_gazewave(directory):
    from gazewave.analysis.gaze.events import detect_eye_events
    from gazewave.formats.registry import read_signals
    from gazewave.study.settings.gaze import GazeSettings

    read_s, signals = measure_call(read_signals, directory / "gaze.asc")
    (gaze,) = signals.gaze
    detect_s, events = measure_call(detect_eye_events, gaze, gaze.px_per_deg, GazeSettings())
    large = (e for e in events if e.kind == "saccade" and e.amplitude_deg >= 1)
    spans_s = np.array([(e.onset_s, e.onset_s + e.duration_s) for e in large]) - gaze.time_s[0]
    read = {"samples": _summarize_samples(gaze.x, gaze.y, gaze.source_fixation_count)}
    return {
        "reading": (read_s, read if parse_scale(directory) == 1 else "the peers were not run"),
        "detecting events": (detect_s, {"saccades_ms": (1000 * spans_s).tolist()}),
    }


def _read_with_peers(path):
    import mne
    import pymovements

    mne_s, raw = measure_call(mne.io.read_raw_eyelink, path, verbose="error")
    by_mne = _summarize_samples(
        *raw.get_data()[:2], int(sum(raw.annotations.description == "fixation"))
    )
    del raw
    pymovements_s, gaze = measure_call(pymovements.gaze.from_asc, path, events=True)
    x_px, y_px = (gaze.samples["pixel"].list.get(axis).to_numpy() for axis in (0, 1))
    fixations = gaze.events.frame["name"].str.starts_with("fixation").sum()
    timing_text = f"MNE {mne_s:.3g} s, pymovements {pymovements_s:.3g} s"
    return min(mne_s, pymovements_s), {
        "samples": [by_mne, _summarize_samples(x_px, y_px, fixations)],
        "took": timing_text,
    }


def run_peer(directory):
    from pymovements.events import ivt, microsaccades
    from pymovements.transforms.numpy import pos2vel

    def detect_events(degrees):
        velocity = pos2vel(degrees, 1000, "smooth")
        ivt(velocity, minimum_duration=100, velocity_threshold=20)
        return microsaccades(velocity, minimum_duration=12, threshold_factor=6)

    detect_s, saccades = measure_call(detect_events, np.load(directory / "degrees.npy"))
    spans_ms = saccades.frame.select("onset", "offset").rows()
    lines = {"detecting events": (detect_s, {"saccades_ms": spans_ms})}
    # At ten hours, the two readers would take most of the benchmark's time and of the memory.
    if parse_scale(directory) == 1:
        lines["reading"] = _read_with_peers(directory / "gaze.asc")
    return lines


def compare_results(result, peer_result):
    if "samples" in result:
        np.testing.assert_allclose(peer_result["samples"], [result["samples"]] * 2, rtol=1e-9)
        count, *_, fixations = result["samples"]
        return f"the same {count:,} samples and {fixations:,} fixations; {peer_result['took']}"
    (starts, ends), (peer_starts, peer_ends) = (
        np.transpose(side["saccades_ms"]) for side in (result, peer_result)
    )
    matched_fraction = np.mean(
        np.searchsorted(peer_starts, ends) > np.searchsorted(peer_ends, starts)
    )
    # The methods differ, and disagree on small saccades.
    assert matched_fraction > 0.8, matched_fraction
    return f"pymovements finds {matched_fraction:.1%} of our {len(starts):,} saccades of 1° or more"
