"""Fixing the open extents of a model's inputs, as the options `shape` and `dim` ask."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.ir import walk

Shape: TypeAlias = tuple[int | None, ...]  # None leaves an extent open.
Declared: TypeAlias = tuple[int | str, ...]  # An open extent is its name, or "".
MAX_EXTENT = 2**63 - 1


def _error(message: str, hint: str = "") -> ir.RelayError:
    return ir.RelayError(message, code="argument", hint=hint)


def _extent(value: object, what: str) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        value = int(value)
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) <= MAX_EXTENT:
        raise _error(f"{what} must be a whole number of 0 or more, not {value!r}")
    return int(value)


def _shape(value: object, name: str) -> Shape:
    if isinstance(value, str):
        value = value.split("x") if value else ()
    if not isinstance(value, Sequence):
        raise _error(f"the shape of {name} must be such as 1x3x224x224, not {value!r}")
    return tuple(None if n in (None, "?") else _extent(n, f"an extent of {name}") for n in value)


def _spelled(shape: Sequence[int | str | None]) -> str:
    return "x".join("?" if n in (None, "") else str(n) for n in shape) or "a scalar"


@dataclass(frozen=True)
class Extents:
    shapes: Mapping[str, Shape]  # By input.
    dims: Mapping[str, int]  # By the name of a dimension.

    @staticmethod
    def of(shape: object, dim: object) -> Extents:
        if not (isinstance(shape, Mapping) and isinstance(dim, Mapping)):
            raise _error("shape and dim must be mappings, such as shape={'x': (1, 3)}")
        return Extents(
            {str(name): _shape(value, name) for name, value in shape.items()},
            {str(name): _extent(value, f"the dimension {name}") for name, value in dim.items()},
        )

    def __bool__(self) -> bool:
        return bool(self.shapes or self.dims)

    def resolve(self, inputs: Mapping[str, Declared | None]) -> dict[str, Shape]:
        """The shape of each input that has a rank. Fixing a named extent fixes it in all inputs."""
        named = dict(self.dims)
        names = {n for shape in inputs.values() for n in shape or () if isinstance(n, str) and n}
        for name in sorted(named.keys() - names):
            listed = f"it has {', '.join(sorted(names))}" if names else "use --shape"
            hint = ir.nearest(name, names) or listed
            raise _error(f"no input has a dimension named {name}", hint)
        for name, wanted in self.shapes.items():
            if name not in inputs:
                hint = ir.nearest(name, inputs) or f"it has {', '.join(list(inputs)[:20])}"
                raise _error(f"the model has no tensor input {name}", hint)
            if (declared := inputs[name]) is None:
                continue
            pairs = [(old, new) for old, new in zip(declared, wanted) if new is not None]
            clashes = any(isinstance(old, int) and old != new for old, new in pairs)
            if clashes or len(declared) != len(wanted):
                raise _error(f"{name} is {_spelled(declared)}, so it cannot be {_spelled(wanted)}")
            for old, new in pairs:
                if isinstance(old, str) and old and named.setdefault(old, new) != new:
                    raise _error(f"the dimension {old} cannot be both {named[old]} and {new}")
        shapes = dict(self.shapes)
        for name, declared in inputs.items():
            if declared is not None:
                known = [n if isinstance(n, int) else named.get(n) for n in declared]
                given = shapes.get(name, known)
                shapes[name] = tuple(a if b is None else b for a, b in zip(known, given))
        return shapes

    def fix_onnx(self, model: Any) -> None:
        """Change the inputs of a `ModelProto` in place."""
        inputs = onnx_inputs(model)
        types = {value.name: value.type.tensor_type for value in model.graph.input}
        for name, shape in self.resolve(inputs).items():
            types[name].shape.SetInParent()
            dims = types[name].shape.dim
            for axis, extent in enumerate(shape):
                dim = dims.add() if inputs[name] is None else dims[axis]
                if extent is not None:
                    dim.dim_value = extent

    def fix_main(self, module: ir.Module) -> ir.Module:
        """The module with fixed extents in place of the `?` of its parameters."""
        if (main := module.functions.get("main")) is None:
            raise _error("the program has no @main whose shapes could be fixed")
        types = {p.name: p.type for p in main.params if isinstance(p.type, ir.TensorType)}
        shapes = self.resolve(
            {
                name: tuple(n if isinstance(n, int) else "" for n in type_.shape)
                for name, type_ in types.items()
            }
        )
        fixed: dict[ir.Atom, ir.Var] = {}
        for param in main.params:
            if param.name in self.shapes and isinstance(param.type, ir.TensorType):
                pairs = zip(param.type.shape, shapes[param.name])
                shape = tuple(old if new is None else new for old, new in pairs)
                fixed[param] = replace(param, type=replace(param.type, shape=shape))
        with deep_recursion():
            body = walk.substitute(main.body, lambda atom: fixed.get(atom, atom))
        main = replace(main, params=tuple(fixed.get(p, p) for p in main.params), body=body)
        return replace(module, functions={**module.functions, "main": main})


def onnx_inputs(model: Any) -> dict[str, Declared | None]:
    """The tensors that a caller passes to a `ModelProto`. One of unknown rank has None."""

    def extent(dim: Any) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return "" if dim.dim_param == "?" else dim.dim_param

    weights = {tensor.name for tensor in model.graph.initializer}
    types = {
        value.name: value.type.tensor_type
        for value in model.graph.input
        if value.name not in weights and value.type.HasField("tensor_type")
    }
    return {
        name: tuple(map(extent, type_.shape.dim)) if type_.HasField("shape") else None
        for name, type_ in types.items()
    }
