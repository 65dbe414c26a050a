"""Read an EEGLAB dataset's fields from a MAT file (version 5 or 7.3), leaving samples on disk."""

import math
import mmap
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gazewave.core.text import decode_recorded_text
from gazewave.formats.compression import check_decompressed_size, compute_max_decompressed_bytes

# The channel count, the samples in each epoch, the epoch count, the rate in Hz, and the time of
# an epoch's first sample in seconds.
_SETTINGS = ("nbchan", "pnts", "trials", "srate", "xmin")
_TABLES = {
    "chanlocs": ("labels", "type", "status", "badchan"),
    "event": ("type", "latency", "duration", "code"),
}
# The fields of EEG.reject that have one flag for each epoch.
_REJECTION_FIELDS = [
    f"{prefix}rej{method}"
    for prefix in ("", "ica")
    for method in ("manual", "thresh", "const", "jp", "kurt", "freq", "global")
]
# The file header ends with the version and the endian indicator, which is "IM" for little-endian.
_HEADER_BYTES = 128
_VERSION_AND_ENDIAN_FIELD = slice(124, 128)
_VERSION_5 = b"\0\1IM"
_VERSION_7_3 = b"\0\2IM"
# The tag of a data element: its type and its size in bytes.
_TAG = struct.Struct("<II")
_SMALL_TAG_BYTES = 4
_ALIGNMENT_BYTES = 8
# Data element types of version 5.
_MATRIX = 14
_COMPRESSED = 15
# Array classes. Those above `_TEXT` are numeric.
_STRUCT = 2
_TEXT = 4
# By data element type.
_DTYPES = {
    1: "i1",
    2: "u1",
    3: "<i2",
    4: "<u2",
    5: "<i4",
    6: "<u4",
    7: "<f4",
    9: "<f8",
    12: "<i8",
    13: "<u8",
}
# The element types that fix an encoding. MATLAB and Octave store other text in the system's.
_WIDE_CODECS = {4: "utf-16-le", 17: "utf-16-le", 18: "utf-32-le"}


class EeglabFields(NamedTuple):
    """The fields of an `EEG` structure.

    `data` is a file name, or an array of (samples, channels) with `sample_count` readable rows.
    """

    settings: dict[str, Any]
    tables: dict[str, list[dict[str, Any]]]
    data: Any
    sample_count: int
    is_truncated: bool
    # The index of each epoch that is marked for rejection, by field of EEG.reject.
    rejected_epochs: dict[str, list[int]]


@contextmanager
def open_eeglab_fields(path: Path) -> Iterator[EeglabFields]:
    """Open the .set file at `path`. The samples can be read until the context exits."""
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
        if head[_VERSION_AND_ENDIAN_FIELD] == _VERSION_7_3:
            from gazewave.formats.eeg.hdf5 import open_hdf5

            with open_hdf5(path) as hdf5_file:
                yield _read_hdf5_fields(hdf5_file)
        elif head[_VERSION_AND_ENDIAN_FIELD] == _VERSION_5:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            yield _read_version_5_fields(content, path)
        else:
            raise ValueError("it is not a MATLAB file")


def _read_hdf5_fields(file: Any) -> EeglabFields:
    def read_value(node: Any) -> Any:
        if node is None or node.attrs.get("MATLAB_empty") or not hasattr(node, "shape"):
            return None
        numbers = np.ravel(file.read_metadata(node))
        if node.attrs.get("MATLAB_class") == b"char":
            return numbers.astype("<u2").tobytes().decode("utf-16-le")
        return numbers[0].item() if len(numbers) and numbers.dtype.kind in "fiu" else None

    def read_column(node: Any) -> list[Any]:
        # MATLAB stores the fields of a table with one row in place, and others by reference.
        if node is None or node.dtype.kind != "O":
            return [read_value(node)]
        return [
            read_value(file.require_internal(file.root[cell]))
            for cell in np.ravel(file.read_metadata(node))
        ]

    def read_table(name: str) -> list[dict[str, Any]]:
        if not hasattr(table := file.find_node(name, structure), "keys"):
            return []
        try:
            columns = [read_column(file.find_node(key, table)) for key in _TABLES[name]]
        except KeyError, OSError, RuntimeError:
            if file.is_truncated:
                return []
            raise
        return [dict(zip(_TABLES[name], row, strict=True)) for row in zip_longest(*columns)]

    structure = file.find_node("EEG") or file.root
    settings = {name: read_value(file.find_node(name, structure)) for name in _SETTINGS}
    data = file.find_node("data", structure)
    sample_count = 0
    if data is None or data.attrs.get("MATLAB_class") == b"char":
        data = read_value(data)
    else:
        sample_count = file.count_stored_rows(data) * math.prod(data.shape[1:-1])
        if data.ndim != 2:
            # Epoched data has the shape (epochs, samples, channels).
            data = data[: file.count_stored_rows(data)].reshape(sample_count, -1)
    has_rejections = hasattr(file.find_node("reject", structure), "keys")
    flags = {
        name: file.find_node(f"reject/{name}", structure)
        for name in _REJECTION_FIELDS
        if has_rejections
    }
    rejected_epochs = {
        name: np.flatnonzero(file.read_metadata(node)).tolist()
        for name, node in flags.items()
        if hasattr(node, "shape") and not node.attrs.get("MATLAB_empty")
    }
    tables = {name: read_table(name) for name in _TABLES}
    return EeglabFields(settings, tables, data, sample_count, file.is_truncated, rejected_epochs)


class _Element(NamedTuple):
    """A data element of a version 5 MAT file."""

    type: int
    content: memoryview
    is_truncated: bool


class _Matrix(NamedTuple):
    """An array element, with an iterator over the subelements that follow its name."""

    name: str
    array_class: int
    shape: list[int]
    elements: Iterator[_Element]


def _read_version_5_fields(content: memoryview, path: Path) -> EeglabFields:
    """Parse `content` without SciPy, which rejects truncated files and can crash on corruption."""
    elements_by_name: dict[str, _Element] = {}
    is_truncated = False
    remaining_bytes = compute_max_decompressed_bytes(len(content))
    for element in _iterate_elements(content[_HEADER_BYTES:]):
        is_truncated |= element.is_truncated
        if element.type == _COMPRESSED:
            decompressed = zlib.decompressobj().decompress(element.content, remaining_bytes + 1)
            check_decompressed_size(path, len(decompressed), remaining_bytes)
            remaining_bytes -= len(decompressed)
            element = next(_iterate_elements(memoryview(decompressed)), element)
            is_truncated |= element.is_truncated
        if matrix := _parse_matrix(element):
            if matrix.name == "EEG":
                elements_by_name |= next(_iterate_struct_rows(matrix), {})
            elif matrix.name in (*_SETTINGS, *_TABLES, "data", "reject"):
                elements_by_name[matrix.name] = element
    tables = {
        name: [
            {key: _parse_scalar(row.get(key)) for key in keys}
            for row in _iterate_struct_rows(_parse_matrix(elements_by_name.get(name)))
            if not any(cell.is_truncated for cell in row.values())
        ]
        for name, keys in _TABLES.items()
    }
    settings = {name: _parse_scalar(elements_by_name.get(name)) for name in _SETTINGS}
    rejection_fields = next(_iterate_struct_rows(_parse_matrix(elements_by_name.get("reject"))), {})
    rejected_epochs = {
        name: np.flatnonzero(_parse_numbers(next(flags.elements, None))).tolist()
        for name in _REJECTION_FIELDS
        if (flags := _parse_matrix(rejection_fields.get(name)))
    }
    matrix = _parse_matrix(elements_by_name.get("data"))
    if not matrix or matrix.array_class == _TEXT:
        return EeglabFields(
            settings,
            tables,
            _parse_scalar(elements_by_name.get("data")),
            sample_count=0,
            is_truncated=is_truncated,
            rejected_epochs=rejected_epochs,
        )
    numbers = _parse_numbers(next(matrix.elements, None))
    channel_count = max(1, matrix.shape[0])
    sample_count = len(numbers) // channel_count
    data = numbers[: sample_count * channel_count].reshape(sample_count, channel_count)
    return EeglabFields(settings, tables, data, sample_count, is_truncated, rejected_epochs)


def _iterate_elements(content: memoryview) -> Iterator[_Element]:
    offset = 0
    while (tag_end := offset + _TAG.size) <= len(content):
        data_type, size = _TAG.unpack_from(content, offset)
        # In the small data element format, the size is in the upper 16 bits of the type, and the
        # data takes the place of the size.
        if small_size := data_type >> 16:
            data = content[offset + _SMALL_TAG_BYTES : tag_end][:small_size]
            yield _Element(data_type & 0xFFFF, data, is_truncated=False)
            offset = tag_end
        else:
            end = tag_end + size
            yield _Element(data_type, content[tag_end:end], is_truncated=end > len(content))
            padding_bytes = 0 if data_type == _COMPRESSED else -size % _ALIGNMENT_BYTES
            offset = end + padding_bytes


def _parse_matrix(element: _Element | None) -> _Matrix | None:
    if element is None or element.type != _MATRIX:
        return None
    elements = _iterate_elements(element.content)
    flags, shape, name = (next(elements, None) for _ in range(3))
    if not (flags and shape and name) or name.is_truncated:
        return None
    return _Matrix(
        str(name.content, "latin-1"), flags.content[0], _parse_numbers(shape).tolist(), elements
    )


def _iterate_struct_rows(matrix: _Matrix | None) -> Iterator[dict[str, _Element]]:
    if matrix is None or matrix.array_class != _STRUCT:
        return
    name_length = _parse_numbers(next(matrix.elements, None))
    names = next(matrix.elements, None)
    if names is None or not len(name_length):
        return
    starts = range(0, len(names.content), int(name_length[0]))
    keys = [
        str(names.content[offset : offset + starts.step], "latin-1").partition("\0")[0]
        for offset in starts
    ]
    while row := dict(zip(keys, matrix.elements, strict=False)):
        yield row


def _parse_numbers(element: _Element | None) -> Any:
    if element is None or element.type not in _DTYPES:
        return np.empty(0)
    dtype = np.dtype(_DTYPES[element.type])
    return np.frombuffer(element.content, dtype, len(element.content) // dtype.itemsize)


def _parse_scalar(element: _Element | None) -> Any:
    """Return the text or the first number in `element`, or None."""
    matrix = _parse_matrix(element)
    first_element = next(matrix.elements, None) if matrix else None
    if matrix is None or first_element is None or first_element.is_truncated:
        return None
    if matrix.array_class == _TEXT:
        if first_element.type in _WIDE_CODECS:
            return str(first_element.content, _WIDE_CODECS[first_element.type])
        return decode_recorded_text(bytes(first_element.content))
    numbers = _parse_numbers(first_element)
    return numbers[0].item() if len(numbers) and matrix.array_class > _TEXT else None
