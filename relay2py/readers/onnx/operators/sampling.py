"""Sampling images at given points, and choosing among boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from relay2py import ir
from relay2py.ir import Dim, dims
from relay2py.readers.onnx import arrays, interpolation
from relay2py.readers.onnx.table import Node, converts, one_of
from relay2py.readers.onnx.windows import Ints, window_of
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)

_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # Their names before opset 20.


def _reflected(places: Tensor, size: Dim, align_corners: int) -> Tensor:
    period = dims.maximum(2 * size - 2, 1) if align_corners else 2 * size
    phase = places.call("floor_mod", period)
    return phase.call("minimum", places.writer.scalar(period - (not align_corners)) - phase)


def _blended(images: Tensor, taps: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """From (batch, channels, *sizes) and taps of (batch, *points) to (batch, channels, *points)."""
    places, weights = interpolation.combined(taps, images.shape[2:])
    values = arrays.flatten(images, 1, 2).call("take", places, axis=2, batch_dims=1)
    weights = arrays.unsqueeze(weights.cast(images.dtype), 1)
    return arrays.total(weights.equals(0).where(0, values * weights), -1)


@converts("GridSample", limits="The data is of floats.")
def grid_sample(
    node: Node, x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    mode, sizes = _GRID_MODES.get(mode, mode), x.shape[2:]
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    need(x.dtype in ir.FLOATS, "its data must be floats")
    need(
        sizes and grid.rank == x.rank and grid.shape[-1] == len(sizes),
        "its grid does not fit its data",
    )
    taps = []
    for axis, size in enumerate(sizes):
        unit = arrays.take(grid.widened(), len(sizes) - 1 - axis, -1) + 1
        positions = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if mode == "nearest":
            places = arrays.unsqueeze(interpolation.whole(arrays.round_to_even(positions)), -1)
            weights = arrays.full(node.w, places.shape, 1, positions.dtype)
        elif mode == "linear":
            places, distance = interpolation.neighbours(positions, 1)
            weights = interpolation.linear_weight(distance)
        else:
            places, distance = interpolation.neighbours(positions, 2)
            weights = interpolation.cubic_weight(distance, -0.75)
        if padding_mode == "zeros":
            weights = interpolation.inside(places, size).where(weights, 0)
        taps.append(
            (
                _reflected(places, size, align_corners) if padding_mode == "reflection" else places,
                weights,
            )
        )
    return _blended(x.widened(), taps).cast(x.dtype)


@converts("DeformConv")
def deform_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    need(
        x.rank == weight.rank and min(group, offset_group) > 0,
        "its weight or its groups do not fit its data",
    )
    window = window_of(x.shape[2:], kernel_shape or weight.shape[2:], strides, dilations, pads)
    (batch, channels), counts, rank = x.shape[:2], window.counts(), window.rank
    images, count = batch * offset_group, math.prod(window.kernel)
    shifts, taps = offset.widened().reshape(images, *window.kernel, rank, *counts), []
    for axis, size in enumerate(window.sizes):
        shape: list[Dim] = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = window.kernel[axis], counts[axis]
        regular = window.places(node.w, axis, counts[axis]).transpose(1, 0).reshape(*shape)
        places, distance = interpolation.neighbours(
            arrays.take(shifts, axis, rank + 1) + regular.cast(shifts.dtype), 1
        )
        taps.append(
            (
                places,
                interpolation.inside(places, size).where(interpolation.linear_weight(distance), 0),
            )
        )
    patches = _blended(x.reshape(images, channels // offset_group, *window.sizes), taps)
    patches = patches * mask.reshape(images, 1, *window.kernel, *counts) if mask else patches
    depth = channels // group * count
    filters = weight.reshape(group, weight.shape[0] // group, depth)
    result = arrays.matmul(filters, patches.reshape(batch, group, depth, math.prod(counts)))
    result = result.reshape(batch, weight.shape[0], *counts)
    return result + arrays.along(bias, 1, x.rank) if bias else result


def _bin_taps(
    start: Tensor, length: Tensor, bins: int, size: Dim, ratio: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: places and weights as (regions, bins, taps), and each region's samples."""
    w, step = start.writer, length / bins
    samples = arrays.full(w, step.shape, ratio, step.dtype) if ratio > 0 else step.call("ceil")
    most = ratio if ratio > 0 else w.extent(arrays.pad(samples, [(0, 1)], 1).call("max"))
    start, step, own = (arrays.along(v, 0, 3) for v in (start, step, samples))
    numbers, firsts = (
        arrays.iota(w, most, step.dtype),
        arrays.iota(w, bins, step.dtype).reshape(1, bins, 1),
    )
    positions = start + firsts * step + (numbers + 0.5) * step / own
    counted = (numbers < own) & (positions >= -1) & (positions <= size)
    places, distance = interpolation.neighbours(positions.clamp(0, size - 1), 1)
    weights = arrays.unsqueeze(counted, -1).where(interpolation.linear_weight(distance), 0)
    weights = arrays.unsqueeze(numbers < own, -1).where(
        weights, -1
    )  # Marks another region's samples.
    return arrays.flatten(places, 1, 2), arrays.flatten(weights, 1, 2), samples


@converts("RoiAlign")
def roi_align(
    node: Node,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    one_of("mode", mode, "avg", "max")
    one_of(
        "coordinate_transformation_mode",
        coordinate_transformation_mode,
        "half_pixel",
        "output_half_pixel",
    )
    need(x.rank == 4 and rois.rank == 2, "it needs images of 4 axes and a matrix of regions")
    is_shifted = coordinate_transformation_mode == "half_pixel"
    corners = rois.widened() * spatial_scale - 0.5 * is_shifted
    taps, used, samples = [], node.w.constant(True), node.w.constant(1, corners.dtype)
    for axis, bins in ((2, output_height), (3, output_width)):
        start, end = (arrays.take(corners, column - axis, 1) for column in (3, 5))
        length = end - start if is_shifted else (end - start).call("maximum", 1)
        places, weights, own = _bin_taps(start, length, bins, x.shape[axis], sampling_ratio)
        places, weights = (arrays.unsqueeze(v, 4 - axis) for v in (places, weights))
        taps.append((places, weights.call("maximum", 0)))
        used = arrays.unsqueeze(weights >= 0, -1 if axis == 2 else -2) & used
        samples *= own
    places, weights = interpolation.combined(taps, x.shape[2:])
    places += arrays.along(images.cast("int64"), 0, 4) * (x.shape[2] * x.shape[3])
    pixels = arrays.flatten(x.widened().transpose(0, 2, 3, 1), 3)
    values = arrays.take(pixels, places, 0) * arrays.unsqueeze(weights, -1)
    if mode == "avg":
        pooled = arrays.total(values, 3) / arrays.along(samples.call("maximum", 1), 0, 4)
    else:  # Of the weighted corners, as the specification's reference has it.
        greatest = used.reshape(*weights.shape, 1).where(values, -math.inf).call("max", axis=(3,))
        pooled = arrays.along(samples > 0, 0, 4).where(greatest, 0)
    return pooled.transpose(0, 3, 1, 2).cast(x.dtype)


@converts("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    """Relay's wants positive scores, suppresses at the threshold, and has no limit of 0."""
    w = node.w
    need(boxes.rank == scores.rank == 3, "its boxes and scores must have 3 axes")
    if center_point_box:
        centres, halves = arrays.narrow(boxes, 2, 0, 2), arrays.narrow(boxes, 2, 2, 2) / 2
        boxes = arrays.concatenate([centres - halves, centres + halves], 2)
    order = scores.call("argsort", axis=2, is_ascend=False, dtype="int64")
    merits = (w.scalar(scores.shape[2]) - order.call("argsort", axis=2, dtype="int64")).cast(
        "float32"
    )
    limit = most.reshape() if most else w.scalar(0)
    eligible = (limit > 0) & (scores > least.reshape()) if least else limit > 0
    bits = (overlap.reshape() if overlap else w.scalar(0, "float32")).call(
        "reinterpret", dtype="int32"
    )
    just_above = (bits + 1).call("reinterpret", dtype="float32").call("maximum", 1e-30)
    chosen, count = w.call_many(
        "vision.all_class_non_max_suppression",
        boxes,
        eligible.where(merits, 0),
        limit,
        just_above,
        w.scalar(0, "float32"),
    )
    return arrays.narrow(chosen, 0, 0, w.extent(count))
