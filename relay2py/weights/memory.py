"""Files as memory, so that weights take room only while they are being read."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from relay2py.base.errors import RelayError
from relay2py.base.places import Place, Source
from relay2py.weights.tensor_bytes import raw_bytes

CHUNK_BYTES = 1 << 24


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Name `path` in any error that comes from reading it."""
    origin = Place(Source(str(path)))
    try:
        yield
    except OSError as error:
        message = f"cannot read {error.filename or path}: {error.strerror or error}"
        raise RelayError(message, code="file") from None
    except RelayError as error:
        if error.origin.source is None:
            error.origin = origin
        raise


def map_file(path: Path, *, writable: bool = False) -> mmap.mmap | bytes | bytearray:
    """The file's bytes. Writes, where allowed, never reach the file."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == 0:  # Empty, or a pipe: neither can be mapped.
            return bytearray(file.read()) if writable else file.read()
        return mmap.mmap(
            file.fileno(), 0, access=mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
        )


def release_pages(array: np.ndarray) -> None:
    """Give back the memory under a mapped array, which then reads from its file again.

    Anything written to the array is lost. Other arrays are left alone.
    """
    mapping = _mapping(array)
    if mapping is None or not hasattr(mmap, "MADV_DONTNEED") or not array.flags.forc:
        return
    start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
    # Only whole pages: the ones at either end are shared with other tensors.
    first = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE
    last = (start + array.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if first < last:
        with suppress(OSError):  # Locked memory stays.
            mapping.madvise(mmap.MADV_DONTNEED, first, last - first)


def release_if_read_only(array: np.ndarray) -> None:
    """`release_pages`, where that can lose nothing."""
    mapping = _mapping(array)
    if mapping is not None and memoryview(mapping).readonly:
        release_pages(array)


def _mapping(array: np.ndarray) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None


def stream_bytes(array: np.ndarray) -> Iterator[memoryview]:
    """An array's bytes in pieces. A read-only file behind it does not stay resident."""
    data = np.frombuffer(raw_bytes(array), np.uint8)
    for start in range(0, len(data), CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        yield chunk.data
        release_if_read_only(chunk)
