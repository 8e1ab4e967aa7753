"""From loop nests to an object file, by TVM's LLVM back end."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from relay2py.kernels.bfloat16 import widen_bfloat16
from relay2py.kernels.target import Cpu

_NAMES = (
    "ConvertSSA",
    "FlattenBuffer",
    "VectorizeLoop",
    "UnrollLoop",
    "MakePackedAPI",
    "BF16StorageLegalize",
    "LowerTVMBuiltin",
    "LowerIntrin",
)


@cache
def _passes() -> list[Any]:
    """A short pipeline. TVM's own has the simplifier, which turns `(x + y) - y` into `x`."""
    return [getattr(tirx.transform, name)() for name in _NAMES]


def build(functions: Mapping[str, Any], cpu: Cpu) -> Any:
    """An LLVM module with an entry point for each PrimFunc."""
    target = cpu.target.with_host(cpu.target)
    common = {"target": target, "tirx.noalias": True}
    module = tvm.IRModule(
        {
            name: widen_bfloat16(f).with_attr({**common, "global_symbol": name})
            for name, f in functions.items()
        }
    )
    for transform in _passes():
        module = transform(module)
    return tvm.get_global_func("target.build.llvm")(module, cpu.target)


def object_code(module: Any) -> bytes:
    with tempfile.TemporaryDirectory(prefix="relay2py-") as folder:
        path = Path(folder, "kernel.o")
        module.write_to_file(str(path))
        return path.read_bytes()
