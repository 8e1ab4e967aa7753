"""Reading at positions that a tensor holds. One out of range is clamped, and reported."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, cast

import numpy as np

from relay2py.ir import INTEGERS, Dim, TensorType, TupleType, dims
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.positions import (
    agreed,
    as_index,
    clamp,
    fault_outside,
    is_just,
    replaced,
    require_integers,
    require_rank,
    required_axis,
    unravel,
)
from relay2py.ops.table import Builder, Fusion, Operand, define_op, require

TakeMode: TypeAlias = Literal["clip", "wrap", "fast"]


def _result(data: TensorType, indexed: Sequence[Dim], shape: Sequence[Dim]) -> TensorType:
    """No clamping brings an index into an empty axis."""
    out = TensorType(tuple(shape), data.dtype)
    readable = dims.any_of(math.prod(indexed) > 0, dims.equal(out.size, 0))
    require(readable, f"there is nothing to read in an empty axis of shape {data.shape}", arg=0)
    return out


def _batch_dims(batch_dims: int, rank: int) -> int:
    message = f"batch_dims={batch_dims} is out of range for indices of rank {rank}"
    require(-rank <= batch_dims <= rank, message)
    return batch_dims + rank if batch_dims < 0 else batch_dims


def take_type(
    data: TensorType,
    indices: TensorType,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: TakeMode = "clip",
) -> TensorType:
    require_integers(indices, 1)
    if axis is None:
        return _result(data, data.shape, indices.shape)
    axis, batch = kit.axis_of(axis, data.rank), _batch_dims(batch_dims, indices.rank)
    require(batch <= axis, f"batch_dims={batch_dims} must not exceed axis={axis}")
    message = f"shapes {data.shape} and {indices.shape} must share their first {batch} extents"
    agreed(data.shape[:batch], indices.shape[:batch], message, 1)
    return _result(data, [data.shape[axis]], replaced(data.shape, axis, *indices.shape[batch:]))


def take_compute(
    out: TensorType,
    data: Tensor,
    indices: Tensor,
    *,
    axis: int | None,
    batch_dims: int,
    mode: TakeMode,
    faults: kit.Faults,
) -> Tensor:
    shape = kit.shape_of(data)
    extent = math.prod(shape) if axis is None else shape[axis]
    if mode == "fast":
        fault_outside(faults, indices.shape, lambda *at: [as_index(indices(*at))], [extent])

    def position(at: Sequence[Expr]) -> Expr:
        wanted = as_index(indices(*at))
        wraps = mode == "wrap" and not is_just(extent, 0)
        return wanted % extent if wraps else clamp(wanted, extent)

    if axis is None:
        return kit.compute(out.shape, lambda *at: data(*unravel(position(at), shape)), "take")
    first, batch = axis % data.ndim, _batch_dims(batch_dims, indices.ndim)
    after = first + indices.ndim - batch

    def element(*at: Expr) -> Expr:
        return data(*at[:first], position([*at[:batch], *at[first:after]]), *at[after:])

    return kit.compute(out.shape, element, "take")


def within(positions: np.ndarray, extent: int) -> bool:
    return bool(((positions >= 0) & (positions < extent)).all())


def known_positions(indices: np.ndarray) -> np.ndarray:
    """`as_index`, for a fold."""
    if indices.dtype == np.uint64:
        indices = np.asarray(np.minimum(indices, np.uint64(2**63 - 1)))
    return indices.astype("int64")


def take_fold(
    out: TensorType,
    data: np.ndarray,
    indices: np.ndarray,
    *,
    axis: int | None,
    batch_dims: int,
    mode: TakeMode,
) -> np.ndarray | None:
    extent = data.size if axis is None else data.shape[axis]
    positions = known_positions(indices).reshape(-1)
    if batch_dims or extent == 0 or (mode == "fast" and not within(positions, extent)):
        return None
    positions = positions % extent if mode == "wrap" else positions.clip(0, extent - 1)
    return np.take(data, positions, axis).reshape([int(e) for e in out.shape])


define_op("take", take_type, take_compute, fusion=Fusion.INJECTIVE, fold=take_fold)


def require_fits_beside_axis(data: TensorType, indices: TensorType, axis: int) -> None:
    """The rule for `indices` that stand for one coordinate, and have the others as their own."""
    require_integers(indices, 1)
    require_rank(indices, [data.rank], "indices", 1)
    message = f"indices of shape {indices.shape} may exceed {data.shape} on axis {axis} only"
    for own, limit in zip(replaced(indices.shape, axis), replaced(data.shape, axis)):
        require(own <= limit, message, arg=1)


def gather_type(data: TensorType, indices: TensorType, *, axis: int | None = None) -> TensorType:
    axis = required_axis(axis, data.rank)
    require_fits_beside_axis(data, indices, axis)
    return _result(data, [data.shape[axis]], indices.shape)


def gather_compute(
    out: TensorType, data: Tensor, indices: Tensor, *, axis: int, faults: kit.Faults
) -> Tensor:
    extent = kit.shape_of(data)[axis]
    fault_outside(faults, out.shape, lambda *at: [as_index(indices(*at))], [extent])

    def element(*at: Expr) -> Expr:
        return data(*replaced(at, axis % out.rank, clamp(as_index(indices(*at)), extent)))

    return kit.compute(out.shape, element, "gather")


def along_axis(positions: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """The NumPy index that has `positions` on one axis, and their own place on the others."""
    return replaced(np.indices(positions.shape, sparse=True), axis % positions.ndim, positions)


def gather_fold(
    out: TensorType, data: np.ndarray, indices: np.ndarray, *, axis: int
) -> np.ndarray | None:
    positions = known_positions(indices)
    return data[along_axis(positions, axis)] if within(positions, data.shape[axis]) else None


define_op("gather", gather_type, gather_compute, fusion=Fusion.INJECTIVE, fold=gather_fold)


def _gather_points(
    faults: kit.Faults,
    out: TensorType,
    data: Tensor,
    point: Callable[..., list[Expr]],
    count: int,
    batch: int = 0,
) -> Tensor:
    """`point` gives the `count` coordinates that follow the batch, from the leading indices."""
    limits = kit.shape_of(data)[batch : batch + count]
    leading = out.rank - (data.ndim - batch - count)
    fault_outside(faults, out.shape[:leading], point, limits)

    def element(*at: Expr) -> Expr:
        return data(*at[:batch], *map(clamp, point(*at[:leading]), limits), *at[leading:])

    return kit.compute(out.shape, element, "gather")


def coordinate_count(indices: TensorType, rank: int) -> int:
    """How many of `rank` axes are indexed by `indices`, whose first axis lists the coordinates."""
    require(indices.rank > 0, "indices must not be a scalar", arg=1)
    count = int(indices.shape[0])
    require(count <= rank, f"indices has {count} coordinates, but only {rank} fit the data", arg=1)
    return count


def gather_nd_type(
    data: TensorType, indices: TensorType, *, batch_dims: int = 0, index_rank: int | None = None
) -> TensorType:
    require(batch_dims >= 0, f"batch_dims must not be negative, but it is {batch_dims}")
    rest = batch_dims + coordinate_count(indices, data.rank - batch_dims)
    message = (
        f"shape {data.shape} and the points {indices.shape[1:]} must share {batch_dims} extents"
    )
    agreed(data.shape[:batch_dims], indices.shape[1 : batch_dims + 1], message, 1)
    return _result(data, data.shape[batch_dims:rest], indices.shape[1:] + data.shape[rest:])


def gather_nd_expand(
    builder: Builder, data: Operand, indices: Operand, *, batch_dims: int
) -> Operand | None:
    if indices.type.dtype in INTEGERS:
        return None
    whole = builder.call("cast", indices, dtype="int32")
    return builder.call("gather_nd", data, whole, batch_dims=batch_dims)


def gather_nd_compute(
    out: TensorType, data: Tensor, indices: Tensor, *, batch_dims: int, faults: kit.Faults
) -> Tensor:
    count = int(indices.shape[0])

    def point(*at: Expr) -> list[Expr]:
        return [as_index(indices(kit.index(k), *at)) for k in range(count)]

    return _gather_points(faults, out, data, point, count, batch_dims)


define_op(
    "gather_nd", gather_nd_type, gather_nd_compute, fusion=Fusion.INJECTIVE, expand=gather_nd_expand
)


def adv_index_type(inputs: TupleType) -> TensorType:
    require(len(inputs.fields) > 1, "there must be data and at least one index", arg=0)
    data, *indices = cast(Sequence[TensorType], inputs.fields)
    count = len(indices)
    require(count <= data.rank, f"there are {count} indices for {data}", arg=0)
    for tensor in indices:
        require(tensor.dtype in INTEGERS, f"an index must be integers, not {tensor.dtype}", arg=0)
    points = kit.broadcast_shapes(*[tensor.shape for tensor in indices])
    return _result(data, data.shape[:count], points + data.shape[count:])


def adv_index_compute(out: TensorType, inputs: Sequence[Tensor], *, faults: kit.Faults) -> Tensor:
    data, *indices = inputs

    def point(*at: Expr) -> list[Expr]:
        return [as_index(kit.load_broadcast(t, at, out.shape[: len(at)])) for t in indices]

    return _gather_points(faults, out, data, point, len(indices))


define_op("adv_index", adv_index_type, adv_index_compute, fusion=Fusion.INJECTIVE)


def unravel_index_type(indices: TensorType, shape: TensorType) -> TensorType:
    require_integers(indices, 0)
    require_integers(shape, 1)
    require_rank(indices, [0, 1], "indices", 0)
    require_rank(shape, [1], "shape", 1)
    return TensorType((int(shape.shape[0]), *indices.shape), indices.dtype)


def unravel_index_compute(
    out: TensorType, indices: Tensor, shape: Tensor, *, faults: kit.Faults
) -> Tensor:
    """An index past the end wraps, as Relay defines it to."""
    if not is_just(out.size, 0):
        faults.add("shape must be positive", shape.shape, lambda axis: as_index(shape[axis]) <= 0)

    def element(axis: Expr, *at: Expr) -> Expr:
        rest, picked = as_index(indices(*at)), kit.index(0)
        for number in reversed(range(out.shape[0])):
            extent = kit.maximum(as_index(shape[number]), 1)
            picked = tirx.Select(kit.equal(axis, number), rest % extent, picked)
            rest //= extent
        return picked.astype(out.dtype)

    return kit.compute(out.shape, element, "unravel_index")


define_op("unravel_index", unravel_index_type, unravel_index_compute, fusion=Fusion.INJECTIVE)
