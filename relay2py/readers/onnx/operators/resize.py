"""Resize and Upsample, an axis at a time. The usual forms for images are `image.resize2d`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from relay2py import ir
from relay2py.ir import Dim
from relay2py.readers.onnx import arrays, interpolation
from relay2py.readers.onnx.table import Node, converts, one_of
from relay2py.readers.onnx.writer import (
    Refusal,
    Tensor,
    is_static,
    need,
)

_RELAYS_OWN = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_CROP = "tf_crop_and_resize"
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: (x - 0.5).call("ceil"),
    "round_prefer_ceil": lambda x: (x + 0.5).call("floor"),
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
}


@dataclass(frozen=True)
class Axis:
    axis: int
    size: Dim
    target: Dim
    scale: Tensor  # A float32 scalar.
    is_exact: bool  # Whether the scale is `target / size`, and no fraction was cut off.
    region: tuple[Tensor, ...] = ()

    def positions(self, mode: str) -> Tensor:
        """Where each element of the result lies in the input. Ties depend on float32's rounding."""
        w = self.scale.writer
        x = arrays.iota(w, self.target, "float32")
        size, target = (w.scalar(n, "float32") for n in (self.size, self.target))
        gaps = (target - 1).call("maximum", 1)
        if mode == "asymmetric":
            return x / self.scale
        if mode == "align_corners":
            return x * (size - 1) / gaps
        if mode == _CROP:
            start, end = self.region
            spread = start * (size - 1) + x * (end - start) * (size - 1) / gaps
            return (target > 1).where(spread, (start + end) * 0.5 * (size - 1))
        if mode == "tf_half_pixel_for_nn":
            return (x + 0.5) / self.scale
        centres = (x + 0.5) / self.scale
        if mode == "half_pixel_symmetric":
            return size / 2 * (1 - target / (self.scale * size)) + centres - 0.5
        return (
            (target > 1).where(centres - 0.5, 0) if mode == "pytorch_half_pixel" else centres - 0.5
        )


@dataclass(frozen=True)
class Method:
    mode: str
    coordinates: str
    rounding: str  # Empty before opset 11: down when growing, and up when shrinking.
    cubic_a: float
    excludes_outside: int
    antialias: int

    def along(self, x: Tensor, axis: Axis) -> Tensor:
        positions = axis.positions(self.coordinates)
        if self.mode == "nearest":
            if self.rounding:
                nearest = _ROUNDINGS[self.rounding](positions)
            else:
                nearest = (axis.scale < 1).where(positions.call("ceil"), positions.call("floor"))
            return x.call("take", interpolation.whole(nearest), axis=axis.axis, mode="clip")
        places, weights = self._taps(positions, axis)
        weights = weights.cast(x.dtype).reshape(*weights.shape, *[1] * (x.rank - 1 - axis.axis))
        return arrays.total(
            x.call("take", places, axis=axis.axis, mode="clip") * weights, axis.axis + 1
        )

    def _taps(self, positions: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
        reach = 1 if self.mode == "linear" else 2
        if self.antialias:
            squeeze = axis.scale.call("minimum", 1)
            places, distance = interpolation.neighbours(
                positions, squeeze.writer.extent((reach / squeeze).call("ceil"))
            )
            distance *= squeeze
        else:
            places, distance = interpolation.neighbours(positions, reach)
        if self.mode == "linear":
            weights = interpolation.linear_weight(distance)
        else:
            weights = interpolation.cubic_weight(distance, self.cubic_a)
        if self.excludes_outside:
            weights = interpolation.inside(places, axis.size).where(weights, 0)
        if self.excludes_outside or self.antialias:
            weights /= arrays.total(weights, 1, keepdims=True)
        return places, weights

    def as_image(self, x: Tensor, axes: Sequence[Axis]) -> Tensor | None:
        """By Relay's operator, where that means the same."""
        if x.rank != 4 or not axes or not all(axis.axis > 1 and axis.is_exact for axis in axes):
            return None
        if self.mode == "nearest":
            repeats = all(
                axis.target // axis.size * axis.size == axis.target
                for axis in axes
                if axis.size != 0
            )
            fits = repeats and self.coordinates == "asymmetric" and self.rounding in ("", "floor")
            fits = fits and x.type.is_static and all(is_static(axis.target) for axis in axes)
        else:
            plain = not (self.antialias or self.excludes_outside) and x.dtype == "float32"
            fits = plain and self.mode == "linear" and self.coordinates in _RELAYS_OWN
        if not fits:
            return None
        targets = {axis.axis: axis.target for axis in axes}
        size = tuple(targets.get(axis, x.shape[axis]) for axis in (2, 3))
        attrs = {
            "method": "nearest_neighbor" if self.mode == "nearest" else self.mode,
            "coordinate_transformation_mode": self.coordinates,
            "rounding_method": "floor",
        }
        if is_static(*size):
            return x.call("image.resize2d", size=size, **attrs)
        w = x.writer
        region = w.constant([0] * 4, "float32")
        return w.shaped(
            (*x.shape[:2], *size), "dyn.image.resize2d", x, w.vector(size), region, **attrs
        )


def _by_scales(x: Tensor, chosen: Sequence[int], scales: Tensor) -> list[Axis]:
    w, axes = x.writer, []
    for position, axis in enumerate(chosen):
        size, scale = x.shape[axis], arrays.take(scales, position, 0).cast("float32")
        known = None if scale.data is None else float(scale.data)
        need(known is None or 0 < known < math.inf, f"a scale must be positive, not {known}")
        if known is not None and known.is_integer():
            axes.append(Axis(axis, size, size * int(known), scale, True))
        else:
            target = w.extent(scale * size)
            exact = known is not None and isinstance(size, int) and size * known == target
            axes.append(Axis(axis, size, target, scale, exact))
    return axes


def _by_sizes(x: Tensor, chosen: Sequence[int], sizes: Tensor, policy: str) -> list[Axis]:
    w = x.writer
    axes = [
        Axis(axis, x.shape[axis], target, w.scalar(target, "float32") / x.shape[axis], True)
        for axis, target in zip(chosen, w.dims(sizes, signed=False))
    ]
    if policy == "stretch":
        return axes
    op = "minimum" if policy == "not_larger" else "maximum"
    scale = functools.reduce(lambda a, b: a.call(op, b), [axis.scale for axis in axes])
    return [Axis(a.axis, a.size, w.extent(scale * a.size + 0.5), scale, False) for a in axes]


@converts("Resize", "Upsample")
def resize(
    node: Node,
    x: Tensor,
    *inputs: Tensor | None,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    extrapolation_value: float = 0.0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    scales: Sequence[float] = (),
) -> Tensor:
    coordinates = coordinate_transformation_mode
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of(
        "coordinate_transformation_mode",
        coordinates,
        *_RELAYS_OWN,
        _CROP,
        "half_pixel_symmetric",
        "tf_half_pixel_for_nn",
    )
    one_of("nearest_mode", nearest_mode or "floor", *_ROUNDINGS)
    one_of(
        "keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch", "not_larger", "not_smaller"
    )
    if node.version < 11:
        inputs = None, node.w.constant(scales, "float32") if scales else inputs[0]
    roi, factors, sizes = (
        v if v and v.size != 0 else None for v in (*inputs, None, None, None)[:3]
    )
    chosen, given = [x.axis(axis) for axis in axes or range(x.rank)], factors or sizes
    if given is None or (factors and sizes):
        raise Refusal("it must have either scales or sizes")
    need(given.rank == 1, "its scales or sizes must be a vector")
    given = given.reshape(len(chosen))
    resized = (
        _by_scales(x, chosen, given)
        if factors
        else _by_sizes(x, chosen, given, keep_aspect_ratio_policy)
    )
    if coordinates == _CROP:
        ends = (
            (roi or node.w.constant([0] * len(chosen) + [1] * len(chosen)))
            .cast("float32")
            .reshape(2, len(chosen))
        )
        regions = [arrays.take(ends, position, 1) for position in range(len(chosen))]
        resized = [
            replace(a, region=(arrays.take(r, 0, 0), arrays.take(r, 1, 0)))
            for a, r in zip(resized, regions)
        ]
    else:
        resized = [axis for axis in resized if not (axis.is_exact and axis.size == axis.target)]
    method = Method(mode, coordinates, nearest_mode, cubic_coeff_a, exclude_outside, antialias)
    return method.as_image(x, resized) or _by_axes(x, resized, method, extrapolation_value)


def _by_axes(x: Tensor, axes: Sequence[Axis], method: Method, fill: float) -> Tensor:
    is_whole = x.dtype not in ir.FLOATS and method.mode != "nearest"
    result = x.cast("float64") if is_whole else x.widened()
    for axis in reversed(axes):
        result = method.along(result, axis)
    for axis in axes if method.coordinates == _CROP else ():
        positions = arrays.along(axis.positions(_CROP), axis.axis, x.rank)
        result = ((positions < 0) | (positions > axis.size - 1)).where(fill, result)
    if is_whole:
        result = arrays.round_to_even(result).clamp(arrays.lowest(x.dtype), arrays.highest(x.dtype))
    return result.cast(x.dtype)
