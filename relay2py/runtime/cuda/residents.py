"""The copies on the GPU of modules' weights and constants.

A module holds them on the host, where tools, pickles and its scalar kernels read them. A kernel
that is given one, or a view of one, takes the copy.
"""

from __future__ import annotations

import weakref
from functools import cached_property

from relay2py.runtime.cuda import recordings, streams, tensors
from relay2py.runtime.cuda.tensors import CudaTensor
from relay2py.runtime.tensors import Tensor


class Resident:
    def __init__(self, constant: Tensor) -> None:
        self.constant = constant

    @cached_property
    def copy(self) -> CudaTensor:
        made = unrecorded_copy(self.constant)
        streams.wait(streams.current())  # Any stream may read it.
        return made


_by_extent: weakref.WeakValueDictionary[tuple[int, int], Resident] = weakref.WeakValueDictionary()


def adopt(constant: Tensor) -> Resident:
    """The copy is made on first use, and lasts as long as the result of this is held."""
    extent = constant.data_ptr(), tensors.bytes_of(constant)
    return _by_extent.setdefault(extent, Resident(constant))


def on_gpu(tensor: Tensor) -> CudaTensor:
    """A copy of a tensor that is on the host, though its shape may be another."""
    resident = _by_extent.get((tensor.data_ptr(), tensors.bytes_of(tensor)))
    return resident.copy if resident else unrecorded_copy(tensor)


def unrecorded_copy(tensor: Tensor) -> CudaTensor:
    """A graph does not repeat this copy, but keeps it: its values follow from shapes alone."""
    recording = recordings.active.get()
    token = recordings.active.set(None)
    try:
        made = tensors.copy(tensor)
    finally:
        recordings.active.reset(token)
    if recording is not None:
        recording.buffers.pop(made.data_ptr(), None)
    return made
