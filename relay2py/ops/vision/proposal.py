"""Faster R-CNN's region proposals. Boxes are in pixels, with both ends inside."""

from __future__ import annotations

import math
from typing import Any

from relay2py.ir import TensorType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import Floats
from relay2py.ops.kit import Expr, Tensor, index
from relay2py.ops.lazy import tirx
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.table import define_op, require
from relay2py.ops.vision import boxes
from relay2py.ops.vision.boxes import Box, require_axes


def proposal_type(
    cls_prob: TensorType,
    bbox_pred: TensorType,
    im_info: TensorType,
    *,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    threshold: float = 0.7,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    rpn_min_size: int = 16,
    iou_loss: bool = False,
) -> TensorType:
    kinds, dtypes = len(scales) * len(ratios), ["float32"]
    positive = all(2.0**-32 < value < 2.0**32 for value in (*scales, *ratios, feature_stride))
    require(kinds > 0 and positive, "scales, ratios and feature_stride must be from 2^-32 to 2^32")
    require(rpn_post_nms_top_n >= 0, f"rpn_post_nms_top_n={rpn_post_nms_top_n} is negative")
    require_axes(cls_prob, 0, dtypes, batch=None, scores=2 * kinds, height=None, width=None)
    batch, _, height, width = cls_prob.shape
    require_axes(bbox_pred, 1, dtypes, batch=batch, offsets=4 * kinds, height=height, width=width)
    require_axes(im_info, 2, dtypes, batch=batch, fields=3)
    return TensorType((batch * rpn_post_nms_top_n, 5), "float32")


def _anchor_sides(ratio: float, scale: float, stride: int) -> tuple[float, float]:
    width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
    return width * scale, math.floor(width * ratio + 0.5) * scale


def _regress(centre: list[Expr], sides: list[Expr], offsets: list[Expr], by_edge: bool) -> Box:
    if not by_edge:
        centre = [offsets[i] * sides[i] + centre[i] for i in (0, 1)]
        sides = [tirx.exp(offsets[i + 2]) * sides[i] for i in (0, 1)]
    box = [centre[i] + sign * (sides[i] - 1.0) for sign in (-0.5, 0.5) for i in (0, 1)]
    return [edge + offset for edge, offset in zip(box, offsets)] if by_edge else box


def _write_candidates(
    loops: Loops, inputs: tuple[Buffer, ...], image: Expr, rows: Buffer, attrs: dict[str, Any]
) -> None:
    """A box and a score for each anchor. The score is -1 if it is too small or off the image."""
    probs, predictions, info = inputs
    stride, (_, _, height, width) = attrs["feature_stride"], kit.shape_of(probs)
    shapes = [_anchor_sides(r, s, stride) for r in attrs["ratios"] for s in attrs["scales"]]
    table = loops.buffer([len(shapes), 2], "float32", "anchors")
    for kind, shape in enumerate(shapes):
        boxes.write_row(loops, table, [kind], [arith.number(side, "float32") for side in shape])
    size = [loops.let(info[image, index(i)]) for i in (1, 0)]
    least = loops.let(info[image, index(2)] * float(attrs["rpn_min_size"]))
    with loops.grid([height, width, len(shapes)]) as (y, x, kind):
        cell = [arith.cast(i, "float32") for i in (x, y)]
        centre = [i * float(stride) + 0.5 * (stride - 1) for i in cell]
        offsets = [predictions[image, kind * 4 + i, y, x] for i in range(4)]
        box = _regress(centre, [table[kind, index(i)] for i in (0, 1)], offsets, attrs["iou_loss"])
        box = [
            boxes.held(loops, tirx.max(tirx.min(e, end - 1.0), 0.0))
            for e, end in zip(box, size * 2)
        ]
        small = loops.let(tirx.any(*[box[i + 2] - box[i] + 1.0 < least for i in (0, 1)]))
        off = tirx.any(*[i >= tirx.trunc(end / float(stride)) for i, end in zip(cell, size)])
        growth = arith.select(small, least * 0.5, 0.0)
        grown = [box[0] - growth, box[1] - growth, box[2] + growth, box[3] + growth]
        score = arith.select(small | off, -1.0, probs[image, len(shapes) + kind, y, x])
        boxes.write_row(loops, rows, [(y * width + x) * len(shapes) + kind], [*grown, score])


def proposal_compute(out: TensorType, *inputs: Tensor, **attrs: Any) -> Tensor:
    batch, channels, height, width = kit.shape_of(inputs[0])
    count, wanted = height * width * (channels // 2), attrs["rpn_post_nms_top_n"]
    best = attrs["rpn_pre_nms_top_n"]
    considered = kit.minimum(count, best) if best > 0 else count

    def write(loops: Loops, *buffers: Buffer) -> None:
        regions, rows = buffers[3], loops.buffer([count, 5], "float32", "candidates")

        def suppresses(kept: Expr, row: Expr) -> Expr:
            a, b = (boxes.read_box(loops, rows, r) for r in (kept, row))
            return arith.greater(boxes.overlap(loops, a, b, margin=1.0), attrs["threshold"])

        boxes.fill(loops, regions, 0)
        with loops.serial(batch) as image:
            _write_candidates(loops, buffers[:3], image, rows, attrs)
            order = boxes.ranked(loops, count, lambda row: rows[row, index(4)])
            kept = boxes.suppress(loops, order, considered, wanted, lambda row: True, suppresses)
            # Too few survivors repeat until the image has its number of regions.
            with loops.when(kept.count > 0), loops.serial(wanted) as place:
                box = boxes.read_box(loops, rows, kept.positions[place % kept.count])
                boxes.write_row(loops, regions, [image * wanted + place], [image, *box])

    return imperative([out], inputs, write, "proposal")[0]


define_op("vision.proposal", proposal_type, proposal_compute)
