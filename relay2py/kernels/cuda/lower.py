"""A kernel's TE tensors as CUDA functions: choosing the rule for each tensor that is stored.

Tensors are taken last first, so one that a later launch computes for itself is never stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import te

from relay2py import ir
from relay2py.kernels.cuda.attention import find_attention, write_attention
from relay2py.kernels.cuda.code import Value
from relay2py.kernels.cuda.contraction import find_contraction
from relay2py.kernels.cuda.elements import Index, for_elements
from relay2py.kernels.cuda.function import Function, Memory
from relay2py.kernels.cuda.graph import Graph, any_index, same_index
from relay2py.kernels.cuda.integers import INT64_MAX, Integer, Variable
from relay2py.kernels.cuda.products import Packing, is_worth_tiles, write_product
from relay2py.kernels.cuda.reductions import Finish, write_fold
from relay2py.kernels.cuda.routine import Launch, assemble
from relay2py.kernels.cuda.rows import find_rows, write_rows
from relay2py.kernels.cuda.statements import write_statements
from relay2py.kernels.cuda.teams import Fold
from relay2py.kernels.dataflow import Dataflow
from relay2py.kernels.inline import Stage
from relay2py.kernels.stages import is_reduction
from relay2py.ops import kit
from relay2py.runtime.cuda.plans import Routine


@dataclass(frozen=True)
class Lowered:
    source: str
    run: Routine
    packers: dict[int, Routine]  # By the weight's position among the inputs, with tuples opened.


def lower(flow: Dataflow, name: str, level: int, precision: str) -> Lowered:
    """`name` starts the name of each CUDA function."""
    weights = {Stage.of(weight) for weight in flow.weights}
    while True:
        lowering = _Lowering(flow, level, precision, Packing(weights))
        launches = lowering.launches()
        read = {memory for launch in launches for memory in launch.function.parameters}
        packed, memory = lowering.packing.packed, lowering.graph.memory
        # A kernel gets a weight in one form only.
        if not (also_plain := {weight for weight in packed if memory[weight] in read}):
            break
        weights = weights - also_plain
    sources, packers, inputs = [], {}, []
    for position, stage in enumerate(map(Stage.of, flow.inputs)):
        inputs.append(packed[stage][0] if stage in packed else memory[stage])
        if stage in packed:
            both = [memory[stage], inputs[-1]]
            text, packers[position] = assemble(f"{name}_{position}", packed[stage][1], {}, both, 1)
            sources.append(text)
    messages = [f"{position} {message}" for position, message, _ in flow.faults]
    text, run = assemble(
        name,
        launches,
        lowering.graph.symbols,
        [*inputs, *lowering.outputs],
        len(lowering.outputs),
        (lowering.flags, messages) if messages else None,
    )
    return Lowered("\n".join([text, *sources]), run, packers)


class _Lowering:
    def __init__(self, flow: Dataflow, level: int, precision: str, packing: Packing) -> None:
        self.level, self.precision, self.packing = level, precision, packing
        symbols = {}
        for number, (symbol, var) in enumerate(zip(flow.kernel.symbols, flow.symbols)):
            low = 0 if ir.dims.bounds(symbol)[0] >= 0 else -INT64_MAX - 1
            symbols[var] = Integer.of(Variable(f"symbol{number}", low, INT64_MAX))
        arguments = {s: Memory(s.type.shape, s.type.dtype) for s in map(Stage.of, flow.inputs)}
        results, self.outputs = [], []
        for tensor, type_ in zip(flow.outputs, ir.types.tensors(flow.type(flow.kernel.result))):
            stage = Stage.of(tensor)
            if stage in arguments:
                stage = Stage.of(kit.compute(type_.shape, tensor, "copy"))
            arguments[stage] = Memory(tuple(type_.shape), type_.dtype)
            results.append(stage)
            self.outputs.append(arguments[stage])
        self.faults = [Stage.of(flag) for _, _, flag in flow.faults]
        self.flags = Memory((len(self.faults),), "int32")
        self.graph = Graph(symbols, arguments, [*self.faults, *results])
        self.needed = {self.graph.memory[root] for root in self.graph.roots}

    def launches(self) -> list[Launch]:
        launches: list[Launch] = []
        for stage in reversed(self.graph.order):
            op, memory = stage.op, self.graph.memory.get(stage)
            if isinstance(op, te.PlaceholderOp):
                continue
            # An operation with several results is written once, where its first result stands.
            if op.num_outputs > 1:
                siblings = [s for s in self.graph.order if s.op.same_as(op)]
                wanted = self.needed.intersection([self.graph.memory.get(s) for s in siblings])
                if stage != siblings[0] or not wanted:
                    continue
            elif memory not in self.needed:
                continue
            own = self._write(stage)
            self.needed.update(memory for launch in own for memory in launch.function.parameters)
            launches[:0] = own
        return launches

    def _write(self, stage: Stage) -> list[Launch]:
        graph, op = self.graph, stage.op
        if stage in self.faults:
            return self._write_fault(stage)
        if isinstance(op, te.ExternOp):
            return write_statements(graph, op)
        if is_reduction(op):
            return self._write_reduction(stage, self._store_results(stage))
        if self.level and (rows := find_rows(graph, stage)):
            return write_rows(graph, rows)
        if self.level and (source := self._fusible_source(stage)):
            return self._write_reduction(source, self._store_epilogue(source, stage))
        function = graph.function()

        def write(places: list[Index]) -> None:
            function.store(
                graph.memory[stage], [(at, function.compute(stage, at)) for at in places]
            )

        return for_elements("elements", function, stage.type.shape, write)

    def _write_reduction(self, stage: Stage, finish: Finish) -> list[Launch]:
        graph = self.graph
        if self.level and (attention := find_attention(stage)):
            return write_attention(graph, attention, finish, self.precision)
        if self.level and (product := find_contraction(graph, stage)) and is_worth_tiles(product):
            return write_product(graph, product, finish, self.precision, self.packing)
        return write_fold(graph, Fold.of(stage), finish)

    def _store_results(self, stage: Stage) -> Finish:
        memories = [self.graph.memory.get(Stage(stage.op, i)) for i in range(stage.op.num_outputs)]

        def finish(function: Function, results: Sequence[tuple[Index, Sequence[Value]]]) -> None:
            for position, memory in enumerate(memories):
                if memory is not None:
                    function.store(memory, [(at, totals[position]) for at, totals in results])

        return finish

    def _fusible_source(self, stage: Stage) -> Stage | None:
        """A reduction that nothing but `stage` reads, each element for the one at its index."""
        graph, shape = self.graph, stage.type.shape
        for source in reversed(graph.stored_sources(stage)):
            own, memory = source.type.shape, graph.memory[source]
            alike = len(own) == len(shape) and all(map(kit.same, own, shape))
            alone = source.op.num_outputs == 1 and memory not in self.needed
            if is_reduction(source.op) and alike and alone and graph.readers(source) == [stage]:
                probe = graph.function()
                at = any_index(probe, shape)
                probe.compute(stage, at)
                if all(same_index(load.at, at) for load in probe.loads if load.memory is memory):
                    return source
        return None

    def _store_epilogue(self, source: Stage, stage: Stage) -> Finish:
        def finish(function: Function, results: Sequence[tuple[Index, Sequence[Value]]]) -> None:
            elements = []
            for at, (total,) in results:
                with function.given({source: total}):
                    elements.append((at, function.compute(stage, at)))
            function.store(self.graph.memory[stage], elements)

        return finish

    def _write_fault(self, flag: Stage) -> list[Launch]:
        """Any thread that finds the fault raises its flag, so there is nothing to reduce."""
        function, fold = self.graph.function(), Fold.of(flag)
        position = Integer.of(self.faults.index(flag))

        def write(places: list[Index]) -> None:
            for steps in places:
                (is_bad,) = fold.terms(function, [], steps)
                with function.code.scope(f"if ({is_bad} > 0)"):
                    function.store(self.flags, [([position], is_bad)])

        return for_elements("check", function, fold.extents, write)
