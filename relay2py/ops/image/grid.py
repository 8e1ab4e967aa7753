"""Sampling at the points of a grid, whose coordinates run from -1 to 1, and making such a grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from relay2py.ir import FLOATS, TensorType
from relay2py.ops import arith, kit, maths
from relay2py.ops.arith import add, divide, multiply, select, subtract, unfused
from relay2py.ops.attributes import Ints
from relay2py.ops.image import sampling
from relay2py.ops.image.sampling import Tap, mapped, real
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import Layout, parse_layout, spatial_letters
from relay2py.ops.lazy import tirx
from relay2py.ops.nn import sums
from relay2py.ops.positions import require_rank, require_shape
from relay2py.ops.table import Fusion, define_op, require

_CUBIC_ALPHA = -0.75
_SPAN = 2.0 - 1e-7  # Relay's grid stops just short of 1.


def affine_grid_type(data: TensorType, *, target_shape: Ints) -> TensorType:
    kit.require_dtype(data, FLOATS, "a float tensor")
    require_rank(data, [3], "the matrices", 0)
    require_shape(data, (data.shape[0], 2, 3), "the matrices", 0)
    fits = len(target_shape) == 2 and min(target_shape) > 1
    require(fits, f"target_shape must be two extents above 1, not {list(target_shape)}")
    return TensorType((data.shape[0], 2, *target_shape), data.dtype)


def affine_grid_compute(out: TensorType, data: Tensor, *, target_shape: Ints) -> Tensor:
    def element(n: Expr, row: Expr, *places: Expr) -> Expr:
        y, x = (
            maths.multiply_add(real(place, arith.widened(out.dtype)), _SPAN / (extent - 1), -1.0)
            for place, extent in zip(places, target_shape)
        )
        by_x, by_y, shift = (sums.widened(data(n, row, column)) for column in range(3))
        return arith.cast(add(add(multiply(by_x, x), multiply(by_y, y)), shift), out.dtype)

    return kit.compute(out.shape, element, "affine_grid")


@dataclass(frozen=True)
class _GridAxis:
    size: Extent
    padding_mode: str
    align_corners: bool

    def position(self, coordinate: Expr) -> Expr:
        extent = real(self.size - int(self.align_corners), kit.dtype_of(coordinate))
        scaled = unfused(multiply(multiply(add(coordinate, 1.0), extent), 0.5))
        return scaled if self.align_corners else subtract(scaled, 0.5)

    def brought_inside(self, position: Expr) -> Expr:
        if self.padding_mode == "zeros":
            return position
        if self.padding_mode == "reflection":
            position = kit.let(position, self._reflected)
        return sampling.clipped(position, 0.0, real(self.size - 1, kit.dtype_of(position)))

    def _reflected(self, position: Expr) -> Expr:
        low = 0.0 if self.align_corners else -0.5
        span = real(kit.maximum(self.size - int(self.align_corners), 1), kit.dtype_of(position))
        period, distance = add(span, span), arith.absolute(subtract(position, low))
        phase = subtract(distance, multiply(maths.floor(divide(distance, period)), period))
        folded = kit.let(phase, lambda x: tirx.Min(x, subtract(period, x)))
        within = tirx.And(arith.greater_equal(position, low), arith.less_equal(distance, span))
        return select(within, position, add(folded, low))

    def taps(self, coordinates: Tensor, method: str) -> list[Tap]:
        position, size = mapped(coordinates, self.position), self.size
        if method == "bicubic":
            return self._cubic_taps(position)
        position = mapped(position, self.brought_inside)
        if method == "bilinear":
            return sampling.interpolating_taps(position, size, sampling.zero_outside)
        nearest = mapped(position, lambda x: sampling.to_index(tirx.nearbyint(x), size))
        return [Tap(mapped(nearest, lambda i: sampling.zero_outside(i, size)), None)]

    def _cubic_taps(self, position: Tensor) -> list[Tap]:
        """Here the padding mode applies to each tap, and not to the position."""

        def source(step: int) -> Tensor:
            whole = mapped(position, lambda x: self.brought_inside(add(maths.floor(x), step)))
            index = mapped(whole, lambda x: sampling.to_index(x, self.size))
            return mapped(index, lambda i: sampling.zero_outside(i, self.size))

        taps = sampling.interpolating_taps(position, self.size, sampling.zero_outside, _CUBIC_ALPHA)
        return [Tap(source(step), tap.weight) for step, tap in enumerate(taps, -1)]


def _grid_layout(rank: int, layout: str) -> Layout:
    require(rank in (4, 5), f"the grid must have 4 or 5 dimensions, not {rank}", arg=1)
    return parse_layout(layout, f"NC{spatial_letters(rank - 2)}")


def grid_sample_type(
    data: TensorType,
    grid: TensorType,
    *,
    method: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    layout: str = "NCHW",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> TensorType:
    kit.require_dtype(grid, FLOATS, "a float tensor", arg=1)
    axes = _grid_layout(grid.rank, layout)
    batch, channels, *sizes = axes.logical_shape(data.shape)
    sampling.require_elements(sizes)
    require_shape(grid, (batch, len(sizes), *grid.shape[2:]), "the grid", 1)
    return TensorType(axes.stored_shape((batch, channels, *grid.shape[2:])), data.dtype)


def grid_sample_compute(out: TensorType, data: Tensor, grid: Tensor, **attrs: Any) -> Tensor:
    layout, method = _grid_layout(grid.ndim, attrs["layout"]), attrs["method"]
    batch, _, *sizes = layout.logical_shape(kit.shape_of(data))
    wide = out.dtype if method == "nearest" else sampling.blending_dtype(out.dtype)

    def taps_on(axis: int) -> list[Tap]:
        def coordinate(n: Expr, *places: Expr) -> Expr:
            return sums.widened(grid(n, len(sizes) - 1 - axis, *places))  # It has x first.

        coordinates = kit.compute([batch, *kit.shape_of(grid)[2:]], coordinate)
        along = _GridAxis(sizes[axis], attrs["padding_mode"], attrs["align_corners"])
        return along.taps(coordinates, method)

    taps = [taps_on(axis) for axis in range(len(sizes))]

    def element(n: Expr, channel: Expr, *places: Expr) -> Expr:
        def read(*at: Expr) -> Expr:
            return arith.cast(layout.reader(data)(n, channel, *at), wide)

        value = sampling.blend(read, [(own, (n, *places)) for own in taps], zeros=True)
        return arith.cast(value, out.dtype)

    return layout.compute(layout.logical_shape(out.shape), element, "grid_sample")


define_op("image.affine_grid", affine_grid_type, affine_grid_compute, fusion=Fusion.ANCHOR)
define_op("image.grid_sample", grid_sample_type, grid_sample_compute, fusion=Fusion.ANCHOR)
