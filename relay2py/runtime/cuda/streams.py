"""The stream that work goes to: the one that `tvm_ffi` has as current, by default CUDA's own."""

from __future__ import annotations

from contextvars import ContextVar
from ctypes import byref, c_int

import tvm_ffi

from relay2py.base.errors import RelayError
from relay2py.runtime.cuda.driver import the_gpu

DEVICE = tvm_ffi.device("cuda", 0)
DEFAULT, DLPACK_DEFAULT = 0, 1  # The same stream. DLPack does not allow a 0.
_NO_TIMING = 2

# Set for the whole of a call. Unlike tvm_ffi's, it follows deep recursion into another thread.
of_call: ContextVar[int | None] = ContextVar("stream", default=None)


def current() -> int:
    stream = of_call.get()
    return tvm_ffi.get_raw_stream(DEVICE) if stream is None else stream


def require_not_capturing(stream: int) -> None:
    status = c_int()
    with the_gpu() as gpu:
        gpu.call("cuStreamIsCapturing", stream, byref(status))
    if status.value:
        message = "cannot run inside the capture of another CUDA graph"
        raise RelayError(message, code="device", hint="a module replays as a graph of its own")


def order(earlier: int, later: int) -> None:
    """Have what `later` is given from now on wait for what `earlier` has been given."""
    if (earlier or DLPACK_DEFAULT) != (later or DLPACK_DEFAULT):
        with the_gpu() as gpu:
            event = gpu.create("cuEventCreate", _NO_TIMING)
            gpu.call("cuEventRecord", event, earlier)
            gpu.call("cuStreamWaitEvent", later, event, 0)
            gpu.call("cuEventDestroy_v2", event)


def wait(stream: int) -> None:
    with the_gpu() as gpu:
        gpu.call("cuStreamSynchronize", stream)
