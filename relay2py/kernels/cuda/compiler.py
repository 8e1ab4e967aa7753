"""From a typed kernel to device code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relay2py import ir
from relay2py.kernels.cuda import nvrtc
from relay2py.kernels.cuda.formulas import Unsupported
from relay2py.kernels.cuda.lower import Lowered, lower
from relay2py.kernels.dataflow import Dataflow
from relay2py.runtime.cuda.plans import DeviceCode, evaluate
from relay2py.runtime.spec import Compiled, Mode
from relay2py.typed.bugs import internal_error

_INCLUDES = '#include "attention.cuh"\n#include "product.cuh"\n\n'


def lower_kernel(kernel: ir.Function, mode: Mode, name: str) -> Lowered:
    # CUDA's own `exp` and the like are as fast as the polynomials that a CPU needs.
    exact = replace(mode, precision="exact")
    try:
        flow = Dataflow(kernel, exact, cpu=None)
        lowered = lower(flow, name.lstrip("_"), mode.level, mode.precision)
    except Unsupported as reason:
        calls = [b.value.op for b in kernel.body.bindings if isinstance(b.value, ir.Call)]
        message = f"{', '.join(dict.fromkeys(calls))} has no kernel for a GPU: {reason}"
        raise ir.RelayError(message, code="unsupported", hint="run it on the CPU") from None
    return replace(lowered, source=_INCLUDES + lowered.source)


def compile_kernel(
    kernel: ir.Function, mode: Mode, name: str, architectures: Sequence[int]
) -> Compiled:
    lowered, images = lower_kernel(kernel, mode, name), []
    for wanted in architectures:
        # For a GPU that is newer than NVRTC, the driver compiles the PTX of an older one.
        known = [own for own in nvrtc.architectures() if own <= wanted]
        if not known:
            message = f"NVRTC compiles for sm_{nvrtc.architectures()[0]} and later, not sm_{wanted}"
            raise ir.RelayError(message, code="target")
        try:
            images += nvrtc.build(lowered.source, known[-1])
        except RuntimeError as error:
            raise internal_error(f"NVRTC cannot compile the kernel {name}: {error}") from error
    packed = {}
    for position, packer in lowered.packers.items():
        dtype, shape = packer.tensors[-1]
        packed[position] = tuple([evaluate(extent, ()) for extent in shape]), dtype
    code = DeviceCode(lowered.run, lowered.packers, tuple(images))
    return Compiled(name, code.to_bytes(), packed, is_gpu=True)
