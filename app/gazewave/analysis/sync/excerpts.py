"""Read only as much EEG as the lag measurement needs, so that the quality report is fast."""

import numpy as np

from gazewave.analysis.sync.velocities import average_blocks, get_block_length, select_sync_channels
from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.geometry import Array
from gazewave.core.signals import Eeg
from gazewave.core.timestamps import dejitter_timestamps, enforce_increasing
from gazewave.formats.xdf.scan import ScannedStream

_MAX_DURATION_S = 600
_MAX_BYTES = 600e6
_EXCERPT_COUNT = 12
_BLOCKS_PER_READ = 500
_MIN_TIMESTAMP_STEP_S = 1e-5


def read_eeg_excerpts(stream: ScannedStream) -> Eeg:
    """Return a decimated subset of the channels of `stream`.

    A short recording is read completely, and a long one in evenly spaced excerpts.
    """
    header = stream.header
    timestamps_s, outline, _ = stream.get_summary()
    scalp = find_scalp_columns(header)
    labels = [header.labels[column] for column in scalp]
    block_length = get_block_length(header.rate_hz)
    selected_channels = select_sync_channels(labels, ["eeg"] * len(labels))
    columns = np.array(list(scalp))[selected_channels]
    factors = np.array(list(scalp.values()))[selected_channels]
    max_sample_count = int(
        min(_MAX_DURATION_S * header.rate_hz, _MAX_BYTES / header.xdf_sample_dtype.itemsize)
    )
    excerpt_count, excerpt_length = (
        (1, len(stream))
        if len(stream) <= max_sample_count
        else (_EXCERPT_COUNT, max_sample_count // _EXCERPT_COUNT)
    )
    times_s: list[Array] = []
    values_uv: list[Array] = []
    for first in np.linspace(0, len(stream) - excerpt_length, excerpt_count).astype(int):
        end = first + excerpt_length
        counter = None if header.counter_column is None else outline[first:end, 0]
        dejittered = dejitter_timestamps(timestamps_s[first:end], header.rate_hz, counter)
        times_s.append(average_blocks(dejittered.time_s, header.rate_hz))
        for start in range(first, end, block_length * _BLOCKS_PER_READ):
            rows = stream.read_rows(start, min(end, start + block_length * _BLOCKS_PER_READ))[
                :, columns
            ]
            values_uv.append((average_blocks(rows, header.rate_hz) * factors).astype(np.float32))
    values = np.concatenate(values_uv)
    # The device process replaces the samples of a frozen amplifier by NaN.
    is_valid = np.isfinite(values).any(axis=1)
    return Eeg(
        header.name,
        tuple(labels[index] for index in selected_channels),
        tuple("eeg" for _ in selected_channels),
        header.rate_hz / block_length,
        enforce_increasing(np.concatenate(times_s), _MIN_TIMESTAMP_STEP_S)[is_valid],
        values[is_valid].T,
    )
