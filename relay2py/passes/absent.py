"""Stand in for the constants that a printed model lacks, in the way that the user asks for.

As inputs, `def @main(%x) { add(%x, meta[relay.Constant][0]) }` becomes
`def @main(%x, %c) { add(%x, %c) }`, and a global that needs one gets it from its callers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from relay2py import ir
from relay2py.base.dtypes import numpy_dtype
from relay2py.ir import walk

MAX_RANDOM_BYTES = 1 << 34


def natural_order(names: Iterable[str]) -> list[str]:
    """Names that differ in a number, with `p2` before `p10`."""
    return sorted(names, key=lambda name: (len(name), name))


def find_absent(module: ir.Module) -> dict[str, ir.Absent]:
    """The absent constants by name, in order of number, each with its type if any use gives it."""
    found: dict[str, ir.Absent] = {}
    for atom in walk.all_atoms(*walk.bodies(module)):
        if isinstance(atom, ir.Absent) and found.setdefault(atom.name, atom).type == ir.UNKNOWN:
            found[atom.name] = found[atom.name] if atom.type == ir.UNKNOWN else atom
    return {name: found[name] for name in natural_order(found)}


def random_tensor(type_: ir.TensorType, rng: np.random.Generator) -> np.ndarray:
    """Small positive floats, or integers that are 0 or 1. A `?` dimension is 1.

    Such values can be a variance, a divisor or an index. A matrix or a filter is divided by its
    fan-in, so that a deep network stays finite.
    """
    shape = tuple(1 if isinstance(dim, ir.Sym) else dim for dim in type_.shape)
    dtype, size = numpy_dtype(type_.dtype), math.prod(shape)
    if math.prod(dim or 1 for dim in shape) * dtype.itemsize > MAX_RANDOM_BYTES:
        message = f"{type_} is too large to fill: the limit is {MAX_RANDOM_BYTES >> 30} GiB"
        raise ir.RelayError(message, code="limit")
    if type_.dtype not in ir.FLOATS:
        return rng.integers(0, 2, shape, dtype=np.uint8).astype(dtype)
    values = rng.random(size, dtype=np.float32)
    if sum(dim > 1 for dim in shape) < 2 or shape[0] <= 1:
        low, high = 0.1, 0.5
    else:
        fan_in = max(shape) if len(shape) == 2 else max(size // shape[0], 1)
        low, high = 0.5 / fan_in, 1.5 / fan_in
    values *= high - low
    values += max(low, 2.0**-24) if type_.dtype == "float16" else low  # Its least positive value.
    return values.astype(dtype, copy=False).reshape(shape)


def random_value(type_: ir.Type, rng: np.random.Generator) -> np.ndarray | tuple:
    """A `random_tensor`, or nested tuples of them."""
    if isinstance(type_, ir.TupleType):
        return tuple([random_value(field, rng) for field in type_.fields])
    if not isinstance(type_, ir.TensorType):
        raise ir.RelayError(f"cannot make up a value of type {type_}", code="argument")
    return random_tensor(type_, rng)


def absent_as_inputs(module: ir.Module, absent: dict[str, ir.Absent]) -> ir.Module:
    """Give each function a trailing parameter for every absent constant that it can reach."""
    needs = {name: [c for c in absent if c in used] for name, used in _reach(module).items()}
    functions = {
        name: _Threader(module, needs, [absent[c] for c in needs[name]]).rewrite(function)
        for name, function in module.functions.items()
    }
    return replace(module, functions=functions)


def _reach(module: ir.Module) -> dict[str, set[str]]:
    reach: dict[str, set[str]] = {name: set() for name in module.functions}
    callers: dict[str, set[str]] = {name: set() for name in module.functions}
    for name, function in module.functions.items():
        for atom in walk.all_atoms(function.body):
            if isinstance(atom, ir.Absent):
                reach[name].add(atom.name)
            elif isinstance(atom, ir.Global) and atom.name in callers:
                callers[atom.name].add(name)
    pending = list(reach)
    while pending:
        callee = pending.pop()
        for caller in callers[callee]:
            if not reach[callee] <= reach[caller]:
                reach[caller] |= reach[callee]
                pending.append(caller)
    return reach


class _Threader:
    """Rewrites one global function."""

    def __init__(
        self, module: ir.Module, needs: dict[str, list[str]], own: list[ir.Absent]
    ) -> None:
        self.module, self.needs = module, needs
        self.inputs = {c.name: ir.Var(c.name, c.type, c.origin) for c in own}
        self.closures: list[ir.Binding] = []

    def rewrite(self, function: ir.Function) -> ir.Function:
        if not self.inputs:
            return function
        body = self._block(function.body)
        body = ir.Block((*self.closures, *body.bindings), body.result)
        return replace(function, params=(*function.params, *self.inputs.values()), body=body)

    def _block(self, block: ir.Block) -> ir.Block:
        bindings = [replace(b, value=self._value(b.value)) for b in block.bindings]
        return ir.Block(tuple(bindings), walk.map_atom(block.result, self._atom))

    def _value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Apply) and isinstance(value.callee, ir.Global):
            return self._call(value.callee, [walk.map_atom(a, self._atom) for a in value.args])
        return walk.map_blocks(walk.map_operands(value, self._atom), self._block)

    def _call(self, callee: ir.Global, args: Iterable[ir.Atom]) -> ir.Apply:
        return ir.Apply(callee, (*args, *[self.inputs[c] for c in self.needs.get(callee.name, ())]))

    def _atom(self, atom: ir.Atom) -> ir.Atom:
        if isinstance(atom, ir.Absent):
            return self.inputs[atom.name]
        if not (isinstance(atom, ir.Global) and self.needs.get(atom.name)):
            return atom
        # A global that is passed as a value keeps its type: a closure supplies the rest.
        target = self.module.functions[atom.name]
        params = tuple(replace(param) for param in target.params)
        result, closure = ir.Var(""), ir.Var(atom.name)
        body = ir.Block((ir.Binding(result, self._call(atom, params), atom.origin),), result)
        function = ir.Function(params, body, target.result, target.type_params, origin=atom.origin)
        self.closures.append(ir.Binding(closure, function, atom.origin))
        return closure
