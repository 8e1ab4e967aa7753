"""TVM's modules, imported when a compute first uses them.

Type rules, expansions and folding need none, so `convert` does without TVM's slow import.
"""

import importlib
from typing import Any


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(importlib.import_module(self._module), name)
        setattr(self, name, found)
        return found


tvm, tvm_ffi, te, tirx = map(_Deferred, ("tvm", "tvm_ffi", "tvm.te", "tvm.tirx"))
