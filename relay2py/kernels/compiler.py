"""From a kernel's text to object code. A generated module imports this only on a cache miss."""

from __future__ import annotations

from relay2py import ir
from relay2py.check import type_kernel
from relay2py.kernels import codegen
from relay2py.kernels.dataflow import Dataflow
from relay2py.kernels.lower import Lowered, lower
from relay2py.kernels.records import UNTUNED, Tuning
from relay2py.kernels.registry import Compiled
from relay2py.kernels.site import Choices
from relay2py.kernels.spec import KernelSpec
from relay2py.kernels.target import Cpu
from relay2py.readers.text import parse_text


def read_kernel(spec: KernelSpec) -> ir.Function:
    return type_kernel(parse_text(spec.text, spec.name).functions["main"])


def compile_kernel(spec: KernelSpec, cpu: Cpu, tuning: Tuning = UNTUNED) -> Compiled:
    kernel = read_kernel(spec)
    if tuning != UNTUNED:
        try:
            return assemble(lower_kernel(kernel, spec.level, cpu, tuning), cpu)
        except Exception:  # Another release may have made the record, and TVM raises many kinds.
            message = f"the tuning record of {spec.name} no longer applies, so it is ignored"
            ir.warn(message, hint="run relay2py tune again")
    try:
        return assemble(lower_kernel(kernel, spec.level, cpu, UNTUNED), cpu)
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        # Such as an attribute so large that an index no longer fits in 64 bits.
        reason = str(error).strip().partition("\n")[0]
        message = f"TVM cannot compile this kernel: {reason}\n{spec.text.strip()}"
        raise ir.RelayError(message, code="compile") from error


def lower_kernel(kernel: ir.Function, level: int, cpu: Cpu, tuning: Tuning) -> Lowered:
    if tuning.trace:
        from relay2py.kernels.traced import lower_trace

        return lower_trace(kernel, level, tuning.trace)
    return lower(Dataflow(kernel, level, cpu, Choices(dict(tuning.picks))))


def assemble(lowered: Lowered, cpu: Cpu) -> Compiled:
    packed = {i: (tuple(map(int, t.shape)), t.dtype) for i, t in lowered.packed.items()}
    module = codegen.build(lowered.functions, cpu)
    code = codegen.object_code(module)
    return Compiled(code, packed, None if code else module)
