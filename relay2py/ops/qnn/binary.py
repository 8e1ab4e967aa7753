"""Quantised addition, subtraction and multiplication, with broadcasting."""

from __future__ import annotations

from functools import partial
from typing import Any

from relay2py.ir import TensorType
from relay2py.ops import kit
from relay2py.ops.qnn import parameters
from relay2py.ops.qnn.parameters import Quantisation, is_zero
from relay2py.ops.qnn.primitives import QUANTISED
from relay2py.ops.table import Builder, Operand, define_macro


def _channel_axis(data: TensorType, axis: int) -> int:
    return axis if data.rank > 1 else 0  # TVM ignores the attribute where there is no choice.


def binary_type(
    lhs: TensorType,
    rhs: TensorType,
    lhs_scale: TensorType,
    lhs_zero_point: TensorType,
    rhs_scale: TensorType,
    rhs_zero_point: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    *,
    lhs_axis: int = -1,
    rhs_axis: int = -1,
) -> TensorType:
    kit.require_dtype(lhs, QUANTISED, "an integer tensor of up to 32 bits")
    kit.require_dtype(rhs, [lhs.dtype], f"{lhs.dtype} like the first", 1)
    parameters.require_per_channel(lhs, _channel_axis(lhs, lhs_axis), lhs_scale, lhs_zero_point, 2)
    parameters.require_per_channel(rhs, _channel_axis(rhs, rhs_axis), rhs_scale, rhs_zero_point, 4)
    parameters.require_per_tensor(6, output_scale, output_zero_point)
    return TensorType(kit.broadcast_shapes(lhs.shape, rhs.shape), lhs.dtype)


def _read(
    builder: Builder, inputs: tuple[Any, ...], lhs_axis: int, rhs_axis: int
) -> tuple[list[tuple[Any, Quantisation]], Quantisation]:
    """Each operand with its quantisation, and the result's."""
    operands = []
    for data, arg, axis in ((inputs[0], 2, lhs_axis), (inputs[1], 4, rhs_axis)):
        place = _channel_axis(data.type, axis), data.type.rank
        source = Quantisation.read(builder, inputs[arg], inputs[arg + 1], arg, *place)
        operands.append((data, source))
    return operands, Quantisation.read(builder, inputs[6], inputs[7], 6)


def sum_expand(
    op: str, inverse: str, builder: Builder, *inputs: Any, lhs_axis: int, rhs_axis: int
) -> Any:
    operands, target = _read(builder, inputs, lhs_axis, rhs_axis)
    terms = [parameters.convert(builder, data, source, target) for data, source in operands]
    total = builder.call(op, *terms)
    # Each term includes the zero point, so a sum has it twice and a difference not at all.
    if not is_zero(target.zero_point):
        total = builder.call(inverse, total, target.zero_point)
    return parameters.narrow(builder, total, inputs[0].type.dtype)


def product_expand(builder: Builder, *inputs: Operand, lhs_axis: int, rhs_axis: int) -> Operand:
    operands, target = _read(builder, inputs, lhs_axis, rhs_axis)
    factors = [parameters.centred(builder, x, source.zero_point, "int32") for x, source in operands]
    scale = parameters.evaluate(builder, "multiply", *[source.scale for _, source in operands])
    source = Quantisation(scale, parameters.constant(0, "int32"))
    product = builder.call("multiply", *factors)
    return parameters.requantize(builder, product, source, target, inputs[0].type.dtype)


define_macro("qnn.add", partial(sum_expand, "add", "subtract"), binary_type)
define_macro("qnn.subtract", partial(sum_expand, "subtract", "add"), binary_type)
define_macro("qnn.mul", product_expand, binary_type)
