"""One `__global__` function: TIR expressions and TE tensors as its statements.

Expressions become straight-line code. The condition of an `if_then_else` only guards the loads in
its branches, so that a thread has all of its loads in flight at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import tvm
from tvm import tirx

from relay2py.kernels.cuda import scalars
from relay2py.kernels.cuda.code import FALSE, TRUE, Code, Scalar, Value
from relay2py.kernels.cuda.formulas import Unsupported
from relay2py.kernels.cuda.integers import Integer
from relay2py.kernels.cuda.scalars import STORED, dtype_of, named
from relay2py.kernels.inline import Stage, read_by
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent

RUN = 4  # Neighbouring elements that one instruction loads or stores.

_ARITHMETIC = {
    **{tirx.Add: "+", tirx.Sub: "-", tirx.Mul: "*", tirx.Div: "/", tirx.Mod: "%"},
    **{tirx.LShift: "<<", tirx.RShift: ">>", tirx.Or: "|"},
    **{tirx.BitwiseAnd: "&", tirx.BitwiseOr: "|", tirx.BitwiseXor: "^"},
}
_COMPARISONS = {
    **{tirx.EQ: "==", tirx.NE: "!=", tirx.LT: "<", tirx.LE: "<=", tirx.GT: ">", tirx.GE: ">="}
}
_ON_INDICES: dict[type, Callable[[Code, Integer, Integer], Integer]] = {
    tirx.Add: lambda _, a, b: a + b,
    tirx.Sub: lambda _, a, b: a - b,
    tirx.Mul: Code.multiply,
    tirx.FloorDiv: Code.floor_divide,
    tirx.FloorMod: Code.floor_modulo,
    tirx.Min: Code.minimum,
    tirx.Max: Code.maximum,
}
_FLOORED = {tirx.Div: tirx.FloorDiv, tirx.Mod: tirx.FloorMod}  # Alike where nothing is negative.
_HELPERS = {
    **{tirx.FloorDiv: "floor_divide", tirx.FloorMod: "floor_modulo"},
    **{tirx.Min: "lesser", tirx.Max: "greater"},
}
# TIR's intrinsics that CUDA has under the same name.
_MATHS = {"fabs", "ceil", "floor", "trunc", "nearbyint", "sqrt", "exp", "log", "sin", "cos", "pow"}
_COPYSIGN = tvm.target.codegen.llvm_lookup_intrinsic_id("llvm.copysign")


@dataclass(frozen=True, eq=False)
class Memory:
    """A tensor in the GPU's memory, aligned to 16 bytes."""

    shape: tuple[Extent, ...]
    dtype: str


class Pointer(NamedTuple):
    """A tensor that the function itself may change."""

    name: str
    shape: tuple[Extent, ...]
    dtype: str


class Load(NamedTuple):
    memory: Memory
    at: Sequence[Integer]
    flat: Integer


Names: TypeAlias = dict[Expr, Value | Memory | Pointer]  # What TIR's variables stand for.


class Function:
    """`memory_of` says where a tensor is stored. One that is not is computed where it is read."""

    def __init__(
        self, symbols: Mapping[Expr, Integer], memory_of: Callable[[Stage], Memory | None]
    ) -> None:
        self.code, self.symbols, self.memory_of = Code(), symbols, memory_of
        self.parameters: dict[Memory, str] = {}
        self.written: set[Memory] = set()
        self.loads: list[Load] = []
        self._given: dict[Stage, Value] = {}
        self._guard: Value = TRUE
        self._zero_unless: dict[Value, Value] = {}  # The guard of each load.

    # Memory.

    def pointer(self, memory: Memory, *, writes: bool = False) -> str:
        if writes:
            self.written.add(memory)
        return self.parameters.setdefault(memory, f"tensor{len(self.parameters)}")

    def extents(self, shape: Sequence[Extent], names: Names | None = None) -> list[Integer]:
        return [self.index(extent, names or {}) for extent in shape]

    def flat(self, shape: Sequence[Extent], at: Sequence[Integer]) -> Integer:
        return self.code.ravel(at, self.extents(shape))

    def _starts_run(self, memory: Memory, flat: Integer) -> bool:
        """Whether `RUN` elements from `flat` on are aligned, and all inside if one is."""
        size = self.code.product(self.extents(memory.shape))
        return flat.divisor % RUN == 0 and size.divisor % RUN == 0

    def load(self, memory: Memory, at: Sequence[Integer]) -> Value:
        flat, pointer = self.flat(memory.shape, at), self.pointer(memory)
        self.loads.append(Load(memory, at, flat))
        lane = flat.offset % RUN
        if not self._starts_run(memory, flat - lane):
            return self._fetch(f"{pointer}[{flat}]", memory.dtype)
        kind = f"Run<{STORED[memory.dtype]}, {RUN}>"
        run = self.code.define(kind, f"load_run<{RUN}>({pointer} + {flat - lane}, {self._guard})")
        value = named(self.code, scalars.held(f"{run}.at[{lane}]", memory.dtype), memory.dtype)
        self._zero_unless[value] = self._guard
        return value

    def _fetch(self, element: str, dtype: str, *, pure: bool = True) -> Value:
        text = scalars.held(element, dtype)
        text = text if self._guard == TRUE else f"{self._guard} ? {text} : 0"
        value = named(self.code, text, dtype, pure=pure)
        self._zero_unless[value] = self._guard
        return value

    def store(self, memory: Memory, elements: Sequence[tuple[Sequence[Integer], Value]]) -> None:
        """Store values at their indices; with one instruction, if they are a run."""
        pointer = self.pointer(memory, writes=True)
        flats = [self.flat(memory.shape, at) for at, _ in elements]
        texts = [scalars.stored(str(value), memory.dtype) for _, value in elements]
        adjoin = all(flat.equals(flats[0] + lane) for lane, flat in enumerate(flats))
        if len(flats) == RUN and adjoin and self._starts_run(memory, flats[0]):
            run = f"Run<{STORED[memory.dtype]}, {RUN}>{{{{{', '.join(texts)}}}}}"
            self.code.line(f"store_run({pointer} + {flats[0]}, {run});")
        else:
            for flat, text in zip(flats, texts):
                self.code.line(f"{pointer}[{flat}] = {text};")

    def address(self, pointer: Pointer, indices: Sequence[Expr], names: Names) -> Integer:
        return self.code.ravel(self.extents(indices, names), self.extents(pointer.shape, names))

    # TE tensors.

    @contextmanager
    def given(self, values: Mapping[Stage, Value]) -> Iterator[None]:
        """Within this, every read of these tensors is of an element that the caller holds."""
        outer, self._given = self._given, {**self._given, **values}
        yield
        self._given = outer

    def read(self, stage: Stage, at: Sequence[Integer]) -> Value:
        if stage in self._given:
            return self._given[stage]
        if (memory := self.memory_of(stage)) is not None:
            return self.load(memory, at)
        return self.compute(stage, at)

    def compute(self, stage: Stage, at: Sequence[Integer]) -> Value:
        known, place = self.code.known, (stage, *map(str, at))
        for guard in (TRUE, self._guard):
            if (place, guard) in known:
                return known[place, guard]
        value = self.value(stage.op.body[stage.value_index], self.bind(stage.op.axis, at))
        known[place, self._guard] = value
        return value

    def bind(self, axes: Sequence[tirx.IterVar], at: Sequence[Integer]) -> Names:
        variables = [axis.var for axis in axes]
        return {v: scalars.cast(self.code, i, kit.dtype_of(v)) for v, i in zip(variables, at)}

    # TIR expressions.

    def index(self, expr: Extent, names: Names) -> Integer:
        if isinstance(expr, int):
            return Integer.of(expr)
        value = scalars.cast(self.code, self.value(kit.scalar(expr), names), "int64")
        assert isinstance(value, Integer)
        return value

    def value(self, expr: Expr, names: Names) -> Value:
        code = self.code
        while isinstance(expr, tirx.Let):
            names[expr.var] = self.value(expr.value, names)
            expr = expr.body
        if isinstance(expr, tvm.ir.Var):
            found = names[expr] if expr in names else self.symbols[expr]
            assert isinstance(found, Scalar | Integer)
            return found
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return scalars.constant(expr.value, kit.dtype_of(expr))
        if isinstance(expr, tirx.Cast):
            return scalars.cast(code, self.value(expr.value, names), kit.dtype_of(expr))
        if isinstance(expr, tvm.ir.Call):
            return self._call(expr, names)
        if isinstance(expr, tvm.ir.TensorLoad):
            return self._buffer_load(expr, names)
        if isinstance(expr, tirx.Select):
            parts = expr.condition, expr.true_value, expr.false_value
            return scalars.select(code, *[self.value(part, names) for part in parts])
        if isinstance(expr, tirx.Not | tirx.BitwiseNot):
            a = self.value(expr.a, names)
            is_bool = dtype_of(a) == "bool"
            return scalars.negation(code, a) if is_bool else named(code, f"~{a}", dtype_of(a))
        if not hasattr(expr, "b"):
            raise Unsupported(f"it has a {type(expr).__name__} expression")
        return self._binary(type(expr), self.value(expr.a, names), self.value(expr.b, names))

    def _binary(self, kind: type, a: Value, b: Value) -> Value:
        code, dtype = self.code, dtype_of(a)
        if isinstance(a, Integer) and isinstance(b, Integer):
            kind = _FLOORED.get(kind, kind) if a.low >= 0 and b.low >= 0 else kind
            if kind in _ON_INDICES:
                return _ON_INDICES[kind](code, a, b)
        if kind in _COMPARISONS:
            return scalars.compare(code, _COMPARISONS[kind], a, b)
        if kind is tirx.And:
            return scalars.both(code, a, b)
        if kind in _HELPERS:
            return named(code, f"{_HELPERS[kind]}<{scalars.HELD[dtype]}>({a}, {b})", dtype)
        return scalars.arithmetic(code, _ARITHMETIC[kind], a, b)

    def _buffer_load(self, load: Expr, names: Names) -> Value:
        source = names[load.source]
        if isinstance(source, Memory):
            return self.load(source, self.extents(load.indices, names))
        assert isinstance(source, Pointer)
        element = f"{source.name}[{self.address(source, load.indices, names)}]"
        return self._fetch(element, source.dtype, pure=False)

    def _call(self, call: Expr, names: Names) -> Value:
        name, dtype, args = call.op.name.partition(".")[2], kit.dtype_of(call), list(call.args)
        if name == "tensor_load":
            stage, at = read_by(call)
            return self.read(stage, self.extents(at, names))
        if name == "if_then_else":
            return self._either(self.value(args[0], names), args[1], args[2], names)
        if name == "reinterpret":
            return scalars.reinterpret(self.code, self.value(args[0], names), dtype)
        if name == "call_pure_extern":  # CUDA has all of libm.
            name = args.pop(0).value
        elif name == "call_llvm_pure_intrin" and int(args.pop(0)) == _COPYSIGN:
            name = "copysign"
        elif name not in _MATHS:
            raise Unsupported(f"it calls {call.op.name}")
        given = ", ".join([scalars.typed(self.value(arg, names)) for arg in args])
        return scalars.rounded(self.code, f"{name}({given})", dtype)

    def _either(self, condition: Value, then: Expr, otherwise: Expr, names: Names) -> Value:
        code, outer = self.code, self._guard
        if condition in (TRUE, FALSE):
            return self.value(then if condition == TRUE else otherwise, names)
        values = []
        for holds, branch in ((condition, then), (scalars.negation(code, condition), otherwise)):
            self._guard = scalars.both(code, outer, holds)
            values.append(self.value(branch, names))
        self._guard = outer
        # Zero padding needs no select, which would wait for the load sooner than its user does.
        is_guarded = self._zero_unless.get(values[0]) == scalars.both(code, outer, condition)
        if is_guarded and values[1] == scalars.constant(0, dtype_of(values[1])):
            return values[0]
        return scalars.select(code, condition, *values)
