"""Deformable convolution, in which a second input moves each tap of each window."""

from __future__ import annotations

import math
from typing import Any

from relay2py.ir import FLOATS, TensorType
from relay2py.ops import arith, kit
from relay2py.ops.image import sampling
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.nn import sums
from relay2py.ops.nn.conv import Conv, conv_geometry, conv_type_rule, weight_type
from relay2py.ops.positions import require_same_dtype, require_shape
from relay2py.ops.signatures import with_attributes_of
from relay2py.ops.table import Fusion, define_op, require


def _offset_shape(conv: Conv, deformable_groups: int) -> tuple[Extent, ...]:
    """The channels hold a (y, x) pair for each tap of each deformable group."""
    require(deformable_groups >= 1, f"deformable_groups must be positive, not {deformable_groups}")
    channels = 2 * deformable_groups * math.prod(conv.taps)
    return conv.data_layout.stored_shape((conv.batch, channels, *conv.logical_out[2:]))


@with_attributes_of(conv_type_rule(2), before="groups")
def deformable_type(
    data: TensorType,
    offset: TensorType,
    weight: TensorType,
    *,
    deformable_groups: int = 1,
    **attrs: Any,
) -> TensorType:
    kit.require_dtype(data, FLOATS, "a float tensor")
    conv = conv_geometry(2, data.shape, weight.shape, weight_arg=2, **attrs)
    sampling.require_elements([slide.size for slide in conv.slides])
    require_shape(offset, _offset_shape(conv, deformable_groups), "the offsets", 1)
    require_same_dtype(data, offset, "the offsets", 1)
    message = f"{conv.in_channels} channels do not divide into {deformable_groups} groups"
    require(kit.equal(conv.in_channels % deformable_groups, 0), message, arg=0)
    return TensorType(conv.out_shape, sums.result_dtype(data, attrs["out_dtype"]))


def deformable_args(
    data: TensorType | None, offset: TensorType | None, weight: TensorType | None, **attrs: Any
) -> tuple[TensorType | None, ...]:
    weight = weight or weight_type(2, data, attrs)
    if offset is None and data is not None and weight is not None:
        conv = conv_geometry(2, data.shape, weight.shape, weight_arg=2, **attrs)
        offset = TensorType(_offset_shape(conv, attrs["deformable_groups"]), data.dtype)
    return data, offset, weight


def _windows(conv: Conv, data: Tensor, offset: Tensor, groups: int) -> Tensor:
    """What each tap reads, by (n, channel, tap y, tap x, y, x)."""
    rest = (*conv.taps, *conv.logical_out[2:])

    def positions_on(axis: int) -> Tensor:
        def position(n: Expr, group: Expr, *at: Expr) -> Expr:
            tap = (group * conv.taps[0] + at[0]) * conv.taps[1] + at[1]
            shift = sums.widened(conv.data_layout.reader(offset)(n, 2 * tap + axis, *at[2:]))
            start = conv.slides[axis].source(at[2 + axis], at[axis])
            return arith.add(sampling.real(start, kit.dtype_of(shift)), shift)

        return kit.compute((conv.batch, groups, *rest), position, "position")

    positions = [positions_on(axis) for axis in (0, 1)]
    taps = [
        sampling.interpolating_taps(position, slide.size, sampling.zero_outside)
        for position, slide in zip(positions, conv.slides)
    ]

    def element(n: Expr, channel: Expr, *at: Expr) -> Expr:
        def read(y: Expr, x: Expr) -> Expr:
            return sums.widened(conv.data_layout.reader(data)(n, channel, y, x))

        where = (n, channel // kit.maximum(conv.in_channels // groups, 1), *at)
        value = sampling.blend(read, [(own, where) for own in taps], zeros=True)
        # Relay fades to zero past the last element, but drops to it at once before the first.
        early = tirx.any(*[arith.less(position(*where), 0) for position in positions])
        return arith.select(early, 0, value)

    return kit.compute((conv.batch, conv.in_channels, *rest), element, "windows")


def deformable_compute(
    out: TensorType, data: Tensor, offset: Tensor, weight: Tensor, **attrs: Any
) -> Tensor:
    conv = conv_geometry(2, kit.shape_of(data), kit.shape_of(weight), **attrs)
    windows = _windows(conv, data, offset, attrs["deformable_groups"])

    def element(n: Expr, out_channel: Expr, *places: Expr) -> Expr:
        def term(channel: Expr, *taps: Expr) -> Expr:
            value = windows(n, conv.in_channel(out_channel, channel), *taps, *places)
            factor = weight(*conv.weight_index(out_channel, channel, *taps))
            return sums.product(value, factor, out.dtype)

        return sums.total([conv.in_per_group, *conv.taps], term)

    return sums.narrowed(conv.out_layout.compute(conv.logical_out, element, "conv"), out.dtype)


define_op(
    "nn.deformable_conv2d",
    deformable_type,
    deformable_compute,
    fusion=Fusion.ANCHOR,
    infer_args=deformable_args,
)
