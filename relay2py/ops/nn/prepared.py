"""Weights as TVM prepared them for its Winograd and GEMM kernels, and convolutions that take them.

Those convolutions expand into the inverse transform and an ordinary convolution. The first folds
away if the weight is constant, and the second gets whichever schedule suits it here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay2py.ir import FLOATS, Atom, Constant, TensorType
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.layouts import parse_layout, spatial_letters
from relay2py.ops.lazy import tirx
from relay2py.ops.nn.conv import conv_type_rule
from relay2py.ops.nn.window import per_axis
from relay2py.ops.positions import all_inside
from relay2py.ops.signatures import with_attributes_of
from relay2py.ops.table import Builder, Fusion, Operand, define_macro, define_op, refuse_op, require

# The transform depends on the points at which it evaluates, so these must be Relay's. The first
# points are taken from `_POINTS`, and some counts of points end in others.
_POINTS = (0, -1, 1, 1 / 2, -1 / 2, 2, -2, -1 / 4, 4, 3 / 4, -4 / 3, 1 / 4)
_LAST_POINTS = {
    5: (-2,),
    6: (-2, -1 / 2),
    10: (3 / 4, -4 / 3),
    13: (1 / 4, -3 / 4, 4 / 3, -4),
}
_TAPS = range(3, 8)
_TILES = range(2, 9)
_GEMM_DEPTH_TILES = 4  # The depth is padded to a multiple of this many tiles.


def _winograd_matrix(tile_size: int, taps: int) -> np.ndarray:
    """G, which takes a row of taps to its values at the points and at infinity."""
    require(tile_size in _TILES, f"tile_size must be from 2 to 8, not {tile_size}")
    require(taps in _TAPS, f"the kernel must have from 3 to 7 taps a side, not {taps}")
    count = tile_size + taps - 2
    last = _LAST_POINTS.get(count, ())
    points = np.array([*_POINTS[: count - len(last)], *last], "float64")
    spreads = np.prod(points[:, None] - points + np.eye(count), axis=1)
    spreads[0] = abs(spreads[0])
    return np.vstack(
        [np.vander(points, taps, increasing=True) / spreads[:, None], np.eye(taps)[-1]]
    )


def _transform(tile_size: int, taps: Sequence[int]) -> tuple[np.ndarray, tuple[int, ...]]:
    """The matrix from a flattened kernel to its flattened transform, and the transform's shape.

    A depth that Winograd has no matrix for is left as it is, and moves behind the other two axes.
    """
    keeps_depth = len(taps) == 3 and taps[0] not in _TAPS
    sides = taps[keeps_depth:]
    require(len(set(sides)) == 1, f"the kernel's sides must be equal, not {list(taps)}")
    side = _winograd_matrix(tile_size, sides[0])
    matrix, shape = functools.reduce(np.kron, [side] * len(sides)), (len(side),) * len(sides)
    if keeps_depth:
        matrix = np.einsum("pk,de->pdek", matrix, np.eye(taps[0])).reshape(-1, math.prod(taps))
        shape += (taps[0],)
    return matrix, shape


def _apply(builder: Builder, matrix: np.ndarray, rows: Operand, *, transpose: bool) -> Atom:
    """`matrix @ rows`, where `rows` is a matrix too."""
    factor = Constant(np.ascontiguousarray(matrix).astype(rows.type.dtype))
    return builder.call("nn.matmul", factor, rows, transpose_b=transpose)


def _static_shape(weight: TensorType, rank: int, arg: int) -> list[int]:
    require(
        weight.rank == rank, f"the weight must have {rank} dimensions, not {weight.rank}", arg=arg
    )
    require(0 not in weight.shape, f"the weight must not be empty, but is {weight}", arg=arg)
    return [int(extent) for extent in weight.shape]


def _plain_conv(builder: Builder, rank: int, data: Atom, weight: Atom, attrs: dict) -> Atom:
    layout = f"OI{spatial_letters(rank)}"
    return builder.call(f"nn.conv{rank}d", data, weight, **{**attrs, "kernel_layout": layout})


def _define_winograd(rank: int) -> None:
    def transform_expand(builder: Builder, weight: Operand, *, tile_size: int) -> Atom:
        kit.require_dtype(weight.type, FLOATS, "a float tensor")
        outs, ins, *taps = _static_shape(weight.type, rank + 2, 0)
        matrix, shape = _transform(tile_size, taps)
        kernels = builder.call("reshape", weight, newshape=(outs * ins, -1))
        result = _apply(builder, matrix, kernels, transpose=True)
        return builder.call("reshape", result, newshape=(*shape, outs, ins))

    @with_attributes_of(conv_type_rule(rank), before="strides")
    def conv_expand(
        builder: Builder, data: Operand, weight: Operand, *, tile_size: int, **attrs: Any
    ) -> Atom:
        kit.require_dtype(weight.type, FLOATS, "a float tensor", arg=1)
        taps = per_axis(attrs["kernel_size"] or (), rank, "kernel_size")
        matrix, shape = _transform(tile_size, taps)
        *found, rows, columns = _static_shape(weight.type, rank + 2, 1)
        message = f"the weight's shape must start with {shape}, not be {weight.type.shape}"
        require(tuple(found) == shape, message, arg=1)
        flat = builder.call("reshape", weight, newshape=(-1, rows * columns))
        kernels = _apply(builder, np.linalg.pinv(matrix), flat, transpose=False)
        kernels = builder.call("reshape", kernels, newshape=(*taps, rows, columns))
        # For NCHW, and that alone, Relay wants the input channels first.
        channels = (rank + 1, rank) if attrs["data_layout"] == "NCHW" else (rank, rank + 1)
        plain = builder.call("transpose", kernels, axes=(*channels, *range(rank)))
        return _plain_conv(builder, rank, data, plain, attrs)

    define_macro(f"nn.contrib_conv{rank}d_winograd_weight_transform", transform_expand)
    define_macro(f"nn.contrib_conv{rank}d_winograd_without_weight_transform", conv_expand)


def _depth_last(dtype: str) -> bool:
    """Whether a tile is (columns, depth), as it is for bytes, and not (depth, columns)."""
    return dtype in ("int8", "uint8")


def gemm_transform_type(weights: TensorType, *, tile_N: int, tile_K: int) -> TensorType:
    *window, columns = _static_shape(weights, 4, 0)
    require(min(tile_N, tile_K) >= 1, f"tiles must not be empty, but are {tile_N} by {tile_K}")
    steps = kit.ceil_div(math.prod(window), tile_K * _GEMM_DEPTH_TILES) * _GEMM_DEPTH_TILES
    tile = (tile_N, tile_K) if _depth_last(weights.dtype) else (tile_K, tile_N)
    return TensorType((kit.ceil_div(columns, tile_N), steps, *tile), weights.dtype)


def gemm_transform_compute(out: TensorType, weights: Tensor, **tile: int) -> Tensor:
    height, width, channels, columns = kit.shape_of(weights)

    def element(panel: Expr, step: Expr, *within: Expr) -> Expr:
        n, k = within if _depth_last(out.dtype) else reversed(within)
        n, k = panel * tile["tile_N"] + n, step * tile["tile_K"] + k
        value = weights(k // channels // width, k // channels % width, k % channels, n)
        real = all_inside([n, k], [columns, height * width * channels])
        return tirx.if_then_else(real, value, arith.number(0, out.dtype))

    return kit.compute(out.shape, element, "tiles")


@with_attributes_of(conv_type_rule(2))
def gemm_conv_expand(builder: Builder, data: Operand, weight: Operand, **attrs: Any) -> Atom:
    taps = per_axis(attrs["kernel_size"] or (), 2, "kernel_size")
    outs, groups = attrs["channels"] or 0, attrs["groups"]
    require(outs >= 1 and groups >= 1, f"channels={outs} and groups={groups} must be positive")
    layout = parse_layout(attrs["data_layout"], "NCHW", "data_layout")
    ins = int(layout.logical_shape(data.type.shape)[1]) // groups
    shape = _static_shape(weight.type, 4, 1)
    order = (0, 2, 1, 3) if _depth_last(weight.type.dtype) else (0, 3, 1, 2)
    columns, depth = shape[0] * shape[order[1]], shape[1] * shape[order[3]]
    needed = (outs, ins * math.prod(taps))
    message = f"the weight holds {columns} by {depth} elements, but {needed} are needed"
    require(columns >= needed[0] and depth >= needed[1] > 0, message, arg=1)
    call = builder.call
    matrix = call("reshape", call("transpose", weight, axes=order), newshape=(columns, depth))
    matrix = call("strided_slice", matrix, begin=(0, 0), end=needed, strides=(1, 1))
    plain = call(
        "transpose", call("reshape", matrix, newshape=(outs, *taps, ins)), axes=(0, 3, 1, 2)
    )
    return _plain_conv(builder, 2, data, plain, attrs)


_define_winograd(2)
_define_winograd(3)
define_op(
    "nn.contrib_conv2d_gemm_weight_transform",
    gemm_transform_type,
    gemm_transform_compute,
    fusion=Fusion.INJECTIVE,
)
define_macro("nn.contrib_conv2d_gemm_without_weight_transform", gemm_conv_expand)
refuse_op(
    "nn.contrib_conv2d_winograd_nnpack_weight_transform",
    "its result is in a format private to the NNPACK library",
)
