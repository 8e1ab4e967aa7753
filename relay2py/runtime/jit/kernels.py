"""Kernels from the cache, or else from the compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from relay2py.runtime import host
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.jit import cache, records, targets
from relay2py.runtime.jit.compiler import compiler
from relay2py.runtime.jit.records import Tuning
from relay2py.runtime.spec import Compiled, KernelSpec
from relay2py.runtime.threads import usable_cores

T = TypeVar("T")

SUFFIX = ".kernel"


def key_of(spec: KernelSpec, cpu: Cpu, tuning: Tuning | None = None) -> str:
    return cache.key_of(spec.text, spec.mode, cpu, tuning or records.tuning_of(spec, cpu)) + SUFFIX


def cached(spec: KernelSpec, cpu: Cpu, tuning: Tuning | None = None) -> Compiled | None:
    data = cache.read(key_of(spec, cpu, tuning))
    return Compiled.from_bytes(data) if data else None


def fetch_to_run(
    specs: Sequence[KernelSpec], is_registered: Callable[[KernelSpec], bool]
) -> Iterator[tuple[KernelSpec, Compiled | None]]:
    """One module's kernels, for this machine. None stands for one that need not be compiled,
    because its name is registered and its text is the one that the name stands for."""
    name, missing = targets.chosen(specs[0].mode.target), list(specs)
    for cpu in _cached_cpus(name):
        found = {spec: cached(spec, cpu) for spec in missing}
        yield from ((spec, compiled) for spec, compiled in found.items() if compiled)
        if not (missing := [spec for spec in missing if not found[spec]]):
            return
    host.require_runnable(cpu := targets.resolve(name))
    needless = {s for s in missing if is_registered(s) and compiler().name_of(s) == s.name}
    yield from ((spec, None) for spec in needless)
    yield from fetch([spec for spec in missing if spec not in needless], cpu).items()


def _cached_cpus(name: str) -> Iterator[Cpu]:
    """Those whose kernels will do, the best first."""
    if (own := targets.remembered(name)) is not None:
        host.require_runnable(own)
        yield own
    if not name:
        yield from (cpu for cpu in targets.offered() if cpu != own)


def fetch(specs: Sequence[KernelSpec], cpu: Cpu) -> dict[KernelSpec, Compiled]:
    """Each kernel's code for any CPU. What the cache lacks is compiled, and put there."""
    found = {spec: compiled for spec in specs if (compiled := cached(spec, cpu))}
    found.update(_compile([spec for spec in specs if spec not in found], cpu))
    return {spec: found[spec] for spec in specs}


def _compile(specs: Sequence[KernelSpec], cpu: Cpu) -> Iterator[tuple[KernelSpec, Compiled]]:
    if not specs:
        return
    compile_kernel = compiler().compile_kernel
    tunings = {spec: records.tuning_of(spec, cpu) for spec in specs}
    keys = {spec: key_of(spec, cpu, tunings[spec]) for spec in specs}
    yield from compile_all(keys, lambda spec: compile_kernel(spec, cpu, tunings[spec]))


def compile_all(
    keys: Mapping[KernelSpec, str], work: Callable[[KernelSpec], Compiled]
) -> Iterator[tuple[KernelSpec, Compiled]]:
    """Compile on every core, and put each kernel in the cache under its key."""
    specs = list(keys)
    # Threads do, as LLVM takes most of the time and runs without Python's lock.
    pool = ThreadPoolExecutor(min(usable_cores(), len(specs)), "relay2py-compile")
    try:
        results = pool.map(work, specs)
    except RuntimeError:  # No thread can start: Python is exiting, or there are too many.
        results = map(work, specs)
    try:
        for spec, compiled in _with_progress(zip(specs, results), len(specs)):
            cache.write_code(keys[spec], compiled)
            yield spec, compiled
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _with_progress(items: Iterable[T], total: int) -> Iterable[T]:
    if total < 2 or sys.stderr is None or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, "Compiling kernels", total, console=Console(stderr=True), transient=True)
