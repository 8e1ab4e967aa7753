"""Reading a tensor between its elements.

A position on one axis becomes a few taps, each an index and a weight. They are tensors of their
own, so a kernel works them out once and not for every channel and row that uses them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from relay2py.ops import arith, kit, maths
from relay2py.ops.arith import add, multiply, select, subtract, unfused
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.positions import inside
from relay2py.ops.table import require

_REACH = 4.0  # Farther than this outside an axis, no tap of a position is inside it.


class Tap(NamedTuple):
    source: Tensor  # An index. It is -1 for an element that counts as zero.
    weight: Tensor | None  # None for the one tap of a nearest neighbour.


def mapped(tensor: Tensor, function: Callable[[Expr], Expr]) -> Tensor:
    return kit.compute(tensor.shape, lambda *at: function(kit.scalar(tensor(*at))), "table")


def real(value: Extent, dtype: str = "float32") -> Expr:
    return arith.cast(kit.index(value), dtype)


def clipped(value: Expr, low: Expr, high: Expr) -> Expr:
    """A float held to a range. NaN becomes `low`, as TVM's max then gives its second operand."""
    return tirx.Min(*arith.operands(tirx.Max(*arith.operands(value, low)), high))


def to_index(whole: Expr, size: Extent) -> Expr:
    """A whole float as an index, near enough to the axis that the conversion is defined."""
    high = add(real(size, kit.dtype_of(whole)), _REACH)
    return arith.cast(clipped(whole, -_REACH, high), "int64")


def zero_outside(index: Expr, size: Extent) -> Expr:
    return kit.let(index, lambda i: kit.select(inside(i, size), i, -1))


def linear_weights(fraction: Expr) -> list[Expr]:
    return [subtract(1.0, fraction), fraction]


def cubic_weights(fraction: Expr, alpha: float) -> list[Expr]:
    """Keys's cubic convolution, for the elements at -1, 0, 1 and 2."""
    powers = (
        (0.0, alpha, -2 * alpha, alpha),
        (1.0, 0.0, -alpha - 3, alpha + 2),
        (0.0, -alpha, 2 * alpha + 3, -alpha - 2),
        (0.0, 0.0, alpha, -alpha),
    )
    return [maths.polynomial(fraction, coefficients) for coefficients in powers]


def interpolating_taps(
    position: Tensor,
    size: Extent,
    border: Callable[[Expr, Extent], Expr],
    cubic_alpha: float | None = None,
) -> list[Tap]:
    """Two linear taps, or four cubic ones. `border` maps an index that may be outside the axis."""
    below = mapped(position, lambda x: to_index(maths.floor(x), size))
    fraction = mapped(position, lambda x: subtract(x, maths.floor(x)))

    def weights(t: Expr) -> list[Expr]:
        return linear_weights(t) if cubic_alpha is None else cubic_weights(t, cubic_alpha)

    def tap(number: int, step: int) -> Tap:
        source = mapped(below, lambda i: border(i + step, size))
        return Tap(source, mapped(fraction, lambda t: weights(t)[number]))

    steps = (0, 1) if cubic_alpha is None else (-1, 0, 1, 2)
    return [tap(number, step) for number, step in enumerate(steps)]


def blend(
    read: Callable[..., Expr],
    axes: Sequence[tuple[Sequence[Tap], Sequence[Expr]]],
    *,
    zeros: bool = False,
    exact: bool = False,
) -> Expr:
    """The weighted sum of `read(*indices)`, given each axis's taps and where to look them up.

    `zeros` says that an index may be -1, and `exact` that the sum will be cut to an integer.
    """
    if not axes:
        return kit.scalar(read())
    (taps, at), *inner = axes
    terms = []
    for tap in taps:
        source = kit.scalar(tap.source(*at))
        row = functools.partial(read, kit.maximum(source, 0) if zeros else source)
        term = blend(row, inner, zeros=zeros, exact=exact)
        if zeros:
            term = select(source >= 0, term, 0)
        if tap.weight is not None:
            term = multiply(term, arith.cast(tap.weight(*at), kit.dtype_of(term)))
            term = unfused(term) if exact else term
        terms.append(term)
    return functools.reduce(add, terms)


def blending_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def require_elements(sizes: Sequence[Extent], arg: int = 0) -> None:
    for size in sizes:
        require(size >= 1, f"cannot sample an axis of {size} elements", arg=arg)
