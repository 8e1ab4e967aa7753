"""For each distinct kernel: its handle, and the function that provides its outputs."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from relay2py import ir
from relay2py.emit import syntax as py
from relay2py.emit.extents import Extents
from relay2py.emit.names import Namespace, short_op
from relay2py.ir.printer import print_function
from relay2py.ir.types import leaves, tensors

MAX_OPS_IN_NAME = 4


def calls_of(kernel: ir.Function) -> list[ir.Binding]:
    return [binding for binding in kernel.body.bindings if isinstance(binding.value, ir.Call)]


def wrapper_name(kernel: ir.Function) -> str:
    ops = [op for op, _ in groupby(short_op(b.value.op) for b in calls_of(kernel))]  # type: ignore[union-attr]
    shown = ops if len(ops) <= MAX_OPS_IN_NAME else [*ops[: MAX_OPS_IN_NAME - 1], "etc"]
    return "_".join(shown)


def flat_position(kernel: ir.Function, param: int) -> int:
    """Where a parameter stands among the kernel's inputs once tuples are opened."""
    return sum(len(tensors(earlier.type)) for earlier in kernel.params[:param])


@dataclass(frozen=True)
class Wrapper:
    name: str
    handle: str
    registered: str
    kernel: ir.Function

    def statements(
        self, runtime: str, program: str, allocators: Mapping[ir.TensorType, str]
    ) -> list[ast.stmt]:
        kernel, names = self.kernel, Namespace()
        for used in (runtime, self.handle, *allocators.values()):
            names.new(used)
        params = [names.new(param.name) for param in kernel.params]
        symbols = {symbol.factor: names.new(str(symbol)) for symbol in kernel.symbols}
        extents = Extents(runtime, lambda factor: py.name(symbols[factor]))

        body: list[ast.stmt] = []
        results = tensors(kernel.result)
        outputs = [names.new(f"out{i}" if len(results) > 1 else "out") for i in range(len(results))]
        for output, type_ in zip(outputs, results):
            empty = py.call(py.attribute(runtime, "empty"), extents.shape(type_.shape), type_.dtype)
            body.append(
                py.assign(output, py.call(allocators[type_]) if type_ in allocators else empty)
            )
        inputs = [
            _at(py.name(name), path)
            for name, param in zip(params, kernel.params)
            for path, _ in leaves(param.type)
        ]
        arguments = [*map(py.name, symbols.values()), *inputs, *map(py.name, outputs)]
        body.append(ast.Expr(py.call(self.handle, *arguments)))
        body.append(ast.Return(_rebuilt(kernel.result, outputs[::-1])))

        text = "\n" + textwrap.indent(print_function(_anonymous(kernel)), "    ")
        block = py.marked(ast.Constant(text), block=True)
        handle = py.assign(
            self.handle, py.call(py.attribute(program, "kernel"), self.registered, block)
        )
        return [
            handle,
            py.function(self.name, [(p, None) for p in (*params, *symbols.values())], body),
        ]


def _anonymous(kernel: ir.Function) -> ir.Function:
    """Without the labels of the one call site that it happened to be made for."""
    bindings = tuple(ir.Binding(binding.var, binding.value) for binding in kernel.body.bindings)
    body = ir.Block(bindings, kernel.body.result)
    return ir.Function(
        kernel.params, body, kernel.result, attrs=kernel.attrs, symbols=kernel.symbols
    )


def _at(value: ast.expr, path: tuple[int, ...]) -> ast.expr:
    for index in path:
        value = py.item(value, index)
    return value


def _rebuilt(type_: ir.Type, outputs: list[str]) -> ast.expr:
    if isinstance(type_, ir.TupleType):
        return py.literal(tuple([_rebuilt(field, outputs) for field in type_.fields]))
    return py.name(outputs.pop())
