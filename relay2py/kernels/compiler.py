"""From a kernel's text to object code. A generated module imports this only on a cache miss."""

from __future__ import annotations

from collections.abc import Mapping

from relay2py import ir
from relay2py.check import type_kernel
from relay2py.kernels import codegen
from relay2py.kernels.dataflow import Dataflow
from relay2py.kernels.lower import lower
from relay2py.kernels.registry import Compiled
from relay2py.kernels.site import Choices
from relay2py.kernels.spec import KernelSpec
from relay2py.kernels.target import Cpu
from relay2py.readers.text import parse_text


def read_kernel(spec: KernelSpec) -> ir.Function:
    return type_kernel(parse_text(spec.text, spec.name).functions["main"])


def compile_kernel(spec: KernelSpec, cpu: Cpu, picked: Mapping[str, int] | None = None) -> Compiled:
    lowered = lower(Dataflow(read_kernel(spec), spec.level, cpu, Choices(dict(picked or {}))))
    packed = {i: (tuple(map(int, t.shape)), t.dtype) for i, t in lowered.packed.items()}
    return Compiled(codegen.object_code(codegen.build(lowered.functions, cpu)), packed)
