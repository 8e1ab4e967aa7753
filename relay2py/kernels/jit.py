"""Making sure that kernels are registered: as they are, from the cache, or by compiling them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from relay2py.kernels import cache, registry
from relay2py.kernels.registry import Compiled
from relay2py.kernels.spec import KernelSpec
from relay2py.kernels.target import Cpu, require_runnable
from relay2py.kernels.threads import usable_cores

T = TypeVar("T")

# Held while a module warms up. A fork waits for it, or the child would inherit it, and LLVM's own
# locks, from a thread that it does not have.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def ensure_registered(specs: Iterable[KernelSpec], cpu: Cpu) -> None:
    """A name that is registered already is left alone, whoever registered it."""
    require_runnable(cpu)
    with lock:
        missing = [spec for spec in specs if registry.lookup(spec.name) is None]
        for spec, compiled in fetch(missing, cpu):
            registry.register(spec.name, compiled)


def fetch(specs: Sequence[KernelSpec], cpu: Cpu) -> Iterator[tuple[KernelSpec, Compiled]]:
    """Each kernel's code. What the cache lacks is compiled, on all cores, and put there."""
    uncached = []
    tunings = {spec: cache.tuning_of(spec, cpu) for spec in specs}
    for spec in specs:
        if (compiled := cache.read(cache.key_of(spec, cpu, tunings[spec]))) is not None:
            yield spec, compiled
        else:
            uncached.append(spec)
    if not uncached:
        return
    from relay2py.kernels.compiler import compile_kernel

    # Threads do, as LLVM takes most of the time and runs without Python's lock.
    pool = ThreadPoolExecutor(min(usable_cores(), len(uncached)), "relay2py-compile")
    try:
        results = _mapped(pool, lambda spec: compile_kernel(spec, cpu, tunings[spec]), uncached)
        for spec, compiled in _with_progress(zip(uncached, results), len(uncached)):
            cache.write(cache.key_of(spec, cpu, tunings[spec]), compiled)
            yield spec, compiled
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _mapped(
    pool: ThreadPoolExecutor, work: Callable[[KernelSpec], T], specs: Sequence[KernelSpec]
) -> Iterable[T]:
    try:
        return pool.map(work, specs)
    except RuntimeError:  # No thread can start: Python is exiting, or there are too many.
        return map(work, specs)


def _with_progress(items: Iterable[T], total: int) -> Iterable[T]:
    if total < 2 or sys.stderr is None or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, "Compiling kernels", total, console=Console(stderr=True), transient=True)
