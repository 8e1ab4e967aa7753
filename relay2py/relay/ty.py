"""Types as `tvm.relay` spelled them. Each is a handle on one of the IR's, and equal by value."""

from __future__ import annotations

import operator
import typing
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from relay2py import ir
from relay2py.relay.errors import here, wrong


@dataclass(frozen=True)
class Any:
    """An extent that is known only at run time."""

    def __repr__(self) -> str:
        return "?"


DType: typing.TypeAlias = str | type | np.dtype
Shape: typing.TypeAlias = typing.SupportsIndex | Any | Iterable[typing.SupportsIndex | Any]
TypeLike: typing.TypeAlias = "Type | ir.Type | str"  # A string is the dtype of a scalar.


class Type:
    node: typing.Any

    def __eq__(self, other: object) -> bool:
        return self.node == getattr(other, "node", other)

    def __hash__(self) -> int:
        return hash(self.node)

    def __repr__(self) -> str:
        return str(self.node)


class TensorType(Type):
    def __init__(self, shape: Shape, dtype: DType = "float32") -> None:
        extents = shape if isinstance(shape, Iterable) else [shape]
        self.node = ir.TensorType(tuple(map(_extent, extents)), dtype_name(dtype))

    @property
    def shape(self) -> tuple[int | Any, ...]:
        return tuple(Any() if isinstance(dim, ir.Sym) else dim for dim in self.node.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not self.node.is_static:
            raise ir.RelayError(f"{self} has no concrete shape", here(), code="type")
        return self.node.shape

    @property
    def dtype(self) -> str:
        return self.node.dtype


class TupleType(Type):
    def __init__(self, fields: Iterable[Type]) -> None:
        self.node = ir.TupleType(type_nodes(fields))

    @property
    def fields(self) -> list[Type]:
        return [type_handle(field) for field in self.node.fields]


class FuncType(Type):
    def __init__(
        self, arg_types: Iterable[Type], ret_type: Type, type_params: Iterable[TypeVar] | None = ()
    ) -> None:
        self.node = ir.FuncType(type_nodes(arg_types), type_node(ret_type), names(type_params))

    @property
    def arg_types(self) -> list[Type]:
        return [type_handle(param) for param in self.node.params]

    @property
    def ret_type(self) -> Type:
        return type_handle(self.node.result)


class RefType(Type):
    def __init__(self, value: Type) -> None:
        self.node = ir.RefType(type_node(value))

    @property
    def value(self) -> Type:
        return type_handle(self.node.value)


class IncompleteType(Type):
    def __init__(self) -> None:
        self.node = ir.UNKNOWN


class _Named(Type):
    @property
    def name_hint(self) -> str:
        return self.node.name


class TypeVar(_Named):
    def __init__(self, name_hint: str) -> None:
        self.node = ir.TypeParam(name_hint)


class GlobalTypeVar(_Named):
    """The name of a data type. Call it with the type's arguments."""

    def __init__(self, name_hint: str) -> None:
        self.node = ir.DataType(name_hint)

    def __call__(self, *args: Type) -> TypeCall:
        return TypeCall(self, args)


class TypeCall(Type):
    def __init__(self, func: GlobalTypeVar, args: Iterable[Type]) -> None:
        self.node = ir.DataType(func.name_hint, type_nodes(args))

    @property
    def func(self) -> GlobalTypeVar:
        return GlobalTypeVar(self.node.name)

    @property
    def args(self) -> list[Type]:
        return [type_handle(arg) for arg in self.node.args]


_HANDLES: dict[type, type[Type]] = {
    ir.TensorType: TensorType,
    ir.TupleType: TupleType,
    ir.FuncType: FuncType,
    ir.RefType: RefType,
    ir.Unknown: IncompleteType,
    ir.TypeParam: TypeVar,
    ir.DataType: TypeCall,
}


def scalar_type(dtype: str) -> TensorType:
    return TensorType((), dtype)


def type_handle(node: ir.Type) -> Type:
    made = object.__new__(_HANDLES[type(node)])
    made.node = node
    return made


def annotation_handle(node: ir.Type) -> Type | None:
    return None if node == ir.UNKNOWN else type_handle(node)


def type_node(type_: TypeLike | None) -> ir.Type:
    """None leaves the type to inference."""
    if type_ is None:
        return ir.UNKNOWN
    if isinstance(type_, str):
        return scalar_type(type_).node
    if not isinstance(type_, Type | ir.Type):
        raise wrong("a Relay type", type_)
    return type_.node if isinstance(type_, Type) else type_


def type_nodes(types: Iterable[TypeLike]) -> tuple[ir.Type, ...]:
    return tuple(map(type_node, types))


def names(type_vars: Iterable[TypeVar] | None) -> tuple[str, ...]:
    return tuple(type_var.name_hint for type_var in type_vars or ())


def dtype_name(dtype: DType) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
    name = {"uint1": "bool", "int": "int32", "float": "float32"}.get(name, name)
    if name not in ir.DTYPES:
        hint = ir.nearest(name, ir.DTYPES)
        raise ir.RelayError(f"the dtype {name} is not supported", here(), code="type", hint=hint)
    return name


def _extent(dim: typing.Any) -> ir.Dim:
    # A variable of TVM's, as `te.var` makes, has a name and no value.
    if isinstance(dim, Any | ir.Sym) or (hasattr(dim, "name") and not hasattr(dim, "value")):
        return ir.ANY
    try:
        extent = operator.index(getattr(dim, "value", dim))
    except TypeError:
        raise wrong("an integer or relay.Any() in a shape", dim) from None
    if extent < 0:
        hint = "write relay.Any() for an extent that is not known"
        raise ir.RelayError(f"an extent cannot be {extent}", here(), code="type", hint=hint)
    return extent
