"""Into, out of and between quantised forms."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from relay2py.ir import FLOATS, INTEGERS, Constant, TensorType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import DType
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.qnn import parameters, scalars
from relay2py.ops.qnn.parameters import Quantisation, require_per_channel
from relay2py.ops.qnn.primitives import QUANTISED, WIDE_FLOATS, require_out_dtype
from relay2py.ops.table import Builder, Fusion, Operand, define_macro, define_op, require


def quantize_type(
    data: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    *,
    axis: int = -1,
    out_dtype: DType = "int8",
) -> TensorType:
    kit.require_dtype(data, ["float32"], "float32")
    require_per_channel(data, axis, output_scale, output_zero_point, 1)
    return TensorType(data.shape, require_out_dtype(out_dtype, QUANTISED))


def quantize_expand(
    builder: Builder,
    data: Operand,
    scale: Operand,
    zero_point: Operand,
    *,
    axis: int,
    out_dtype: str,
) -> Operand:
    target = Quantisation.read(builder, scale, zero_point, 1, axis, data.type.rank)
    if isinstance(scale, Constant) and scale.type.rank == 0 and not isinstance(data, Constant):
        # TVM's kernels divide by a literal through its reciprocal, which moves some ties.
        one = parameters.constant(1, "float32")
        steps = builder.call("multiply", data, parameters.evaluate(builder, "divide", one, scale))
    else:
        steps = builder.call("divide", data, target.scale)
    return builder.call("r2p.quantize", steps, target.zero_point, out_dtype=out_dtype)


define_macro("qnn.quantize", quantize_expand, quantize_type)


def dequantize_type(
    data: TensorType,
    input_scale: TensorType,
    input_zero_point: TensorType,
    *,
    axis: int = -1,
    out_dtype: DType = "float32",
) -> TensorType:
    kit.require_dtype(data, QUANTISED, "an integer tensor of up to 32 bits")
    require_per_channel(data, axis, input_scale, input_zero_point, 1)
    return TensorType(data.shape, require_out_dtype(out_dtype or "float32", ("float16", "float32")))


def dequantize_expand(
    builder: Builder,
    data: Operand,
    scale: Operand,
    zero_point: Operand,
    *,
    axis: int,
    out_dtype: str,
) -> Operand:
    source = Quantisation.read(builder, scale, zero_point, 1, axis, data.type.rank)
    real = builder.call("r2p.dequantize", data, source.scale, source.zero_point)
    if out_dtype != "float16":
        return real
    limit = float(np.finfo("float16").max)
    finite = builder.call("clip", real, a_min=-limit, a_max=limit)
    return builder.call("cast", finite, dtype="float16")


define_macro("qnn.dequantize", dequantize_expand, dequantize_type)


def requantize_type(
    data: TensorType,
    input_scale: TensorType,
    input_zero_point: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    *,
    axis: int = -1,
    rounding: Literal["None", "UPWARD", "TONEAREST"] = "None",
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None",
    out_dtype: DType = "",
) -> TensorType:
    kit.require_dtype(data, INTEGERS, "an integer tensor")
    require_per_channel(data, axis, input_scale, input_zero_point, 1)
    parameters.require_per_tensor(3, output_scale, output_zero_point)
    return TensorType(data.shape, require_out_dtype(out_dtype or "int8", QUANTISED))


def requantize_expand(
    builder: Builder,
    data: Operand,
    *given: Operand,
    axis: int,
    rounding: str,
    compute_dtype: str,
    out_dtype: str,
) -> Operand:
    source = Quantisation.read(builder, given[0], given[1], 1, axis, data.type.rank)
    target = Quantisation.read(builder, given[2], given[3], 3)
    choices = (out_dtype or "int8", rounding, compute_dtype)
    return parameters.requantize(builder, data, source, target, *choices)


define_macro("qnn.requantize", requantize_expand, requantize_type)


# The simulated operators stay in floats, and take the dtype as a code at run time. Any other code
# passes the data through. A vector that is shorter than the axis repeats along it.

DTYPE_CODES = {1: "int8", 2: "uint8", 3: "int32"}


def _simulated_type(
    data: TensorType, code: TensorType, *given: TensorType, axis: int
) -> TensorType:
    kit.require_dtype(data, WIDE_FLOATS, "float32 or float64")
    is_code = code.rank == 0 and code.dtype in INTEGERS
    require(is_code, f"the dtype's code must be an integer scalar, not {code}", arg=1)
    for arg, parameter in enumerate(given, 2):
        kit.require_dtype(parameter, (*FLOATS, *INTEGERS), "a number", arg)
        message = f"input {arg + 1} must be a vector that is not empty, not {parameter}"
        require(parameter.rank <= 1 and parameter.size >= 1, message, arg=arg)
        if parameter.size != 1:
            kit.axis_of(axis, data.rank)
    return data


def simulated_quantize_type(
    data: TensorType,
    out_dtype: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
    *,
    axis: int = -1,
) -> TensorType:
    return _simulated_type(data, out_dtype, output_scale, output_zero_point, axis=axis)


def simulated_dequantize_type(
    data: TensorType,
    in_dtype: TensorType,
    input_scale: TensorType,
    input_zero_point: TensorType,
    *,
    axis: int = -1,
    out_dtype: DType = "",
) -> TensorType:
    return _simulated_type(data, in_dtype, input_scale, input_zero_point, axis=axis)


def _cycled(vector: Tensor, at: tuple[Expr, ...], axis: int) -> Expr:
    if vector.ndim == 0:
        return vector()
    (length,) = kit.shape_of(vector)
    return vector(kit.index(0) if kit.same(length, 1) else at[axis] % length)


def _simulate(step: Any) -> Any:
    """The compute that applies `step(x, scale, zero_point, dtype)` for the dtype of the code."""

    def compute(
        out: TensorType,
        data: Tensor,
        code: Tensor,
        scale: Tensor,
        zero_point: Tensor,
        *,
        axis: int,
        faults: kit.Faults,
    ) -> Tensor:
        def is_bad(*at: Expr) -> Expr:
            enabled = arith.greater(code(), 0) & arith.less_equal(code(), max(DTYPE_CODES))
            return enabled & arith.logical_not(arith.greater(scale(*at), 0))

        def element(*at: Expr) -> Expr:
            given = [arith.cast(_cycled(v, at, axis), out.dtype) for v in (scale, zero_point)]
            result = x = kit.scalar(data(*at))
            for number, dtype in DTYPE_CODES.items():
                result = arith.select(arith.equal(code(), number), step(x, *given, dtype), result)
            return result

        faults.add("a scale must be greater than zero", kit.shape_of(scale), is_bad)
        return kit.compute(out.shape, element, "simulated")

    return compute


@_simulate
def simulated_quantize(x: Expr, scale: Expr, zero_point: Expr, dtype: str) -> Expr:
    shifted = arith.add(scalars.round_away(arith.divide(x, scale)), zero_point)
    return scalars.clamp(shifted, arith.lowest(dtype), arith.highest(dtype))


@_simulate
def simulated_dequantize(x: Expr, scale: Expr, zero_point: Expr, dtype: str) -> Expr:
    return arith.multiply(arith.subtract(x, zero_point), scale)


for _name, _type, _compute in (
    ("qnn.simulated_quantize", simulated_quantize_type, simulated_quantize),
    ("qnn.simulated_dequantize", simulated_dequantize_type, simulated_dequantize),
):
    define_op(_name, _type, _compute, fusion=Fusion.INJECTIVE)
