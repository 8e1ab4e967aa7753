"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
import math

from relay2py import ir
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.protos import dtype_of
from relay2py.readers.onnx.table import MICROSOFT, Node, converts, one_of
from relay2py.readers.onnx.writer import (
    Tensor,
)

_UNARY = {
    **{
        name: name.lower()
        for name in ["Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh"]
    },
    **{
        name: name.lower()
        for name in ["Erf", "Exp", "Log", "Sigmoid", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"]
    },
    "Ceil": "ceil",
    "Floor": "floor",
    "IsNaN": "isnan",
    "Neg": "negative",
    "Not": "logical_not",
    "BitwiseNot": "bitwise_not",
    "Relu": "nn.relu",
}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}


@converts(*_UNARY)
def unary(node: Node, x: Tensor) -> Tensor:
    return x.call(_UNARY[node.op])


@converts(*_BINARY)
def binary(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return a.call(_BINARY[node.op], b)


@converts(*_VARIADIC)
def variadic(node: Node, *inputs: Tensor) -> Tensor:
    result = functools.reduce(lambda a, b: a.call(_VARIADIC[node.op], b), inputs)
    return result / len(inputs) if node.op == "Mean" else result


@converts("Where")
def where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return condition.where(a, b)


@converts("Mod")
def mod(node: Node, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    if fmod or a.dtype not in ir.FLOATS:
        return a.call("mod" if fmod else "floor_mod", b)
    rest = a.call("mod", b)  # Exact, which Relay's `floor_mod` of floats is not.
    moved = (rest < 0).equals(b < 0).where(rest, rest + b)
    return rest.equals(0).where(b.call("sign") * 0, moved)


@converts("BitShift")
def bit_shift(node: Node, a: Tensor, b: Tensor, *, direction: str) -> Tensor:
    one_of("direction", direction, "LEFT", "RIGHT")
    return a.call(f"{direction.lower()}_shift", b)


@converts("Pow")
def power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype in ir.FLOATS and exponent.data is not None and not exponent.rank:
        if exponent.data == 2:
            return base * base
        if exponent.data == 3:
            return base * base * base
    if base.dtype == exponent.dtype:
        return base.call("power", exponent)
    wide = "float64" if {base.dtype, exponent.dtype} & set(ir.FLOATS) else "int64"
    return base.cast(wide).call("power", exponent.cast(wide)).cast(base.dtype)


@converts("Reciprocal")
def reciprocal(node: Node, x: Tensor) -> Tensor:
    return 1 / x


@converts("Round")
def round_(node: Node, x: Tensor) -> Tensor:
    return arrays.round_to_even(x)


@converts("Sign")
def sign(node: Node, x: Tensor) -> Tensor:
    return x.call("isnan").where(x, x.call("sign")) if x.dtype in ir.FLOATS else x.call("sign")


@converts("IsInf")
def is_inf(node: Node, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    if detect_negative and detect_positive:
        return x.call("isinf")
    if detect_negative or detect_positive:
        return x.equals(math.inf if detect_positive else -math.inf)
    return arrays.full(node.w, x.shape, False, "bool")


def _log1p(x: Tensor) -> Tensor:
    """The quotient makes up for what rounding `1 + x` loses."""
    grown = x + 1
    exact = grown.equals(1) | grown.equals(math.inf)
    return exact.where(x, grown.call("log") * (x / (grown - 1)))


@converts("Log1p")
def log1p(node: Node, x: Tensor) -> Tensor:
    return _log1p(x.widened()).cast(x.dtype)


@converts("Expm1")
def expm1(node: Node, x: Tensor) -> Tensor:
    wide = x.widened()
    near_zero = (wide * 0.5).call("sinh") * (wide * 0.5).call("exp") * 2
    return (wide.call("abs") < 1).where(near_zero, wide.call("exp") - 1).cast(x.dtype)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused as element types.


@converts("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.cast(dtype_of(to))


@converts("CastLike")
def cast_like(
    node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = ""
) -> Tensor:
    return x.cast(like.dtype)


@converts("BitCast")
def bit_cast(node: Node, x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    bits = x.cast("uint8") if x.dtype == "bool" else x
    return bits.call("reinterpret", dtype="uint8" if dtype == "bool" else dtype).cast(dtype)


@converts("Clip")
def clip(
    node: Node,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    if node.version < 11:
        low, high = (None if v is None else node.w.constant(v, x.dtype) for v in (min, max))
    low, high = (bound.reshape() if bound else None for bound in (low, high))
    if x.dtype in ir.FLOATS and low and high and low.data is not None and high.data is not None:
        least, most = float(low.data.item()), float(high.data.item())
        if least <= most:
            return x.call("clip", a_min=least, a_max=most)
    x = x.call("maximum", low) if low else x
    return x.call("minimum", high) if high else x


@converts("LeakyRelu")
def leaky_relu(node: Node, x: Tensor, *, alpha: float) -> Tensor:
    return x.call("nn.leaky_relu", alpha=alpha)


@converts("PRelu")
def prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * slope, x)


@converts("ThresholdedRelu")
def thresholded_relu(node: Node, x: Tensor, *, alpha: float) -> Tensor:
    return (x > alpha).where(x, 0)


@converts("Elu")
def elu(node: Node, x: Tensor, *, alpha: float) -> Tensor:
    return (x < 0).where((x.call("exp") - 1) * alpha, x)


@converts("Celu")
def celu(node: Node, x: Tensor, *, alpha: float) -> Tensor:
    """ONNX's function body holds `alpha` as a vector, which would give a scalar an axis."""
    return (x < 0).where(((x / alpha).call("exp") - 1) * alpha, x)


@converts("Selu")
def selu(node: Node, x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return elu(node, x, alpha=alpha) * gamma


@converts("HardSigmoid")
def hard_sigmoid(node: Node, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).call("clip", a_min=0, a_max=1)


@converts("HardSwish")
def hard_swish(node: Node, x: Tensor) -> Tensor:
    return x * hard_sigmoid(node, x, alpha=1 / 6, beta=0.5)


@converts("Softplus")
def softplus(node: Node, x: Tensor) -> Tensor:
    wide = x.widened()
    return (wide.call("maximum", 0) + _log1p((-wide.call("abs")).call("exp"))).cast(x.dtype)


@converts("Softsign")
def softsign(node: Node, x: Tensor) -> Tensor:
    return x / (x.call("abs") + 1)


@converts("Gelu")
@converts("Gelu", domain=MICROSOFT)
def gelu(node: Node, x: Tensor, *, approximate: str = "none") -> Tensor:
    one_of("approximate", approximate, "none", "tanh")
    if approximate == "none":
        return x * ((x * math.sqrt(0.5)).call("erf") * 0.5 + 0.5)
    return x * ((x * math.sqrt(2 / math.pi) * (x * x * 0.044715 + 1)).call("tanh") * 0.5 + 0.5)
