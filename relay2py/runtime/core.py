"""The runtime's native part: the memory pool, tensors and workers. Its source is in native/.

All copies of the runtime in a process share the core that was loaded first, and so one pool.
"""

from __future__ import annotations

import platform

import tvm_ffi

from relay2py.runtime import ffi, locks, shipped
from relay2py.runtime.cpu import architecture
from relay2py.runtime.spec import Compiled

# Exported wheels hold on to this name. Raise its number whenever a function of the core changes.
_SHARED = "relay2py.core.1"


def function(name: str) -> tvm_ffi.Function:
    """One of the core's. Each is too brief to be worth letting other threads run."""
    found = _module().get_function(name)
    found.release_gil = False
    return found


def _module() -> tvm_ffi.Module:
    with locks.loading:
        if shared := tvm_ffi.get_global_func(_SHARED, allow_missing=True):
            return shared()
        compiled = _code(architecture(platform.machine()))
        module = ffi.keep_loaded(ffi.link(compiled.code) if compiled.code else compiled.module)
        module.get_function("serve")()
        tvm_ffi.register_global_func(_SHARED, lambda: module)
        return module


def _code(machine: str) -> Compiled:
    if shipped.is_present():
        return shipped.core(machine)
    from relay2py.runtime.jit import native  # An exported wheel has no `jit`.

    return native.fetch_core(machine)
