"""Collecting CUDA functions, and the memory between them, into a routine for the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from relay2py.base.dtypes import itemsize
from relay2py.kernels.cuda.formulas import formula, size_of
from relay2py.kernels.cuda.function import Function, Memory
from relay2py.kernels.cuda.integers import INT32_MAX, Integer
from relay2py.kernels.cuda.scalars import STORED
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent
from relay2py.runtime.cuda import plans
from relay2py.runtime.cuda.plans import Formula

THREADS = 256  # In a block. The headers count on this.


@dataclass(frozen=True)
class Launch:
    """With no blocks, nothing is launched."""

    kind: str  # For the function's name, which profilers show.
    function: Function
    blocks: Extent
    threads: int = THREADS
    resident: int = 0  # Blocks that must fit on a processor together, which caps the registers.


def block_index(function: Function, blocks: Extent) -> Integer:
    count = function.index(blocks, {})
    return function.code.integer("blockIdx.x", 0, max(min(count.high, INT32_MAX) - 1, 0))


def thread_index(function: Function) -> Integer:
    return function.code.integer("threadIdx.x", 0, THREADS - 1)


def blocks_for(tasks: Extent, each: int = THREADS) -> Extent:
    return kit.ceil_div(tasks, each)


def symbol_formulas(symbols: Mapping[Expr, Integer]) -> dict[Expr, Formula]:
    return {symbol: ("symbol", position) for position, symbol in enumerate(symbols)}


def assemble(
    prefix: str,
    launches: Sequence[Launch],
    symbols: Mapping[Expr, Integer],
    arguments: Sequence[Memory],
    outputs: int,
    faults: tuple[Memory, Sequence[str]] | None = None,
) -> tuple[str, plans.Routine]:
    """The source of the functions, and how to launch them. Other memory is scratch."""
    known = symbol_formulas(symbols)
    flags = [faults[0]] if faults else []
    used = dict.fromkeys(memory for launch in launches for memory in launch.function.parameters)
    scratch = [memory for memory in used if memory not in (*arguments, *flags)]
    slots = {memory: slot for slot, memory in enumerate([*arguments, *scratch, *flags])}
    texts, planned = [], []
    for number, launch in enumerate(launches):
        name, blocks = f"{prefix}_{number}_{launch.kind}", formula(launch.blocks, known)
        texts.append(_source(name, launch))
        own = tuple([slots[memory] for memory in launch.function.parameters])
        planned.append(plans.Launch(name, blocks, launch.threads, own))
    routine = plans.Routine(
        symbols=len(symbols),
        tensors=tuple((m.dtype, tuple(formula(e, known) for e in m.shape)) for m in arguments),
        outputs=outputs,
        scratch=tuple(formula(size_of([*m.shape, itemsize(m.dtype)]), known) for m in scratch),
        faults=tuple(faults[1]) if faults else (),
        launches=tuple(planned),
    )
    return "\n".join(texts), routine


def _source(name: str, launch: Launch) -> str:
    function = launch.function
    parameters = [f"long long {symbol.terms[0][0].name}" for symbol in function.symbols.values()]
    for memory, pointer in function.parameters.items():
        constant = "" if memory in function.written else "const "
        parameters.append(f"{constant}{STORED[memory.dtype]}* __restrict__ {pointer}")
    bounds = f"{launch.threads}, {launch.resident}" if launch.resident else launch.threads
    head = f'extern "C" __global__ void __launch_bounds__({bounds})'
    return "\n".join([head, f"{name}({', '.join(parameters)}) {{", *function.code.lines, "}\n"])
