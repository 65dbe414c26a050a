"""Write synthetic recordings in each EEG format. Values are (channels, samples) in microvolts."""

import h5py
import mne
import numpy as np
from scipy.io import savemat

from gazewave.core.stream import Channel, StreamHeader, make_marker_header
from gazewave.recording.xdf_writer import XdfWriter

RATE_HZ = 250
LABELS = ("FP1", "Cz", "VEOG")
# At samples 100 and 600.
MARKERS = ((100, "go"), (600, "stop"))


def make_microvolts(channel_count=3, sample_count=1000):
    """Return seeded random integers of shape (`channel_count`, `sample_count`)."""
    return np.random.default_rng(0).integers(-300, 300, (channel_count, sample_count), np.int16)


def write_xdf(path, values, labels=LABELS):
    """Write `values` with the channel `labels`, and `MARKERS`, as XDF to `path`."""
    header = StreamHeader(
        "amp", "EEG", tuple(Channel(label, "EEG") for label in labels), RATE_HZ, "float32"
    )
    with XdfWriter(path) as writer:
        eeg, markers = (
            writer.add_stream(header.xml),
            writer.add_stream(make_marker_header(False).xml),
        )
        writer.write(
            markers, [[text] for _, text in MARKERS], [index / RATE_HZ for index, _ in MARKERS]
        )
        writer.write_clock_offset(eeg, 0, 0)
        for start in range(0, values.shape[1], 125):
            block = values[:, start : start + 125].T
            writer.write(eeg, block, (start + np.arange(len(block))) / RATE_HZ)
            writer.write_boundary()
    return path


def write_edf(
    path,
    values,
    labels=LABELS,
    units=None,
    starts_s=None,
    slow_labels=(),
    physical_ranges=None,
    annotations=b"",
):
    """Write EDF+, or BDF+ if `path` has that suffix. `slow_labels` have a tenth of the rate.

    `values` are digital; `physical_ranges` maps a label to its calibration. The bytes of
    `annotations` are appended to the first record's.
    """
    sample_bytes, record_count = 2 + (path.suffix == ".bdf"), values.shape[1] // RATE_HZ
    max_value, kind = 2 ** (8 * sample_bytes - 1) - 1, "BDF" if sample_bytes == 3 else "EDF"
    names, steps = (
        [*labels, f"{kind} Annotations"],
        [10 if label in slow_labels else 1 for label in labels],
    )
    ranges = [(physical_ranges or {}).get(name, (-max_value, max_value)) for name in names]
    annotation_samples = 30 + len(annotations)
    fields = [
        (names, 16),
        ([""] * len(names), 80),
        ([*(units or ["uV"] * len(labels)), ""], 8),
        *((limits, 8) for limits in zip(*ranges, strict=True)),
        *(([limit] * len(names), 8) for limit in (-max_value, max_value)),
        ([""] * len(names), 80),
        ([*(RATE_HZ // step for step in steps), annotation_samples], 8),
        ([""] * len(names), 32),
    ]
    head = (
        ("\xffBIOSEMI" if sample_bytes == 3 else "0").ljust(8)
        + "X X X X".ljust(160)
        + "05.01.2614.30.00"
    )
    head += f"{256 * (len(names) + 1):<8}{kind + ('+D' if starts_s else '+C'):<44}"
    head += f"{record_count:<8}{1:<8}{len(names):<4}"
    head += "".join(f"{item:<{size}}" for items, size in fields for item in items)
    with path.open("wb") as file:
        file.write(head.encode("latin-1"))
        for record, start_s in enumerate(starts_s or range(record_count)):
            for row, step in zip(values, steps, strict=True):
                numbers = row[record * RATE_HZ : (record + 1) * RATE_HZ : step].astype("<i4")
                file.write(numbers.view("u1").reshape(-1, 4)[:, :sample_bytes].tobytes())
            annotation_text = f"+{start_s}\x14\x14\0" + "".join(
                f"+{start_s + index % RATE_HZ / RATE_HZ}\x14{text}\x14\0"
                for index, text in MARKERS
                if index // RATE_HZ == record
            )
            content = annotation_text.encode() + (b"" if record else annotations)
            file.write(content.ljust(annotation_samples * sample_bytes, b"\0"))
    return path


def write_brainvision(path, values, labels=LABELS, extra_markers=(), is_vectorized=False):
    """Write `values` as BrainVision, with `MARKERS` and the marker file lines `extra_markers`."""
    header = [
        "Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nCodepage=UTF-8",
        f"DataFile={path.stem}.eeg\nMarkerFile={path.stem}.vmrk\nDataFormat=BINARY",
        f"DataOrientation=VECTORIZED\nDataPoints={values.shape[1]}"
        if is_vectorized
        else "DataOrientation=MULTIPLEXED",
        f"NumberOfChannels={len(labels)}\nSamplingInterval={1e6 / RATE_HZ}",
        "[Binary Infos]\nBinaryFormat=INT_16\n[Channel Infos]",
        *(f"Ch{number}={label},,0.5,µV" for number, label in enumerate(labels, 1)),
    ]
    path.write_text("\n".join(header) + "\n", "utf-8")
    markers = ["New Segment,,1,1,0,20260105143000000000", *extra_markers]
    markers += [f"Comment,{text},{index + 1},1,0" for index, text in MARKERS]
    path.with_suffix(".vmrk").write_text(
        "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]\n"
        + "".join(f"Mk{number}={marker}\n" for number, marker in enumerate(markers, 1)),
        "utf-8",
    )
    (2 * (values if is_vectorized else values.T)).astype("<i2", order="C").tofile(
        path.with_suffix(".eeg")
    )
    return path


def make_raw(values, labels=LABELS, kinds="eeg"):
    """Return `values` as an MNE `Raw`, annotated with `MARKERS`."""
    raw = mne.io.RawArray(
        1e-6 * values, mne.create_info(list(labels), RATE_HZ, kinds), verbose="ERROR"
    )
    return raw.set_annotations(
        mne.Annotations([index / RATE_HZ for index, _ in MARKERS], 0, [text for _, text in MARKERS])
    )


def write_fif(path, values, labels=LABELS):
    """Write `values` with the channel `labels` as raw FIF to `path`."""
    make_raw(values, labels).save(path, verbose="ERROR")
    return path


def _make_eeglab_fields(path, values, labels, data, extra_markers, epoch_count=1):
    if not isinstance(data, str):
        values, data = data, "inside"
    if data == "fdt":
        values.T.astype("<f4", order="C").tofile(path.with_suffix(".fdt"))
    markers = [*((text, index + 1.0, 0.0) for index, text in MARKERS), *extra_markers]
    return {
        "nbchan": float(len(labels)),
        "trials": float(epoch_count),
        "pnts": float(values[0].size // epoch_count),
        "srate": float(RATE_HZ),
        "data": {"fdt": f"{path.stem}.fdt", "inside": values.astype("f4")}.get(data, data),
        "chanlocs": np.array([(label,) for label in labels], [("labels", "O")]),
        "event": np.array(markers, [("type", "O"), ("latency", "O"), ("duration", "O")]),
    }


def write_eeglab(
    path,
    values,
    labels=LABELS,
    data="fdt",
    extra_markers=(),
    is_old_layout=False,
    epoch_count=1,
    **overrides,
):
    """Write an EEGLAB set. The old layout is one compressed structure; the new has top-level
    fields.
    """
    fields = _make_eeglab_fields(path, values, labels, data, extra_markers, epoch_count) | overrides
    savemat(
        path,
        {"EEG": fields} if is_old_layout else fields,
        appendmat=False,
        do_compression=is_old_layout,
    )
    return path


def make_struct_array(field_names, rows):
    """Return `rows` as an array that SciPy saves as a MATLAB structure with `field_names`."""
    return np.array(rows, [(name, "O") for name in field_names])


def write_eeglab_hdf5(path, values, labels=LABELS, data="inside", **overrides):
    """Write an EEGLAB set in MATLAB's version 7.3 (HDF5) format."""

    def write_field(group, name, value):
        if isinstance(value, str):
            group[name], kind = np.array([[ord(letter)] for letter in value], "<u2"), "char"
        else:
            group[name], kind = np.atleast_2d(value).T, "double"
        group[name].attrs["MATLAB_class"] = np.bytes_(kind)
        return group[name].ref

    with h5py.File(path, "w", userblock_size=512) as file:
        structure, cells = file.create_group("EEG"), file.create_group("#refs#")
        for name, value in (
            _make_eeglab_fields(path, values, labels, data, ()) | overrides
        ).items():
            for key in getattr(getattr(value, "dtype", None), "names", None) or ():
                refs = [[write_field(cells, str(len(cells)), cell)] for cell in value[key]]
                structure.create_dataset(f"{name}/{key}", data=refs, dtype=h5py.ref_dtype)
            if name not in structure:
                write_field(structure, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def write_grecorder(path, values, labels=LABELS, is_combined=False):
    """Write g.Recorder's HDF5. `is_combined` makes the trigger inputs one combined code."""
    channels = "".join(
        f"<ChannelProperties><ChannelType>EEG</ChannelType><ChannelName>{label}</ChannelName>"
        "</ChannelProperties>"
        for label in labels
    )
    inputs = "".join(
        f"<Input><IsCombinedSignal>{str(is_combined).lower()}</IsCombinedSignal><ID>{number}</ID>"
        f"<Name>{text}</Name></Input>"
        for number, (_, text) in enumerate(MARKERS)
    )
    with h5py.File(path, "w") as file:
        file["RawData/AcquisitionTaskDescription"] = np.bytes_(
            [
                "<Task><RecordingDateBegin>2026-01-05T14:30:00.0000000Z</RecordingDateBegin>"
                f"<ChannelProperties>{channels}</ChannelProperties>"
                f"<SamplingFrequency>{RATE_HZ}</SamplingFrequency></Task>"
            ]
        )
        file["AsynchronData/AsynchronSignalTypes"] = np.bytes_([f"<All>{inputs}</All>"])
        file["AsynchronData/Time"] = [[index] for index, _ in MARKERS]
        file["AsynchronData/TypeID"], file["AsynchronData/Value"] = [[0], [1]], [[1], [6]]
        chunks = (min(2048, values.shape[1] // 4), len(labels))
        file.create_dataset("RawData/Samples", data=values.T, dtype="f4", chunks=chunks)
    return path


# By the name of the file to open.
WRITERS = {
    "a.xdf": write_xdf,
    "a.edf": write_edf,
    "a.bdf": write_edf,
    "a.vhdr": write_brainvision,
    "a.fif": write_fif,
    "a.fif.gz": write_fif,
    "a.set": write_eeglab,
    "inside.set": lambda *args: write_eeglab(*args, data="inside"),
    "old.set": lambda *args: write_eeglab(*args, data="inside", is_old_layout=True),
    "hdf5.set": write_eeglab_hdf5,
    "a.hdf5": write_grecorder,
}


def corrupt_bytes(content, rng):
    """Return `content` with a few bytes changed by `rng`, mostly near the start, in the header."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        offset = int(len(content) * rng.random() ** rng.choice([1, 3]))
        patterns = (
            b"\0" * 8,
            b"\xff" * 8,
            b"\x7f\xff\xff\xff",
            b"99999999",
            b"-1",
            b"nan",
            b"\n",
            b"0",
        )
        noise = (
            rng.bytes(rng.integers(1, 5))
            if rng.random() < 0.6
            else patterns[rng.integers(len(patterns))]
        )
        content[offset : offset + len(noise) * (rng.random() < 0.9)] = noise
    return content[: rng.integers(len(content))] if rng.random() < 0.15 else content
