"""Every call of the runtime's that `tvm_ffi` and its linker do not document. Both are pinned."""

from __future__ import annotations

import sys
from functools import cache
from typing import TypeVar

import numpy as np
import tvm_ffi
import tvm_ffi_orcjit

Code = TypeVar("Code", bytes, str)

TVM_COPIES = ("TVMTensorCopyToBytes", "TVMTensorCopyFromBytes", "TVMTensorCopyFromTo")


@cache
def _session() -> tvm_ffi_orcjit.ExecutionSession:
    return tvm_ffi_orcjit.ExecutionSession(orc_rt=None)


def served_by_core(code: Code) -> Code:
    """Code that asks our core for threads and workspace, where TVM's asks TVM's runtime.

    It finds them through pointers that are set by name when it is loaded. The new names are as
    long as the old, so an object file stays whole.
    """
    for name in ("ParallelLaunch", "AllocWorkspace", "FreeWorkspace"):
        old, new = f"__TVMBackend{name}", f"__R2PBackend{name}"
        if isinstance(code, str):
            code = code.replace(old, new)
        else:
            code = code.replace(f"{old}\0".encode(), f"{new}\0".encode())
    return code


def link(code: bytes) -> tvm_ffi.Module:
    # Not `load_module`, which runs a C++ compiler to ask for a library that kernels never need.
    return tvm_ffi_orcjit._ffi_api.SessionLoadModule(_session(), [code], "", None, None)


def keep_loaded(module: tvm_ffi.Module) -> tvm_ffi.Module:
    """Never unload it, not even at exit: tensors and workers can outlast Python."""
    tvm_ffi._ffi_api.ModuleGlobalsAdd(module)
    return module


def offer_tensor_class(cls: type[tvm_ffi.Tensor]) -> None:
    """Give new tensors this class, unless they have a richer one. Importing TVM sets its own."""
    if type(tvm_ffi.from_dlpack(np.zeros(1))) is tvm_ffi.Tensor:
        tvm_ffi.core._set_class_tensor(cls)


def tvm_copy_functions() -> list[tvm_ffi.Function]:
    """Those behind the methods of TVM's tensors, if TVM is imported."""
    api = sys.modules.get("tvm.runtime._ffi_api")
    return [getattr(api, name) for name in TVM_COPIES if hasattr(api, name)]
