"""Operators that make a tensor from a shape and a few scalars."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from relay2py import ir
from relay2py.ir import FLOATS, INTEGERS, Constant, Dim, TensorType, TupleType, dims
from relay2py.ops import arith, kit
from relay2py.ops.attributes import Dims, DType
from relay2py.ops.folding import FOLLOWED, as_dims, checked_dims, has_dims
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.positions import require_extents, require_rank
from relay2py.ops.table import Builder, Fusion, Operand, define_macro, define_op, require
from relay2py.ops.unary import cast_array

_LONGEST_RANGE = 2.0**62


def require_scalar(value: TensorType, name: str, arg: int) -> None:
    require(value.rank == 0, f"{name} must be a scalar, not {value}", arg=arg)


def _as_integers(builder: Builder, tensor: Operand) -> Operand:
    """Relay takes sizes of any dtype, and truncates them."""
    return tensor if tensor.type.dtype in INTEGERS else builder.call("cast", tensor, dtype="int64")


def read_shape(builder: Builder, extents: Operand, arg: int) -> tuple[Dim, ...]:
    """The shape that a vector holds."""
    require_rank(extents.type, [1], "the shape", arg)
    return builder.extents(_as_integers(builder, extents))


def one_integer(builder: Builder, value: Any, name: str, arg: int) -> Operand:
    require(value.type.shape in ((), (1,)), f"{name} must be one number, not {value.type}", arg=arg)
    return _as_integers(builder, value)


# One value throughout.


def _filled_type(*, shape: Dims, dtype: DType = "") -> TensorType:
    require_extents(shape, "the shape")
    return TensorType(shape, dtype or "float32")


def _define_filled(name: str, value: int) -> None:
    def compute(out: TensorType) -> Tensor:
        return kit.compute(out.shape, lambda *_: arith.number(value, out.dtype), name)

    def fold(out: Any) -> np.ndarray:
        return np.full(out.shape, value, out.dtype)

    def like(builder: Builder, data: Operand) -> Operand:
        return builder.call(name, shape=data.type.shape, dtype=data.type.dtype)

    def dynamic(
        builder: Builder, extents: Operand, *, shape: Dims | None = None, dtype: DType = ""
    ) -> Operand:
        return builder.call(name, shape=read_shape(builder, extents, 0), dtype=dtype)

    define_op(name, _filled_type, compute, fusion=Fusion.INJECTIVE, fold=fold)
    define_macro(f"{name}_like", like)
    define_macro(f"dyn.{name}", dynamic)


def _full_type(fill_value: TensorType, *, shape: Dims = (), dtype: DType = "") -> TensorType:
    require_scalar(fill_value, "the fill value", 0)
    return _filled_type(shape=shape, dtype=dtype or fill_value.dtype)


def _full(out: TensorType, fill_value: Tensor) -> Tensor:
    return kit.pointwise(lambda value: arith.cast(value, out.dtype))(out, fill_value)


def _fold_full(out: Any, fill_value: np.ndarray) -> np.ndarray | None:
    if has_dims(fill_value):
        value = checked_dims(fill_value, out.dtype) if out.dtype in ("int32", "int64") else None
    else:
        value = cast_array(fill_value, dtype=out.dtype)
    return np.broadcast_to(value, out.shape).copy() if value is not None else None


def _full_like(builder: Builder, data: Operand, fill_value: Operand) -> Operand:
    require_scalar(fill_value.type, "the fill value", 1)
    return builder.call("full", fill_value, shape=data.type.shape, dtype=data.type.dtype)


def _dyn_full(
    builder: Builder,
    fill_value: Operand,
    extents: Operand,
    *,
    shape: Dims | None = None,
    dtype: DType = "",
) -> Operand:
    return builder.call("full", fill_value, shape=read_shape(builder, extents, 1), dtype=dtype)


_define_filled("zeros", 0)
_define_filled("ones", 1)
define_op("full", _full_type, _full, fusion=Fusion.INJECTIVE, fold=_fold_full)
define_macro("full_like", _full_like)
define_macro("dyn.full", _dyn_full)

# Ranges. `r2p.range(start, step, size=n)` is the first n of start, start + step and so on.

_NO_END = "the range has no end: the step is zero, or a bound is not finite"


def _arange(
    builder: Builder, start: Operand, stop: Operand, step: Operand, *, dtype: DType
) -> Operand:
    expected = TensorType((), dtype or start.type.dtype)
    kit.require_dtype(expected, (*FLOATS, *INTEGERS), "a number")
    for arg, (name, value) in enumerate({"start": start, "stop": stop, "step": step}.items()):
        require(value.type == expected, f"{name} must be a scalar of {expected}", arg=arg)
    return builder.call("r2p.range", start, step, size=_length(builder, start, stop, step))


def _length(builder: Builder, start: Any, stop: Any, step: Any) -> Dim:
    if isinstance(step, Constant) and step.type.dtype in INTEGERS:
        stride = step.data.item()
        require(stride != 0, _NO_END, arg=2)
        span = _integer(builder, stop) - _integer(builder, start)
        return dims.maximum(kit.ceil_div(span if stride > 0 else -span, abs(stride)), 0)
    if all(isinstance(value, Constant) for value in (start, stop, step)):
        length = _fold_range_size(None, start.data, stop.data, step.data)
        require(length is not None, _NO_END, arg=2)
        return int(length)
    return builder.extents(builder.call("r2p.range_size", start, stop, step))[0]


def _integer(builder: Builder, value: Any) -> Dim:
    return value.data.item() if isinstance(value, Constant) else builder.dims(value)[0]


def _range_size_type(start: TensorType, stop: TensorType, step: TensorType) -> TensorType:
    for arg, value in enumerate((start, stop, step)):
        require_scalar(value, "each input", arg)
    return TensorType((), "int64")


def _range_size(
    out: TensorType, start: Tensor, stop: Tensor, step: Tensor, *, faults: kit.Faults
) -> Tensor:
    def steps() -> Expr:
        first, end, stride = (arith.cast(t(), "float64") for t in (start, stop, step))
        if str(start.dtype) in INTEGERS:  # Subtract first: a float may not hold the bounds.
            gap = arith.subtract(arith.cast(stop(), "int64"), arith.cast(start(), "int64"))
            return tirx.ceil(arith.divide(arith.cast(gap, "float64"), stride))
        return tirx.ceil(arith.divide(arith.subtract(end, first), stride))

    def ends() -> Expr:
        return arith.less(tirx.abs(steps()), _LONGEST_RANGE)

    faults.add(_NO_END, (), lambda: tirx.Not(ends()))
    size = arith.select(ends(), arith.maximum(steps(), 0), 0)
    return kit.compute((), lambda: arith.cast(size, "int64"), "range_size")


def _fold_range_size(out: Any, start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> Any:
    if has_dims(start, stop, step) or step == 0:
        return None
    steps = (stop.item() - start.item()) / step.item()
    return np.array(max(math.ceil(steps), 0), "int64") if abs(steps) < _LONGEST_RANGE else None


def _range_type(start: TensorType, step: TensorType, *, size: Dim) -> TensorType:
    require_scalar(start, "the start", 0)
    require(step == start, f"the step must be a scalar of {start}", arg=1)
    return _filled_type(shape=(size,), dtype=start.dtype)


def _range(out: TensorType, start: Tensor, step: Tensor) -> Tensor:
    wide = arith.widened(out.dtype)

    def element(i: Expr) -> Expr:
        offset = arith.multiply(arith.cast(i, wide), arith.cast(step(), wide))
        # The `let` blocks an FMA, so that every CPU rounds the product as folding does.
        value = kit.let(offset, lambda v: arith.add(v, arith.cast(start(), wide)))
        return arith.cast(value, out.dtype)

    return kit.compute(out.shape, element, "range")


def _fold_range(out: TensorType, start: np.ndarray, step: np.ndarray, *, size: int) -> Any:
    if has_dims(start, step):
        values = as_dims(np.arange(size)) * as_dims(step) + as_dims(start)
        return checked_dims(values, out.dtype) if out.dtype in FOLLOWED else None
    wide = arith.widened(out.dtype)
    return (np.arange(size).astype(wide) * step.astype(wide) + start.astype(wide)).astype(out.dtype)


define_macro("arange", _arange)
define_op("r2p.range", _range_type, _range, fusion=Fusion.INJECTIVE, fold=_fold_range)
define_op("r2p.range_size", _range_size_type, _range_size, fold=_fold_range_size)

# One-hot vectors and grids.


def _one_hot_type(
    indices: TensorType,
    on_value: TensorType,
    off_value: TensorType,
    *,
    depth: Dim = 1,
    axis: int = -1,
    dtype: DType = "",
) -> TensorType:
    require_scalar(on_value, "on_value", 1)
    require_scalar(off_value, "off_value", 2)
    require(depth >= 0, f"depth={depth} must not be negative")
    axis = kit.axis_of(axis, indices.rank + 1)
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return TensorType(shape, dtype or on_value.dtype)


def _one_hot(out: TensorType, indices: Tensor, on: Tensor, off: Tensor, *, axis: int) -> Tensor:
    axis %= out.rank
    wide = "float64" if str(indices.dtype) in FLOATS else "int64"

    def element(*at: Expr) -> Expr:
        chosen = arith.cast(indices(*at[:axis], *at[axis + 1 :]), wide)
        hot = arith.equal(chosen, arith.cast(at[axis], wide))
        return arith.select(hot, arith.cast(on(), out.dtype), arith.cast(off(), out.dtype))

    return kit.compute(out.shape, element, "one_hot")


def _dyn_one_hot(
    builder: Builder,
    indices: Operand,
    on_value: Operand,
    off_value: Operand,
    size: Operand,
    *,
    depth: int = 1,
    axis: int = -1,
    dtype: DType = "",
) -> Operand:
    size = one_integer(builder, size, "the depth", 3)
    attrs = {"depth": builder.extents(size)[0], "axis": axis, "dtype": dtype}
    return builder.call("one_hot", indices, on_value, off_value, **attrs)


def _meshgrid(
    builder: Builder, data: TupleType, *, indexing: Literal["ij", "xy"] = "ij"
) -> Operand:
    whole: Any = data
    vectors = [builder.field(whole, i) for i in range(len(whole.type.fields))]
    for vector in vectors:
        fits = vector.type.rank <= 1 and vector.type.dtype == vectors[0].type.dtype
        require(
            fits, f"the inputs must be scalars or vectors of one dtype, not {whole.type}", arg=0
        )
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(vectors[axis].type.size for axis in axes)
    grids = []
    for vector, axis in zip(vectors, axes):
        after = len(axes) - 1 - axis
        column = builder.call("expand_dims", vector, axis=vector.type.rank, num_newaxis=after)
        grids.append(builder.call("broadcast_to", column, shape=shape))
    return ir.Tuple(tuple(grids))


define_op("one_hot", _one_hot_type, _one_hot, fusion=Fusion.INJECTIVE)
define_macro("dyn.one_hot", _dyn_one_hot)
define_macro("meshgrid", _meshgrid)
