"""Relay's values that are neither tensors, tuples nor functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar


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
        from relay2py.runtime.pickling import reduce_data

        return reduce_data(self)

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
