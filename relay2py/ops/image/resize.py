"""Resizing in one to three dimensions, and cropping boxes to a common size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from relay2py.ir import FLOATS, INTEGERS, Atom, TensorType
from relay2py.ops import arith, channels, kit, maths
from relay2py.ops.arith import add, divide, multiply, select, subtract, unfused
from relay2py.ops.attributes import Dims, DType, Floats, Ints
from relay2py.ops.image import sampling
from relay2py.ops.image.sampling import Tap, mapped, real
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import parse_layout, replaced, spatial_axes, spatial_letters
from relay2py.ops.lazy import tirx
from relay2py.ops.nn.window import per_axis
from relay2py.ops.positions import (
    clamp,
    fault_outside,
    require_extents,
    require_rank,
    require_shape,
)
from relay2py.ops.signatures import with_attributes_of
from relay2py.ops.table import Builder, Fusion, Operand, Rule, define_macro, define_op, require

Coordinates: TypeAlias = Literal[
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal[
    "", "round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
]

NEAREST = "nearest_neighbor"
CROP = "tf_crop_and_resize"
_SLACK = 1e-5  # Relay's allowance for a position that rounding has moved off a whole number.
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round": maths.round_half_away,
    "round_prefer_floor": lambda x: maths.ceil(subtract(x, 0.5)),
    "round_prefer_ceil": lambda x: maths.floor(add(x, 0.5)),
    "floor": lambda x: maths.floor(add(x, _SLACK)),
    "ceil": lambda x: maths.ceil(subtract(x, _SLACK)),
}


def source_position(
    place: Expr, size: Extent, target: Expr, mode: str, roi: Sequence[Expr]
) -> Expr:
    """Where an output element lies in the input: in float32, as ties depend on the rounding."""
    x, scale, last = real(place), divide(real(size), target), real(size - 1)
    several = arith.greater(target, 1)
    gaps = select(several, subtract(target, 1), 1)
    if mode == "asymmetric":
        return unfused(multiply(scale, x))
    if mode == "align_corners":
        return unfused(multiply(divide(last, gaps), x))
    if mode == CROP:
        start, end = roi
        along = divide(multiply(multiply(x, subtract(end, start)), last), gaps)
        middle = multiply(multiply(0.5, add(start, end)), last)
        return select(several, add(unfused(multiply(start, last)), along), middle)
    centre = unfused(multiply(add(x, 0.5), scale))
    if mode == "tf_half_pixel_for_nn":
        return centre
    return select(several, subtract(centre, 0.5), 0) if "pytorch" in mode else subtract(centre, 0.5)


@dataclass(frozen=True)
class Method:
    """How positions become taps."""

    name: str
    rounding: str = "round"
    cubic_alpha: float = -0.5
    cubic_exclude: bool = False

    def taps(self, position: Tensor, size: Extent) -> list[Tap]:
        if self.name == NEAREST:
            whole = mapped(
                position, lambda x: sampling.to_index(_ROUNDINGS[self.rounding](x), size)
            )
            return [Tap(mapped(whole, lambda i: clamp(i, size)), None)]
        alpha = self.cubic_alpha if self.name == "cubic" else None
        if alpha is None or not self.cubic_exclude:
            return sampling.interpolating_taps(position, size, clamp, alpha)
        return _renormalised(
            sampling.interpolating_taps(position, size, sampling.zero_outside, alpha)
        )


def _renormalised(taps: Sequence[Tap]) -> list[Tap]:
    """Share the weight of the taps that are outside the axis among the others."""
    shape = taps[0].source.shape

    def kept(tap: Any, *at: Expr) -> Expr:
        return select(tap.source(*at) >= 0, tap.weight(*at), 0)

    def share(tap: Tap, *at: Expr) -> Expr:
        return divide(kept(tap, *at), functools.reduce(add, [kept(each, *at) for each in taps]))

    return [
        Tap(
            mapped(tap.source, lambda i: kit.maximum(i, 0)),
            kit.compute(shape, functools.partial(share, tap), "table"),
        )
        for tap in taps
    ]


def _extrapolated(value: Expr, fill: float, positions: Sequence[tuple[Expr, Extent]]) -> Expr:
    outside = [tirx.Or(arith.less(x, 0), arith.greater(x, real(size - 1))) for x, size in positions]
    filler = arith.cast(arith.number(fill, "float32"), kit.dtype_of(value))
    return select(tirx.any(*outside), filler, value)


def _whole_factor(size: Extent, target: Extent) -> int:
    """How many times each element repeats, where Relay copies and ignores the rounding method."""
    if not isinstance(size, int) or not isinstance(target, int) or target % size:
        return 0
    return target // size if target // size * (size + 1) * _SLACK <= 1 else 0


def _along(data: Tensor, axis: int, taps: Sequence[Tap], *, exact: bool) -> Tensor:
    def element(*at: Expr) -> Expr:
        def read(i: Expr) -> Expr:
            return data(*replaced(at, [axis], [i]))

        return sampling.blend(read, [(taps, [at[axis]])], exact=exact)

    return kit.compute(replaced(data.shape, [axis], taps[0].source.shape), element, "resize")


def resize(
    out: TensorType,
    data: Tensor,
    targets: Sequence[Expr],
    roi: Sequence[Expr],
    attrs: dict[str, Any],
) -> Tensor:
    """One axis at a time, the last first, which costs fewer taps than all of them together.

    `targets` are the extents that set the scales: integers, or float32s that may have a fraction.
    """
    rank = len(targets)
    mode, shape = attrs["coordinate_transformation_mode"], kit.shape_of(data)
    rounding = attrs["rounding_method"] or ("round" if mode == "align_corners" else "floor")
    method = Method(attrs["method"].lower(), rounding, attrs["cubic_alpha"], attrs["cubic_exclude"])
    axes = spatial_axes(attrs["layout"], rank, shape)
    # In three dimensions Relay reads the region as (W, H, D), and does not extrapolate in depth.
    regions = [roi[i::rank] for i in range(rank)][:: -1 if rank == 3 else 1]

    def positions_on(axis: int, target: Expr, region: Sequence[Expr]) -> Tensor:
        extent = arith.cast(kit.index(target) if isinstance(target, int) else target, "float32")
        return kit.compute(
            [out.shape[axis]], lambda i: source_position(i, shape[axis], extent, mode, region)
        )

    positions = dict(zip(axes, map(positions_on, axes, targets, regions)))
    result = data
    if method.name != NEAREST:
        result = mapped(data, lambda x: arith.cast(x, sampling.blending_dtype(str(data.dtype))))
    for axis, target in reversed(list(zip(axes, targets))):
        taps = method.taps(positions[axis], shape[axis])
        repeats = (rank, method.name, mode) == (2, NEAREST, "asymmetric")
        if repeats and (factor := _whole_factor(shape[axis], target)):
            taps = [Tap(kit.compute([out.shape[axis]], lambda i, by=factor: i // by), None)]
        result = _along(result, axis, taps, exact=out.dtype not in FLOATS)

    def element(*at: Expr) -> Expr:
        value = arith.cast(result(*at), out.dtype)
        if mode != CROP:
            return value
        edges = [(positions[axis](at[axis]), shape[axis]) for axis in axes[-2:]]
        return _extrapolated(value, attrs["extrapolation_value"], edges)

    return kit.compute(out.shape, element, "resized")


def _require_method(method: str, *allowed: str) -> None:
    require(
        method.lower() in allowed, f'method must be one of {", ".join(allowed)}, not "{method}"'
    )


def resize_type_rule(rank: int) -> Rule:
    plain = f"NC{spatial_letters(rank)}"

    def resize_type(
        data: TensorType,
        *,
        size: Dims | None = None,
        roi: Floats | None = None,
        layout: str = plain,
        method: str = "linear",
        coordinate_transformation_mode: Coordinates = "half_pixel",
        rounding_method: Rounding = "round",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: DType = "",
    ) -> TensorType:
        _require_method(method, NEAREST, "linear", "cubic")
        axes, size = spatial_axes(layout, rank, data.shape), size or ()
        parse_layout(layout).logical_shape(data.shape)
        sampling.require_elements([data.shape[axis] for axis in axes])
        require(len(size) in (1, rank), f"size must have {rank} values, not {list(size)}")
        require_extents(size, "size")
        require(not roi or len(roi) == 2 * rank, f"roi must have {2 * rank} values, not {roi}")
        shape = replaced(data.shape, axes, size * (rank // len(size)))
        return TensorType(shape, out_dtype or data.dtype)

    return resize_type


def _define_resize(rank: int) -> None:
    def resize_compute(out: TensorType, data: Tensor, **attrs: Any) -> Tensor:
        roi = [arith.number(edge, "float32") for edge in attrs["roi"] or (0,) * 2 * rank]
        targets = [out.shape[axis] for axis in spatial_axes(attrs["layout"], rank, out.shape)]
        return resize(out, data, targets, roi, attrs)

    define_op(
        f"image.resize{rank}d",
        resize_type_rule(rank),
        resize_compute,
        fusion=Fusion.ANCHOR,
        layout=channels.by_layout,
    )


resize2d_type = resize_type_rule(2)


@with_attributes_of(resize2d_type)
def dyn_resize_expand(
    builder: Builder, data: Operand, sizes: Operand, region: Operand, **attrs: Any
) -> Atom:
    require_shape(sizes.type, [2], "size", 1)
    whole = sizes.type.dtype in INTEGERS
    extents = builder.extents(sizes if whole else builder.call("cast", sizes, dtype="int64"))
    attrs |= {"size": extents, "roi": None}
    mode, floors = (
        attrs["coordinate_transformation_mode"],
        attrs["rounding_method"] in ("", "floor"),
    )
    # Only the static operator ignores the rounding method for a whole factor.
    if whole and mode != CROP and (mode != "asymmetric" or floors):
        return builder.call("image.resize2d", data, **attrs)
    return builder.call("r2p.resize2d", data, sizes, region, **attrs)


@with_attributes_of(resize2d_type)
def resize_by_tensors_type(
    data: TensorType, sizes: TensorType, region: TensorType, **attrs: Any
) -> TensorType:
    """dyn.image.resize2d, once `size` has the result's extents."""
    require_shape(sizes, [2], "size", 1)
    if attrs["coordinate_transformation_mode"] == CROP:
        require_shape(region, [4], "roi", 2)
    return resize2d_type(data, **attrs)


def resize_by_tensors_compute(
    out: TensorType, data: Tensor, sizes: Tensor, region: Tensor, **attrs: Any
) -> Tensor:
    edges = 4 if attrs["coordinate_transformation_mode"] == CROP else 0
    roi = [arith.cast(region(i), "float32") for i in range(edges)]
    return resize(out, data, [arith.cast(sizes(i), "float32") for i in range(2)], roi, attrs)


def crop_and_resize_type(
    data: TensorType,
    boxes: TensorType,
    box_indices: TensorType,
    *,
    crop_size: Ints,
    layout: str = "NCHW",
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    out_dtype: DType = "",
) -> TensorType:
    _require_method(method, NEAREST, "bilinear", "linear", "cubic")
    axes = parse_layout(layout, "NCHW")
    batch, channels, *sizes = axes.logical_shape(data.shape)
    sampling.require_elements([batch, *sizes])
    spatial_axes(layout, 2, data.shape)
    kit.require_dtype(box_indices, INTEGERS, "an integer tensor", arg=2)
    require_rank(box_indices, [1], "box_indices", 2)
    require_shape(boxes, (*box_indices.shape, 4), "boxes", 1)
    logical = (boxes.shape[0], channels, *per_axis(crop_size, 2, "crop_size"))
    return TensorType(axes.stored_shape(logical), out_dtype or data.dtype)


def crop_and_resize_compute(
    out: TensorType,
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    *,
    faults: kit.Faults,
    **attrs: Any,
) -> Tensor:
    layout, method = parse_layout(attrs["layout"], "NCHW"), Method(attrs["method"].lower())
    batch, _, *sizes = layout.logical_shape(kit.shape_of(data))
    count, _, *targets = logical = layout.logical_shape(out.shape)
    wide = str(data.dtype) if method.name == NEAREST else sampling.blending_dtype(str(data.dtype))
    fault_outside(faults, [count], lambda box: [box_indices(box)], [batch])

    def position(axis: int, box: Expr, place: Expr) -> Expr:
        start, end = (arith.cast(boxes(box, i), "float32") for i in (axis, axis + 2))
        last, gaps = real(sizes[axis] - 1), targets[axis] - 1
        if gaps == 0:
            return source_position(place, sizes[axis], real(1), CROP, (start, end))
        step = divide(multiply(last, subtract(end, start)), real(gaps))
        return add(unfused(multiply(start, last)), unfused(multiply(step, real(place))))

    positions = [kit.compute([count, targets[i]], functools.partial(position, i)) for i in (0, 1)]
    taps = list(map(method.taps, positions, sizes))

    def element(box: Expr, channel: Expr, *places: Expr) -> Expr:
        def read(y: Expr, x: Expr) -> Expr:
            image = clamp(kit.index(box_indices(box)), batch)
            return arith.cast(layout.reader(data)(image, channel, y, x), wide)

        lookups = [(own, (box, place)) for own, place in zip(taps, places)]
        value = arith.cast(sampling.blend(read, lookups, exact=out.dtype not in FLOATS), out.dtype)
        edges = [(positions[i](box, places[i]), sizes[i]) for i in (0, 1)]
        return _extrapolated(value, attrs["extrapolation_value"], edges)

    return layout.compute(logical, element, "crop_and_resize")


for _rank in (1, 2, 3):
    _define_resize(_rank)
define_macro("dyn.image.resize2d", dyn_resize_expand)
define_op("r2p.resize2d", resize_by_tensors_type, resize_by_tensors_compute, fusion=Fusion.ANCHOR)
define_op(
    "image.crop_and_resize", crop_and_resize_type, crop_and_resize_compute, fusion=Fusion.ANCHOR
)
