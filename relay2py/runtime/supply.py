"""Getting a module's kernels ready: as they are registered, from its wheel, or from the JIT."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from relay2py.runtime import host, locks, registry, shipped
from relay2py.runtime.registry import Loaded
from relay2py.runtime.spec import Compiled, KernelSpec

# A name stands for one text. So a kernel goes by the name that follows from its text, which is
# the name that its module states unless someone has edited it.
_true_names: dict[KernelSpec, str] = {}


def ensure_loaded(weight_positions: Mapping[KernelSpec, list[int]]) -> dict[KernelSpec, Loaded]:
    """Each of these kernels. A name that is registered already is not compiled again."""

    def find(spec: KernelSpec) -> Loaded | None:
        name = _true_names.get(spec)
        return registry.find(name, weight_positions[spec]) if name else None

    with locks.loading:
        missing = [spec for spec in weight_positions if find(spec) is None]
        for spec, compiled in _fetch(missing):
            _true_names[spec] = compiled.name if compiled else spec.name
            if compiled and find(spec) is None:
                registry.register(compiled, override=False, load=_loader_of(compiled))
        return {spec: loaded for spec in weight_positions if (loaded := find(spec))}


def _fetch(specs: Sequence[KernelSpec]) -> Iterable[tuple[KernelSpec, Compiled | None]]:
    if not specs:
        return ()
    if shipped.is_present():
        return [(spec, shipped.kernel(shipped_variant(), spec)) for spec in specs]
    from relay2py.runtime.jit import kernels  # An exported wheel has no `jit`.

    if on_gpu := [spec for spec in specs if spec.mode.is_gpu]:
        from relay2py.runtime.jit import gpu

        return [*gpu.fetch_to_run(on_gpu).items(), *_fetch([s for s in specs if s not in on_gpu])]
    return kernels.fetch_to_run(specs, lambda spec: registry.find(spec.name, []) is not None)


def _loader_of(compiled: Compiled) -> registry.Loader:
    if not compiled.is_gpu:
        return registry.load
    from relay2py.runtime.cuda import launcher

    return launcher.load


@cache
def shipped_variant() -> shipped.Variant:
    """The best that this CPU can run, unless RELAY2PY_CPU names one."""
    variants = {variant.cpu: variant for variant in shipped.variants()}
    if name := os.environ.get("RELAY2PY_CPU", "").partition("@")[0]:
        variants = {cpu: each for cpu, each in variants.items() if cpu.model == name} or variants
    if not (runnable := host.runnable(variants)):
        least = min(variants, key=lambda cpu: len(host.lacking(cpu)))
        host.require_runnable(least, "export the model with a --target that this CPU has")
    return variants[runnable[0]]
