"""Time and memory to a model's first result, beside a process that only imports NumPy.

Usage: startup.py MODEL [--params FILE]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
CALL = """
import numpy as np
specs = model.main.specs[:-1]
model.main(*[np.ones([n or 128 for n in spec.shape], spec.dtype) for spec in specs]).numpy()
"""


def measure(code: str, folder: str) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of a new process."""
    env = {**os.environ, "RELAY2PY_CACHE_DIR": f"{folder}/cache", "PYTHONWARNINGS": "ignore"}
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code], cwd=folder, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this failed:\n{code}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=os.path.abspath)
    parser.add_argument("--params", type=os.path.abspath)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compiling = f"import relay2py; model = relay2py.compile({args.model!r}, {args.params!r})"
        cold, _ = measure(compiling + CALL, folder)
        converting = (
            "import relay2py, shutil; shutil.rmtree('model.weights', ignore_errors=True); "
            f"relay2py.convert({args.model!r}, 'model.py', {args.params!r})"
        )
        convert = statistics.median(measure(converting, folder)[0] for _ in range(ROUNDS))
        weights = sum(path.stat().st_size for path in Path(folder).rglob("*.bin")) / 2**20
        rounds = [
            (*measure("import numpy", folder), *measure("import model" + CALL, folder))
            for _ in range(ROUNDS)
        ]
    bare_seconds, bare_memory, seconds, memory = map(statistics.median, zip(*rounds))
    print(f"text to first result, empty cache    {cold:6.2f} s")
    print(f"convert                              {convert:6.2f} s")
    print(f"import numpy                         {bare_seconds:6.2f} s  {bare_memory:5.0f} MB")
    print(f"converted module to first result     {seconds:6.2f} s  {memory:5.0f} MB")
    if weights:
        added = (memory - bare_memory) / weights
        print(f"added memory over {weights:4.0f} MB of weights {added:6.2f}")


if __name__ == "__main__":
    main()
