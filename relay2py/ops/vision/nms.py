"""MXNet's filtering and suppression of rows that hold a class, a score and a box.

The results keep the input's shape, with -1 wherever a row was dropped.
"""

from __future__ import annotations

from typing import Any

from relay2py.ir import FLOATS, INTEGERS, TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Tensor, index
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.table import define_op, require
from relay2py.ops.vision import boxes
from relay2py.ops.vision.boxes import require_axes


def _require_rows(data: TensorType, score_index: int, id_index: int) -> None:
    require_axes(data, 0, FLOATS, batch=None, boxes=None, fields=None)
    width = data.shape[2]
    message = f"score_index={score_index} is outside rows of {width} fields"
    require(score_index >= 0 and score_index < width, message, arg=0)
    require(id_index < width, f"id_index={id_index} is outside rows of {width} fields", arg=0)


def _copy_row(loops: Loops, source: Buffer, old: Expr, to: Buffer, new: Expr, image: Expr) -> None:
    with loops.serial(source.shape[2]) as field:
        loops.store(to, [image, new, field], source[image, old, field])


def _has_class(data: Buffer, image: Expr, row: Expr, id_index: int) -> Expr:
    return kit.const(True, "bool") if id_index < 0 else data[image, row, index(id_index)] >= 0


def valid_counts_type(
    data: TensorType,
    threshold: TensorType,
    *,
    id_index: int = 0,
    score_index: int = 1,
    score_threshold: float | None = None,
) -> TupleType:
    _require_rows(data, score_index, id_index)
    boxes.require_number(threshold, "score_threshold", 1)
    counts, positions = (TensorType(data.shape[:rank], "int32") for rank in (1, 2))
    return TupleType((counts, data, positions))


def valid_counts_compute(
    out: Any, *inputs: Tensor, id_index: int, score_index: int, score_threshold: float | None
) -> tuple[Tensor, ...]:
    batch, length, _ = out.fields[1].shape
    dtype = out.fields[1].dtype

    def write(
        loops: Loops, data: Buffer, given: Buffer, counts: Buffer, rows: Buffer, positions: Buffer
    ) -> None:
        # The attribute is from before the threshold was an input, and wins if it is there.
        least = (
            boxes.read_number(loops, given, dtype) if score_threshold is None else score_threshold
        )
        boxes.fill(loops, rows, -1)
        boxes.fill(loops, positions, -1)
        with loops.serial(batch) as image:
            count = loops.cell(0)
            with loops.serial(length) as row:
                confident = arith.greater(data[image, row, index(score_index)], least)
                with loops.when(confident & _has_class(data, image, row, id_index)):
                    _copy_row(loops, data, row, rows, count.value, image)
                    loops.store(positions, [image, count.value], row.astype("int32"))
                    count.value += 1
            loops.store(counts, [image], count.value.astype("int32"))

    return tuple(imperative(out.fields, inputs, write, "valid_counts"))


define_op("vision.get_valid_counts", valid_counts_type, valid_counts_compute)


def nms_type(
    data: TensorType,
    valid_count: TensorType,
    indices: TensorType,
    max_output_size: TensorType,
    iou_threshold: TensorType,
    *,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> TensorType | TupleType:
    _require_rows(data, score_index, id_index)
    batch, length, width = data.shape
    message = f"coord_start={coord_start} leaves no room for a box in rows of {width} fields"
    require(coord_start >= 0 and coord_start + 4 <= width, message, arg=0)
    require_axes(valid_count, 1, INTEGERS, batch=batch)
    boxes.require_number(max_output_size, "max_output_size", 3)
    boxes.require_number(iou_threshold, "iou_threshold", 4)
    if not return_indices:  # Then `indices` goes unread, and importers pass anything for it.
        return data
    require_axes(indices, 2, INTEGERS, batch=batch, boxes=length)
    return TupleType((TensorType((batch, length), "int32"), TensorType((batch, 1), "int32")))


def _place_survivors(
    loops: Loops,
    data: Buffer,
    image: Expr,
    count: Expr,
    settings: tuple[Expr, Expr],
    sources: Buffer,
    attrs: dict[str, Any],
) -> None:
    """Write each surviving row's position at its rank by score."""
    limit, threshold = settings
    id_index = attrs["id_index"]

    def score(row: Expr) -> Expr:
        return data[image, row, index(attrs["score_index"])]

    def box(row: Expr) -> boxes.Box:
        corners = boxes.read_box(loops, data, image, row, start=attrs["coord_start"])
        return boxes.upright(loops, corners)

    def suppresses(kept: Expr, row: Expr) -> Expr:
        rival = _has_class(data, image, kept, id_index)
        if id_index >= 0 and not attrs["force_suppress"]:
            rival &= arith.equal(*[data[image, r, index(id_index)] for r in (kept, row)])
        return rival & (boxes.overlap(loops, box(kept), box(row)) >= threshold)

    order, survivors = boxes.ranked(loops, count, score), boxes.Survivors(loops, count)
    considered = kit.minimum(count, attrs["top_k"]) if attrs["top_k"] > 0 else count
    with loops.serial(considered) as rank, loops.when(arith.not_equal(survivors.count, limit)):
        row = loops.let(index(order[rank]))
        with loops.when(score(row) > 0):  # noqa: SIM117
            with loops.when(survivors.allow(lambda kept: suppresses(kept, row))):
                survivors.add(row)
                loops.store(sources, [image, rank], row)
        with loops.otherwise():  # Such a row stays, but neither suppresses nor counts.
            loops.store(sources, [image, rank], row)


def _sources(inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Tensor:
    """For each row of the result, the row of the data that it is, or -1."""
    batch, length, _ = kit.shape_of(inputs[0])

    def write(
        loops: Loops, data: Buffer, counts: Buffer, most: Buffer, iou: Buffer, sources: Buffer
    ) -> None:
        limit = boxes.read_number(loops, most, "int64")
        threshold = boxes.read_number(loops, iou, str(data.dtype))
        boxes.fill(loops, sources, -1)
        with loops.serial(batch) as image:
            count = loops.let(kit.minimum(kit.maximum(index(counts[image]), 0), length))
            with loops.when(threshold > 0):
                _place_survivors(loops, data, image, count, (limit, threshold), sources, attrs)
            with loops.otherwise(), loops.serial(count) as row:
                loops.store(sources, [image, row], row)

    return imperative([TensorType((batch, length), "int64")], inputs, write, "nms")[0]


def _write_rows(loops: Loops, data: Buffer, sources: Buffer, rows: Buffer, compact: bool) -> None:
    boxes.fill(loops, rows, -1)
    with loops.serial(sources.shape[0]) as image:
        count = loops.cell(0)
        with loops.serial(sources.shape[1]) as rank, loops.when(sources[image, rank] >= 0):
            source = loops.let(sources[image, rank])
            # TVM tells a dropped row by its first field, wherever the class is.
            with loops.when(data[image, source, index(0)] >= 0 if compact else True):
                _copy_row(loops, data, source, rows, count.value if compact else rank, image)
                count.value += 1


def _write_indices(
    loops: Loops, indices: Buffer, sources: Buffer, chosen: Buffer, counts: Buffer
) -> None:
    batch, length = sources.shape
    boxes.fill(loops, chosen, -1)
    with loops.serial(batch) as image:
        count = loops.cell(0)
        with loops.serial(length) as rank, loops.when(sources[image, rank] >= 0):
            given = loops.let(index(indices[image, sources[image, rank]]))
            # TVM follows an index that is beyond the number of boxes with a 0.
            beyond = (given > length) | (given < -length)
            for wanted, value in ((given >= 0, given.astype("int32")), (beyond, 0)):
                with loops.when(wanted & (count.value < length)):
                    loops.store(chosen, [image, count.value], value)
                    count.value += 1
        loops.store(counts, [image, 0], count.value.astype("int32"))


def nms_compute(
    out: Any,
    data: Tensor,
    valid_count: Tensor,
    indices: Tensor,
    *settings: Tensor,
    faults: kit.Faults,
    **attrs: Any,
) -> Tensor | tuple[Tensor, ...]:
    batch, length, _ = kit.shape_of(data)
    faults.add(
        "valid_count must be between 0 and the number of boxes",
        [batch],
        lambda image: (index(valid_count(image)) < 0) | (index(valid_count(image)) > length),
    )
    sources = _sources((data, valid_count, *settings), attrs)
    if attrs["return_indices"]:
        return tuple(imperative(out.fields, [indices, sources], _write_indices, "nms_indices"))

    def write(loops: Loops, given: Buffer, places: Buffer, rows: Buffer) -> None:
        _write_rows(loops, given, places, rows, attrs["invalid_to_bottom"])

    return imperative([out], [data, sources], write, "nms_rows")[0]


define_op("vision.non_max_suppression", nms_type, nms_compute)
