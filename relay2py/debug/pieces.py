"""Small programs cut out of a run: a few of its steps, or one of its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relay2py import driver, ir
from relay2py.base.nested import flatten
from relay2py.debug.trace import Step, Trace
from relay2py.harness.arrays import array_of
from relay2py.harness.case import Case
from relay2py.ir import dims, walk


@dataclass(frozen=True)
class Piece:
    """Some steps of a trace. What they read from other steps comes in as inputs or constants."""

    trace: Trace
    steps: Sequence[Step]
    wanted: Sequence[Any] = ()  # Tensors to return even if a later step reads them.
    is_called: bool = False  # The steps stand in a function that `main` calls, and fuse as such.

    @property
    def outputs(self) -> list[Any]:
        read = {id(t) for step in self.steps for t in step.inputs} - set(map(id, self.wanted))
        found = []
        for step in self.steps:
            made = flatten(step.result)
            unread = [tensor for tensor in made if id(tensor) not in read]
            wanted = [tensor for tensor in made if any(tensor is w for w in self.wanted)]
            found += wanted or (unread if len(unread) == len(made) else [])
        return found or flatten(self.steps[-1].result)

    def case(self, *, wide: bool = False) -> Case:
        """The piece as a program with its real inputs. With `wide`, every float is a float64."""
        writer = _Writer(self.trace, wide)
        for step in self.steps:
            writer.add(step)
        outputs = tuple(writer.made(tensor) for tensor in self.outputs)
        result = outputs[0] if len(outputs) == 1 else ir.Tuple(outputs)
        function = ir.Function(tuple(writer.inputs), ir.Block(tuple(writer.bindings), result))
        functions = {"step": function, "main": _caller(function)} if self.is_called else {}
        return _case(functions or {"main": function}, list(writer.inputs.values()), self.trace.case)


def _case(functions: dict[str, ir.Function], args: list[Any], like: Case) -> Case:
    return Case.of(_checked(functions, like), args)


def _checked(functions: dict[str, ir.Function], like: Case) -> driver.Checked:
    """With the options of `like`, but for those that name parts of its program."""
    options = replace(like.checked.options, bind={}, pyfuncs=())
    return driver.read(ir.Module(functions), None, options)


def _caller(function: ir.Function) -> ir.Function:
    params, result = tuple(replace(param) for param in function.params), ir.Var("")
    call = ir.Binding(result, ir.Apply(ir.Global("step"), params))
    return ir.Function(params, ir.Block((call,), result))


class _Writer:
    def __init__(self, trace: Trace, wide: bool) -> None:
        self.trace, self.wide = trace, wide
        self.bindings: list[ir.Binding] = []
        self.inputs: dict[ir.Var, np.ndarray] = {}
        self._atoms: dict[int, ir.Atom] = {}  # By the id of a tensor or a constant.
        self._fields: dict[int, ir.Field] = {}  # Bound when something first reads them.

    def add(self, step: Step) -> None:
        def operand(atom: ir.Atom) -> ir.Atom:
            if not isinstance(atom, ir.Constant):
                return self._value(step.operands[atom], atom.type)
            return self._atoms.setdefault(id(atom), ir.Constant(self._widened(atom.data)))

        call: Any = walk.map_operands(step.call, operand)
        if self.wide:
            floats = [k for k, v in call.attrs.items() if "dtype" in k and v in ir.FLOATS]
            call = replace(call, attrs={**call.attrs, **dict.fromkeys(floats, "float64")})
        var = self._bind(call)
        if isinstance(step.result, tuple):
            self._fields.update({id(t): ir.Field(var, i) for i, t in enumerate(step.result)})
        else:
            self._atoms[id(step.result)] = var

    def _bind(self, value: ir.Value) -> ir.Var:
        self.bindings.append(ir.Binding(ir.Var(""), value))
        return self.bindings[-1].var

    def made(self, tensor: Any) -> ir.Atom:
        if id(tensor) not in self._atoms:
            self._atoms[id(tensor)] = self._bind(self._fields[id(tensor)])
        return self._atoms[id(tensor)]

    def _value(self, value: Any, type_: Any) -> ir.Atom:
        if isinstance(value, tuple):
            return ir.Tuple(tuple(map(self._value, value, type_.fields)))
        if id(value) not in self._atoms and id(value) not in self._fields:
            array = self._widened(array_of(value))
            if id(value) in self.trace.constants:
                self._atoms[id(value)] = ir.Constant(array)
            else:
                param = ir.Var(f"x{len(self.inputs)}", ir.TensorType(type_.shape, array.dtype.name))
                self._atoms[id(value)], self.inputs[param] = param, array
        return self.made(value)

    def _widened(self, array: np.ndarray) -> np.ndarray:
        return array.astype("float64") if self.wide and array.dtype.name in ir.FLOATS else array


def static_kernel(call: ir.KernelCall, args: Sequence[Any]) -> tuple[ir.Function, list[Any]]:
    """A kernel as a plain, untyped function for the extents of one call, and its arguments.

    `args` are those of its wrapper. What was a constant at the call site is one in the function.
    """
    kernel = call.kernel
    extents = {s.factor: n for s, n in zip(kernel.symbols, args[len(kernel.params) :])}

    def static(value: Any) -> Any:
        return dims.evaluate(value, extents.__getitem__)

    atoms: dict[Any, ir.Atom] = {}
    inputs = {}
    for param, atom, value in zip(kernel.params, call.args, args):
        if isinstance(atom, ir.Constant):
            atoms[param] = atom
        else:
            atoms[param] = var = ir.Var(param.name, ir.types.map_dims(param.type, static))
            inputs[var] = value
    bindings = []
    for binding in kernel.body.bindings:
        step = walk.map_operands(binding.value, lambda atom: atoms.get(atom, atom))
        if isinstance(step, ir.Call):
            step = replace(step, attrs={k: static(v) for k, v in step.attrs.items()})
        atoms[binding.var] = var = ir.Var("")
        # The type in the source's comment is for the source's layout.
        bindings.append(ir.Binding(var, step, replace(binding.origin, noted_type=None)))
    result = walk.map_atom(kernel.body.result, lambda atom: atoms.get(atom, atom))
    return ir.Function(tuple(inputs), ir.Block(tuple(bindings), result)), list(inputs.values())


def kernel_piece(call: ir.KernelCall, args: Sequence[Any], like: Case) -> Piece:
    """A kernel's own operators, run one by one. Their origins remain those in the source."""
    function, inputs = static_kernel(call, args)
    trace = Trace(Case(_checked({"main": function}, like), tuple(inputs)))
    return Piece(trace, trace.steps, flatten(trace.result))
