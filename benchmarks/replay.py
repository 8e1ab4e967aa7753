"""List the kernels whose code differs between a git revision and the working tree.

Both compile the working tree's examples, and the zoo if there is one. The status is 0 if all
kernels are the same, 1 if any differs, and 2 if the check could not be made.
"""

from __future__ import annotations

import argparse
import fnmatch
import hashlib
import importlib.metadata
import io
import json
import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
WORKER = Path(__file__).resolve().with_name("kernel_digests.py")
REMEMBERED = ROOT / "build" / "replay"
DEFAULT_ZOO = ROOT.parent / "shared" / "zoo"
DEFAULT_CPUS = ("x86-64-v3", "x86-64-v4")


class Failure(Exception):
    """The check could not be made."""


@dataclass(frozen=True)
class Program:
    name: str
    source: Path
    seeded: bool = False  # Whether it is a network that comes without its weights.


class Kernel(NamedTuple):
    label: str  # As the generated module names it.
    name: str  # As it is registered.
    digest: str


def find_programs(zoo: Path | None) -> list[Program]:
    examples = ROOT / "examples"
    patterns = ("*.relay", "debugging/*.relay", "quantised_network.py")
    sources = [source for pattern in patterns for source in sorted(examples.glob(pattern))]
    programs = [Program(f"examples/{source.stem}", source) for source in sources]
    if zoo is None:
        return programs
    for source in sorted(zoo.rglob("*.relay")):
        name = source.relative_to(zoo).with_suffix("").as_posix()
        programs.append(Program(f"zoo/{name}", source.resolve(), seeded=source.parent == zoo))
    return programs


def check_out(revision: str, folder: Path) -> None:
    command = ["git", "archive", "--format=zip", "--end-of-options", revision, "relay2py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        raise Failure(f"cannot read the revision {revision}: {done.stderr.decode().strip()}")
    zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(folder)


def digest_of(paths: Iterable[Path], *facts: object) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for path in paths:
        if path.is_file() and path.suffix != ".pyc":
            digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:32]


def compile_all(
    tree: Path, programs: Sequence[Program], cpus: Sequence[str]
) -> dict[tuple[str, str], list[Kernel]]:
    """The kernels of each program for each CPU. What these same files gave before is reused."""
    sources = [WORKER, *sorted((tree / "relay2py").rglob("*"))]
    compiler = digest_of(sources, importlib.metadata.version("apache-tvm"), platform.node())
    paths, jobs = {}, []
    for program in programs:
        inputs = [program.source, program.source.with_suffix(".npz")]
        own = {c: REMEMBERED / digest_of(inputs, compiler, program.seeded, c) for c in cpus}
        paths.update({(program.name, cpu): path for cpu, path in own.items()})
        if missing := {cpu: str(path) for cpu, path in own.items() if not path.exists()}:
            jobs.append(
                {"source": str(program.source), "seeded": program.seeded, "results": missing}
            )
    if jobs:
        run_worker(tree, {"tree": str(tree), "jobs": jobs})
    return {
        key: [Kernel(*row) for row in json.loads(path.read_bytes())] for key, path in paths.items()
    }


def run_worker(tree: Path, request: dict[str, object]) -> None:
    REMEMBERED.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs.json").write_text(json.dumps(request), "utf-8")
        env = {**os.environ, "PYTHONPATH": str(tree)}
        command = [sys.executable, str(WORKER), "jobs.json"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        side = "the working tree" if tree == ROOT else "the revision"
        raise Failure(f"{side} could not compile the programs:\n{done.stderr.strip()}")


def differences(before: Sequence[Kernel], after: Sequence[Kernel]) -> list[tuple[str, str]]:
    """What became of each kernel that differs, and its label. A new name alone is no difference."""
    gone, found = _unmatched(before, after), []
    for kernel in _unmatched(after, before):
        same = [old for old in gone if old.name == kernel.name]
        same = same or [old for old in gone if old.label == kernel.label]
        if same:
            gone.remove(same[0])
        found.append(("altered" if same else "added", kernel.label))
    return found + [("gone", kernel.label) for kernel in gone]


def _unmatched(kernels: Sequence[Kernel], others: Sequence[Kernel]) -> list[Kernel]:
    """Those of `kernels` whose code is not among `others`."""
    digests = {other.digest for other in others}
    return [kernel for kernel in kernels if kernel.digest not in digests]


def replay(revision: str, programs: Sequence[Program], cpus: Sequence[str]) -> bool:
    """Print the differences, and say whether there are any."""
    with tempfile.TemporaryDirectory() as folder:
        check_out(revision, Path(folder))
        before = compile_all(Path(folder), programs, cpus)
    after = compile_all(ROOT, programs, cpus)
    counts: Counter[str] = Counter()
    for (program, cpu), kernels in after.items():
        for change, label in differences(before[program, cpu], kernels):
            print(f"{change:8}{program}  {cpu}  {label}")
            counts[change] += 1
    total = sum(map(len, after.values()))
    summary = ", ".join(f"{counts[change]} {change}" for change in ("altered", "added", "gone"))
    print(f"{total} kernels for {', '.join(cpus)}, against {revision}: {summary}")
    return counts.total() > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", nargs="?", default="HEAD", help="HEAD by default")
    parser.add_argument(
        "--cpu",
        action="append",
        help=f"a target, or `host`; may be repeated; by default {' and '.join(DEFAULT_CPUS)}",
    )
    parser.add_argument(
        "--zoo",
        type=Path,
        help="a folder of .relay networks, whose float parameters after the first get seeded "
        "weights; programs in its subfolders are taken as they are; by default ../shared/zoo",
    )
    parser.add_argument("--only", default="*", metavar="GLOB", help="such as 'zoo/resnet*'")
    args = parser.parse_args()
    if args.zoo and not args.zoo.is_dir():
        parser.error(f"{args.zoo} is not a folder")
    every = find_programs(args.zoo or (DEFAULT_ZOO if DEFAULT_ZOO.is_dir() else None))
    programs = [program for program in every if fnmatch.fnmatch(program.name, args.only)]
    if not programs:
        parser.error(f"no program matches {args.only}; there are {[p.name for p in every]}")
    try:
        return int(replay(args.revision, programs, args.cpu or DEFAULT_CPUS))
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
