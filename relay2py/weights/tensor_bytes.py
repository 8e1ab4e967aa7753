"""One tensor in TVM's binary form, as `.params` files and the JSON's `b64ndarrays` hold it."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay2py.base.dtypes import itemsize, numpy_dtype
from relay2py.base.errors import RelayError

MAGIC = 0xDD5E40F096B4A13F
MAX_RANK = 64  # NumPy's limit.
# Magic, reserved, device type and index, rank, then DLPack's type code, bits and lanes.
_HEADER = struct.Struct("<QQiiiBBH")
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_CPU = 1


def raw_bytes(array: np.ndarray) -> memoryview:
    """The elements in row-major order, little-endian, without a copy where they lie so."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def view_tensor(
    buffer: Any, offset: int, size: int, shape: Sequence[int], dtype: str
) -> np.ndarray:
    """The tensor in `size` bytes of `buffer`. None of the numbers is trusted."""
    element = numpy_dtype(dtype)
    if len(shape) > MAX_RANK or any(type(d) is not int or d < 0 for d in (*shape, offset, size)):
        raise RelayError("a tensor's shape or position is damaged", code="damaged")
    if size != math.prod(shape) * element.itemsize or math.prod(d or 1 for d in shape) >= 2**59:
        message = f"a {dtype} tensor of shape {tuple(shape)} cannot be {size} bytes long"
        raise RelayError(message, code="damaged")
    if offset + size > len(buffer):
        raise RelayError("the data ends in the middle of a tensor", code="damaged")
    return np.ndarray(tuple(shape), element, buffer, offset)


def unpack(layout: str, buffer: Any, offset: int) -> tuple[tuple[int, ...], int]:
    """The integers at `offset`, and the offset after them."""
    end = offset + struct.calcsize(layout)
    if end > len(buffer):
        raise RelayError("the data ends too early", code="damaged")
    return struct.unpack_from(layout, buffer, offset), end


def decode_tensor(buffer: Any, offset: int = 0) -> tuple[np.ndarray, int]:
    """A view of the tensor at `offset`, and the offset after it."""
    (magic, _, _, _, rank, code, bits, lanes), offset = unpack(_HEADER.format, buffer, offset)
    if magic != MAGIC or not 0 <= rank <= MAX_RANK:
        raise RelayError("a tensor's header is damaged", code="damaged")
    (*shape, size), offset = unpack(f"<{rank + 1}q", buffer, offset)
    kind = next((name for name, known in _TYPE_CODES.items() if known == code), f"custom[{code}]")
    dtype = f"{kind}{bits}" + (f"x{lanes}" if lanes != 1 else "")
    dtype = "bool" if dtype in ("uint1", "bool8") else dtype
    return view_tensor(buffer, offset, size, shape, dtype), offset + size


def encode_tensor(array: np.ndarray) -> bytes:
    dtype = numpy_dtype(array.dtype.name).name
    kind, bits = ("uint", 1) if dtype == "bool" else (dtype.rstrip("123468"), 8 * itemsize(dtype))
    header = _HEADER.pack(MAGIC, 0, _CPU, 0, array.ndim, _TYPE_CODES[kind], bits, 1)
    sizes = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return b"".join((header, sizes, raw_bytes(array)))
