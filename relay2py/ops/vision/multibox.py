"""SSD's anchors, and the decoding of predictions against them."""

from __future__ import annotations

import math
from typing import Any

from relay2py.ir import DTYPES, FLOATS, TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import Floats
from relay2py.ops.kit import Expr, Tensor, index
from relay2py.ops.lazy import tirx
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.table import define_op, require
from relay2py.ops.vision import boxes
from relay2py.ops.vision.boxes import Box, require_axes


def _around(centre: list[Expr], half: list[Expr], clip: bool) -> Box:
    box = [centre[0] - half[0], centre[1] - half[1], centre[0] + half[0], centre[1] + half[1]]
    return [arith.maximum(arith.minimum(edge, 1.0), 0.0) for edge in box] if clip else box


def prior_type(
    data: TensorType,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
    clip: bool = False,
) -> TensorType:
    require_axes(data, 0, DTYPES, batch=None, channels=None, height=None, width=None)
    require(len(sizes) > 0 and len(ratios) > 0, "sizes and ratios must each have a value")
    require(all(ratio > 0 for ratio in ratios[1:]), f"ratios={ratios} must be greater than zero")
    require(len(steps) == len(offsets) == 2, "steps and offsets must each have two values")
    count = data.shape[2] * data.shape[3] * (len(sizes) + len(ratios) - 1)
    return TensorType((1, count, 4), data.dtype if data.dtype in FLOATS else "float32")


def prior_compute(
    out: TensorType,
    data: Tensor,
    *,
    sizes: Floats,
    ratios: Floats,
    steps: Floats,
    offsets: Floats,
    clip: bool,
) -> Tensor:
    grid = kit.shape_of(data)[2:]
    # Every size is square; the first one also takes each ratio but the first.
    shapes = [(size, 1.0) for size in sizes] + [(sizes[0], math.sqrt(r)) for r in ratios[1:]]

    def write(loops: Loops, anchors: Buffer) -> None:
        height, width = extents = [arith.cast(index(extent), "float32") for extent in grid]
        pitch = [s if s > 0 else arith.divide(1.0, e) for s, e in zip(steps, extents)]
        aspect = arith.divide(height, width)
        with loops.grid(grid) as cell:
            y, x = (
                boxes.held(loops, arith.multiply(arith.add(arith.cast(i, "float32"), offset), step))
                for i, offset, step in zip(cell, offsets, pitch)
            )
            first = (cell[0] * grid[1] + cell[1]) * len(shapes)
            for k, (size, stretch) in enumerate(shapes):
                half_height = arith.number(size / stretch / 2, "float32")
                half = [arith.multiply(aspect, size * stretch / 2), half_height]
                boxes.write_row(loops, anchors, [0, first + k], _around([x, y], half, clip))

    return imperative([out], [], write, "multibox_prior")[0]


define_op("vision.multibox_prior", prior_type, prior_compute)


def transform_type(
    cls_prob: TensorType,
    loc_pred: TensorType,
    anchor: TensorType,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    keep_background: bool = False,
) -> TupleType:
    require_axes(cls_prob, 0, FLOATS, batch=None, classes=None, anchors=None)
    batch, _, count = cls_prob.shape
    require_axes(loc_pred, 1, [cls_prob.dtype], batch=batch, offsets=4 * count)
    require_axes(anchor, 2, [cls_prob.dtype], batch=None, anchors=count, corners=4)
    require(anchor.shape[0] >= 1, f"there are no anchors in {anchor}", arg=2)
    require(len(variances) == 4, f"variances must have four values, not {len(variances)}")
    return TupleType((TensorType((batch, count, 6), cls_prob.dtype), TensorType((batch,), "int32")))


def _best_class(loops: Loops, probs: Buffer, image: Expr, row: Expr, first: int) -> list[Expr]:
    label, score = loops.cell(0), loops.cell(arith.number(-1, str(probs.dtype)))
    with loops.serial(probs.shape[1] - first) as i:  # noqa: SIM117
        with loops.when(probs[image, first + i, row] > score.value):
            label.value, score.value = first + i, probs[image, first + i, row]
    return [label.value, score.value]


def _decode(anchor: Box, offsets: list[Expr], clip: bool) -> Box:
    sides = [anchor[i + 2] - anchor[i] for i in (0, 1)]
    middle = [arith.multiply(anchor[i] + anchor[i + 2], 0.5) for i in (0, 1)]
    centre = [offsets[i] * sides[i] + middle[i] for i in (0, 1)]
    half = [arith.multiply(tirx.exp(offsets[i + 2]) * sides[i], 0.5) for i in (0, 1)]
    return _around(centre, half, clip)


def transform_compute(
    out: Any,
    *inputs: Tensor,
    clip: bool,
    threshold: float,
    variances: Floats,
    keep_background: bool,
) -> tuple[Tensor, ...]:
    batch, count, _ = out.fields[0].shape
    first = 0 if keep_background else 1

    def write(
        loops: Loops, probs: Buffer, locs: Buffer, anchors: Buffer, rows: Buffer, counts: Buffer
    ) -> None:
        boxes.fill(loops, rows, -1)  # TVM left the rows after the count unwritten.
        with loops.serial(batch) as image:
            found = loops.cell(0)
            with loops.serial(count) as row:
                best, score = _best_class(loops, probs, image, row, first)
                label = loops.let(kit.select(arith.less(score, threshold), 0, best) - first)
                with loops.when(label >= 0):
                    offsets = [
                        arith.multiply(locs[image, row * 4 + i], variance)
                        for i, variance in enumerate(variances)
                    ]
                    box = _decode(boxes.read_box(loops, anchors, index(0), row), offsets, clip)
                    boxes.write_row(loops, rows, [image, found.value], [label, score, *box])
                    found.value += 1
            loops.store(counts, [image], found.value.astype("int32"))

    return tuple(imperative(out.fields, inputs, write, "multibox_transform"))


define_op("vision.multibox_transform_loc", transform_type, transform_compute)
