"""What layout rules are written with. Such a rule moves a call from NCHW to NHWC, in any rank.

`layout(mover, *atoms, **attrs)` writes the channels-last form of a call, and returns its result in
the source's layout, or returns None to leave the call. `passes/layout.py` is the mover.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from relay2py.ir import Atom, Attrs, Constant, Dim, TensorType, Type
from relay2py.ops.attributes import Ints
from relay2py.ops.layouts import spatial_letters
from relay2py.ops.table import Builder, Operand, Rule, run_rule

# `change(rank, **attrs)`: the attributes that differ with channels last, or None if it cannot be.
AttributeChange: TypeAlias = Callable[..., Attrs | None]


class Mover(Protocol):
    """The layout pass, as it stands at one call."""

    out: Type  # The type of the call's result.

    @property
    def builder(self) -> Builder: ...

    def is_moved(self, value: Atom) -> bool:
        """Whether a value has a channels-last form already."""

    def is_worth_moving(self, value: Atom) -> bool:
        """Whether its transpose would be free, or shared with other readers."""

    def moved(self, value: Atom, rank: int) -> Operand:
        """The channels-last form of a value that broadcasts to `rank` axes."""

    def call(self, *args: Atom, **changed: Any) -> Operand:
        """Add the call again, with these inputs and with some attributes changed."""

    def restored(self, value: Atom) -> Atom:
        """A channels-last tensor, or a tuple of them, in the source's layout."""

    def transposed(self, value: Atom, axes: Sequence[int]) -> Atom:
        """A transpose, composed with any that made `value`."""


def to_last(rank: int) -> Ints:
    """The transpose that puts channels last."""
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> Ints:
    """The transpose back. Its item `i` is also the position that axis `i` has been moved to."""
    return (0, rank - 1, *range(1, rank - 1))


def layout_names(rank: int) -> tuple[str, str]:
    """With channels first, and with channels last."""
    space = spatial_letters(rank - 2)
    return f"NC{space}", f"N{space}C"


def moves_data(shape: Sequence[Dim], axes: Sequence[int]) -> bool:
    """Whether a transpose changes the order of elements, so that it is more than a reshape."""
    long = [axis for axis in axes if shape[axis] != 1]
    return long != sorted(long)


def by_attributes(change: AttributeChange) -> Rule:
    """The rule of an operator whose first input and result move together."""

    def layout(mover: Mover, data: Operand, *others: Atom, **attrs: Any) -> Atom | None:
        if not mover.is_moved(data):
            return None
        rank = data.type.rank
        if (changed := run_rule(change, [rank], attrs)) is None:
            return None
        return mover.restored(mover.call(mover.moved(data, rank), *others, **changed))

    return layout


@by_attributes
def by_layout(rank: int, *, layout: str) -> Attrs | None:
    first, last = layout_names(rank)
    return {"layout": last} if layout == first else None


@by_attributes
def by_axis(rank: int, *, axis: int | None) -> Attrs | None:
    return None if axis is None else {"axis": to_first(rank)[axis]}


@by_attributes
def by_channel_axis(rank: int, *, axis: int) -> Attrs | None:
    """For operators that are worth moving, or keep their meaning, only along the channels."""
    return {"axis": rank - 1} if axis % rank == 1 else None


def pointwise_layout(mover: Mover, *args: Operand) -> Atom | None:
    """The rule of every pointwise operator."""
    assert isinstance(mover.out, TensorType)
    rank = mover.out.rank
    ready = [arg for arg in args if mover.is_moved(arg) and arg.type.rank == rank]
    if not ready:
        return None
    # A small operand, such as a pooled gate, is no reason to transpose a large one.
    others = [arg for arg in args if arg not in ready and not isinstance(arg, Constant)]
    spread = [sum(extent != 1 for extent in arg.type.shape) for arg in (*ready, *others)]
    if max(spread[: len(ready)]) < max(spread):
        return None
    return mover.restored(mover.call(*[mover.moved(arg, rank) for arg in args]))
