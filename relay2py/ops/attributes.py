"""Attributes, as the keyword-only parameters of a rule declare them."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from relay2py.ir import DTYPES, Dim, Sym

Ints: TypeAlias = tuple[int, ...]
Dims: TypeAlias = tuple[Dim, ...]
Floats: TypeAlias = tuple[float, ...]
DType: TypeAlias = Annotated[str, "dtype"]  # "" where Relay leaves it to the operator.

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Attribute:
    annotation: Any
    default: Any = REQUIRED

    def coerce(self, value: Any) -> Any:
        """`value` in its one spelling; a TypeError says what was expected."""
        try:
            return _coerce(value, self.annotation)
        except (TypeError, OverflowError):
            raise TypeError(describe(self.annotation)) from None


def read_attributes(rule: Callable[..., Any]) -> dict[str, Attribute]:
    every = inspect.signature(rule, eval_str=True).parameters.values()
    return {p.name: Attribute(p.annotation, p.default) for p in every if p.kind is p.KEYWORD_ONLY}


def _coerce(value: Any, kind: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    shape, args = typing.get_origin(kind), typing.get_args(kind)
    if shape in (types.UnionType, typing.Union):
        for option in args:
            try:
                return _coerce(value, option)
            except TypeError:
                continue
    elif shape is tuple:
        if isinstance(value, tuple | list):
            return tuple(_coerce(item, args[0]) for item in value)
        if isinstance(value, int | float):
            return (_coerce(value, args[0]),)
    elif shape is Literal:
        if isinstance(value, str) and value in args:
            return value
    elif kind == DType:
        if value in (None, "", "void", "uint1"):
            return "bool" if value == "uint1" else ""
        if value in DTYPES:
            return value
    elif kind in (int, bool):
        if isinstance(value, int | float) and value == value // 1 and abs(value) < 2**64:
            return kind(value)
    elif kind is float:
        if isinstance(value, int | float):
            return float(value)
    elif kind is Any or isinstance(value, kind):
        return value
    raise TypeError


def describe(kind: Any) -> str:
    shape, args = typing.get_origin(kind), typing.get_args(kind)
    if shape in (types.UnionType, typing.Union):
        return " or ".join(describe(option) for option in args if option is not Sym)
    if shape is tuple:
        return f"a list, each item {describe(args[0])}"
    if shape is Literal:
        return "one of " + ", ".join(f'"{option}"' for option in args)
    names = {int: "an integer", bool: "True or False", float: "a number", str: "a string"}
    return {**names, DType: "a supported dtype", type(None): "None"}.get(kind, "any value")
