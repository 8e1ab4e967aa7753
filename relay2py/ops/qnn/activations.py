"""Quantised functions of one tensor: tables of 256 results, leaky ReLU and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from relay2py.ir import Constant, TensorType
from relay2py.ops import kit
from relay2py.ops.qnn import parameters, scalars
from relay2py.ops.qnn.parameters import Quantisation, constant
from relay2py.ops.table import Builder, Operand, define_macro, require

Apply: TypeAlias = Callable[..., Any]  # `apply(op, *inputs, **attrs)` gives the result.


def unary_type(
    x: TensorType,
    scale: TensorType,
    zero_point: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
) -> TensorType:
    kit.require_dtype(x, ("int8", "uint8"), "int8 or uint8")
    parameters.require_per_tensor(1, scale, zero_point, output_scale, output_zero_point)
    return x


def read_sides(builder: Builder, given: tuple[Any, ...]) -> tuple[Quantisation, Quantisation]:
    """The quantisation of the input and of the result, from the four inputs after the data."""
    source, target = (Quantisation.read(builder, given[i], given[i + 1], i + 1) for i in (0, 2))
    return source, target


def _float(value: float) -> Constant:
    return constant(value, "float32")


def _int(value: int) -> Constant:
    return constant(value, "int32")


def _precisely(op: str, apply: Apply, x: Any) -> Any:
    """Through float64, so that the float32 result depends on neither the host nor the level."""
    return apply("cast", apply(op, apply("cast", x, dtype="float64")), dtype="float32")


def _rsqrt(apply: Apply, x: Any) -> Any:
    return apply("divide", _float(1), apply("sqrt", x))


def _sigmoid(apply: Apply, x: Any) -> Any:
    decay = _precisely("exp", apply, apply("negative", x))
    return apply("divide", _float(1), apply("add", _float(1), decay))


def _hardswish(apply: Apply, x: Any) -> Any:
    gate = apply("clip", apply("add", x, _float(3)), a_min=0.0, a_max=6.0)
    return apply("divide", apply("multiply", x, gate), _float(6))


def lookup_expand(
    function: Callable[[Apply, Any], Any], builder: Builder, x: Any, *given: Any
) -> Any:
    source, target = read_sides(builder, given)
    apply, dtype = partial(parameters.evaluate, builder), x.type.dtype
    every = Constant(np.arange(256, dtype="uint8").view(dtype))
    real = function(apply, apply("r2p.dequantize", every, source.scale, source.zero_point))
    steps = apply("divide", real, target.scale)
    table = apply("r2p.quantize", steps, target.zero_point, out_dtype=dtype)
    position = x if dtype == "uint8" else builder.call("cast", x, dtype="uint8")
    return builder.call("take", table, position, axis=0)


_FUNCTIONS: dict[str, Callable[[Apply, Any], Any]] = {
    **{op: partial(_precisely, op) for op in ("abs", "erf", "exp", "log", "sqrt", "tanh")},
    "hardswish": _hardswish,
    "rsqrt": _rsqrt,
    "sigmoid": _sigmoid,
}
for _name, _function in _FUNCTIONS.items():
    define_macro(f"qnn.{_name}", partial(lookup_expand, _function), unary_type)


def leaky_relu_type(
    x: TensorType,
    input_scale: TensorType,
    input_zero_point: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    *,
    alpha: float = 0.25,
) -> TensorType:
    require(math.isfinite(alpha), f"alpha must be finite, not {alpha}")
    return unary_type(x, input_scale, input_zero_point, output_scale, output_zero_point)


def _times(builder: Builder, data: Operand, factor: float) -> Operand:
    multiplier, shift = map(int, scalars.split_ratio(np.float64(abs(factor)).view("int64")))
    multiplier = -multiplier if factor < 0 else multiplier
    return builder.call("fixed_point_multiply", data, multiplier=multiplier, shift=shift)


def leaky_relu_expand(builder: Builder, x: Operand, *given: Operand, alpha: float) -> Operand:
    source, target = read_sides(builder, given)
    wide = builder.call("cast", x, dtype="int32")
    kept = parameters.convert(builder, wide, source, target)
    # alpha * (kept - zero_point) + zero_point, with each of its two terms rounded as in TVM.
    terms = _times(builder, kept, alpha), _times(builder, target.zero_point, 1 - alpha)
    negative = builder.call("less", wide, source.zero_point)
    chosen = builder.call("where", negative, builder.call("add", *terms), kept)
    return parameters.narrow(builder, chosen, x.type.dtype)


define_macro("qnn.leaky_relu", leaky_relu_expand, leaky_relu_type)


def softmax_type(
    x: TensorType,
    scale: TensorType,
    zero_point: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    *,
    axis: int = -1,
) -> TensorType:
    kit.require_dtype(x, ["int8"], "int8")
    kit.axis_of(axis, x.rank)
    return unary_type(x, scale, zero_point, output_scale, output_zero_point)


def _exponentials(call: Apply, x: Any, one: Any, along: dict[str, Any]) -> Any:
    """Integers in proportion to `exp(x / one)`, for `x <= 0`, by shifts."""
    # 1 + 1/2 - 1/16 stands for log2(e).
    half, sixteenth = (call("right_shift", x, _int(bits)) for bits in (1, 4))
    power = call("subtract", call("add", x, half), sixteenth)
    whole = call("clip", call("divide", power, call("negative", one)), a_min=0.0, a_max=20.0)
    fraction = call("add", power, call("multiply", whole, one))
    # 2**f is about 1 + f/2 between -1 and 0.
    mantissa = call("add", call("right_shift", fraction, _int(1)), one)
    return call("left_shift", mantissa, call("subtract", call("max", whole, **along), whole))


def softmax_expand(builder: Builder, x: Operand, *given: Operand, axis: int) -> Operand:
    source, target = read_sides(builder, given)
    call, along = builder.call, {"axis": (axis,), "keepdims": True}
    scale, message = source.scale, "the input's scale must be at most 1"
    if isinstance(scale, Constant):
        require(scale.data <= 1, f"{message}, not {scale.data:g}", arg=1)
    else:
        scale = call("r2p.checked", scale, low=0.0, high=1.0, message=message)
    steps = parameters.evaluate(builder, "divide", _float(1), scale)
    one = parameters.evaluate(builder, "r2p.quantize", steps, _int(0), out_dtype="int32")
    wide = call("cast", x, dtype="int32")  # Its zero point cancels in the next step.
    powers = _exponentials(call, call("subtract", wide, call("max", wide, **along)), one, along)
    share = call("multiply", call("divide", _int(2**30), call("sum", powers, **along)), powers)
    in_128ths = call("right_shift", share, _int(30 - 7))
    meaning = Quantisation(_float(1 / 128), _int(0))
    return parameters.requantize(builder, in_128ths, meaning, target, "int8")


define_macro("qnn.softmax", softmax_expand, softmax_type)
