"""Suppression within each class, as ONNX, TensorFlow and TFLite have it. The padding is zeros."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from relay2py.ir import FLOATS, TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Tensor, index
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.table import define_op, require
from relay2py.ops.vision import boxes as geometry
from relay2py.ops.vision.boxes import Survivors, read_box, require_axes, write_row


def all_class_type(
    boxes: TensorType,
    scores: TensorType,
    max_output_boxes_per_class: TensorType,
    iou_threshold: TensorType,
    score_threshold: TensorType,
    *,
    output_format: Literal["onnx", "tensorflow"] = "onnx",
) -> TupleType:
    require_axes(boxes, 0, FLOATS, batch=None, boxes=None, corners=4)
    batch, length, _ = boxes.shape
    require_axes(scores, 1, FLOATS, batch=batch, classes=None, boxes=length)
    geometry.require_number(max_output_boxes_per_class, "max_output_boxes_per_class", 2)
    geometry.require_number(iou_threshold, "iou_threshold", 3)
    geometry.require_number(score_threshold, "score_threshold", 4)
    most = scores.shape[1] * length
    if output_format == "onnx":
        return TupleType((TensorType((batch * most, 3), "int64"), TensorType((1,), "int64")))
    chosen, counts = TensorType((batch, most, 2), "int64"), TensorType((batch,), "int64")
    return TupleType((chosen, TensorType((batch, most), "float32"), counts))


def _class_survivors(
    loops: Loops, inputs: tuple[Buffer, ...], image: Expr, label: Expr
) -> Survivors:
    boxes, scores = inputs[:2]
    length = kit.shape_of(boxes)[1]
    dtypes = ("int64", str(boxes.dtype), str(scores.dtype))
    most, iou, least = (geometry.read_number(loops, *pair) for pair in zip(inputs[2:], dtypes))

    def score(row: Expr) -> Expr:
        return scores[image, label, row]

    # TVM marks a suppressed box with the score -1, and looks for overlaps only above 0.
    def eligible(row: Expr) -> Expr:
        return (score(row) > least) & (score(row) > -1) & (iou > 0)

    def suppresses(kept: Expr, row: Expr) -> Expr:
        a, b = (geometry.upright(loops, read_box(loops, boxes, image, r)) for r in (kept, row))
        return (score(row) > 0) & (geometry.overlap(loops, a, b) >= iou)

    order, limit = geometry.ranked(loops, length, score), kit.select(most > 0, most, length)
    return geometry.suppress(loops, order, length, limit, eligible, suppresses)


def all_class_compute(out: Any, *inputs: Tensor, output_format: str) -> tuple[Tensor, ...]:
    batch, classes, _ = kit.shape_of(inputs[1])

    def write(loops: Loops, *buffers: Buffer) -> None:
        given, results = buffers[:5], buffers[5:]
        for result in results:
            geometry.fill(loops, result, 0)
        with loops.grid([batch, classes]) as (image, label):
            survivors = _class_survivors(loops, given, image, label)
            counted = image if output_format == "tensorflow" else index(0)
            with loops.serial(survivors.count) as rank:
                row, place = loops.let(survivors.positions[rank]), loops.let(results[-1][counted])
                loops.store(results[-1], [counted], place + 1)
                if output_format == "onnx":
                    write_row(loops, results[0], [place], [image, label, row])
                else:
                    write_row(loops, results[0], [image, place], [label, row])
                    score = arith.cast(given[1][image, label, row], "float32")
                    loops.store(results[1], [image, place], score)

    return tuple(imperative(out.fields, inputs, write, "all_class_nms"))


define_op("vision.all_class_non_max_suppression", all_class_type, all_class_compute)


def regular_type(
    boxes: TensorType,
    scores: TensorType,
    *,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> TupleType:
    require_axes(boxes, 0, ["float32"], batch=None, boxes=None, corners=4)
    batch, length, _ = boxes.shape
    require_axes(scores, 1, ["float32"], batch=batch, boxes=length, classes=None)
    message = f"num_classes={num_classes} must be from 0 to the {scores.shape[2]} of the scores"
    require(num_classes >= 0 and num_classes <= scores.shape[2], message, arg=1)
    require(max_detections >= 0, f"max_detections={max_detections} must not be negative")
    each = TensorType((batch, max_detections), "float32")
    corners = TensorType((*each.shape, 4), "float32")
    return TupleType((corners, each, each, TensorType((batch,), "int32")))


def _regular_survivors(
    loops: Loops, boxes: Buffer, image: Expr, score: Callable[[Expr], Expr], attrs: dict[str, Any]
) -> Survivors:
    def eligible(row: Expr) -> Expr:
        return arith.greater_equal(score(row), attrs["score_threshold"])

    def suppresses(kept: Expr, row: Expr) -> Expr:
        a, b = (read_box(loops, boxes, image, r) for r in (kept, row))
        proper = (geometry.area(a) > 0) & (geometry.area(b) > 0)
        overlap = arith.select(proper, geometry.overlap(loops, a, b), 0.0)
        return arith.greater(overlap, attrs["iou_threshold"])

    length, limit = kit.shape_of(boxes)[1], index(attrs["max_detections_per_class"])
    order = geometry.ranked(loops, length, score)
    return geometry.suppress(loops, order, length, limit, eligible, suppresses)


def regular_compute(out: Any, *inputs: Tensor, **attrs: Any) -> tuple[Tensor, ...]:
    batch, length, columns = kit.shape_of(inputs[1])
    classes = attrs["num_classes"]
    background = index(columns - classes)  # Its columns come first.
    capacity = classes * kit.minimum(length, max(attrs["max_detections_per_class"], 0))

    def write(loops: Loops, boxes: Buffer, scores: Buffer, *results: Buffer) -> None:
        corners, labels, confidences, counts = results
        for result in results:
            geometry.fill(loops, result, 0)
        found = loops.buffer([capacity, 2], "int64", "found")  # Each one's box and class.
        with loops.serial(batch) as image:
            total = loops.cell(0)
            with loops.serial(classes) as label:
                survivors = _regular_survivors(
                    loops, boxes, image, lambda row: scores[image, row, background + label], attrs
                )
                with loops.serial(survivors.count) as rank:
                    write_row(loops, found, [total.value], [survivors.positions[rank], label])
                    total.value += 1

            def score(entry: Expr) -> Expr:
                return scores[image, found[entry, index(0)], background + found[entry, index(1)]]

            order = geometry.ranked(loops, loops.let(kit.minimum(total.value, capacity)), score)
            count = loops.let(kit.minimum(total.value, attrs["max_detections"]))
            loops.store(counts, [image], count.astype("int32"))
            with loops.serial(count) as rank:
                entry = loops.let(index(order[rank]))
                box = read_box(loops, boxes, image, found[entry, index(0)])
                write_row(loops, corners, [image, rank], box)
                loops.store(labels, [image, rank], found[entry, index(1)].astype("float32"))
                loops.store(confidences, [image, rank], score(entry))

    return tuple(imperative(out.fields, inputs, write, "regular_nms"))


define_op("vision.regular_non_max_suppression", regular_type, regular_compute)
