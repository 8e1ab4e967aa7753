"""Layout strings, such as NHWC, HWIO and NCHW8c, and the shapes and indices that they imply.

A capital letter is a logical axis. A number and a small letter is a block split off that axis:
NCHW8c stores channel `c` at `[n, c // 8, h, w, c % 8]`. Rules work on logical axes, in an order
that they choose, and a `Layout` translates to and from the stored ones.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.table import OpTypeError, require

_AXIS = re.compile(r"[A-Z]|([1-9][0-9]{0,8})[a-z]")


class Axis(NamedTuple):
    """A stored axis. One step along it is `step` steps along logical axis `letter`."""

    letter: str
    step: int
    block: int | None  # Its extent, or None for the capital, which takes what the blocks leave.


@dataclass(frozen=True)
class Layout:
    text: str
    axes: tuple[Axis, ...]
    order: str  # The logical axes, in the order of logical shapes and indices.

    @property
    def is_blocked(self) -> bool:
        return len(self.axes) > len(self.order)

    def position(self, letter: str) -> int:
        """Which stored axis is this capital."""
        return next(i for i, a in enumerate(self.axes) if a.letter == letter and a.block is None)

    def block(self, letter: str) -> int:
        """The product of the blocks split off a logical axis: 1 if there are none."""
        return self.axes[self.position(letter)].step

    def logical_shape(self, shape: Sequence[Extent], arg: int | None = 0) -> tuple[Extent, ...]:
        """Check that input `arg` has this layout, and give its logical extents."""
        message = f"layout {self.text} has {len(self.axes)} axes, but the shape is {tuple(shape)}"
        require(len(shape) == len(self.axes), message, arg=arg)
        for axis, extent in zip(self.axes, shape):
            if axis.block is not None:
                message = f"layout {self.text} needs a block of {axis.block}, not {extent}"
                require(kit.equal(extent, axis.block), message, arg=arg)
        return tuple(shape[self.position(letter)] * self.block(letter) for letter in self.order)

    def stored_shape(self, logical: Sequence[Extent], *, pad: bool = False) -> tuple[Extent, ...]:
        """The shape that holds these extents. With `pad`, a last block may be partly filled."""
        extents = dict(zip(self.order, logical, strict=True))
        for letter, extent in extents.items():
            if (block := self.block(letter)) > 1 and not pad:
                message = f"layout {self.text} needs {letter} = {extent} to divide by {block}"
                require(kit.equal(extent % block, 0), message)
        return tuple(
            axis.block or _count_blocks(extents[axis.letter], axis.step) for axis in self.axes
        )

    def logical_index(self, at: Sequence[Expr]) -> tuple[Expr, ...]:
        found: dict[str, Expr] = dict.fromkeys(self.order, 0)
        for axis, i in zip(self.axes, at, strict=True):
            found[axis.letter] += i * axis.step
        return tuple(found.values())

    def stored_index(self, logical: Sequence[Expr]) -> tuple[Expr, ...]:
        found = dict(zip(self.order, map(kit.index, logical), strict=True))
        steps = [(found[axis.letter] // axis.step, axis.block) for axis in self.axes]
        return tuple(i if block is None else i % block for i, block in steps)

    def reader(self, tensor: Tensor) -> Callable[..., Expr]:
        """A function from logical indices to the elements of a tensor that has this layout."""
        return lambda *logical: tensor(*self.stored_index(logical))

    def compute(self, logical: Sequence[Extent], body: Callable[..., Expr], name: str) -> Tensor:
        """A tensor in this layout, whose `body` takes logical indices."""
        shape = self.stored_shape(logical, pad=True)
        return kit.compute(shape, lambda *at: body(*self.logical_index(at)), name)


def _count_blocks(extent: Extent, block: int) -> Extent:
    return extent if block == 1 else kit.ceil_div(extent, block)


@cache
def parse_layout(text: str, order: str | None = None, name: str = "layout") -> Layout:
    """Read attribute `name`, which must have exactly the logical axes `order`, if that is given."""
    found = list(_AXIS.finditer(text))
    written = [(axis[0][-1].upper(), int(axis[1]) if axis[1] else None) for axis in found]
    capitals = "".join(letter for letter, block in written if block is None)
    whole = "".join(axis[0] for axis in found) == text
    if not whole or sorted(capitals) != sorted({letter for letter, _ in written}):
        raise OpTypeError(
            f'{name}="{text}" is not a layout',
            hint="each axis is one capital, and a block is a number and a small letter: NCHW8c",
        )
    if order is not None and sorted(order) != sorted(capitals):
        raise OpTypeError(f'{name}="{text}" must have the axes {order}, in any order')
    axes = []
    for position, (letter, block) in enumerate(written):
        inner = written if block is None else written[position + 1 :]
        step = math.prod(size or 1 for other, size in inner if other == letter)
        axes.append(Axis(letter, step, block))
    return Layout(text, tuple(axes), order or capitals)


def spatial_letters(rank: int) -> str:
    """W, HW or DHW."""
    return "DHW"[-rank:]


def spatial_axes(text: str, rank: int, shape: Sequence[Extent]) -> tuple[int, ...]:
    """Where the `rank` spatial axes are, for operators that treat all other axes alike."""
    layout, letters = parse_layout(text), spatial_letters(rank)
    whole = all(letter in layout.order and layout.block(letter) == 1 for letter in letters)
    require(whole, f'layout="{text}" must have the axes {letters}, not split into blocks')
    axes = tuple(map(layout.position, letters))
    message = f"layout {text} has {len(layout.axes)} axes, but the shape is {tuple(shape)}"
    require(max(axes) < len(shape), message, arg=0)
    return axes


def replaced(
    items: Sequence[Extent], axes: Sequence[int], values: Sequence[Extent]
) -> tuple[Extent, ...]:
    """A shape or an index, with `values` at `axes`."""
    new = dict(zip(axes, values, strict=True))
    return tuple(new.get(axis, item) for axis, item in enumerate(items))
