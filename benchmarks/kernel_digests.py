"""A digest of each kernel's code, as the relay2py that is on PYTHONPATH compiles it.

This is the half of replay.py that runs once for each source tree. It must suit every revision, so
it drives relay2py by its public interface, and watches the code where it enters TVM.

Usage: kernel_digests.py JOBS.json
"""

from __future__ import annotations

import json
import os
import re
import runpy
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

import relay2py

KERNEL = r"_lowered_op_[0-9a-f]+"


class Recorder:
    """Stands before TVM's MakePackedAPI. There the loops are vectorised and unrolled, and nothing
    yet holds a symbol's name. It passes on empty functions, which leaves LLVM nothing to do."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._make_packed_api = tirx.transform.MakePackedAPI()

    def __call__(self, module: Any) -> Any:
        functions = {str(f.attrs["global_symbol"]): f for f in module.functions.values()}
        hashes = [
            tvm_ffi.structural_hash(tirx.PrimFunc(function.params, function.body))
            for function in functions.values()
        ]
        self.digests[_kernel_name(list(functions))] = " ".join(f"{h:016x}" for h in sorted(hashes))
        nothing = tirx.Evaluate(tirx.const(0, "int32"))
        emptied = {name: function.with_body(nothing) for name, function in functions.items()}
        return self._make_packed_api(tvm.IRModule(emptied))


def _kernel_name(symbols: list[str]) -> str:
    if found := re.search(KERNEL, " ".join(symbols)):
        return found[0]
    # Up to 0.1.0 every entry point is `run`, and only the compiler's frames know the kernel.
    frames = [frame for frame, _ in traceback.walk_stack(None) if "spec" in frame.f_locals]
    return str(frames[0].f_locals["spec"].name)


def seeded_weights(source: Path) -> dict[str, np.ndarray]:
    """Values for a network's weights: each of its float parameters but the first."""
    rng, weights = np.random.default_rng(0), {}
    for param in relay2py.load(source).functions["main"].params[1:]:
        if param.type.dtype == "float32":
            weights[param.name] = rng.random(param.type.shape, "float32") + np.float32(0.5)
    return weights


def convert(source: Path, out: Path, *, seeded: bool) -> None:
    if source.suffix == ".py":
        script = runpy.run_path(str(source))
        relay2py.convert(script["network"](), out, script["weights"]())
    elif seeded:
        relay2py.convert(source, out, seeded_weights(source))
    else:
        stored = source.with_suffix(".npz")
        relay2py.convert(source, out, stored if stored.exists() else None)


def warm(module: Path, cpu: str) -> None:
    sys.argv = ["relay2py", "cache", "warm", str(module), *["--target", cpu] * (cpu != "host")]
    try:
        runpy.run_module("relay2py", run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise


def labels(module: Path) -> dict[str, str]:
    """Each kernel's registered name, with the name that the module gives it."""
    text = module.read_text("utf-8")
    named = {name: label for label, name in re.findall(rf'(?m)^_?(\w+) = .*"({KERNEL})"', text)}
    return {name: named.get(name, name) for name in re.findall(KERNEL, text)}


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    if not Path(relay2py.__file__).is_relative_to(request["tree"]):
        sys.exit(f"expected the relay2py in {request['tree']}, but imported {relay2py.__file__}")
    warnings.simplefilter("ignore", relay2py.RelayWarning)
    recorders = {cpu: Recorder() for job in request["jobs"] for cpu in job["results"]}
    os.environ.pop("RELAY2PY_CPU", None)
    with tempfile.TemporaryDirectory() as caches:
        for job in request["jobs"]:
            with tempfile.TemporaryDirectory() as folder:
                module = Path(folder, "model.py")
                convert(Path(job["source"]), module, seeded=job["seeded"])
                for cpu, result in job["results"].items():
                    # Never the user's cache: it has tuning records, and these kernels are empty.
                    os.environ["RELAY2PY_CACHE_DIR"] = str(Path(caches, cpu))
                    tirx.transform.MakePackedAPI = lambda: recorders[cpu]
                    warm(module, cpu)
                    digests = recorders[cpu].digests
                    rows = [[label, name, digests[name]] for name, label in labels(module).items()]
                    partial = Path(f"{result}.{os.getpid()}")
                    partial.write_text(json.dumps(rows), "utf-8")
                    partial.replace(result)


if __name__ == "__main__":
    main()
