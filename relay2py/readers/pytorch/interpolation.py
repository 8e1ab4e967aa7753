"""`F.interpolate` in ONNX, with PyTorch's own positions.

The exporter's `Resize` is right where the ratio of the two sizes sets the positions. PyTorch also
steps by a scale factor that the floored size does not reflect, and rounds nearest neighbours in its
own way. Those cases become a weighted sum of gathers along each axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as op

Value: TypeAlias = Any  # A tensor of the graph that the exporter is recording.
FLOAT, DOUBLE, INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64


@dataclass(frozen=True)
class Method:
    mode: str  # As `Resize` has it.
    antialias: bool = False
    offset: float = 0.0  # From a pixel's start to the point whose nearest neighbour is taken.

    @property
    def alpha(self) -> float:
        return -0.5 if self.antialias else -0.75


_METHODS = {
    **{f"upsample_nearest{rank}d": Method("nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": Method("nearest", offset=0.5) for rank in (1, 2, 3)},
    **{f"upsample_{name}": Method("linear") for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": Method("cubic"),
    "_upsample_bilinear2d_aa": Method("linear", antialias=True),
    "_upsample_bicubic2d_aa": Method("cubic", antialias=True),
}


def translations() -> dict[Any, Callable[..., Value]]:
    """For the exporter's `custom_translation_table`."""
    packets = {getattr(torch.ops.aten, name): method for name, method in _METHODS.items()}
    return {
        overload: _translation(method)
        for packet, method in packets.items()
        for overload in (packet.default, packet.vec)
    }


def _translation(method: Method) -> Callable[..., Value]:
    def interpolate(x: Value, sizes: Any, *rest: Any) -> Value:
        aligned, *scales = (False, *rest) if method.mode == "nearest" else rest
        if scales and isinstance(scales[0], Sequence):
            scales = list(scales[0])
        rank = len(x.shape) - 2
        sizes, scales = sizes or [None] * rank, scales + [None] * (rank - len(scales))
        axes = [Axis.of(x, 2 + i, sizes[i], scales[i]) for i in range(rank)]
        return _interpolate(x, axes, method, aligned)

    return interpolate


def _number(value: Value, dtype: ir.DataType = FLOAT) -> Value:
    if isinstance(value, int | float):
        return op.Constant(value=ir.tensor(np.array(value, dtype.numpy())))
    return op.Cast(op.Reshape(value, op.Constant(value=ir.tensor(np.zeros(0, "int64")))), to=dtype)


@dataclass(frozen=True)
class Axis:
    index: int
    old: Value  # This and `new` are integers where they are known.
    new: Value
    scale: float | None  # Only where it may differ from `new / old`.
    is_repeat: bool  # Whether `new / old` is known to be a power of two, which divides exactly.

    @staticmethod
    def of(x: Value, index: int, new: Value, scale: float | None) -> Axis:
        old = x.shape[index]
        if not isinstance(old, int):
            old = op.Gather(op.Shape(x), _number(index, INT64))
        is_whole = scale is not None and float(scale).is_integer()
        if new is None and scale is not None:
            if isinstance(old, int):
                new = math.floor(old * scale)
            elif is_whole:
                new = op.Mul(old, _number(int(scale), INT64))
            else:
                new = op.Cast(op.Mul(_number(old, DOUBLE), _number(scale, DOUBLE)), to=INT64)
        ratio = new / old if isinstance(old, int) and isinstance(new, int) else None
        is_repeat = math.log2(scale or ratio or 3).is_integer() and (scale or ratio or 0) >= 1
        return Axis(index, old, new, None if is_whole or scale == ratio else scale, is_repeat)

    @property
    def is_static(self) -> bool:
        return isinstance(self.old, int) and isinstance(self.new, int)

    def places(self) -> Value:
        count = _number(self.new, INT64)
        return op.Cast(op.Range(_number(0, INT64), count, _number(1, INT64)), to=FLOAT)

    def step(self) -> Value:
        if self.scale:
            return _number(1 / self.scale)
        return op.Div(_number(self.old), _number(self.new))

    def take(self, x: Value, positions: Value) -> Value:
        last = op.Sub(_number(self.old), _number(1))
        inside = op.Clip(positions, _number(0), last)
        return op.Gather(x, op.Cast(inside, to=INT64), axis=self.index)


def _interpolate(x: Value, axes: list[Axis], method: Method, aligned: bool) -> Value:
    if method.mode == "nearest":
        if all(axis.is_repeat for axis in axes):
            return _resize(x, axes, method, "asymmetric")
        for axis in axes:
            x = axis.take(x, op.Mul(op.Add(axis.places(), _number(method.offset)), axis.step()))
        return x
    if aligned and not method.antialias:
        return _resize(x, axes, method, "align_corners")
    if not aligned and all(axis.scale is None for axis in axes):
        return _resize(x, axes, method, "half_pixel")
    if not x.dtype.is_floating_point():
        raise NotImplementedError(f"interpolation of {x.dtype} by a fractional scale_factor")
    rank = len(x.shape)
    for axis in reversed(axes):
        is_kept = axis.is_static and axis.old == axis.new
        if not (is_kept and (method.antialias or method.mode == "linear")):
            x = _blend(x, rank, axis, method, aligned)
    return x


def _resize(x: Value, axes: list[Axis], method: Method, coordinates: str) -> Value:
    sizes = [op.Unsqueeze(_number(axis.new, INT64), [0]) for axis in axes]
    return op.Resize(
        x,
        None,
        None,
        op.Concat(op.Shape(x, end=2), *sizes, axis=0),
        mode=method.mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor",
        cubic_coeff_a=method.alpha,
        antialias=int(method.antialias),
        exclude_outside=int(method.antialias),
    )


def _blend(x: Value, rank: int, axis: Axis, method: Method, aligned: bool) -> Value:
    """With `antialias`, the filter widens as the image shrinks, and ends at the image's edge."""
    step, width = axis.step(), 1.0
    if method.antialias:
        if not (axis.is_static or (axis.scale and not aligned)):
            raise NotImplementedError("antialias on an open dimension, with these options")
        if aligned:
            ratio = (axis.old - 1) / (axis.new - 1) if axis.new > 1 else 0.0
        else:
            ratio = 1 / axis.scale if axis.scale else axis.old / axis.new
        step, width = _number(ratio), max(ratio, 1.0)
    centres = op.Sub(op.Mul(op.Add(axis.places(), _number(0.5)), step), _number(0.5))
    reach = math.ceil(width * (2 if method.mode == "cubic" else 1))
    taps = [op.Add(op.Floor(centres), _number(k)) for k in range(1 - reach, reach + 1)]
    weights = [_filter(op.Div(op.Abs(op.Sub(t, centres)), _number(width)), method) for t in taps]
    if method.antialias:
        inside = [op.And(op.Less(_number(-1), t), op.Less(t, _number(axis.old))) for t in taps]
        weights = [op.Where(keep, weight, _number(0)) for keep, weight in zip(inside, weights)]
        total = op.Sum(*weights)
        weights = [op.Div(weight, total) for weight in weights]
    column = [-1] + [1] * (rank - 1 - axis.index)
    terms = [
        op.Mul(axis.take(x, tap), op.CastLike(op.Reshape(weight, column), x))
        for tap, weight in zip(taps, weights)
    ]
    return op.Sum(*terms)


def _filter(distance: Value, method: Method) -> Value:
    if method.mode == "linear":
        return op.Relu(op.Sub(_number(1), distance))

    def polynomial(first: float, *coefficients: float) -> Value:
        total = _number(first)
        for coefficient in coefficients:
            total = op.Add(op.Mul(total, distance), _number(coefficient))
        return total

    a = method.alpha
    far = op.Where(op.Less(distance, _number(2)), polynomial(a, -5 * a, 8 * a, -4 * a), _number(0))
    return op.Where(op.Less(distance, _number(1)), polynomial(a + 2, -a - 3, 0, 1), far)
