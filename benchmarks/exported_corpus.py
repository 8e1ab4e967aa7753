"""Export cases from each family of the corpus, and run the wheels where there is no TVM.

Usage: exported_corpus.py [--cases N] [--aarch64 PYTHON] [--corpus FOLDER]
The wheels share one process. PYTHON is an aarch64 interpreter, as .ci/aarch64 makes one.
Exits with 1 unless every result matches TVM 0.19's record, by the corpus's own rule.
"""

import argparse
import json
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import relay2py

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from bare import Bare  # noqa: E402

RUN = """
    import importlib, json, sys
    import numpy as np
    sys.path.append({corpus!r})
    import conform

    for number, case in enumerate(json.load(open("cases.json"))):
        arrays = dict(np.load(conform.CASES / (case["name"] + ".npz")))
        try:
            main = importlib.import_module(f"case{{number}}").main
            result = main(*[conform.build_input(tree, arrays) for tree in case["inputs"]])
            print(conform.difference(result, case["output"], arrays, case), flush=True)
        except Exception as error:
            print(repr(error), flush=True)
    assert "tvm" not in sys.modules
"""


def spread(corpus: Path, count: int) -> list[dict]:
    """At least `count` valid programs, evenly spaced, with each family in proportion."""
    families = defaultdict(list)
    for line in (corpus / "cases" / "index.jsonl").read_text().splitlines():
        if "error_line" not in (case := json.loads(line)):
            families[case["name"].partition("/")[0]].append(case)
    step = max(sum(map(len, families.values())) // count, 1)
    return [case for cases in families.values() for case in cases[::step]]


def export(number: int, path: Path, folder: Path, target: str | None) -> Path:
    with warnings.catch_warnings(action="ignore"):
        return relay2py.export(path, folder, name=f"case{number}", targets=target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--aarch64", metavar="PYTHON")
    parser.add_argument("--corpus", type=Path, default=ROOT.parent / "shared" / "corpus")
    args = parser.parse_args()
    cases, target = spread(args.corpus, args.cases), args.aarch64 and "aarch64"
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        paths = [args.corpus / "cases" / f"{case['name']}.relay" for case in cases]
        wheels = [pool.submit(export, n, p, Path(folder), target) for n, p in enumerate(paths)]
        bare = Bare(folder, python=args.aarch64).install(*[wheel.result() for wheel in wheels])
        Path(folder, "cases.json").write_text(json.dumps(cases))
        done = bare.start(RUN.format(corpus=str(args.corpus.resolve())))
    faults = done.stdout.splitlines()
    faults += ["did not run"] * (len(cases) - len(faults))
    for case, fault in zip(cases, faults):
        if fault:
            print(f"{case['name']}: {fault}")
    passed = Counter(c["name"].partition("/")[0] for c, fault in zip(cases, faults) if not fault)
    print(done.stderr, ", ".join(f"{family} {count}" for family, count in passed.items()), sep="")
    print(f"{passed.total()} of {len(cases)} exported cases match")
    return int(done.returncode != 0 or passed.total() < len(cases))


if __name__ == "__main__":
    sys.exit(main())
