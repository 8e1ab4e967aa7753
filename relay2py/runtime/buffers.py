"""Memory for kernels' results. A buffer is reused once nothing refers to it, or to a view of it.

Fresh large buffers cost page faults, and even small ones cost more than a small kernel does.
Whether TVM, NumPy or PyTorch still holds a tensor is read from the reference count in its header.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import lru_cache
from sys import getrefcount
from typing import Any, TypeAlias

import tvm
import tvm_ffi

from relay2py.ir import RelayError
from relay2py.ir.types import itemsize

Tensor: TypeAlias = Any

SMALL_BYTES = 2048  # Up to here whole tensors are kept, by type.
SMALL_PER_TYPE = 6
LARGE_BYTES = 32 * 1024  # From here on raw buffers are kept, in powers of two.
LARGE_PER_SIZE = 12
MAX_POOLED_BYTES = 1 << 30
MAX_TYPES = 512

_CPU = tvm.cpu()
_large: dict[int, list[tuple[Tensor, ctypes.c_uint32]]] = {}
_suppliers: dict[tuple[tuple[int, ...], str], Callable[[], Tensor]] = {}


def quick_function(name: str) -> Any:
    """One of TVM's global functions, that is too short to be worth letting other threads run."""
    function = tvm_ffi.get_global_func(name)
    function.release_gil = False
    return function


_allocate = quick_function("runtime.TVMTensorAllocWithScope")
create_view = quick_function("runtime.TVMTensorCreateView")
ffi_shape = lru_cache(maxsize=MAX_TYPES)(tvm_ffi.Shape)


def empty(shape: tuple[int, ...], dtype: str) -> Tensor:
    """An uninitialised tensor that belongs to the caller."""
    try:
        return _suppliers[shape, dtype]()
    except KeyError:
        if len(_suppliers) >= MAX_TYPES:
            _suppliers.clear()
        supplier = _suppliers[shape, dtype] = _supplier(shape, dtype)
    return supplier()


def _owners(tensor: Tensor) -> ctypes.c_uint32:
    """The live count of references to a tensor, in which all of Python's are one."""
    return ctypes.c_uint32.from_address(tensor.__chandle__())


def _supplier(shape: tuple[int, ...], dtype: str) -> Callable[[], Tensor]:
    size = math.prod(shape) * itemsize(dtype)
    if size >= 1 << 46 or not all(0 <= extent < 1 << 46 for extent in shape):
        raise RelayError(f"cannot allocate a {dtype} tensor of shape {shape}", code="run")
    extents, element = tvm_ffi.Shape(shape), tvm_ffi.dtype(dtype)
    kept: list[tuple[Tensor, ctypes.c_uint32]] = []
    capacity = 1 << (size - 1).bit_length()

    def fresh() -> Tensor:
        return _allocate(extents, element, _CPU, None)

    def small() -> Tensor:
        for tensor, owners in kept:
            # The list, this loop and the call. Another thread that got this far adds a fourth.
            if getrefcount(tensor) == 3 and owners.value == 1:
                return tensor
        tensor = _allocate(extents, element, _CPU, None)
        if len(kept) < SMALL_PER_TYPE:
            kept.append((tensor, _owners(tensor)))
        return tensor

    def large() -> Tensor:
        for buffer, owners in _large.get(capacity, ()):
            if owners.value == 1:
                tensor = create_view(buffer, extents, element, 0)
                if owners.value == 2:  # Or else another thread took it at the same moment.
                    return tensor
        buffer = _allocate(ffi_shape((capacity,)), "uint8", _CPU, None)
        tensor = create_view(buffer, extents, element, 0)
        _keep(buffer, capacity)
        return tensor

    if size <= SMALL_BYTES:
        return small
    return large if LARGE_BYTES <= size <= MAX_POOLED_BYTES // 4 else fresh


def _keep(buffer: Tensor, capacity: int) -> None:
    """Forgetting a buffer that is in use is safe: it is freed with its last view."""
    if capacity + sum(size * len(kept) for size, kept in list(_large.items())) > MAX_POOLED_BYTES:
        _large.clear()
    _large[capacity] = [*_large.get(capacity, [])[1 - LARGE_PER_SIZE :], (buffer, _owners(buffer))]
