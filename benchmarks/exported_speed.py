"""The latency of each zoo network as an exported wheel, as a share of its latency from `compile`.

Usage: exported_speed.py [NAME ...] [--zoo FOLDER]
Both run in this process, turn about. Exits with 1 if a wheel is more than 5% slower.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import relay2py

ROUNDS = 60
CALLS = 4  # In a turn. The first, which brings the weights back into cache, is not counted.
MAX_RATIO = 1.05


def seconds(main: Callable[..., object], inputs: list[object]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        main(*inputs)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--zoo", default=str(Path(__file__).parents[2] / "shared" / "zoo"))
    args, ratios = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        sys.path += [args.zoo, folder]
        zoo = importlib.import_module("zoo")
        for name in args.names or zoo.names():
            model, weights = zoo.HERE / f"{name}.relay", zoo.weights_file(name)
            with zipfile.ZipFile(relay2py.export(model, folder, weights)) as wheel:
                wheel.extractall(folder)
            importlib.invalidate_caches()
            inputs = list(zoo.inputs(name).values())
            both = importlib.import_module(name).main, relay2py.compile(model, weights).main
            turns = [[seconds(main, inputs) for main in both] for _ in range(ROUNDS)]
            ratios.append(statistics.median(exported / own for exported, own in turns))
            print(f"{name:16} {ratios[-1]:.3f}", flush=True)
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
