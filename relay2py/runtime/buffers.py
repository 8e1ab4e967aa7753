"""Memory for kernels' results. A buffer is reused once nothing refers to it, or to a view of it.

Fresh large buffers cost page faults, and even small ones cost more than a small kernel does.
Whether TVM, NumPy or PyTorch still holds a tensor is read from the reference count in its header.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from sys import getrefcount
from typing import Any, TypeAlias

import tvm
import tvm_ffi

from relay2py.base.dtypes import itemsize
from relay2py.base.errors import RelayError

Tensor: TypeAlias = Any

SMALL_BYTES = 2048  # Up to here whole tensors are kept, by type.
SMALL_PER_TYPE = 4
MISSES_PER_CHANGE = 16
LARGE_BYTES = 32 * 1024  # From here on raw buffers are kept, in powers of two.
LARGE_PER_SIZE = 12
VIEWS_PER_BUFFER = 32
MAX_POOLED_BYTES = 1 << 30
MAX_TYPES = 512

_CPU = tvm.cpu()
_large: dict[int, list[_Buffer]] = {}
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


class _Buffer:
    """Raw memory, and the tensors that have been made over it, of which one at most is in use."""

    def __init__(self, capacity: int) -> None:
        self._memory = _allocate(ffi_shape((capacity,)), "uint8", _CPU, None)
        # By the identity of a supplier's extents, which are kept so that it stays theirs.
        self._views: dict[int, tuple[Tensor, ctypes.c_uint32, Any]] = {}
        # The last view that was given out. A thread removes it while deciding, which is its lock.
        self._last: list[Any] = [None]

    def take(self, extents: Any, element: Any) -> Tensor | None:
        try:
            view = self._last.pop()
        except IndexError:
            return None
        try:
            if view is not None and (getrefcount(view[0]) != 2 or view[1].value != 1):
                return None
            if id(extents) not in self._views:
                if len(self._views) >= VIEWS_PER_BUFFER:
                    self._views.clear()
                tensor = create_view(self._memory, extents, element, 0)
                self._views[id(extents)] = tensor, _owners(tensor), extents
            view = self._views[id(extents)]
            return view[0]
        finally:
            self._last.append(view)


def _supplier(shape: tuple[int, ...], dtype: str) -> Callable[[], Tensor]:
    size = math.prod(shape) * itemsize(dtype)
    if size >= 1 << 46 or not all(0 <= extent < 1 << 46 for extent in shape):
        raise RelayError(f"cannot allocate a {dtype} tensor of shape {shape}", code="run")
    extents, element = tvm_ffi.Shape(shape), tvm_ffi.dtype(dtype)
    kept: list[tuple[Tensor, ctypes.c_uint32]] = []
    misses = itertools.count()
    capacity = 1 << (size - 1).bit_length()

    def fresh() -> Tensor:
        return _allocate(extents, element, _CPU, None)

    def small() -> Tensor:
        for tensor, owners in kept:
            # The list, this loop and the call. Another thread that got this far adds a fourth.
            if getrefcount(tensor) == 3 and owners.value == 1:
                return tensor
        tensor = _allocate(extents, element, _CPU, None)
        # Now and then the oldest makes way, or long-lived tensors would hold every place.
        if len(kept) < SMALL_PER_TYPE or next(misses) % MISSES_PER_CHANGE == 0:
            kept[:] = [(tensor, _owners(tensor)), *kept[: SMALL_PER_TYPE - 1]]
        return tensor

    def large() -> Tensor:
        for buffer in _large.get(capacity, ()):
            if (tensor := buffer.take(extents, element)) is not None:
                return tensor
        buffer = _Buffer(capacity)
        tensor = buffer.take(extents, element)
        _keep(buffer, capacity)
        return tensor

    if size <= SMALL_BYTES:
        return small
    return large if LARGE_BYTES <= size <= MAX_POOLED_BYTES // 4 else fresh


def _keep(buffer: _Buffer, capacity: int) -> None:
    """Forgetting a buffer that is in use is safe: it is freed with its last view."""
    if capacity + sum(size * len(kept) for size, kept in list(_large.items())) > MAX_POOLED_BYTES:
        _large.clear()
    _large[capacity] = [*_large.get(capacity, [])[1 - LARGE_PER_SIZE :], buffer]
