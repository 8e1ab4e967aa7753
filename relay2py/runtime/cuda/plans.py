"""What compiling a kernel for a GPU gives: device code, and how to launch it."""

from __future__ import annotations

import json
import operator
import zlib
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, TypeAlias

# An integer, ("symbol", position), or a function's name followed by its arguments.
Formula: TypeAlias = "int | tuple[str, *tuple[Formula, ...]]"

_FUNCTIONS: dict[str, Callable[..., int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max},
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le},
    **{">": operator.gt, ">=": operator.ge},
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "select": lambda condition, a, b: a if condition else b,
}


def evaluate(formula: Formula, symbols: Sequence[int]) -> int:
    if isinstance(formula, int):
        return formula
    arguments = [evaluate(argument, symbols) for argument in formula[1:]]
    name = formula[0]
    return symbols[arguments[0]] if name == "symbol" else int(_FUNCTIONS[name](*arguments))


class Launch(NamedTuple):
    function: str
    blocks: Formula  # With none, it is skipped.
    threads: int
    slots: tuple[int, ...]  # Its pointers, which follow the symbols among its parameters.


@dataclass(frozen=True)
class Routine:
    """Slots number the tensors, then the scratch buffers, then the array of fault flags."""

    symbols: int
    tensors: tuple[tuple[str, tuple[Formula, ...]], ...]  # Each dtype and shape, outputs last.
    outputs: int
    scratch: tuple[Formula, ...]  # In bytes.
    faults: tuple[str, ...]  # For each flag: the position of the call, and the message.
    launches: tuple[Launch, ...]


class Image(NamedTuple):
    architecture: int  # As in sm_80.
    is_ptx: bool  # The driver compiles PTX for any later GPU. Machine code fits one generation.
    data: bytes

    def runs_on(self, architecture: int) -> bool:
        same_generation = self.architecture // 10 == architecture // 10
        return self.architecture <= architecture and (self.is_ptx or same_generation)


@dataclass(frozen=True)
class DeviceCode:
    run: Routine
    packers: dict[int, Routine]  # By the position of the weight.
    images: tuple[Image, ...]

    def to_bytes(self) -> bytes:
        packers = [(position, astuple(routine)) for position, routine in self.packers.items()]
        images = [(*image[:2], len(image.data)) for image in self.images]
        header = json.dumps([astuple(self.run), packers, images]).encode()
        return zlib.compress(b"".join([header, b"\n", *[image.data for image in self.images]]))

    @staticmethod
    def from_bytes(data: bytes) -> DeviceCode:
        header, _, rest = zlib.decompress(data).partition(b"\n")
        run, packers, sizes = _tuples(json.loads(header))
        images = []
        for architecture, is_ptx, size in sizes:
            images.append(Image(architecture, is_ptx, rest[:size]))
            rest = rest[size:]
        return DeviceCode(_routine(run), {i: _routine(row) for i, row in packers}, tuple(images))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _routine(fields: Sequence[Any]) -> Routine:
    symbols, tensors, outputs, scratch, faults, launches = fields
    return Routine(symbols, tensors, outputs, scratch, faults, tuple(Launch(*f) for f in launches))
