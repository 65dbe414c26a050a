"""Read the HDF5 files of g.tec's g.Recorder."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

from gazewave.core.signals import Event
from gazewave.core.stream import Channel
from gazewave.core.text import decode_recorded_text
from gazewave.formats.eeg.base import (
    EegReader,
    EegSource,
    format_truncation_warning,
    validate_dimensions,
)
from gazewave.formats.eeg.hdf5 import Hdf5File, open_hdf5
from gazewave.formats.eeg.segments import ContiguousSegment


@contextmanager
def _open_source(path: Path) -> Iterator[EegSource]:
    with open_hdf5(path) as file:
        samples = file.find_node("RawData/Samples")
        task = _read_xml(file, "RawData/AcquisitionTaskDescription")
        if samples is None or task is None:
            problem = "it is truncated before" if file.is_truncated else "it is missing"
            raise ValueError(f"{problem} its samples or their description (RawData)")
        declared_count, channel_count = samples.shape
        properties = task.findall("ChannelProperties/ChannelProperties")
        rate_hz = float(task.findtext("SamplingFrequency") or task.findtext(".//SampleRate") or 0)
        validate_dimensions(channel_count, rate_hz)
        if len(properties) != channel_count:
            raise ValueError(
                f"it describes {len(properties)} channels, and contains {channel_count}"
            )
        device = _read_xml(file, "RawData/DAQDeviceDescription")
        unit = (None if device is None else device.findtext("Unit")) or "uV"
        available_count = file.count_stored_rows(samples)
        warnings = []
        if file.is_truncated or available_count < declared_count:
            warnings.append(format_truncation_warning(available_count, declared_count))
        zero_at = None
        with suppress(ValueError):
            zero_at = datetime.fromisoformat(task.findtext("RecordingDateBegin", ""))
        yield EegSource(
            "grecorder",
            [_parse_channel(channel, unit) for channel in properties],
            rate_hz,
            [ContiguousSegment(start=0, end=available_count, start_s=0.0)],
            lambda columns, start, end: samples[start:end].T[columns],
            _read_events(file, rate_hz, warnings),
            zero_at,
            warnings,
        )


def _read_xml(file: Hdf5File, name: str) -> ElementTree.Element | None:
    texts = file.read_metadata(file.find_node(name))
    if texts is None or not len(texts):
        return None
    text = texts if isinstance(texts, bytes) else texts[0]
    # Names typed on Windows are not always in the encoding that the XML declares.
    return ElementTree.fromstring(decode_recorded_text(text).strip("\0"))


def _parse_channel(properties: ElementTree.Element, unit: str) -> Channel:
    is_trigger = properties.findtext("IsTriggerChannel") == "true"
    label = properties.findtext("ChannelName") or properties.findtext("PhysicalChannelNumber", "")
    return Channel(label, "trigger" if is_trigger else properties.findtext("ChannelType", ""), unit)


def _read_events(file: Hdf5File, rate_hz: float, warnings: list[str]) -> list[Event]:
    """Return the triggers, named as in g.Recorder. Combined inputs are labelled with their code."""
    nodes = [file.find_node(f"AsynchronData/{name}") for name in ("Time", "TypeID", "Value")]
    columns: list[list[int]] = [
        [] if node is None else file.read_metadata(node).ravel().tolist() for node in nodes
    ]
    declared_count = max((node.size for node in nodes if node is not None), default=0)
    if min(map(len, columns)) < declared_count or (file.is_truncated and not declared_count):
        warnings.append("Its triggers are truncated too, so some or all of them are missing.")
    signal_types = _read_xml(file, "AsynchronData/AsynchronSignalTypes")
    inputs: dict[int, ElementTree.Element] = {}
    if signal_types is not None:
        inputs = {int(element.findtext("ID", "")): element for element in signal_types}
    events = []
    codes = Counter[int]()
    for position, key, value in zip(*columns, strict=False):
        signal_type = inputs.get(key, ElementTree.Element("unknown"))
        if signal_type.findtext("IsCombinedSignal") == "true":
            codes[position] += value
        else:
            label = signal_type.findtext("Description") or signal_type.findtext("Name") or str(key)
            events.append(Event(position / rate_hz, label if value else f"{label} off"))
    return events + [
        Event(position / rate_hz, str(code)) for position, code in codes.items() if code
    ]


READER = EegReader("g.Recorder HDF5", _open_source)
