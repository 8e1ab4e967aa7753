"""Quantised convolutions, matrix products, pooling and concatenation, through the plain ones.

A product of quantised tensors is the plain product of each less its zero point. Its scales only
say what the result means: the `qnn.requantize` that follows applies them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import relay2py.ops.nn.conv
import relay2py.ops.nn.conv_transpose
import relay2py.ops.nn.dense
import relay2py.ops.nn.pool  # noqa: F401 (these register the operators that lend their rules)
from relay2py.ir import Constant, TensorType, Tuple, TupleType
from relay2py.ir.types import tensors
from relay2py.ops import kit
from relay2py.ops.qnn import parameters, primitives
from relay2py.ops.qnn.activations import read_sides, unary_type
from relay2py.ops.qnn.parameters import Quantisation
from relay2py.ops.table import OPS, Builder, Operand, Rule, define_macro, refuse_op, require

OPERANDS = ("int8", "uint8", "int16", "uint16")
TOTALS = ("int16", "int32", "int64")


def _with_attributes_of(plain: str, rule: Rule, first: tuple[str, ...] = ()) -> Rule:
    """`rule`, declaring the attributes of the operator `plain` in place of its `**attrs`."""
    own = list(inspect.signature(rule, eval_str=True).parameters.values())[:-1]
    lent = inspect.signature(OPS[plain].signature_rule, eval_str=True).parameters
    names = dict.fromkeys([*first, *OPS[plain].attributes])
    rule.__signature__ = inspect.Signature(own + [lent[name] for name in names])  # type: ignore[attr-defined]
    return rule


def _subtraction_dtype(data: Any, zero_point: Any) -> str:
    """int16, for which there are fast kernels, if that holds every difference."""
    if not isinstance(zero_point, Constant):
        return "int16" if data.type.dtype in ("int8", "uint8") else "int32"
    low, high = _zero_point_limits(data.type.dtype)
    return "int16" if np.all((zero_point.data >= low) & (zero_point.data <= high)) else "int32"


def _zero_point_limits(dtype: str) -> tuple[int, int]:
    values, differences = np.iinfo(dtype), np.iinfo("int16")
    return values.max - differences.max, values.min - differences.min


def _operand(builder: Builder, data: Operand, zero_point: Operand, dtype: str) -> Operand:
    if dtype == "int16" and not isinstance(zero_point, Constant):
        low, high = map(float, _zero_point_limits(data.type.dtype))
        message = f"a zero point is far outside the range of {data.type.dtype}"
        zero_point = builder.call("r2p.checked", zero_point, low=low, high=high, message=message)
    return parameters.centred(builder, data, zero_point, dtype)


# Given a weight, its number of zero points and the attributes: the axes that those lie along.
ChannelAxes = Callable[[TensorType, Any, dict[str, Any]], tuple[int, ...]]


def _conv_axes(weight: TensorType, count: Any, attrs: dict[str, Any]) -> tuple[int, ...]:
    outer, inner = (attrs["kernel_layout"].find(letter) for letter in "OI")
    # A depthwise weight may have its channels as (groups, multiplier).
    split = attrs["groups"] > 1 and outer < inner and weight.shape[inner] != 1
    both = split and count == weight.shape[outer] * weight.shape[inner]
    return (outer, inner) if both else (outer,)


def _transposed_axes(weight: TensorType, count: Any, attrs: dict[str, Any]) -> tuple[int, ...]:
    # TVM took axis 1 whatever the layout, and failed if that did not fit.
    return (1,) if weight.shape[1] == count else (attrs["kernel_layout"].find("O"),)


def _spread_shape(weight: TensorType, axes: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(extent if axis in axes else 1 for axis, extent in enumerate(weight.shape))


def _spread(
    builder: Builder, zero_point: Operand, weight: TensorType, axes: tuple[int, ...]
) -> Operand:
    if len(axes) == 1:
        return parameters.along(builder, zero_point, axes[0], weight.rank)
    shape = _spread_shape(weight, axes)
    if isinstance(zero_point, Constant):
        return Constant(zero_point.data.reshape(shape))
    return builder.call("reshape", zero_point, newshape=shape)


def _define_product(
    name: str, channel_axes: ChannelAxes | None, first: tuple[str, ...] = ()
) -> None:
    plain = f"nn.{name}"

    def axes_of(weight: TensorType, zero_point: TensorType, attrs: dict[str, Any]) -> Any:
        if channel_axes is None or zero_point.size == 1:
            return (0,)
        return channel_axes(weight, zero_point.size, attrs)

    def plain_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
        out_dtype = primitives.require_out_dtype(attrs["out_dtype"] or "int32", TOTALS)
        return {**attrs, "out_dtype": out_dtype}

    def product_type(
        data: TensorType,
        weight: TensorType,
        input_zero_point: TensorType,
        kernel_zero_point: TensorType,
        input_scale: TensorType,
        kernel_scale: TensorType,
        **attrs: Any,
    ) -> TensorType:
        for arg, operand in enumerate((data, weight)):
            kit.require_dtype(operand, OPERANDS, "an integer tensor of 8 or 16 bits", arg)
        widened = [TensorType(operand.shape, "int32") for operand in (data, weight)]
        result = OPS[plain].signature_rule(*widened, **plain_attrs(attrs))
        parameters.require_single(input_zero_point, "int32", 2)
        parameters.require_single(input_scale, "float32", 4)
        check = parameters.require_parameter if channel_axes else parameters.require_single
        check(kernel_zero_point, "int32", 3)
        check(kernel_scale, "float32", 5)
        axes = axes_of(weight, kernel_zero_point, attrs)
        channels = TensorType(_spread_shape(weight, axes), "int32").size
        message = f"the weight needs one zero point or {channels}, not {kernel_zero_point}"
        primitives.require_broadcast(kernel_zero_point.size, channels, message, 3)
        return result

    def product_expand(
        builder: Builder, data: Operand, weight: Operand, *given: Operand, **attrs: Any
    ) -> Operand:
        for arg, scale in enumerate(given[2:], 4):
            parameters.reject_known_scale(scale, arg)
        axes = axes_of(weight.type, given[1].type, attrs)
        pairs = [
            (data, parameters.along(builder, given[0])),
            (weight, _spread(builder, given[1], weight.type, axes)),
        ]
        dtype = max(_subtraction_dtype(*pair) for pair in pairs)
        operands = [_operand(builder, *pair, dtype) for pair in pairs]
        return builder.call(plain, *operands, **plain_attrs(attrs))

    define_macro(f"qnn.{name}", product_expand, _with_attributes_of(plain, product_type, first))


_define_product("conv2d", _conv_axes, first=("kernel_size", "channels"))
_define_product("conv2d_transpose", _transposed_axes)
_define_product("dense", lambda weight, count, attrs: (0,))
_define_product("batch_matmul", None)
refuse_op("qnn.contrib_dense_pack", "only TVM's Hexagon back end could run it")


def avg_pool_type(
    data: TensorType,
    input_scale: TensorType,
    input_zero_point: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    **attrs: Any,
) -> TensorType:
    unary_type(data, input_scale, input_zero_point, output_scale, output_zero_point)
    return OPS["nn.avg_pool2d"].signature_rule(data, **attrs)


def avg_pool_expand(builder: Builder, data: Operand, *given: Operand, **attrs: Any) -> Operand:
    wide = parameters.convert(builder, data, *read_sides(builder, given))
    return parameters.narrow(builder, builder.call("nn.avg_pool2d", wide, **attrs), data.type.dtype)


_POOL_ORDER = ("pool_size", "strides", "padding", "dilation", "ceil_mode", "count_include_pad")
define_macro(
    "qnn.avg_pool2d",
    avg_pool_expand,
    _with_attributes_of("nn.avg_pool2d", avg_pool_type, _POOL_ORDER),
)


def concatenate_type(
    data: TupleType,
    input_scales: TupleType,
    input_zero_points: TupleType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    *,
    axis: int = 0,
) -> TensorType:
    result = OPS["concatenate"].signature_rule(data, axis=axis)
    kit.require_dtype(result, primitives.QUANTISED, "integer tensors of up to 32 bits")
    for arg, given, dtype in ((1, input_scales, "float32"), (2, input_zero_points, "int32")):
        counts = len(data.fields), len(given.fields)
        message = f"there are {counts[0]} tensors, but input {arg + 1} has {counts[1]} values"
        require(counts[0] == counts[1], message, arg=arg)
        for field in tensors(given):
            parameters.require_single(field, dtype, arg)
    parameters.require_per_tensor(3, output_scale, output_zero_point)
    return result


def concatenate_expand(builder: Builder, *inputs: Operand, axis: int) -> Operand:
    target = Quantisation.read(builder, inputs[3], inputs[4], 3)
    parts = []
    for position in range(len(inputs[0].type.fields)):
        data, scale, zero_point = (builder.field(given, position) for given in inputs[:3])
        source = Quantisation.read(builder, scale, zero_point, 1)
        parts.append(parameters.convert(builder, data, source, target, data.type.dtype))
    return builder.call("concatenate", Tuple(tuple(parts)), axis=axis)


define_macro("qnn.concatenate", concatenate_expand, concatenate_type)
