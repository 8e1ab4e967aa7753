"""FlowNet's correlation, which compares each patch of one map with nearby patches of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from relay2py.ir import FLOATS, TensorType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import Ints
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.nn import sums
from relay2py.ops.nn.pool import averaged
from relay2py.ops.nn.window import Slide, make_slides, padded, require_fit
from relay2py.ops.positions import require_rank, require_same_dtype, require_shape
from relay2py.ops.table import Fusion, define_op, require


def _slides(
    shape: Sequence[Extent], kernel_size: int, reach: int, stride: int, padding: Ints
) -> tuple[Slide, ...]:
    """The slides of a window that is large enough for a patch at every displacement."""
    return make_slides(shape[2:], [kernel_size + 2 * reach] * 2, (stride,), padding, (1,))


def correlation_type(
    data1: TensorType,
    data2: TensorType,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    padding: Ints = (0, 0),
    is_multiply: bool = True,
    layout: Literal["NCHW"] = "NCHW",
) -> TensorType:
    kit.require_dtype(data1, FLOATS, "a float tensor")
    require_rank(data1, [4], "data1", 0)
    require_shape(data2, data1.shape, "data2", 1)
    require_same_dtype(data1, data2, "data2", 1)
    odd = kernel_size > 0 and kernel_size % 2 == 1
    require(odd, f"kernel_size must be odd and positive, not {kernel_size}")
    require(max_displacement >= 0, f"max_displacement must not be negative: {max_displacement}")
    require(stride2 >= 1, f"stride2 must be at least 1, not {stride2}")
    slides = _slides(data1.shape, kernel_size, max_displacement, stride1, padding)
    require_fit(slides)
    side = 2 * (max_displacement // stride2) + 1
    return TensorType((data1.shape[0], side**2, *[slide.out for slide in slides]), data1.dtype)


def correlation_compute(out: TensorType, data1: Tensor, data2: Tensor, **attrs: Any) -> Tensor:
    size, reach, step = attrs["kernel_size"], attrs["max_displacement"], attrs["stride2"]
    shape, radius = kit.shape_of(data1), reach // step
    slides = _slides(shape, size, reach, attrs["stride1"], attrs["padding"])
    first, second = (padded(t, (2, 3), slides, kit.const(0, out.dtype)) for t in (data1, data2))

    def element(n: Expr, displacement: Expr, *places: Expr) -> Expr:
        moves = displacement // (2 * radius + 1), displacement % (2 * radius + 1)

        def term(channel: Expr, *taps: Expr) -> Expr:
            here = [s.offset(place, tap + reach) for s, place, tap in zip(slides, places, taps)]
            there = [i + (move - radius) * step for i, move in zip(here, moves)]
            a, b = sums.widened(first(n, channel, *here)), sums.widened(second(n, channel, *there))
            if attrs["is_multiply"]:
                return arith.multiply(a, b)
            return arith.absolute(arith.subtract(a, b))

        return sums.total([shape[1], size, size], term)

    totals = kit.compute(out.shape, element, "correlation")
    return averaged(totals, lambda *_: kit.maximum(shape[1] * size**2, 1), out.dtype)


define_op("nn.correlation", correlation_type, correlation_compute, fusion=Fusion.ANCHOR)
