"""The general rule for computes that are written as statements, such as sorting and scattering.

Each outermost loop with independent iterations is a launch with a thread for each. What lies
between such loops runs on one thread.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

import tvm
import tvm_ffi
from tvm import te, tirx

from relay2py.base.dtypes import itemsize
from relay2py.kernels.cuda import scalars
from relay2py.kernels.cuda.formulas import Unsupported, formula, size_of
from relay2py.kernels.cuda.function import Function, Memory, Names, Pointer
from relay2py.kernels.cuda.graph import Graph
from relay2py.kernels.cuda.integers import ZERO, Integer
from relay2py.kernels.cuda.routine import (
    THREADS,
    Launch,
    block_index,
    blocks_for,
    symbol_formulas,
    thread_index,
)
from relay2py.kernels.inline import Stage, substitute
from relay2py.kernels.shield import contains
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent
from relay2py.ops.loops import INDEPENDENT, Buffer, Stmt

LOCAL_BYTES = 512  # A thread's larger buffers are slices of scratch memory.
SCRATCH_BYTES = 256 << 20  # Fewer threads run a loop if their slices would take more.
MAX_TASKS = 1 << 18  # Threads or blocks, each of which then takes several iterations.
TASK_THREADS = 64  # Tasks are few and long, so small blocks spread them over more of the GPU.


def _flattened(statement: Stmt) -> Iterator[Stmt]:
    """A sequence's statements, without what only a CPU needs."""
    if isinstance(statement, tirx.SeqStmt):
        for inner in statement.seq:
            yield from _flattened(inner)
    elif not isinstance(statement, tirx.IfThenElse):
        yield statement
    elif _is_independent(statement.then_case) and _is_independent(statement.else_case):
        yield statement.then_case  # The choice of whether to wake other cores.
    elif not any(isinstance(inner, tirx.AssertStmt) for inner in _flattened(statement.then_case)):
        yield statement  # Else it is the test that a CPU has room for a buffer.


def _is_independent(statement: Stmt) -> bool:
    return isinstance(statement, tirx.For) and (
        statement.kind == tirx.ForKind.PARALLEL or INDEPENDENT in statement.annotations
    )


def _every_statement(statement: Stmt) -> Iterator[Stmt]:
    for inner in _flattened(statement):
        yield inner
        for part in ("body", "then_case", "else_case"):
            if getattr(inner, part, None) is not None:
                yield from _every_statement(getattr(inner, part))


def _is_local(buffer: Buffer) -> bool:
    size = size_of(buffer.shape)
    return isinstance(size, int) and size * itemsize(str(buffer.dtype)) <= LOCAL_BYTES


def write_statements(graph: Graph, op: te.ExternOp) -> list[Launch]:
    inputs = [graph.memory[source] for source in map(Stage.of, op.inputs)]
    outputs = [graph.place(Stage(op, i)) for i in range(op.num_outputs)]
    shared = _Shared(graph, dict(zip(op.input_placeholders, inputs)))
    shared.buffers.update(zip(op.output_placeholders, outputs))
    statements = list(_flattened(op.body))
    launches, done = [], 0
    for independent, group in groupby(statements, _is_independent):
        own = list(group)
        done += len(own)
        if independent:
            launches += [shared.in_parallel(loop) for loop in own]
        else:
            launches += shared.serially(own, _names_in(statements[done:]))
    return launches


def _names_in(statements: Sequence[Stmt]) -> set[Expr]:
    """The variables and buffers that they mention."""
    found = set()

    def note(name: Expr) -> Expr:
        found.add(name)
        return name

    tvm_ffi.structural_map(list(statements), (tvm.ir.Var, note))
    return found


class _Shared:
    """What outlasts a launch: the outermost buffers and names."""

    def __init__(self, graph: Graph, inputs: Mapping[Buffer, Memory]) -> None:
        self.graph, self.inputs = graph, inputs
        self.buffers: dict[Buffer, Memory] = {}
        self.extents: dict[Expr, Expr] = {}  # Names for functions of the symbols alone.
        self.saved: dict[Expr, Memory] = {}  # Names for anything else.
        self._values: dict[Expr, Expr] = {}  # What every name stands for.

    def on_host(self, extent: Extent) -> Extent:
        """`extent` in terms of the symbols. It is `Unsupported` if it depends on more."""
        extent = extent if isinstance(extent, int) else substitute(extent, self.extents)
        formula(extent, symbol_formulas(self.graph.symbols))
        return extent

    def at_most(self, extent: Expr) -> Extent:
        """A bound on `extent` that the host can work out, where data is clamped to a shape."""
        with suppress(Unsupported):
            return self.on_host(extent)
        if isinstance(extent, tvm.ir.Var) and extent in self._values:
            return self.at_most(self._values[extent])
        if isinstance(extent, tirx.Max):
            return kit.maximum(self.at_most(extent.a), self.at_most(extent.b))
        if isinstance(extent, tirx.Select):
            return kit.maximum(self.at_most(extent.true_value), self.at_most(extent.false_value))
        if isinstance(extent, tirx.Min):
            for side in (extent.b, extent.a):
                with suppress(Unsupported):
                    return self.at_most(side)
        return self.on_host(extent)

    def capacity(self, buffer: Buffer) -> Extent:
        return size_of([self.at_most(extent) for extent in buffer.shape])

    def note(self, binding: Stmt) -> bool:
        """Whether a name stands for a function of the symbols."""
        self._values[binding.var] = binding.value
        with suppress(Unsupported):
            self.extents[binding.var] = self.on_host(binding.value)
        return binding.var in self.extents

    def _writer(self, statements: Sequence[Stmt]) -> _Writer:
        function, used = self.graph.function(), _names_in(statements)
        names: Names = dict(self.inputs)
        for buffer, memory in self.buffers.items():
            if buffer in used:
                pointer = function.pointer(memory, writes=True)
                names[buffer] = Pointer(pointer, memory.shape, memory.dtype)
        names.update({var: function.value(value, {}) for var, value in self.extents.items()})
        names.update(
            {v: function.load(memory, []) for v, memory in self.saved.items() if v in used}
        )
        return _Writer(self, function, names)

    def serially(self, statements: Sequence[Stmt], later: set[Expr]) -> list[Launch]:
        """`later` has the names that later launches use."""
        work = []
        for statement in statements:
            if isinstance(statement, tirx.AllocBuffer) and statement.buffer in later:
                buffer = statement.buffer
                shape = tuple([self.at_most(extent) for extent in buffer.shape])
                self.buffers[buffer] = Memory(shape, str(buffer.dtype))
            elif not (isinstance(statement, tirx.Bind) and self.note(statement)):
                work.append(statement)
        if not work:
            return []
        writer = self._writer(work)
        for statement in work:
            writer.write(statement)
            if isinstance(statement, tirx.Bind) and statement.var in later:
                var = statement.var
                self.saved[var] = Memory((), kit.dtype_of(var))
                value = writer.function.value(var, writer.names)
                writer.function.store(self.saved[var], [([], value)])
        return [Launch("serial", writer.function, 1, threads=1)]

    def in_parallel(self, loop: Stmt) -> Launch:
        writer = self._writer([loop])
        function, code = writer.function, writer.function.code
        try:
            tasks = kit.minimum(self.on_host(size_of([loop.extent])), MAX_TASKS)
        except Unsupported:
            tasks = MAX_TASKS
        extent = function.index(loop.extent, writer.names)
        if self._only_copies(loop):
            with code.loop(extent, block_index(function, tasks), function.index(tasks, {})) as i:
                writer.names[loop.loop_var] = i
                writer.write_together(loop.body)
            return Launch("copy", function, tasks)
        for inner in _every_statement(loop.body):
            if isinstance(inner, tirx.Bind):
                self.note(inner)
            elif isinstance(inner, tirx.AllocBuffer) and not _is_local(inner.buffer):
                size = self.capacity(inner.buffer) * itemsize(str(inner.buffer.dtype))
                tasks = kit.minimum(tasks, kit.maximum(SCRATCH_BYTES // size, 1))
        blocks, count = blocks_for(tasks, TASK_THREADS), function.index(tasks, {})
        task = block_index(function, blocks) * TASK_THREADS + thread_index(function)
        code.line(f"if ({task} >= {count}) return;")
        writer.tasks, writer.task = tasks, task
        with code.loop(extent, task, count) as i:
            writer.names[loop.loop_var] = i
            writer.write(loop.body)
        return Launch("parallel", function, blocks, TASK_THREADS)

    def _only_copies(self, loop: Stmt) -> bool:
        """Whether each task is loops that put elements of inputs into consecutive places."""
        probe = self._writer([loop])
        function, names = probe.function, probe.names
        names[loop.loop_var] = function.code.parameter(Integer.of(MAX_TASKS), "task")[1]
        statements = list(_flattened(loop.body))
        for inner in statements:
            if isinstance(inner, tirx.Bind) and not contains(inner.value, tvm.ir.TensorLoad):
                probe.write(inner)
            elif not (isinstance(inner, tirx.For) and probe.is_copy(inner)):
                return False
        return any(isinstance(inner, tirx.For) for inner in statements)


class _Writer:
    def __init__(self, shared: _Shared, function: Function, names: Names) -> None:
        self.shared, self.function, self.names = shared, function, names
        self.tasks: Extent = 1  # The threads that run these statements, and which this is.
        self.task = ZERO

    def write(self, body: Stmt) -> None:
        function, code, names = self.function, self.function.code, self.names
        for statement in _flattened(body):
            if isinstance(statement, tirx.Bind):
                self.shared.note(statement)
                names[statement.var] = function.value(statement.value, names)
            elif isinstance(statement, tirx.BufferStore):
                target, value = self._target(statement), function.value(statement.value, names)
                place = function.address(target, statement.indices, names)
                code.line(f"{target.name}[{place}] = {scalars.stored(str(value), target.dtype)};")
            elif isinstance(statement, tirx.AllocBuffer):
                names[statement.buffer] = self._allocate(statement.buffer)
            elif isinstance(statement, tirx.For):
                with code.loop(function.index(statement.extent, names)) as i:
                    names[statement.loop_var] = i
                    self.write(statement.body)
            elif isinstance(statement, tirx.While):
                with code.scope("while (true)"):
                    code.line(f"if (!{function.value(statement.condition, names)}) break;")
                    self.write(statement.body)
            elif isinstance(statement, tirx.IfThenElse):
                with code.scope(f"if ({function.value(statement.condition, names)})"):
                    self.write(statement.then_case)
                if statement.else_case is not None:
                    with code.scope("else"):
                        self.write(statement.else_case)
            elif isinstance(statement, tirx.Evaluate):
                function.value(statement.value, names)
            else:
                raise Unsupported(f"it has a {type(statement).__name__} statement")

    def _target(self, store: Stmt) -> Pointer:
        target = self.names[store.buffer]
        assert isinstance(target, Pointer), "a compute never writes to its inputs"
        return target

    def _allocate(self, buffer: Buffer) -> Pointer:
        function, dtype = self.function, str(buffer.dtype)
        name, kind = function.code.name("buffer"), scalars.STORED[dtype]
        if _is_local(buffer):
            function.code.line(f"{kind} {name}[{size_of(buffer.shape)}];")
        else:
            memory = Memory((self.tasks, self.shared.capacity(buffer)), dtype)
            start = function.flat(memory.shape, [self.task, ZERO])
            pointer = function.pointer(memory, writes=True)
            function.code.line(f"{kind}* {name} = {pointer} + {start};")
        return Pointer(name, tuple(buffer.shape), dtype)

    def is_copy(self, loop: Stmt) -> bool:
        store, function = loop.body, self.function
        if not (isinstance(store, tirx.BufferStore) and isinstance(store.value, tvm.ir.TensorLoad)):
            return False
        around = [loop.extent, *store.indices, *store.value.indices]
        if store.value.source not in self.shared.inputs or contains(around, tvm.ir.TensorLoad):
            return False
        i, target = function.code.parameter(Integer.of(MAX_TASKS), "i")[1], self._target(store)
        here, following = (
            function.address(target, store.indices, {**self.names, loop.loop_var: at})
            for at in (i, i + 1)
        )
        return following.equals(here + 1)

    def write_together(self, body: Stmt) -> None:
        """A task of copying loops, which the threads of a block share."""
        function = self.function
        for statement in _flattened(body):
            if not isinstance(statement, tirx.For):
                self.write(statement)
                continue
            extent = function.index(statement.extent, self.names)
            with function.code.loop(extent, thread_index(function), THREADS) as i:
                self.names[statement.loop_var] = i
                self.write(statement.body)
            function.code.line("__syncthreads();")
