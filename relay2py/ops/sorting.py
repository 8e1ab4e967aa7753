"""Sorting and searching. Every sort is stable, and NaN counts as the greatest value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from relay2py.ir import Dim, TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import DType
from relay2py.ops.creation import one_integer
from relay2py.ops.kit import Expr, Extent, Tensor, index
from relay2py.ops.lazy import tirx
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.positions import agreed, replaced, require_rank, require_same_dtype, unravel
from relay2py.ops.table import Builder, Operand, define_macro, define_op, require

Key: TypeAlias = Callable[[Expr], Expr]
Returned: TypeAlias = Literal["both", "values", "indices"]

FEW = 32  # Up to this many leaders are found by insertion, without sorting the rest.


def precedes(a: Expr, b: Expr, descending: bool = False) -> Expr:
    """Whether `a` comes strictly before `b`."""
    low, high = (b, a) if descending else (a, b)
    return tirx.And(tirx.Not(arith.greater_equal(low, high)), tirx.Not(arith.is_nan(low)))


def stable_order(loops: Loops, count: Extent, key: Key, descending: bool = False) -> Buffer:
    """An int64 buffer of the positions up to `count`, in order of `key(position)`: a merge sort."""
    order, merged = (loops.buffer([count], "int64", name) for name in ("order", "merged"))
    with loops.serial(count) as i:
        loops.store(order, [i], i)
    width = loops.cell(1, "width")
    with loops.as_long_as(width.value < count):
        run = loops.let(width.value)
        with loops.serial(tirx.truncdiv(count + 2 * run - 1, 2 * run)) as pair:
            start = loops.let(pair * 2 * run)
            middle, end = (loops.let(kit.minimum(start + n * run, count)) for n in (1, 2))
            _merge(loops, order, merged, (start, middle, end), key, descending)
        with loops.serial(count) as i:
            loops.store(order, [i], merged[i])
        width.value = run * 2
    return order


def _merge(
    loops: Loops, order: Buffer, merged: Buffer, ends: Sequence[Expr], key: Key, descending: bool
) -> None:
    """Merge two neighbouring runs. It has no branch, since none could be predicted."""
    start, middle, end = ends
    taken = loops.cell(start, "left")
    with loops.serial(end - start) as step:
        left = loops.let(taken.value)
        right = loops.let(middle + step - (left - start))
        first, second = (loops.let(order[kit.minimum(i, end - 1)]) for i in (left, right))
        overtakes = precedes(loops.let(key(second)), loops.let(key(first)), descending)
        from_right = loops.let(tirx.Or(left >= middle, tirx.And(right < end, overtakes)))
        loops.store(merged, [start + step], arith.select(from_right, second, first))
        taken.value = arith.select(from_right, left, left + 1)


def _leaders(loops: Loops, count: Extent, wanted: int, key: Key, descending: bool) -> Buffer:
    """The first `wanted` entries of `stable_order`. Most elements cost one comparison."""
    order = loops.buffer([wanted + 1], "int64", "leaders")
    with loops.serial(count) as i:
        value = loops.let(key(i))
        slot = loops.cell(kit.minimum(i, wanted), "slot")
        loops.store(order, [slot.value], i)
        ahead = order[kit.maximum(slot.value - 1, 0)]
        # At the front, `ahead` is this element itself, which ends the loop.
        with loops.as_long_as(precedes(value, key(ahead), descending)):
            loops.store(order, [slot.value], ahead)
            slot.value -= 1
            loops.store(order, [slot.value], i)
    return order


@contextmanager
def rows_of(
    loops: Loops, shape: Sequence[Extent], axis: int, cost: int
) -> Iterator[Callable[[Expr], tuple[Expr, ...]]]:
    """Loop over the rows along `axis`. It yields what turns a place in the row into indices."""
    others = replaced(shape, axis)
    with loops.parallel(math.prod(others), math.prod(shape) * cost) as row:
        at = [loops.let(i) for i in unravel(row, others)]
        yield lambda i: (*at[:axis], index(i), *at[axis:])


def _ranked(outs: dict[str, TensorType], data: Tensor, axis: int, ascending: bool) -> list[Tensor]:
    """The "values" and the "indices" that come first along an axis, as many as `outs` hold."""
    shape, axis = kit.shape_of(data), axis % data.ndim
    wanted = next(iter(outs.values())).shape[axis]

    def write(loops: Loops, source: Buffer, *results: Buffer) -> None:
        with rows_of(loops, shape, axis, cost=30) as at:
            key: Key = lambda i: source[at(i)]  # noqa: E731
            if isinstance(wanted, int) and wanted <= FEW:
                order = _leaders(loops, shape[axis], wanted, key, not ascending)
            else:
                order = stable_order(loops, shape[axis], key, not ascending)
            with loops.serial(wanted) as i:
                for (kind, out), result in zip(outs.items(), results):
                    value = key(order[i]) if kind == "values" else order[i]
                    loops.store(result, at(i), arith.cast(value, out.dtype))

    return imperative(list(outs.values()), [data], write, "ranked")


def _sort_type(
    data: TensorType, *, axis: int = -1, is_ascend: bool = True, dtype: DType = ""
) -> TensorType:
    kit.axis_of(axis, data.rank)
    return data


def _sort(out: TensorType, data: Tensor, *, axis: int, is_ascend: bool) -> Tensor:
    return _ranked({"values": out}, data, axis, is_ascend)[0]


def _argsort_type(
    data: TensorType, *, axis: int = -1, is_ascend: bool = True, dtype: DType = ""
) -> TensorType:
    return TensorType(_sort_type(data, axis=axis).shape, dtype or "int32")


def _argsort(out: TensorType, data: Tensor, *, axis: int, is_ascend: bool) -> Tensor:
    return _ranked({"indices": out}, data, axis, is_ascend)[0]


def _topk_type(
    data: TensorType,
    *,
    k: Dim,
    axis: int = -1,
    ret_type: Returned = "both",
    is_ascend: bool = False,
    dtype: DType = "",
) -> TensorType | TupleType:
    """A `k` under 1 means the whole axis."""
    axis = kit.axis_of(axis, data.rank)
    extent = data.shape[axis]
    require(k <= extent, f"k={k} is more than the {extent} elements of axis {axis}", arg=0)
    shape = replaced(data.shape, axis, kit.select(k < 1, extent, k))
    values, indices = TensorType(shape, data.dtype), TensorType(shape, dtype or "int32")
    if ret_type == "both":
        return TupleType((values, indices))
    return values if ret_type == "values" else indices


def _topk(out: Any, data: Tensor, *, axis: int, ret_type: str, is_ascend: bool) -> Any:
    if ret_type == "both":
        return tuple(_ranked(dict(zip(("values", "indices"), out.fields)), data, axis, is_ascend))
    return _ranked({ret_type: out}, data, axis, is_ascend)[0]


def _dyn_topk(
    builder: Builder,
    data: Operand,
    count: Operand,
    *,
    k: int | None = None,
    axis: int = -1,
    ret_type: Returned = "both",
    is_ascend: bool = False,
    dtype: DType = "",
) -> Operand:
    count = one_integer(builder, count, "k", 1)
    attrs = {"axis": axis, "ret_type": ret_type, "is_ascend": is_ascend, "dtype": dtype}
    return builder.call("topk", data, k=builder.dims(count)[0], **attrs)


def _searchsorted_type(
    sorted_sequence: TensorType, values: TensorType, *, right: bool = False, dtype: DType = "int32"
) -> TensorType:
    require(sorted_sequence.rank > 0, "the sorted sequence must not be a scalar", arg=0)
    require_same_dtype(sorted_sequence, values, "the values", 1)
    if sorted_sequence.rank > 1:
        message = f"{sorted_sequence.shape} and {values.shape} may differ in the last axis only"
        agreed(sorted_sequence.shape[:-1], values.shape[:-1], message, 1)
    return TensorType(values.shape, dtype or "int32")


def _searchsorted(out: TensorType, sequence: Tensor, values: Tensor, *, right: bool) -> Tensor:
    def write(loops: Loops, haystack: Buffer, needles: Buffer, result: Buffer) -> None:
        with loops.parallel(out.size, out.size * 50) as flat:
            at = [loops.let(i) for i in unravel(flat, out.shape)]
            value = loops.let(tirx.BufferLoad(needles, at))
            low, high = loops.cell(0, "low"), loops.cell(kit.shape_of(sequence)[-1], "high")
            with loops.as_long_as(low.value < high.value):
                middle = loops.let((low.value + high.value) >> 1)
                probe = loops.let(haystack[(*at[: sequence.ndim - 1], middle)])
                passed = tirx.Not(precedes(value, probe)) if right else precedes(probe, value)
                low.value = arith.select(passed, middle + 1, low.value)
                high.value = arith.select(passed, high.value, middle)
            loops.store(result, at, arith.cast(low.value, out.dtype))

    return imperative([out], [sequence, values], write, "searchsorted")[0]


def _unique_type(
    data: TensorType, *, sorted: bool = True, return_counts: bool = False
) -> TupleType:
    """The values, where each is first, which each element is, how many there are, their counts.

    All but the fourth are as long as the data. Past the values, first places are padded with that
    length, and the others with zeros.
    """
    require_rank(data, [1], "the data", 0)
    places = TensorType(data.shape, "int32")
    return TupleType((data, places, places, TensorType((1,), "int32"), *[places] * return_counts))


def _find_firsts(loops: Loops, data: Buffer, order: Buffer, count: Extent) -> Buffer:
    """For each element, the first position that has its value."""
    first = loops.buffer([count], "int64", "first")
    with loops.serial(count) as i:
        here, before = loops.let(order[i]), loops.let(order[kit.maximum(i - 1, 0)])
        loops.store(first, [here], here)
        with loops.when(arith.equal(data[here], data[before])):
            loops.store(first, [here], first[before])
    return first


def _unique(out: Any, data: Tensor, *, sorted: bool) -> tuple[Tensor, ...]:
    (count,) = kit.shape_of(data)

    def write(loops: Loops, source: Buffer, *results: Buffer) -> None:
        values, places, inverse, total, *counts = results
        order = stable_order(loops, count, lambda i: source[i])
        first = _find_firsts(loops, source, order, count)
        with loops.serial(count) as i:
            loops.store(places, [i], arith.cast(index(count), "int32"))
            for padded in (values, *counts):
                loops.store(padded, [i], 0)
        found = loops.cell(0, "found")
        with loops.serial(count) as i:
            here = loops.let(order[i] if sorted else i)
            with loops.when(arith.equal(first[here], here)):
                loops.store(values, [found.value], source[here])
                loops.store(places, [found.value], arith.cast(here, "int32"))
                loops.store(inverse, [here], arith.cast(found.value, "int32"))
                found.value += 1
            group = loops.let(inverse[first[here]])
            loops.store(inverse, [here], group)
            for tally in counts:
                loops.store(tally, [index(group)], tally[index(group)] + 1)
        loops.store(total, [0], arith.cast(found.value, "int32"))

    return tuple(imperative(out.fields, [data], write, "unique"))


define_op("sort", _sort_type, _sort)
define_op("argsort", _argsort_type, _argsort)
define_op("topk", _topk_type, _topk)
define_macro("dyn.topk", _dyn_topk)
define_op("searchsorted", _searchsorted_type, _searchsorted)
define_op("unique", _unique_type, _unique)
