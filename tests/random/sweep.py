"""Check many random programs: `python -m tests.random.sweep START COUNT`.

It prints a line for each seed, and the program and its traceback where one fails. A worker
process does the checking, so a crash or a hang costs only that one seed.
"""

import argparse
import itertools
import multiprocessing
import random
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from .generator import generate
from .routes import check, lint

BATCH = 250  # Programs for each worker, whose compiled kernels pile up, and for each run of ruff.
CPU_SECONDS = 60


def program_of(seed, steps=None):
    rng = random.Random(seed)
    return next(filter(None, (generate(rng, steps) for _ in itertools.count())))


def work(seed, stop, steps, failures, folder):
    while seed.value < stop:
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        program = None
        try:
            program, expected = program_of(seed.value, steps)
            check(program, expected, folder, f"seed{seed.value}")
            print(f"ok {seed.value}", flush=True)
        except Exception:
            failures.value += 1
            print(f"FAILED {seed.value}\n{program}\n{traceback.format_exc(-5)}", flush=True)
        seed.value += 1


def sweep(start, stop, steps):
    context = multiprocessing.get_context("spawn")
    seed, failures = context.RawValue("q", start), context.RawValue("q", 0)
    while seed.value < stop:
        with tempfile.TemporaryDirectory() as folder:
            batch = seed, min(seed.value + BATCH, stop), steps, failures, Path(folder)
            worker = context.Process(target=work, args=batch)
            worker.start()
            worker.join()
            if worker.exitcode:
                print(f"FAILED {seed.value}\nthe process ended with {worker.exitcode}", flush=True)
                failures.value += 1
                seed.value += 1
            if findings := lint(folder):
                print(f"FAILED lint\n{findings}", flush=True)
                failures.value += 1
    print(f"{stop - start} programs, {failures.value} failures")
    return failures.value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--steps", type=int, help="the size of every program; most are small")
    arguments = parser.parse_args()
    sys.exit(sweep(arguments.start, arguments.start + arguments.count, arguments.steps) > 0)
