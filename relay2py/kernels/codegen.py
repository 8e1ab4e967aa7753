"""From loop nests to an object file, by TVM's LLVM back end."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from relay2py.kernels.bfloat16 import widen_bfloat16
from relay2py.kernels.shield import shield, spill
from relay2py.kernels.target import Cpu

# A short pipeline. TVM's own has the simplifier, which turns `(x + y) - y` into `x`.
_VECTORISING = ("ConvertSSA", "FlattenBuffer", "VectorizeLoop")
_FINISHING = (
    "UnrollLoop",
    "MakePackedAPI",
    "BF16StorageLegalize",
    "LowerTVMBuiltin",
    "LowerIntrin",
)


def _run(passes: tuple[str, ...], functions: Mapping[Any, Any]) -> Any:
    module = tvm.IRModule(dict(functions))
    for name in passes:
        module = getattr(tirx.transform, name)()(module)
    return module


def build(functions: Mapping[str, Any], cpu: Cpu) -> Any:
    """An LLVM module with an entry point for each PrimFunc."""
    common = {"target": cpu.target.with_host(cpu.target), "tirx.noalias": True}
    prepared = {
        name: shield(widen_bfloat16(function)).with_attr({**common, "global_symbol": name})
        for name, function in functions.items()
    }
    vectorised = _run(_VECTORISING, prepared)
    finished = _run(_FINISHING, {name: spill(f) for name, f in vectorised.functions_items()})
    return tvm.get_global_func("target.build.llvm")(finished, cpu.target)


def object_code(module: Any) -> bytes:
    with tempfile.TemporaryDirectory(prefix="relay2py-") as folder:
        path = Path(folder, "kernel.o")
        module.write_to_file(str(path))
        return path.read_bytes()
