"""Each ONNX model of the zoo against its Relay twin, and against ONNX Runtime.

    python benchmarks/onnx_twins.py ZOO_FOLDER [NAME ...] [--threads N] [--check-only]

Each goes through `relay2py.convert`, which refuses opaque kernels. Rounds are interleaved in one
process. It fails if a result is wrong, or a model takes over 25% longer than its twin.
"""

from __future__ import annotations

import argparse
import importlib
import os
import runpy
import statistics
import sys
import tempfile
import timeit
import warnings
from pathlib import Path

import numpy as np
import onnx

import relay2py

NAMES = ["resnet18", "resnet50", "mobilenet_v2", "minilm", "minilm_dynamic"]
TOLERANCE, SLOWEST = 1e-4, 1.25
CALLS, ROUNDS = 5, 15


def passes(zoo, name: str, args: argparse.Namespace, scratch: Path) -> bool:
    onnx.save(zoo.onnx_model(name), path := scratch / f"{name}.onnx")
    ours = runpy.run_path(str(relay2py.convert(path, path.with_suffix(".py"))))["main"]
    session, inputs = zoo.onnx_session(name, args.threads), zoo.inputs(name)
    (expected,) = session.run(None, inputs)
    error = np.abs(ours(**inputs).numpy() - expected).max() / np.abs(expected).max()
    report = f"{name:15} error {error:.1e}"
    if args.check_only:
        print(report)
        return error <= TOLERANCE
    twin = relay2py.compile(args.zoo / f"{name}.relay", zoo.weights_file(name)).main
    twin(**inputs)
    calls = [lambda: ours(**inputs), lambda: twin(**inputs), lambda: session.run(None, inputs)]
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls] for _ in range(ROUNDS)]
    seconds = statistics.median(times[0] for times in rounds) / CALLS
    to_twin, to_peer = [statistics.median(t[0] / t[peer] for t in rounds) for peer in (1, 2)]
    print(f"{report}  {seconds * 1e3:7.2f} ms  {to_twin:.2f} x Relay  {to_peer:.2f} x ONNX Runtime")
    return error <= TOLERANCE and to_twin <= SLOWEST


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path, help="the folder that holds zoo.py")
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--check-only", action="store_true", help="compare results; time nothing")
    args = parser.parse_args()
    os.environ["TVM_NUM_THREADS"] = str(args.threads)
    warnings.simplefilter("ignore", relay2py.RelayWarning)  # Checkpoints hold unused tensors.
    sys.path.insert(0, str(args.zoo))
    zoo = importlib.import_module("zoo")
    with tempfile.TemporaryDirectory() as scratch:
        results = [passes(zoo, name, args, Path(scratch)) for name in args.names]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
