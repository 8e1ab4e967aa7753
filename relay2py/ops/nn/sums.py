"""Sums of products, and the type that they are carried in."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from relay2py.ir import TensorType
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import replaced
from relay2py.ops.table import require


def widened(value: Expr) -> Expr:
    """Narrow floats are summed in float32. Integers stay as they are, and wrap."""
    return arith.cast(value, arith.widened(kit.dtype_of(value)))


def narrowed(tensor: Tensor, dtype: str) -> Tensor:
    if str(tensor.dtype) == dtype:
        return tensor
    return kit.compute(tensor.shape, lambda *at: arith.cast(tensor(*at), dtype), "narrowed")


def total(extents: Sequence[Extent], term: Callable[..., Expr]) -> Expr:
    """The sum of `term` at every index of `extents`. It must be the whole body of a compute."""
    axes = [kit.reduce_axis(extent) for extent in extents] or [kit.reduce_axis(1)]
    return arith.sum_over(term(*[axis.var for axis in axes[: len(extents)]]), axes)


def greatest(extents: Sequence[Extent], term: Callable[..., Expr]) -> Expr:
    """As `total`, for the maximum."""
    axes = [kit.reduce_axis(extent) for extent in extents]
    return arith.max_over(term(*[axis.var for axis in axes]), axes)


def per_row(
    shape: Sequence[Extent], axes: Sequence[int], value: Callable[..., Expr]
) -> Callable[..., Expr]:
    """`value`, which does not vary along `axes`, computed once for all indices along them."""
    rows = kit.compute(replaced(shape, axes, [1] * len(axes)), value, "row")
    return lambda *at: rows(*replaced(at, axes, [kit.index(0)] * len(axes)))


def reduced(
    reduce: Callable[..., Expr],
    shape: Sequence[Extent],
    axes: Sequence[int],
    element: Callable[..., Expr],
) -> Callable[..., Expr]:
    """The `total` or `greatest` of `element` over `axes`, as a function of a whole index."""

    def row(*at: Expr) -> Expr:
        return reduce([shape[axis] for axis in axes], lambda *k: element(*replaced(at, axes, k)))

    return per_row(shape, axes, row)


def product(a: Expr, b: Expr, dtype: str) -> Expr:
    """One term of a sum whose result is a `dtype`."""
    wide = arith.widened(dtype)
    return arith.multiply(arith.cast(a, wide), arith.cast(b, wide))


def result_dtype(data: TensorType, out_dtype: str) -> str:
    dtype = out_dtype or data.dtype
    require(dtype != "bool", "cannot sum products in bool", hint='pass out_dtype="int32"')
    return dtype
