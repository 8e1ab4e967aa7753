"""TVM's `.params` files, as `save_param_dict` writes them: the names, then the tensors."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from relay2py.base.errors import RelayError
from relay2py.weights.tensor_bytes import decode_tensor, encode_tensor, unpack

PARAMS_MAGIC = struct.pack("<Q", 0xF7E58D4F05049CB7)


def params_to_bytes(tensors: Mapping[str, np.ndarray]) -> bytes:
    parts = [PARAMS_MAGIC, struct.pack("<QQ", 0, len(tensors))]
    for name in tensors:
        encoded = name.encode()
        parts += [struct.pack("<Q", len(encoded)), encoded]
    parts.append(struct.pack("<Q", len(tensors)))
    return b"".join(parts + [encode_tensor(tensor) for tensor in tensors.values()])


def params_from_bytes(data: Any) -> dict[str, np.ndarray]:
    """The tensors in `data`, which is any buffer of bytes, as views of it."""
    if bytes(data[: len(PARAMS_MAGIC)]) != PARAMS_MAGIC:
        raise RelayError("this is not a TVM .params file", code="format")
    (_, count), offset = unpack("<QQ", data, len(PARAMS_MAGIC))
    names = []
    for _ in range(count):
        (length,), offset = unpack("<Q", data, offset)
        names.append(bytes(data[offset : offset + length]).decode(errors="replace"))
        offset += length
    (tensor_count,), offset = unpack("<Q", data, offset)
    if not count == tensor_count == len(set(names)):
        message = f"the .params file has {len(set(names))} names for {tensor_count} tensors"
        raise RelayError(message, code="damaged")
    tensors = {}
    for name in names:
        tensors[name], offset = decode_tensor(data, offset)
    return tensors
