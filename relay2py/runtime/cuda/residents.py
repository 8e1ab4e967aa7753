"""The copies on the GPU of a module's weights and constants.

The module holds them on the host, where tools, pickles and its scalar kernels read them. A kernel
that is given one, or a view of one, takes the copy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm_ffi

from relay2py.runtime.cuda import recordings, streams, tensors
from relay2py.runtime.cuda.tensors import Anywhere, CudaTensor
from relay2py.runtime.tensors import Tensor


class Residents:
    """It knows a constant by where it is, as a view is another object."""

    def __init__(self) -> None:
        self._constants: dict[tuple[int, str, int], Tensor] = {}  # Held, so that they stay there.
        self._copies: dict[tuple[int, str, int], CudaTensor] = {}

    def adopt(self, constant: Tensor) -> Tensor:
        self._constants[_place(constant)] = constant
        return constant

    def on_gpu(self, tensor: Tensor) -> Anywhere:
        """The copy of a constant, which is made on first use; any other tensor as it is."""
        if (place := _place(tensor)) not in self._constants:
            return tensor
        if place not in self._copies:
            made = unrecorded_copy(tensor)
            streams.wait(made.stream)  # Any stream may read it.
            self._copies[place] = made
        return tensors.view(self._copies[place], tensor.shape)

    def call(self, kernel: Callable[..., None], *args: Any) -> None:
        kernel(*[self.on_gpu(arg) if isinstance(arg, tvm_ffi.Tensor) else arg for arg in args])


def _place(tensor: Tensor) -> tuple[int, str, int]:
    return tensor.data_ptr(), str(tensor.dtype), tensor.numel()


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
