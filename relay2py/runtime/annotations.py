"""The annotations of generated functions, which also say how to check their arguments.

`f32[1, None]` is a float32 tensor whose second extent is free, and `object` is any value.
"""

from __future__ import annotations

import types
import typing
from dataclasses import dataclass
from typing import Any

from relay2py.runtime.values import Applied, Data, Ref


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[int | None, ...] = ()

    def __getitem__(self, shape: Any) -> TensorSpec:
        return TensorSpec(self.dtype, shape if isinstance(shape, tuple) else (shape,))

    def fits(self, shape: tuple[int, ...]) -> bool:
        if shape == self.shape:
            return True
        pairs = zip(self.shape, shape)
        return len(shape) == len(self.shape) and all(own in (None, found) for own, found in pairs)

    def __repr__(self) -> str:
        extents = ", ".join("?" if extent is None else str(extent) for extent in self.shape)
        return f"Tensor[({extents}), {self.dtype}]"


f16, bf16, f32, f64 = map(TensorSpec, ("float16", "bfloat16", "float32", "float64"))
i8, i16, i32, i64 = map(TensorSpec, ("int8", "int16", "int32", "int64"))
u8, u16, u32, u64 = map(TensorSpec, ("uint8", "uint16", "uint32", "uint64"))
boolean = TensorSpec("bool")


class Fn:
    """`Fn[[params], result]`."""

    def __class_getitem__(cls, signature: tuple[list[Any], Any]) -> Applied:
        return Applied(cls, (*signature[0], signature[1]))


def split(spec: Any) -> tuple[Any, tuple[Any, ...]]:
    """The kind of an annotation (`tuple`, `Fn`, `Ref`, a data type, or itself), and its parts."""
    if isinstance(spec, Applied):
        return spec.kind, spec.args
    if isinstance(spec, types.GenericAlias):
        return tuple, typing.get_args(spec)
    return spec, ()


def is_data_type(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Data)


def kinds_inside(*specs: Any) -> set[Any]:
    """Every kind of value that values of these annotations can hold."""
    kinds: set[Any] = set()
    pending = list(specs)
    while pending:
        kind, parts = split(pending.pop())
        pending += parts
        if is_data_type(kind) and kind not in kinds:
            pending += [f for c in kind.__subclasses__() for f in c.field_types(*parts)]
        kinds.add(TensorSpec if isinstance(kind, TensorSpec) else kind)
    return kinds


def describe(spec: Any) -> str:
    kind, parts = split(spec)
    if kind is tuple:
        return f"a tuple of {len(parts)}"
    if kind in (Fn, Ref):
        return "a function" if kind is Fn else "a reference"
    return f"a {kind.__name__}" if is_data_type(kind) else repr(spec)
