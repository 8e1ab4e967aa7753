"""Object code as global PackedFuncs. This needs TVM's runtime, and nothing of our compiler."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import tvm
import tvm_ffi
import tvm_ffi_orcjit

from relay2py.kernels.spec import KERNEL_PREFIX

FAULT_PREFIX = "relay2py-fault:"  # Then the position of the call in its kernel, and the message.


@dataclass(frozen=True)
class Compiled:
    code: bytes
    packed: dict[int, tuple[tuple[int, ...], str]]  # The shape and dtype that each packer makes.
    module: Any = None  # LLVM's own, in place of `code` where no object file could be made.


def lookup(name: str) -> Any:
    return tvm_ffi.get_global_func(name, allow_missing=True)


def packer_name(kernel: str, position: int) -> str:
    """The global function that turns a weight into the form in which `kernel` takes it."""
    return f"_packed_weight_{kernel.removeprefix(KERNEL_PREFIX)}_{position}"


@cache
def _session() -> Any:
    return tvm_ffi_orcjit.ExecutionSession(orc_rt=None)


def _link(code: bytes) -> Any:
    # Not `load_module`, which runs a C++ compiler to ask for a library that kernels never need.
    return tvm_ffi_orcjit._ffi_api.SessionLoadModule(_session(), [code], "", None, None)


def load(compiled: Compiled) -> tuple[Any, dict[int, Any]]:
    """The kernel and its packers, as functions."""
    module = _link(compiled.code) if compiled.code else compiled.module
    tvm_ffi._ffi_api.ModuleGlobalsAdd(module)  # Code is never unloaded, not even at exit.
    packers = {
        position: _packer(module[f"pack_{position}"], *type_)
        for position, type_ in compiled.packed.items()
    }
    return module["run"], packers


def _packer(pack: Any, shape: tuple[int, ...], dtype: str) -> Any:
    def packer(weight: Any) -> Any:
        packed = tvm.runtime.empty(shape, dtype)
        pack(weight, packed)
        return packed

    return packer


def register(name: str, compiled: Compiled) -> None:
    run, packers = load(compiled)
    for position, packer in packers.items():
        tvm_ffi.register_global_func(packer_name(name, position), packer, override=True)
    tvm_ffi.register_global_func(name, run, override=True)
