"""Operators that replace elements according to their position."""

from __future__ import annotations

from relay2py.ir import TensorType
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.positions import (
    as_index,
    first_element,
    inside,
    require_integers,
    require_rank,
    require_same_dtype,
    require_shape,
)
from relay2py.ops.table import Fusion, define_op, require


def _require_two_axes(data: TensorType) -> None:
    require(data.rank >= 2, f"the data must have at least 2 axes, but it is {data}", arg=0)


def sequence_mask_type(
    data: TensorType, valid_length: TensorType, *, mask_value: float = 0.0, axis: int = 0
) -> TensorType:
    _require_two_axes(data)
    require(axis in (0, 1), f"axis must be 0 or 1, not {axis}")
    require_shape(valid_length, [data.shape[1 - axis]], "valid_length", 1)
    return data


def sequence_mask_compute(
    out: TensorType, data: Tensor, valid_length: Tensor, *, mask_value: float, axis: int
) -> Tensor:
    mask = arith.cast(arith.number(mask_value, "float64"), out.dtype)

    def element(*at: Expr) -> Expr:
        step, length = (arith.cast(v, "float64") for v in (at[axis], valid_length[at[1 - axis]]))
        return arith.select(arith.greater_equal(step, length), mask, data(*at))

    return kit.compute(out.shape, element, "sequence_mask")


define_op("sequence_mask", sequence_mask_type, sequence_mask_compute, fusion=Fusion.INJECTIVE)


def trilu_type(data: TensorType, k: TensorType, *, upper: bool = True) -> TensorType:
    _require_two_axes(data)
    require_integers(k, 1)
    require_rank(k, [0], "k", 1)
    return data


def trilu_compute(out: TensorType, data: Tensor, k: Tensor, *, upper: bool) -> Tensor:
    keeps = arith.greater_equal if upper else arith.less_equal

    def element(*at: Expr) -> Expr:
        return arith.select(keeps(at[-1] - at[-2], as_index(first_element(k))), data(*at), 0)

    return kit.compute(out.shape, element, "trilu")


define_op("trilu", trilu_type, trilu_compute, fusion=Fusion.INJECTIVE)


def _diagonal_length(rows: Extent, columns: Extent, k1: Extent, k2: Extent) -> Extent:
    """The length of the longest of diagonals `k1` to `k2`."""
    return kit.minimum(rows + kit.minimum(k2, 0), columns - kit.maximum(k1, 0))


def matrix_set_diag_type(
    data: TensorType,
    diagonal: TensorType,
    *,
    k1: int = 0,
    k2: int = 0,
    super_diag_right_align: bool = True,
    sub_diag_right_align: bool = False,
) -> TensorType:
    _require_two_axes(data)
    require_same_dtype(data, diagonal, "diagonal", 1)
    *batch, rows, columns = data.shape
    require(k1 <= k2, f"k1={k1} must not exceed k2={k2}")
    for fits in (rows > -k1, columns > k2):
        require(fits, f"a {rows} by {columns} matrix lacks some of diagonals {k1} to {k2}", arg=0)
    count = [k2 - k1 + 1] if k1 != k2 else []
    require(diagonal.rank > 0, "diagonal must not be a scalar", arg=1)
    length, needed = diagonal.shape[-1], _diagonal_length(rows, columns, k1, k2)
    require_shape(diagonal, [*batch, *count, length], "diagonal", 1)
    require(
        length >= needed, f"a diagonal has {needed} elements, but only {length} are given", arg=1
    )
    return data


def matrix_set_diag_compute(
    out: TensorType,
    data: Tensor,
    diagonal: Tensor,
    *,
    k1: int,
    k2: int,
    super_diag_right_align: bool,
    sub_diag_right_align: bool,
) -> Tensor:
    def element(*at: Expr) -> Expr:
        *batch, row, column = at
        k, along = column - row, kit.minimum(row, column)
        source = [along]
        if k1 != k2:
            spare = diagonal.shape[-1] - _diagonal_length(out.shape[-2], out.shape[-1], k, k)
            right = kit.select(k >= 0, int(super_diag_right_align), int(sub_diag_right_align))
            source = [k2 - k, along + spare * right]
        return tirx.if_then_else(inside(k - k1, k2 - k1 + 1), diagonal(*batch, *source), data(*at))

    return kit.compute(out.shape, element, "matrix_set_diag")


define_op("matrix_set_diag", matrix_set_diag_type, matrix_set_diag_compute, fusion=Fusion.INJECTIVE)
