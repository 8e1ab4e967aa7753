"""Upsampling, which is resizing by a factor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from relay2py.ir import Atom, Dim, TensorType
from relay2py.ops import kit
from relay2py.ops.image.resize import NEAREST, Coordinates
from relay2py.ops.layouts import spatial_axes
from relay2py.ops.signatures import with_attributes_of
from relay2py.ops.table import Builder, Operand, define_macro, require


def _times_number(size: Dim, scale: float) -> Dim:
    """The nearest integer to the product, and at a tie the even one."""
    require(math.isfinite(scale) and scale > 0, f"a scale must be positive, not {scale}")
    if isinstance(size, int):
        return round(size * scale)
    top, bottom = Fraction(scale).limit_denominator(2**24).as_integer_ratio()
    doubled = 2 * top * size + bottom
    up = doubled // (2 * bottom)
    return up if bottom % 2 else up - kit.equal(doubled % (2 * bottom), 0) * (up % 2)


def _times_tensor(builder: Builder, size: Dim, scale: Operand) -> Dim:
    """The nearest integer to the product, and at a tie the greater, as Relay's VM had it."""
    require(scale.type.shape in ((), (1,)), f"a scale must be one number, not {scale.type}")
    dtype = "float64" if scale.type.dtype == "float64" else "float32"
    extent = builder.pack([size], TensorType((1,), "int64"))
    factors = [builder.call("cast", factor, dtype=dtype) for factor in (extent, scale)]
    rounded = builder.call("round", builder.call("multiply", *factors))
    return builder.extents(builder.call("cast", rounded, dtype="int64"))[0]


def _upsample(
    builder: Builder, data: Operand, scales: Sequence[Any], layout: str, method: str, mode: str
) -> Atom:
    sizes = [data.type.shape[axis] for axis in spatial_axes(layout, len(scales), data.type.shape)]
    return builder.call(
        f"image.resize{len(scales)}d",
        data,
        size=tuple(
            _times_number(size, by) if isinstance(by, float) else _times_tensor(builder, size, by)
            for size, by in zip(sizes, scales)
        ),
        layout=layout,
        method=method.removeprefix("bi").removeprefix("tri"),
        coordinate_transformation_mode=mode,
        rounding_method="",
    )


def _corners(align_corners: bool) -> str:
    return "align_corners" if align_corners else "asymmetric"


def upsampling_expand(
    builder: Builder,
    data: Operand,
    *,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCHW",
    method: str = NEAREST,
    align_corners: bool = False,
) -> Atom:
    return _upsample(builder, data, (scale_h, scale_w), layout, method, _corners(align_corners))


def upsampling3d_expand(
    builder: Builder,
    data: Operand,
    *,
    scale_d: float = 1.0,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCDHW",
    method: str = NEAREST,
    coordinate_transformation_mode: Coordinates = "half_pixel",
) -> Atom:
    scales = (scale_d, scale_h, scale_w)
    return _upsample(builder, data, scales, layout, method, coordinate_transformation_mode)


@with_attributes_of(upsampling_expand)
def dyn_upsampling_expand(
    builder: Builder, data: Operand, by_h: Operand, by_w: Operand, **attrs: Any
) -> Atom:
    mode = _corners(attrs["align_corners"])
    return _upsample(builder, data, (by_h, by_w), attrs["layout"], attrs["method"], mode)


@with_attributes_of(upsampling3d_expand)
def dyn_upsampling3d_expand(
    builder: Builder, data: Operand, by_d: Operand, by_h: Operand, by_w: Operand, **attrs: Any
) -> Atom:
    mode = attrs["coordinate_transformation_mode"]
    return _upsample(builder, data, (by_d, by_h, by_w), attrs["layout"], attrs["method"], mode)


define_macro("nn.upsampling", upsampling_expand)
define_macro("nn.upsampling3d", upsampling3d_expand)
define_macro("dyn.nn.upsampling", dyn_upsampling_expand)
define_macro("dyn.nn.upsampling3d", dyn_upsampling3d_expand)
