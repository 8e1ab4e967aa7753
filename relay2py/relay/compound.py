"""The functions of TVM's Python API that were more than one operator's call, by their names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relay2py import ir
from relay2py.relay.derived import derive, is_computed
from relay2py.relay.errors import here
from relay2py.relay.expr import (
    Constant,
    Expr,
    ExprLike,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    as_expr,
    call,
    const,
    plain,
)

Axes: TypeAlias = int | Sequence[int] | None

COMPOUND: dict[str, Callable[..., Any]] = {}
_SIMULATED_DTYPES = ("disable", "int8", "uint8", "int32")  # The operator takes the position.


def _under(namespace: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: COMPOUND.setdefault(namespace + function.__name__, function)


_root, _nn, _qnn, _random = map(_under, ["", "nn.", "qnn.", "random."])


@_root
def variance(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Expr:
    mean = derive("mean")(data, axis, True, exclude) if with_mean is None else with_mean
    return derive("variance")(data, mean, axis, keepdims, exclude, unbiased)


@_root
def std(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Expr:
    return call("sqrt", variance(data, axis, keepdims, exclude, unbiased))


@_root
def mean_variance(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    mean = derive("mean")(data, axis, keepdims, exclude)
    spread = variance(data, axis, keepdims, exclude, unbiased, mean if keepdims else None)
    return TupleWrapper(Tuple([mean, spread]), 2)


@_root
def mean_std(
    data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    mean, spread = mean_variance(data, axis, keepdims, exclude).astuple().fields
    return TupleWrapper(Tuple([mean, call("sqrt", spread)]), 2)


@_root
def logsumexp(data: Expr, axis: Axes = None, keepdims: bool = False) -> Expr:
    largest = derive("max")(data, axis, True)
    total = derive("sum")(call("exp", data - largest), axis, True)
    result = call("log", total) + largest
    return result if keepdims else derive("squeeze")(result, axis)


@_root
def arange(
    start: ExprLike,
    stop: ExprLike | None = None,
    step: ExprLike | None = None,
    dtype: str = "float32",
) -> Expr:
    """With one argument, that is the stop."""
    given = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    limits = [value if isinstance(value, Expr) else const(value, dtype) for value in given]
    return call("arange", *limits, dtype=dtype)


@_root
def strided_slice(
    data: Expr,
    begin: ExprLike,
    end: ExprLike,
    strides: ExprLike | None = None,
    axes: Axes = None,
    slice_mode: str = "end",
) -> Expr:
    if not any(map(is_computed, (begin, end, strides))):
        return derive("strided_slice")(data, begin, end, strides, axes, slice_mode)
    if axes is not None:
        message = "strided_slice takes axes only where begin, end and strides are constants"
        raise ir.RelayError(message, here(), code="op-type")
    # Scripts write "to the end" as the largest int64.
    first, last = (v if isinstance(v, Expr) else const(v, "int64") for v in (begin, end))
    steps = call("ones_like", first) if strides is None else strides
    return call("dyn.strided_slice", data, first, last, steps, slice_mode=slice_mode)


@_root
def collapse_sum_to(data: Expr, shape: ExprLike) -> Expr:
    known = None if is_computed(shape) else plain(shape)
    extents = shape if isinstance(shape, Expr) else const(shape, "int32")
    return call("collapse_sum_to", data, extents, shape=known)


@_root
def matrix_set_diag(
    data: Expr, diagonal: Expr, k: int | Sequence[int] = 0, align: str = "RIGHT_LEFT"
) -> Expr:
    """`k` is one diagonal, or the lowest and the highest of a band."""
    band = k if isinstance(k, Sequence) else [k]
    above, below = align.startswith("RIGHT"), align.endswith("RIGHT")
    return derive("matrix_set_diag")(data, diagonal, band[0], band[-1], above, below)


@_root
def stft(
    data: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Expr:
    window = const(np.ones(n_fft), "int32") if window is None else window
    lengths = n_fft, hop_length or n_fft // 4, win_length or n_fft
    return derive("stft")(data, window, *lengths, normalized, onesided)


@_root
def segment_sum(data: Expr, segment_ids: Expr, num_segments: ExprLike | None = None) -> Expr:
    count = call("max", segment_ids).astype("int32") + 1 if num_segments is None else num_segments
    rows = call("reshape", as_expr(count).astype("int32"), newshape=[1])
    row_shape = strided_slice(derive("shape_of")(data), [1], [-1], slice_mode="size")
    zeros = call("dyn.zeros", call("concatenate", [rows, row_shape]), dtype="int32")
    places = call("expand_dims", segment_ids, axis=0)
    return call("scatter_nd", call("cast_like", zeros, data), places, data, mode="add")


@_root
def sparse_fill_empty_rows(
    sparse_indices: Expr, sparse_values: Expr, dense_shape: Expr, default_value: Expr
) -> Expr:
    given = sparse_indices, sparse_values, dense_shape, default_value
    indices, values, was_empty = TupleWrapper(call("sparse_fill_empty_rows", *given), 3)
    indices_like = call("cast_like", indices, sparse_indices)
    return Tuple([indices_like, call("cast_like", values, sparse_values), was_empty.astype("bool")])


def _compressed(matrix: Any) -> list[Any]:
    """The three tensors of a sparse matrix, which has them as attributes or as items."""
    if hasattr(matrix, "indices"):
        return [matrix.data, matrix.indices, matrix.indptr]
    return [matrix[0], matrix[1], matrix[2]]


@_nn
def sparse_dense(dense_mat: Expr, sparse_mat: Any, sparse_lhs: bool = False) -> Expr:
    return call("nn.sparse_dense", dense_mat, *_compressed(sparse_mat), sparse_lhs=sparse_lhs)


@_nn
def sparse_add(dense_mat: Expr, sparse_mat: Any) -> Expr:
    return call("nn.sparse_add", dense_mat, *_compressed(sparse_mat))


@_nn
def sparse_transpose(x: Any) -> TupleWrapper:
    return TupleWrapper(call("nn.sparse_transpose", *_compressed(x)), 3)


@_nn
def dropout(data: Expr, rate: float = 0.5) -> Expr:
    return TupleGetItem(call("nn.dropout", data, rate=rate), 0)


@_random
def threefry_key(seed: int) -> Expr:
    """Four words of the seed, then the counter and the path of a key that was never split."""
    words = [(seed >> shift) % 2**64 for shift in range(0, 256, 64)]
    return Constant(np.array([*words, 0, 0, 0, 0, 1 << 63, 0], "uint64"))


@_qnn
def simulated_quantize(
    data: Expr,
    output_scale: ExprLike,
    output_zero_point: ExprLike,
    axis: int = -1,
    out_dtype: str | Expr = "int8",
) -> Expr:
    return _simulated("quantize", data, out_dtype, output_scale, output_zero_point, axis)


@_qnn
def simulated_dequantize(
    data: Expr,
    input_scale: ExprLike,
    input_zero_point: ExprLike,
    axis: int = -1,
    in_dtype: str | Expr = "int8",
) -> Expr:
    return _simulated("dequantize", data, in_dtype, input_scale, input_zero_point, axis)


def _simulated(
    kind: str, data: Expr, dtype: str | int | Expr, scale: ExprLike, zero_point: ExprLike, axis: int
) -> Expr:
    if isinstance(dtype, str):
        if dtype not in _SIMULATED_DTYPES:
            message = f"qnn.simulated_{kind} takes {', '.join(_SIMULATED_DTYPES)}, not {dtype}"
            raise ir.RelayError(message, here(), code="op-type")
        dtype = _SIMULATED_DTYPES.index(dtype)
    vectors = [call("reshape", value, newshape=[-1]) for value in (scale, zero_point)]
    return call(f"qnn.simulated_{kind}", data, dtype, *vectors, axis=axis)
