"""A kernel's TE tensors: which of them get memory, and which are computed where they are read."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import tvm
from tvm import te, tirx

from relay2py.kernels.cuda.function import Function, Memory
from relay2py.kernels.cuda.integers import Integer
from relay2py.kernels.inline import Stage, is_if_then_else, is_load, loads_in
from relay2py.kernels.stages import choose_stored, in_order, is_reduction
from relay2py.ops.kit import Expr, Extent


def sources_of(stage: Stage) -> list[Stage]:
    return [Stage.of(tensor) for tensor in stage.op.input_tensors]


def is_elementwise(stage: Stage) -> bool:
    return isinstance(stage.op, te.ComputeOp) and not is_reduction(stage.op)


class Graph:
    def __init__(
        self,
        symbols: Mapping[Expr, Integer],
        arguments: Mapping[Stage, Memory],
        roots: Sequence[Stage],
    ) -> None:
        self.symbols, self.roots = symbols, roots
        self.order = in_order(roots, sources_of)
        computed = [stage for stage in self.order if not isinstance(stage.op, te.PlaceholderOp)]
        stored = choose_stored(computed, roots, sources_of)
        externs = [stage for stage in computed if isinstance(stage.op, te.ExternOp)]
        kept = {*roots, *[source for stage in externs for source in sources_of(stage)]}
        self.memory = dict(arguments)
        for stage in computed:
            if stage in stored and (stage in kept or not self._is_padding(stage)):
                self.place(stage)

    def _is_padding(self, stage: Stage) -> bool:
        """Whether a tensor only guards loads, which costs less than a launch to store it."""
        return (
            is_elementwise(stage)
            and _only_loads(stage.op.body[stage.value_index])
            and all(source in self.memory for source in sources_of(stage))
        )

    def place(self, stage: Stage) -> Memory:
        if stage not in self.memory:
            self.memory[stage] = Memory(stage.type.shape, stage.type.dtype)
        return self.memory[stage]

    def function(self, inlined: Collection[Stage] = ()) -> Function:
        return Function(self.symbols, lambda s: None if s in inlined else self.memory.get(s))

    def stored_sources(self, stage: Stage) -> list[Stage]:
        """The tensors in memory that computing `stage` reads."""
        reached = in_order(sources_of(stage), lambda s: [] if s in self.memory else sources_of(s))
        return [source for source in reached if source in self.memory]

    def readers(self, source: Stage) -> list[Stage]:
        stored = [stage for stage in self.order if stage in self.memory]
        return [stage for stage in stored if source in self.stored_sources(stage)]


def _only_loads(expr: Expr) -> bool:
    if isinstance(expr, tvm.ir.Call) and is_if_then_else(expr):
        return not loads_in(expr.args[:1]) and all(map(_only_loads, expr.args[1:]))
    return is_load(expr) or isinstance(expr, tirx.IntImm | tirx.FloatImm)


def any_index(function: Function, shape: Sequence[Extent]) -> list[Integer]:
    """A variable for each axis, to see what a function that is never compiled would load."""
    return [
        Integer.of(0) if extent.constant == 1 else function.code.parameter(extent, "axis")[1]
        for extent in function.extents(shape)
    ]


def same_index(a: Sequence[Integer], b: Sequence[Integer]) -> bool:
    return len(a) == len(b) and all(i.equals(j) for i, j in zip(a, b))
