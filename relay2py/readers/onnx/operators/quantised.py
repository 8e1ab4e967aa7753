"""Into and out of quantised form, and the operators that ONNX Runtime's quantiser writes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from relay2py import ir
from relay2py.base.dtypes import itemsize
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.operators import norms, pooling
from relay2py.readers.onnx.protos import dtype_of
from relay2py.readers.onnx.quantities import (
    dynamically_quantised,
    integer_matmul,
    quantised,
    real_matmul,
    rounded,
    saturated,
    scaled,
)
from relay2py.readers.onnx.table import MICROSOFT, Node, converts
from relay2py.readers.onnx.windows import Ints
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)

_LIMITS = "Integers of 8 and 16 bits."


def _blocks(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A parameter that holds for each block along an axis, repeated to the shape of `x`."""
    places = arrays.iota(x.writer, x.shape[x.axis(axis)]).call("floor_divide", block_size)
    return arrays.take(parameter, places, axis)


@converts("QuantizeLinear", limits=_LIMITS)
@converts("QuantizeLinear", domain=MICROSOFT, limits=_LIMITS)
def quantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only the 8-bit floats."""
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else "uint8"
    need(dtype in ir.INTEGERS and itemsize(dtype) <= 2, f"it cannot quantise to {dtype}")
    exact = (
        dtype_of(precision) if precision else scale.dtype if scale.dtype in ir.FLOATS else "float32"
    )
    if block_size:
        steps = (x.cast(exact) / _blocks(scale, x, axis, block_size).cast(exact)).cast("float32")
        offset = _blocks(zero, x, axis, block_size).cast("float32") if zero else 0
        return saturated(rounded(steps) + offset, None, dtype)
    divisor = scale.reshape() if scale.size == 1 else arrays.along(scale, x.axis(axis), x.rank)
    return saturated((x.cast(exact) / divisor.cast(exact)).cast("float32"), zero, dtype, axis)


@converts("DequantizeLinear", limits="Integers of 8 to 32 bits.")
@converts("DequantizeLinear", domain=MICROSOFT, limits="Integers of 8 to 32 bits.")
def dequantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if not block_size:
        return quantised(x, scale, zero, axis).real().cast(dtype)
    steps = x.cast("int32") - (_blocks(zero, x, axis, block_size).cast("int32") if zero else 0)
    return (steps.cast("float32") * _blocks(scale, x, axis, block_size).cast("float32")).cast(dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    result = dynamically_quantised(x)
    return result.steps, result.scale, result.zero.cast("uint8")


@converts("MatMulInteger", limits="A zero point is a scalar or a vector.")
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return integer_matmul(quantised(a, None, a_zero, -2), quantised(b, None, b_zero, -1))


@converts("QLinearMatMul", limits="A scale or a zero point is a scalar or a vector.")
def qlinear_matmul(node: Node, *inputs: Tensor) -> Tensor:
    a, b = (
        quantised(inputs[0], inputs[1], inputs[2], -2),
        quantised(inputs[3], inputs[4], inputs[5], -1),
    )
    scale, zero = inputs[6].reshape().cast("float32"), inputs[7]
    ratio = arrays.along(a.scale, 0, 2) * b.scale / scale
    return saturated(integer_matmul(a, b).cast("float32") * ratio, zero, zero.dtype)


# ONNX Runtime's own. Most are a plain operator between a dequantisation and a quantisation.


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    source = quantised(x, scale, zero)
    need(source.is_per_tensor, "each input must have one scale and one zero point")
    return source.real()


def _steps(real: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return saturated(real / scale.reshape(), zero, (zero or like).dtype)


@converts("QGemm", domain=MICROSOFT)
def qgemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    need(a.rank == b.rank == 2, "its data and weight must be matrices")
    left = quantised(a.transpose(1, 0) if transA else a, a_scale, a_zero)
    right = quantised(b, b_scale, b_zero, 0 if transB else 1)
    right = right.transposed(1, 0) if transB else right
    need(left.is_per_tensor, "its data must have one scale and one zero point")
    sums, ratio = integer_matmul(left, right), left.scale * right.scale * alpha
    real = scaled(sums + c if c else sums, ratio / scale.reshape() if scale else ratio, 1)
    return saturated(real, zero, (zero or a).dtype) if scale else real


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    product = real_matmul(dynamically_quantised(a), quantised(b, scale, zero, -1))
    return product + bias if bias else product


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    product = real_matmul(quantised(a, a_scale, a_zero), quantised(b, b_scale, b_zero, -1)).cast(
        a_scale.dtype
    )
    return product + bias if bias else product


@converts("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    op = "add" if node.op == "QLinearAdd" else "multiply"
    return _steps(_real(a, a_scale, a_zero).call(op, _real(b, b_scale, b_zero)), scale, zero, a)


@converts("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    return _steps(_real(x, x_scale, x_zero).call("sigmoid"), scale, zero, x)


@converts("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _steps(_real(x, x_scale, x_zero).call("nn.leaky_relu", alpha=alpha), scale, zero, x)


@converts("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    plain = replace(node, op="Softmax", version=opset)
    return _steps(norms.softmax(plain, _real(x, x_scale, x_zero), axis=axis), scale, zero, x)


def _on_channels_first(x: Tensor, channels_last: int, pool: Callable[[Tensor], Tensor]) -> Tensor:
    return arrays.move_axis(pool(arrays.move_axis(x, -1, 1)), 1, -1) if channels_last else pool(x)


@converts("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_pool(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    channels_last: int = 0,
) -> Tensor:
    pool = functools.partial(pooling.global_pool, node)
    return _steps(
        _on_channels_first(_real(x, x_scale, x_zero), channels_last, pool), scale, zero, x
    )


@converts("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    strides: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Tensor:
    pool = functools.partial(
        pooling.average_pool,
        node,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        strides=strides,
        pads=pads,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    return _steps(
        _on_channels_first(_real(x, x_scale, x_zero), channels_last, pool), scale, zero, x
    )


@converts("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: Node, scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    need(inputs and len(inputs) % 3 == 0, "each input must come with a scale and a zero point")
    parts = list(map(_real, inputs[::3], inputs[1::3], inputs[2::3]))
    return _steps(arrays.concatenate(parts, axis), scale, zero, inputs[0])


@converts("QLinearWhere", domain=MICROSOFT)
def qlinear_where(node: Node, condition: Tensor, *inputs: Tensor) -> Tensor:
    need(len(inputs) == 8, "it takes 9 inputs")
    chosen = condition.where(_real(*inputs[:3]), _real(*inputs[3:6]))
    return _steps(chosen, inputs[6], inputs[7], inputs[0])
