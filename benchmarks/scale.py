"""How conversion grows with the size of a program, and with that of its weights.

Usage: scale.py [chain | branches | inner-branches | tuple ...] [-O LEVEL ...] [--size N]
       scale.py weights [--size MEGABYTES]

Each program is converted, imported and run at its full size and at a tenth of it, in processes of
their own. The exit status is 1 if a result is wrong or a bound is broken.
"""

import argparse
import importlib
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from large_programs import PROGRAMS

SIZES = {"chain": 100_000, "branches": 2000, "inner-branches": 2000, "tuple": 1000}
MAX_GROWTH = 12
MAX_WEIGHTS_FACTOR = 2.5
LAYER_WIDTH = 4096


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def convert_and_run(kind: str, size: int, level: int) -> tuple[float, float, float]:
    """CPU seconds to convert, CPU seconds to the first result, and peak megabytes."""
    from relay2py.driver import convert

    text, cases = PROGRAMS[kind](size)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RELAY2PY_CACHE_DIR"] = f"{folder}/cache"
        Path(folder, "model.relay").write_text(text)
        start = time.process_time()
        convert(f"{folder}/model.relay", f"{folder}/model.py", opt_level=level)
        converted = time.process_time()
        sys.path.insert(0, folder)
        cases(importlib.import_module("model").main)
    return converted - start, time.process_time() - converted, peak_megabytes()


def growth(kind: str, size: int, level: int) -> bool:
    rows = [in_new_process(convert_and_run, kind, n, level) for n in (size // 10, size)]
    ratios = [large / small for small, large in zip(*rows)]
    cells = [
        f"{title} {small:6.1f} -> {large:6.1f} {unit} ({ratio:4.1f}x)"
        for title, unit, small, large, ratio in zip(
            ("convert", "first result", "peak"), ("s", "s", "MB"), *rows, ratios
        )
    ]
    print(f"{kind:14} {size:7,} -O{level}  {'  '.join(cells)}", flush=True)
    return max(ratios) <= MAX_GROWTH


def write_layers(folder: str, layers: int) -> None:
    """Dense layers, each with a scale that -O2 folds into its weight, which makes a second copy."""
    shape, lines = (LAYER_WIDTH, LAYER_WIDTH), []
    params, weights = [f"%x0: Tensor[(1, {LAYER_WIDTH}), float32]"], {}
    for i in range(layers):
        weights[f"w{i}"] = np.broadcast_to(np.float32(i + 1), shape)
        weights[f"s{i}"] = np.full(LAYER_WIDTH, 1 / (i + 1) / LAYER_WIDTH, "float32")
        params += [f"%w{i}: Tensor[{shape}, float32]", f"%s{i}: Tensor[({LAYER_WIDTH}), float32]"]
        lines.append(f"let %x{i + 1} = multiply(nn.dense(%x{i}, %w{i}), %s{i});")
    text = f"def @main({', '.join(params)}) {{ {' '.join(lines)} %x{layers} }}"
    Path(folder, "model.relay").write_text(text)
    np.savez(f"{folder}/weights.npz", **weights)


def convert_layers(folder: str, level: int) -> float:
    from relay2py.driver import convert

    convert(f"{folder}/model.relay", f"{folder}/model.py", f"{folder}/weights.npz", level)
    return peak_megabytes()


def weights(megabytes: int, levels: list[int]) -> bool:
    layer_megabytes = LAYER_WIDTH**2 * 4 // 2**20
    layers, factors = max(megabytes // layer_megabytes, 1), []
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_layers, folder, layers)
        for level in levels:
            peak, size = in_new_process(convert_layers, folder, level), layers * layer_megabytes
            factors.append(peak / size)
            print(f"weights {size:,} MB -O{level}  peak {peak:,.0f} MB ({factors[-1]:.2f}x)")
    return max(factors) <= MAX_WEIGHTS_FACTOR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(SIZES))
    parser.add_argument("-O", dest="levels", type=int, action="append")
    parser.add_argument("--size", type=int)
    args, kept = parser.parse_args(), []
    levels = args.levels or [0, 1, 2]
    for kind in args.kinds:
        if kind == "weights":
            kept.append(weights(args.size or 2048, levels))
        else:
            kept += [growth(kind, args.size or SIZES[kind], level) for level in levels]
    sys.exit(0 if all(kept) else 1)


if __name__ == "__main__":
    main()
