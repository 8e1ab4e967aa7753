"""Relay's values that are neither tensors, tuples nor functions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from relay2py.runtime import state


@dataclass(frozen=True)
class Applied:
    """An annotation such as `List[rt.i32]` or `rt.Ref[rt.f32]`."""

    kind: Any
    args: tuple[Any, ...]


class Data:
    """The base of a generated class for each algebraic type, and under it for each constructor."""

    tag: ClassVar[int]  # The constructor's position in its type.

    def __init__(self, *fields: Any) -> None:
        self.fields = fields

    def __class_getitem__(cls, args: Any) -> Applied:
        return Applied(cls, args if isinstance(args, tuple) else (args,))

    @staticmethod
    def field_types(*type_args: Any) -> tuple[Any, ...]:
        return ()

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild, (_rows(self),)

    def __repr__(self) -> str:
        return _show(self, depth=8)


def _show(value: Any, depth: int) -> str:
    if not isinstance(value, Data):
        return repr(value.numpy()) if hasattr(value, "numpy") else repr(value)
    fields = ", ".join(_show(field, depth - 1) if depth else "..." for field in value.fields)
    return f"{type(value).__name__}({fields})"


class Ref:
    """A mutable cell."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __class_getitem__(cls, content: Any) -> Applied:
        return Applied(cls, (content,))

    def __repr__(self) -> str:
        return f"Ref({_show(self.value, depth=2)})"


def _rows(root: Data) -> list[tuple[Any, Any]]:
    """A value as a flat list, fields first, since pickle would recurse along a long Relay list."""
    rows: list[tuple[Any, Any]] = []
    row_of: dict[int, int] = {}
    kinds: dict[type, Any] = {tuple: tuple}
    pending: list[Any] = [root]
    while pending:
        value = pending[-1]
        fields = value.fields if isinstance(value, Data) else value if type(value) is tuple else ()
        if waiting := [field for field in fields if id(field) not in row_of]:
            pending += waiting
        elif id(pending.pop()) not in row_of:
            row_of[id(value)] = len(rows)
            if isinstance(value, Data) and type(value) not in kinds:
                kinds[type(value)] = _describe(type(value))
            kind = kinds.get(type(value))
            rows.append((kind, [row_of[id(field)] for field in fields] if kind else value))
    return rows


def _describe(constructor: type[Data]) -> tuple[str, str, int]:
    name = constructor.__name__
    homes = (p.identity for p in list(state.every) if p.namespace.get(name) is constructor)
    return next(homes, getattr(constructor, "home", "")), name, constructor.tag


def rebuild(rows: list[tuple[Any, Any]]) -> Data:
    values: list[Any] = []
    for kind, content in rows:
        if kind is None:
            values.append(content)
        else:
            fields = tuple([values[row] for row in content])
            values.append(fields if kind is tuple else _constructor(*kind)(*fields))
    return values[-1]


def _constructor(identity: str, name: str, tag: int) -> type[Data]:
    program = state.by_identity.get(identity)
    return program.namespace[name] if program else _stray_constructor(identity, name, tag)


@cache
def _stray_constructor(identity: str, name: str, tag: int) -> type[Data]:
    """For a value that arrives without its module. Functions take constructors by name."""
    return type(name, (Data,), {"tag": tag, "home": identity})
