"""NVIDIA's driver library, and the one GPU that a process uses: the first that it can see.

It shares that GPU's primary context with PyTorch and every other library, and leaves each thread's
current context as it found it.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache

from relay2py.base.errors import RelayError

LIBRARY = "libcuda.so.1"
OLDEST_CUDA = 13  # That of the compiler, whose code an older driver cannot load.
OUT_OF_MEMORY = 2
_MAJOR, _MINOR = 75, 76  # The attributes for the compute capability.
_NO_GPU_HINT = "leave the target out to run on the CPU"
_TOO_NEW = (200, 209, 218, 222)  # Errors for device code that the driver does not understand.


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1."""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", c_void_p),
        ("extra", c_void_p),
    )


_HANDLE, _NEW = c_void_p, POINTER(c_void_p)
_SIGNATURES = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [_NEW, c_int],
    "cuCtxPushCurrent_v2": [_HANDLE],
    "cuCtxPopCurrent_v2": [_NEW],
    "cuModuleLoadData": [_NEW, c_char_p],
    "cuModuleGetFunction": [_NEW, _HANDLE, c_char_p],
    "cuLaunchKernel": [_HANDLE, *[c_uint] * 7, _HANDLE, c_void_p, c_void_p],
    "cuMemAlloc_v2": [_NEW, c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemHostAlloc": [_NEW, c_size_t, c_uint],
    "cuMemcpyHtoDAsync_v2": [c_uint64, c_void_p, c_size_t, _HANDLE],
    "cuMemcpyDtoHAsync_v2": [c_void_p, c_uint64, c_size_t, _HANDLE],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, _HANDLE],
    "cuStreamSynchronize": [_HANDLE],
    "cuStreamIsCapturing": [_HANDLE, POINTER(c_int)],
    "cuStreamWaitEvent": [_HANDLE, _HANDLE, c_uint],
    "cuEventCreate": [_NEW, c_uint],
    "cuEventRecord": [_HANDLE, _HANDLE],
    "cuEventDestroy_v2": [_HANDLE],
    "cuGraphCreate": [_NEW, c_uint],
    "cuGraphAddKernelNode": [_NEW, _HANDLE, _NEW, c_size_t, POINTER(KernelNode)],
    "cuGraphInstantiateWithFlags": [_NEW, _HANDLE, c_uint64],
    "cuGraphExecKernelNodeSetParams": [_HANDLE, _HANDLE, POINTER(KernelNode)],
    "cuGraphLaunch": [_HANDLE, _HANDLE],
    "cuGraphExecDestroy": [_HANDLE],
    "cuGraphDestroy": [_HANDLE],
}


class Gpu:
    """Calls need its context, which `with gpu:` makes the current one."""

    def __init__(self) -> None:
        self._functions = _open_library()
        self.is_forked = False
        if status := self._functions["cuInit"](0):
            message = f"there is no GPU to run on: {self._describe(status)}"
            raise RelayError(message, code="device", hint=_NO_GPU_HINT)
        if (version := self._integer("cuDriverGetVersion") // 1000) < OLDEST_CUDA:
            message = f"NVIDIA's driver is for CUDA {version}, and relay2py needs {OLDEST_CUDA}"
            raise RelayError(message, code="device", hint="install driver 580 or later")
        device = self._integer("cuDeviceGet", 0)
        major, minor = (self._integer("cuDeviceGetAttribute", n, device) for n in (_MAJOR, _MINOR))
        self.architecture = 10 * major + minor
        self._context = self.create("cuDevicePrimaryCtxRetain", device)
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked", True))

    def __enter__(self) -> Gpu:
        if self.is_forked:
            message = "a forked process cannot use the GPU that its parent has used"
            raise RelayError(message, code="device", hint='start workers with "spawn"')
        self.call("cuCtxPushCurrent_v2", self._context)
        return self

    def __exit__(self, *_: object) -> None:
        self._functions["cuCtxPopCurrent_v2"](None)

    def call(self, name: str, *args: object) -> None:
        if status := self._functions[name](*args):
            if status == OUT_OF_MEMORY:
                raise MemoryError("the GPU's memory is full")
            hint = "the driver may be older than the compiler: update it" * (status in _TOO_NEW)
            raise RelayError(f"{name} failed: {self._describe(status)}", code="device", hint=hint)

    def create(self, name: str, *args: object) -> int:
        """The handle or address that a function gives through its first parameter."""
        made = c_void_p()
        self.call(name, byref(made), *args)
        return made.value or 0

    def _integer(self, name: str, *args: object) -> int:
        value = c_int()
        self.call(name, byref(value), *args)
        return value.value

    def _describe(self, status: int) -> str:
        text = c_char_p()
        self._functions["cuGetErrorString"](status, byref(text))
        return text.value.decode() if text.value else f"error {status}"


def _open_library() -> dict[str, Callable[..., int]]:
    try:
        library = ctypes.CDLL(LIBRARY)
        functions = {name: library[name] for name in _SIGNATURES}
    except (OSError, AttributeError) as error:
        message = f"there is no GPU to run on: cannot load NVIDIA's driver ({error})"
        raise RelayError(message, code="device", hint=_NO_GPU_HINT) from None
    for name, function in functions.items():
        function.argtypes = _SIGNATURES[name]  # type: ignore[assignment]
    return dict(functions)


@cache
def the_gpu() -> Gpu:
    return Gpu()
