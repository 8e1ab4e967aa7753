"""Kernels for a GPU, from the cache or else from the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata

from relay2py.runtime.cuda.driver import the_gpu
from relay2py.runtime.jit import cache, kernels
from relay2py.runtime.jit.compiler import compiler
from relay2py.runtime.spec import Compiled, KernelSpec

# Turing is the oldest that CUDA 13 knows, and Ampere the first with tensor cores for bfloat16.
COMMON_ARCHITECTURES = (75, 80, 90)


def architectures_of(target: str) -> tuple[int, ...]:
    """Those that a target such as "sm_80,sm_90" names; none for "cuda"."""
    return tuple(int(name[3:]) for name in target.split(",") if name.startswith("sm_"))


def fetch_to_run(specs: Sequence[KernelSpec]) -> dict[KernelSpec, Compiled]:
    """One module's kernels, for this machine's GPU unless the module names others."""
    return fetch(specs, architectures_of(specs[0].mode.target) or (the_gpu().architecture,))


def fetch(specs: Sequence[KernelSpec], architectures: Sequence[int]) -> dict[KernelSpec, Compiled]:
    nvrtc = [found.version for found in metadata.distributions(name="nvidia-cuda-nvrtc")][:1]
    keys = {
        s: cache.key_of(s.text, s.mode, [*architectures], nvrtc) + kernels.SUFFIX for s in specs
    }
    found = {s: Compiled.from_bytes(data) for s in specs if (data := cache.read(keys[s]))}
    if missing := {spec: keys[spec] for spec in specs if spec not in found}:
        compile_kernel = compiler().compile_gpu_kernel
        found.update(kernels.compile_all(missing, lambda s: compile_kernel(s, architectures)))
    return {spec: found[spec] for spec in specs}
