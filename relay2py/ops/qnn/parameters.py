"""Scales and zero points: their types, and arithmetic on them, done early where it can be."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay2py.ir import Constant, TensorType
from relay2py.ops import kit
from relay2py.ops.qnn import primitives
from relay2py.ops.table import OPS, Builder, Operand, OpTypeError, require, run_rule

SCALE_LIMITS = {"low": 2.0**-149, "high": float(np.finfo("float32").max)}
BAD_SCALE = "a scale must be finite and greater than zero"

# Type rules.


def require_parameter(given: TensorType, dtype: str, arg: int) -> str:
    """Check a scale (float32) or a zero point (int32), and say which it is."""
    what = "a scale" if dtype == "float32" else "a zero point"
    fits = given.dtype == dtype and given.rank <= 1
    require(fits, f"{what} must be a {dtype} scalar or vector, not {given}", arg=arg)
    return what


def require_single(given: TensorType, dtype: str, arg: int) -> None:
    what = require_parameter(given, dtype, arg)
    require(kit.equal(given.size, 1), f"{what} must be a single value here, not {given}", arg=arg)


def require_per_tensor(first_arg: int, *given: TensorType) -> None:
    """`given` has a scale and a zero point in turn."""
    for offset, parameter in enumerate(given):
        require_single(parameter, ("float32", "int32")[offset % 2], first_arg + offset)


def require_per_channel(
    data: TensorType, axis: int, scale: TensorType, zero_point: TensorType, first_arg: int
) -> None:
    for arg, (given, dtype) in enumerate([(scale, "float32"), (zero_point, "int32")], first_arg):
        what = require_parameter(given, dtype, arg)
        if given.size != 1:
            channels = data.shape[kit.axis_of(axis, data.rank)] if data.rank else 1
            message = f"{what} must have one value or {channels}, for axis {axis} of {data}"
            primitives.require_broadcast(given.size, channels, f"{message}; it is {given}", arg)


# Expansions.

_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "cast": lambda x, dtype: x.astype(dtype),
    "clip": np.clip,
    "divide": np.divide,
    "erf": np.vectorize(math.erf),
    "exp": np.exp,
    "log": np.log,
    "multiply": np.multiply,
    "negative": np.negative,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}


def constant(value: Any, dtype: str) -> Constant:
    return Constant(np.asarray(value, dtype))


def is_zero(value: Any) -> bool:
    return isinstance(value, Constant) and not value.data.any()


def evaluate(builder: Builder, op: str, *args: Any, **attrs: Any) -> Operand:
    """`builder.call`, but with a constant for a result if the inputs are all constants."""
    if not all(isinstance(arg, Constant) for arg in args):
        return builder.call(op, *args, **attrs)
    arrays = [arg.data for arg in args]
    with np.errstate(all="ignore"):
        if op in _IN_NUMPY:
            return Constant(np.asarray(_IN_NUMPY[op](*arrays, **attrs)))
        fold = OPS[op].fold
        assert fold is not None, f"{op} cannot be done at conversion time"
        return Constant(run_rule(fold, (None, *arrays), attrs))


def cast(builder: Builder, value: Any, dtype: str) -> Operand:
    return value if value.type.dtype == dtype else evaluate(builder, "cast", value, dtype=dtype)


def along(builder: Builder, parameter: Any, axis: int = 0, rank: int = 0) -> Operand:
    """A scalar or vector, shaped to broadcast along `axis` of a tensor of `rank` dimensions."""
    if parameter.type.rank == 0:
        return parameter
    single = parameter.type.size == 1 or rank == 0
    trailing = 0 if single else rank - 1 - axis % rank
    if isinstance(parameter, Constant):
        return Constant(parameter.data.reshape(() if single else (-1,) + (1,) * trailing))
    if single:
        return builder.call("reshape", parameter, newshape=())
    if trailing:
        return builder.call("expand_dims", parameter, axis=1, num_newaxis=trailing)
    return parameter


def reject_known_scale(scale: Any, arg: int) -> None:
    if isinstance(scale, Constant):
        bad = scale.data[~(np.isfinite(scale.data) & (scale.data > 0))]
        if bad.size:
            raise OpTypeError(f"{BAD_SCALE}, not {bad[0]:g}", arg=arg)


@dataclass(frozen=True)
class Quantisation:
    """What integers mean: `(integer - zero_point) * scale`. Both broadcast to their tensor."""

    scale: Any
    zero_point: Any

    @classmethod
    def read(
        cls, builder: Builder, scale: Any, zero_point: Any, arg: int, axis: int = 0, rank: int = 0
    ) -> Quantisation:
        """From an operator's inputs, of which the scale is number `arg`."""
        reject_known_scale(scale, arg)
        if not isinstance(scale, Constant):
            scale = builder.call("r2p.checked", scale, **SCALE_LIMITS, message=BAD_SCALE)
        return cls(along(builder, scale, axis, rank), along(builder, zero_point, axis, rank))

    def is_known_to_be(self, other: Quantisation) -> bool:
        return all(
            isinstance(a, Constant) and isinstance(b, Constant) and np.array_equal(a.data, b.data)
            for a, b in ((self.scale, other.scale), (self.zero_point, other.zero_point))
        )


def requantize(
    builder: Builder,
    data: Operand,
    source: Quantisation,
    target: Quantisation,
    out_dtype: str,
    rounding: str = "None",
    compute_dtype: str = "None",
) -> Operand:
    """A `rounding` or `compute_dtype` of "None" leaves the choice to the options."""
    options = builder.qnn
    rounding = options.rounding if rounding == "None" else rounding
    compute_dtype = options.compute_dtype if compute_dtype == "None" else compute_dtype
    scales = [cast(builder, side.scale, "float64") for side in (source, target)]
    ratio = evaluate(builder, "divide", *scales)
    if compute_dtype == "int64":
        op, parts = "r2p.requantize", ("multiplier", "shift")
        factor = [evaluate(builder, "r2p.fixed_point_part", ratio, part=part) for part in parts]
    else:
        op, factor = "r2p.requantize_float", [cast(builder, ratio, compute_dtype)]
    inputs = (data, source.zero_point, *factor, target.zero_point)
    return builder.call(op, *inputs, rounding=rounding, out_dtype=out_dtype)


def convert(
    builder: Builder,
    data: Operand,
    source: Quantisation,
    target: Quantisation,
    dtype: str = "int32",
) -> Operand:
    """`requantize` into a dtype that is no narrower, skipped if there is nothing to change."""
    if not source.is_known_to_be(target):
        return requantize(builder, data, source, target, dtype)
    return data if data.type.dtype == dtype else builder.call("cast", data, dtype=dtype)


def narrow(builder: Builder, data: Operand, dtype: str) -> Operand:
    """Saturate int32 values into `dtype`."""
    if dtype == "int32":
        return data
    limits = np.iinfo(dtype)
    clipped = builder.call("clip", data, a_min=float(limits.min), a_max=float(limits.max))
    return builder.call("cast", clipped, dtype=dtype)


def centred(builder: Builder, data: Operand, zero_point: Operand, dtype: str) -> Operand:
    """`data - zero_point`, in `dtype`."""
    if data.type.dtype != dtype:
        data = builder.call("cast", data, dtype=dtype)
    if is_zero(zero_point):
        return data
    return builder.call("subtract", data, cast(builder, zero_point, dtype))
