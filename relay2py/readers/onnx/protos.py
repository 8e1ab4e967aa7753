"""ONNX's messages as Python values: element types, tensors and attributes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np

from relay2py import ir
from relay2py.base.dtypes import numpy_dtype
from relay2py.base.extras import import_extra
from relay2py.ir.limits import check_tensor_size
from relay2py.readers.onnx.writer import Refusal, need

onnx = import_extra("onnx", "reading an ONNX model")

Proto: TypeAlias = Any  # A message of the `onnx` package, which is optional.

_SPELLINGS = {"float": "float32", "double": "float64"}
_NAMES = {code: name.lower() for name, code in onnx.TensorProto.DataType.items()}
_DTYPES = {code: _SPELLINGS.get(name, name) for code, name in _NAMES.items()}
CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_of(code: int) -> str:
    dtype = _DTYPES.get(code, f"number {code}")
    need(dtype in ir.DTYPES, f"the element type {dtype} is not supported")
    return dtype


def type_proto(type_: ir.TensorType) -> Proto:
    shape = [extent if isinstance(extent, int) else None for extent in type_.shape]
    return onnx.helper.make_tensor_type_proto(CODES[type_.dtype], shape)


def tensors_in(message: Proto) -> Iterator[Proto]:
    """At any depth."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(part)


def array_of(tensor: Proto, folder: Path | None) -> np.ndarray:
    """A dense or sparse tensor. `folder` is the model's, where external data lies."""
    shape = tuple(tensor.dims)
    need(min(shape, default=0) >= 0, f"it has the shape {shape}")
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(array_of(tensor.values, folder), array_of(tensor.indices, folder), shape)
    dtype = dtype_of(tensor.data_type)
    check_tensor_size(shape, dtype)
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _external(tensor, folder, numpy_dtype(dtype)).reshape(shape)
        return onnx.numpy_helper.to_array(tensor)
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(f"its data cannot be read: {error}") from None


def _dense(values: np.ndarray, indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    check_tensor_size(shape, values.dtype.name)
    dense = np.zeros(shape, values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = (
            values
        )
    except (IndexError, ValueError, TypeError) as error:
        raise Refusal(f"its indices do not fit it: {error}") from None
    return dense


def _external(tensor: Proto, folder: Path | None, dtype: np.dtype) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePosixPath(entries.get("location", "").replace("\\", "/"))
    if folder is None:
        hint = "give the path of the model, with that file beside it"
        raise Refusal(f"its data is in the file {location}", hint)
    path = folder / location
    inside = not location.is_absolute() and ".." not in location.parts
    need(inside and _may_read(path, folder), f"its data, {location}, is outside the model's folder")
    count, offset = int(np.prod(tensor.dims, dtype="int64")), int(entries.get("offset", 0))
    size = count * dtype.itemsize
    stated = int(entries.get("length", size))
    need(stated == size, f"it has {size} bytes, but its entry for {location} says {stated}")
    need(0 <= offset <= path.stat().st_size - size, f"{location} is too short to hold its data")
    return np.fromfile(path, dtype, count, offset=offset)


def _may_read(path: Path, folder: Path) -> bool:
    """A link must stay in the folder, or lead to the blobs of the same Hugging Face repository."""
    home = folder.resolve()
    blobs = [parent.parent / "blobs" for parent in home.parents if parent.name == "snapshots"]
    return any(path.resolve().is_relative_to(root) for root in (home, *blobs))


def attribute_value(attribute: Proto, folder: Path | None) -> object:
    """Lists become tuples, and tensors arrays. A graph stays as it is."""
    value = onnx.helper.get_attribute_value(attribute)

    def plain(item: object) -> object:
        if isinstance(item, onnx.TensorProto | onnx.SparseTensorProto):
            return array_of(item, folder)
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    return tuple(map(plain, value)) if isinstance(value, list) else plain(value)
