"""Describing the GPU's memory to other libraries.

NumPy writes the DLPack structure, and never touches the memory. Its deleter is native code that
lets go of the owner from any thread, which one written in Python could not do safely at exit.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace

import numpy as np
import tvm_ffi

from relay2py.base.dtypes import numpy_dtype
from relay2py.runtime.tensors import Shape, Tensor

CUDA = 2  # The type of device.
_BFLOAT = 4

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """How a DLTensor starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def describe(owner: object, address: int, shape: Shape, dtype: str) -> Tensor:
    """A tensor of `tvm_ffi` that keeps `owner` alive."""
    element = "<u2" if dtype == "bfloat16" else numpy_dtype(dtype).str
    layout = {"shape": shape, "typestr": element, "data": (address, False), "version": 3}
    capsule = np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner)).__dlpack__()
    header = _Header.from_address(_capsule_pointer(capsule, b"dltensor"))
    header.device_type = CUDA
    if dtype == "bfloat16":
        header.code = _BFLOAT
    return tvm_ffi.from_dlpack(capsule)
