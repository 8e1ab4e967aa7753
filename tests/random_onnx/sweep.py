"""Compare random ONNX graphs with ONNX Runtime.

python -m tests.random_onnx.sweep FIRST_SEED END_SEED [--jobs N] [--show]
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx

import relay2py
from relay2py.base.nested import flatten
from relay2py.debug.errors import difference, tolerance_of

from . import movement  # noqa: F401 (it adds recipes)
from .graphs import Graph
from .recipes import RECIPES


def generate(seed):
    graph = Graph(seed)
    for _ in range(graph.between(1, 3)):
        while True:
            recipe = graph.pick(*RECIPES)
            if any(graph.attempt(recipe) for _ in range(4)):
                break
    return graph


def compare(seed):
    """Raises if the module of this seed's graph departs from ONNX Runtime at either size."""
    graph = generate(seed)
    model, ends = graph.finish()
    module = relay2py.compile(model, opt_level=graph.pick(0, 1, 2, 2, 2))
    tolerance = tolerance_of("float16" if graph.has_half else "float32")
    for run, feeds in enumerate(graph.feeds):
        for end, tensor in zip(ends, flatten(module.main(**feeds)), strict=True):
            found, expected = tensor.numpy(), end.arrays[run]
            assert found.dtype == expected.dtype, f"{end.name} is {found.dtype}, not {end.dtype}"
            # A result may cancel to nothing, and keep the error of operands of about 1.
            slack = tolerance * np.issubdtype(expected.dtype, np.floating)
            apart = difference(found, expected, tolerance, slack)
            assert not apart, f"{end.name}, in run {run}: {apart}"


def outcome(seed):
    try:
        compare(seed)
    except AssertionError as error:
        return "wrong", str(error)
    except relay2py.RelayError as error:
        return "crashed" if error.code == "internal" else "refused", str(error)
    except Exception:
        return "crashed", traceback.format_exc(-2)
    return "agreed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--show", action="store_true", help="print each graph that fails")
    args = parser.parse_args()
    seeds, counts = range(args.start, args.end), Counter()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(RELAY2PY_CACHE_DIR=cache, RELAY2PY_VERIFY="1", TVM_NUM_THREADS="1")
        with ProcessPoolExecutor(args.jobs, spawn) as pool:
            for seed, (kind, reason) in zip(seeds, pool.map(outcome, seeds)):
                counts[kind] += 1
                if kind != "agreed":
                    print(f"seed {seed} {kind}: {reason}", flush=True)
                    if args.show:
                        print(onnx.printer.to_text(generate(seed).finish()[0]), flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return counts["agreed"] != len(seeds)


if __name__ == "__main__":
    sys.exit(main())
