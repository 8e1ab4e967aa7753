"""Padding around a tensor, and between its elements."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from relay2py.ir import Attrs, TensorType, dims
from relay2py.ops import arith, channels, kit
from relay2py.ops.attributes import Dims, Ints
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.positions import (
    clamp,
    every,
    first_element,
    inside,
    integer_vector,
    is_just,
    require_shape,
    split_index,
)
from relay2py.ops.reshape import reshaped
from relay2py.ops.table import Builder, Fusion, Operand, define_macro, define_op, require

Widths: TypeAlias = tuple[Dims, ...]  # Before and after, for each axis. A negative one crops.
PadMode: TypeAlias = Literal["constant", "edge", "reflect"]
MirrorMode: TypeAlias = Literal["SYMMETRIC", "REFLECT"]


def require_pairs(widths: Widths, count: int, name: str) -> None:
    fits = len(widths) == count and all(len(pair) == 2 for pair in widths)
    require(fits, f"{name} must be {count} pairs, not {[list(pair) for pair in widths]}")


def _padded_type(data: TensorType, pad_width: Widths, mode: str) -> TensorType:
    require_pairs(pad_width, data.rank, "pad_width")
    shape = []
    for extent, (before, after) in zip(data.shape, pad_width):
        padded = extent + before + after
        require(padded >= 0, f"widths ({before}, {after}) crop more than extent {extent}", arg=0)
        shape.append(dims.maximum(padded, 0))
        if mode != "constant":
            widest = dims.maximum(before, after)
            enough = {"edge": extent > 0, "reflect": extent > widest, "symmetric": extent >= widest}
            message = f"extent {extent} is too small for {mode} padding of ({before}, {after})"
            require(dims.any_of(widest <= 0, enough[mode]), message, arg=0)
    return TensorType(tuple(shape), data.dtype)


def _may_grow(pair: Dims) -> bool:
    return not all(isinstance(width, int) and width <= 0 for width in pair)


def _source_of(i: Expr, extent: Extent, mode: str) -> Expr:
    """The position whose element stands at `i`, which may lie outside the data."""
    if mode == "edge":
        return clamp(i, extent)
    repeated = int(mode == "symmetric")
    return kit.minimum(kit.maximum(i, -i - repeated), 2 * extent - 2 + repeated - i)


def _pad_from_data(out: TensorType, data: Tensor, pad_width: Widths, mode: str) -> Tensor:
    def element(*at: Expr) -> Expr:
        source = [
            _source_of(i - pair[0], extent, mode) if _may_grow(pair) else i - pair[0]
            for i, pair, extent in zip(at, pad_width, kit.shape_of(data))
        ]
        return data(*source)

    return kit.compute(out.shape, element, "pad")


def pad_type(
    data: TensorType, pad_value: TensorType, *, pad_width: Widths, pad_mode: PadMode = "constant"
) -> TensorType:
    require(pad_value.size > 0, f"pad_value must hold a value, but it is {pad_value}", arg=1)
    return _padded_type(data, pad_width, pad_mode)


def pad_compute(
    out: TensorType, data: Tensor, pad_value: Tensor, *, pad_width: Widths, pad_mode: PadMode
) -> Tensor:
    if pad_mode != "constant":
        return _pad_from_data(out, data, pad_width, pad_mode)
    fill = arith.cast(first_element(pad_value), out.dtype)

    def element(*at: Expr) -> Expr:
        source = [i - before for i, (before, _) in zip(at, pad_width)]
        axes = zip(source, kit.shape_of(data), pad_width)
        within = every([inside(i, extent) for i, extent, pair in axes if _may_grow(pair)])
        return tirx.if_then_else(within, data(*source), fill)

    return kit.compute(out.shape, element, "pad")


def pad_fold(
    out: TensorType, data: np.ndarray, fill: np.ndarray, *, pad_width: Widths, pad_mode: PadMode
) -> np.ndarray | None:
    widths = [(int(before), int(after)) for before, after in pad_width]
    if not data.size or not widths or min(map(min, widths)) < 0:
        return None
    if pad_mode != "constant":
        return np.pad(data, widths, pad_mode)
    value = fill.flat[0]
    if fill.dtype != data.dtype and not (fill.dtype != object and value == 0):
        return None  # Leave it to the kernel, whose cast may differ.
    padded = np.full([int(extent) for extent in out.shape], value, data.dtype)
    padded[tuple(slice(before, before + n) for (before, _), n in zip(widths, data.shape))] = data
    return padded


def dyn_pad(
    builder: Builder,
    data: Operand,
    widths: Operand,
    pad_value: Operand,
    *,
    pad_width: Widths | None = (),
    pad_mode: PadMode = "constant",
) -> Operand:
    require_shape(widths.type, (data.type.rank, 2), "pad_width", 1)
    listed = reshaped(builder, widths, [2 * data.type.rank])
    flat = builder.dims(integer_vector(builder, listed, "pad_width", 1))
    pairs = tuple(zip(flat[::2], flat[1::2]))
    return builder.call("nn.pad", data, pad_value, pad_width=pairs, pad_mode=pad_mode)


@channels.by_attributes
def pad_layout(rank: int, *, pad_width: tuple[Dims, ...]) -> Attrs:
    return {"pad_width": tuple(pad_width[axis] for axis in channels.to_last(rank))}


define_op(
    "nn.pad", pad_type, pad_compute, fusion=Fusion.INJECTIVE, fold=pad_fold, layout=pad_layout
)
define_macro("dyn.nn.pad", dyn_pad)


def mirror_pad_type(
    data: TensorType, *, pad_width: Widths, mode: MirrorMode = "SYMMETRIC"
) -> TensorType:
    return _padded_type(data, pad_width, mode.lower())


def mirror_pad_compute(
    out: TensorType, data: Tensor, *, pad_width: Widths, mode: MirrorMode
) -> Tensor:
    return _pad_from_data(out, data, pad_width, mode.lower())


define_op(
    "nn.mirror_pad", mirror_pad_type, mirror_pad_compute, fusion=Fusion.INJECTIVE, layout=pad_layout
)


def dilate_type(
    data: TensorType, *, strides: Ints = (1, 1), dilation_value: float = 0.0
) -> TensorType:
    fits = len(strides) == data.rank and all(stride > 0 for stride in strides)
    require(fits, f"strides must be {data.rank} positive numbers, not {list(strides)}")
    shape = [dims.maximum((extent - 1) * s + 1, 0) for extent, s in zip(data.shape, strides)]
    return TensorType(tuple(shape), data.dtype)


def dilate_compute(
    out: TensorType, data: Tensor, *, strides: Ints, dilation_value: float
) -> Tensor:
    fill = arith.cast(arith.number(dilation_value, "float64"), out.dtype)

    def element(*at: Expr) -> Expr:
        parts = [split_index(i, stride) for i, stride in zip(at, strides)]
        gaps = [gap for (_, gap), stride in zip(parts, strides) if not is_just(stride, 1)]
        on_grid = every([kit.equal(gap, 0) for gap in gaps])
        return tirx.if_then_else(on_grid, data(*[i for i, _ in parts]), fill)

    return kit.compute(out.shape, element, "dilate")


define_op("nn.dilate", dilate_type, dilate_compute, fusion=Fusion.INJECTIVE)
