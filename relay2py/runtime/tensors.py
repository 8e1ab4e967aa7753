"""Tensors to and from NumPy and Python, and the arithmetic of shapes."""

from __future__ import annotations

from typing import Any

import numpy as np
import tvm_ffi

from relay2py.base.dtypes import numpy_dtype
from relay2py.runtime.buffers import Tensor, create_view, empty, ffi_shape, quick_function

truth = quick_function("vm.builtin.read_if_cond")  # `bool(tensor)` is always True.


def view(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return create_view(tensor, ffi_shape(shape), tensor.dtype, 0)


def from_numpy(array: np.ndarray) -> Tensor:
    """A tensor over the array's own memory where that can be, or else over a copy."""
    dtype, flags = array.dtype, array.flags
    if array.size == 0:
        return empty(array.shape, dtype.name)
    if not (flags.c_contiguous and flags.aligned and dtype.isnative):
        array = np.array(array, dtype.newbyteorder("="), order="C")
    if dtype.kind not in "fiub":  # bfloat16, which NumPy's DLPack does not know.
        return create_view(from_numpy(array.view("uint16")), ffi_shape(array.shape), dtype.name, 0)
    return tvm_ffi.from_dlpack(array.__dlpack__(max_version=(1, 0)))


def as_numpy(tensor: Tensor) -> np.ndarray:
    """An array over the tensor's memory."""
    if tensor.dtype == "bfloat16":
        bits = create_view(tensor, ffi_shape(tuple(tensor.shape)), "uint16", 0)
        return np.from_dlpack(bits).view(numpy_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def copy(source: Tensor) -> Tensor:
    result = empty(tuple(source.shape), str(source.dtype))
    source.copyto(result)
    return result


def tensor(values: Any, dtype: str) -> Tensor:
    """A tensor of a number, or of nested lists of them."""
    return from_numpy(np.array(values).astype(numpy_dtype(dtype)))


def ints(tensor: Tensor) -> list[int]:
    return [int(value) for value in as_numpy(tensor).ravel().tolist()]


def broadcast(a: int, b: int) -> int:
    return b if a == 1 else a


def divide(a: int, b: int) -> int:
    return a // b if b else 0
