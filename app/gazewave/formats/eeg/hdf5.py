"""Open HDF5 files, including truncated ones, without following references to other files."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py

_MAX_METADATA_BYTES = 64 << 20
_PADDED_SIZE_BYTES = 1 << 50


class _ZeroPaddedFile(io.FileIO):
    """A file that continues with zeros, because HDF5 rejects one shorter than declared."""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._is_at_end = whence == io.SEEK_END
        return super().seek(offset, whence)

    def tell(self) -> int:
        return _PADDED_SIZE_BYTES if self._is_at_end else super().tell()

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        return len(view)


class Hdf5File:
    """An open HDF5 file whose readable part may end before its declared size."""

    def __init__(self, root: h5py.File, path: Path, size_bytes: int, is_truncated: bool) -> None:
        self.path = path
        self.root = root
        self.is_truncated = is_truncated
        self._size_bytes = size_bytes

    def find_node(self, name: str, parent: Any = None) -> Any:
        """Return the group or dataset `name` under `parent`, or None if absent or truncated."""
        node = self.root if parent is None else parent
        try:
            for component in name.split("/"):
                if not isinstance(node.get(component, getlink=True), h5py.HardLink):
                    return None
                node = node[component]
        except KeyError, OSError, RuntimeError:
            return None
        return self.require_internal(node)

    def require_internal(self, node: Any) -> Any:
        """Return `node`, or raise `ValueError` if its data is stored in another file."""
        if isinstance(node, h5py.Dataset) and (node.external or node.is_virtual):
            raise ValueError("it keeps its data in another file")
        return node

    def read_metadata(self, node: Any) -> Any:
        """Return all stored rows of `node`, a small dataset such as settings or events."""
        if node is None or not node.shape:
            return node if node is None else node[()]
        row_count = self.count_stored_rows(node)
        if row_count * math.prod(node.shape[1:]) * node.dtype.itemsize > _MAX_METADATA_BYTES:
            raise ValueError(f"{node.name} is larger than {_MAX_METADATA_BYTES >> 20} MB")
        return node[:row_count]

    def count_stored_rows(self, dataset: Any) -> int:
        """Return how many rows of `dataset` the file contains. HDF5 reads the others as zeros."""
        row_count, *row_shape = dataset.shape
        row_bytes = max(1, math.prod(row_shape) * dataset.dtype.itemsize)
        if not dataset.chunks:
            start = dataset.id.get_offset()
            stored_bytes = (
                dataset.id.get_storage_size() if start is None else self._size_bytes - start
            )
            return int(max(0, min(row_count, stored_bytes // row_bytes)))
        chunk_rows, *widths = dataset.chunks
        # -(-a // b) is a division that rounds up.
        chunks_per_row = math.prod(
            -(-size // width) for size, width in zip(row_shape, widths, strict=True)
        )
        is_uncompressed = not dataset.id.get_create_plist().get_nfilters()
        stored_rows_by_offset: dict[int, list[int]] = {}

        def add_chunk(chunk: Any) -> None:
            stored_fraction = min(
                1, max(0, self._size_bytes - chunk.byte_offset) / max(1, chunk.size)
            )
            complete_rows = (
                int(stored_fraction * chunk_rows) if is_uncompressed or stored_fraction == 1 else 0
            )
            stored_rows_by_offset.setdefault(chunk.chunk_offset[0], []).append(complete_rows)

        # The chunk index may itself be truncated.
        with suppress(OSError, RuntimeError):
            dataset.id.chunk_iter(add_chunk)
        end = 0
        while (
            end % chunk_rows == 0
            and len(stored_rows_by_offset.get(end, ())) == chunks_per_row
            and any(stored_rows_by_offset.get(end, ()))
        ):
            end += min(stored_rows_by_offset.pop(end))
        return int(min(row_count, end))


@contextmanager
def open_hdf5(path: Path) -> Iterator[Hdf5File]:
    """Open the HDF5 file at `path` for reading, even if it is truncated."""
    size_bytes = path.stat().st_size
    try:
        # Without a lock, so that a file on a network drive, or still being written, opens.
        root = h5py.File(path, "r", locking=False)
    except OSError:
        with _ZeroPaddedFile(path) as file, h5py.File(file, "r") as root:
            yield Hdf5File(root, path, size_bytes, is_truncated=True)
    else:
        with root:
            yield Hdf5File(root, path, size_bytes, is_truncated=False)
