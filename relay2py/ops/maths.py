"""Real functions on TIR expressions.

libm's are scalar calls, which keep a loop from vectorising. With `fast_math`, the common
functions of a float32 are polynomials without branches. Their coefficients, constant term first,
are minimax fits on the intervals named. Narrower floats go through float32, integers through
float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeAlias

from relay2py.ops import arith
from relay2py.ops.arith import add, divide, multiply, reinterpret, select, subtract
from relay2py.ops.kit import Expr, dtype_of, let
from relay2py.ops.lazy import tirx

Function: TypeAlias = Callable[[Expr], Expr]


class Approximable(Protocol):
    """A function that has a polynomial form, which `fast_math` allows in place of libm's."""

    def __call__(self, x: Expr, *, fast_math: bool) -> Expr: ...


# (e^r - 1) / r for |r| <= ln(2) / 2.
_EXP = (0.999999702, 0.499991477, 0.166676372, 0.0418979861, 0.00829031784)
# (1 - 2^r) / r for |r| <= 1/2, to a relative error of 4e-7 and of 1e-8.
_ROUGH_GAP = (-0.693147123, -0.240223512, -0.0555050038, -0.00966625195, -0.00133335509)
_GAP = (-0.693147182, -0.240226492, -0.0555035733, -0.00961823761, -0.00133907411, -0.00015403521)
# log2(erfc(x)) / x for 0 <= x <= 4, beyond which erf rounds to 1.
_LOG_ERFC = (
    *(-1.62790763, -0.918409467, -0.148637757, 0.0288797859),
    *(-0.00181429612, -0.000658613513, 0.000130281172),
)
# (log(1 + f) - f) / f^2 for sqrt(1/2) <= 1 + f <= sqrt(2).
_LOG = (
    *(-0.499999911, 0.333339512, -0.250017554, 0.199620679),
    *(-0.165704951, 0.149180025, -0.14307645, 0.0873491466),
)

_LOG2_E = math.log2(math.e)
_LN2_HIGH = 0.693359375  # So few bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_BIAS, _FRACTION_BITS = 127, 23
_ROUNDER = 1.5 * 2**_FRACTION_BITS  # Adding it leaves the nearest integer in a float's last bits.
_SIGN_BIT = -(2**31)


def multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    """One instruction and one rounding, where the CPU has it."""
    return add(multiply(a, b), c)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """`x` must be a variable, as `kit.let` gives."""
    total: Expr = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    sign = reinterpret(x, "int32") & _SIGN_BIT
    return reinterpret(reinterpret(magnitude, "int32") ^ sign, "float32")


def _power_of_two(biased: Expr) -> Expr:
    """The float whose exponent field is the last bits of an int32."""
    return reinterpret(biased << _FRACTION_BITS, "float32")


def _scaled_exp(x: Expr, bias: int, scale: Callable[[Expr, Expr], Expr]) -> Expr:
    """With e^x = fraction * 2^n, `scale(fraction, bits)`, where `bits` ends in n + `bias`."""
    rounder = _ROUNDER + bias

    def split(x: Expr, rounded: Expr, n: Expr) -> Expr:
        rest = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
        fraction = let(rest, lambda r: polynomial(r, (1.0, *_EXP)))
        return scale(fraction, reinterpret(rounded, "int32"))

    def reduce(x: Expr) -> Expr:
        rounded = multiply_add(x, _LOG2_E, rounder)
        return let(rounded, lambda t: let(subtract(t, rounder), lambda n: split(x, t, n)))

    return let(x, reduce)


def _exp(x: Expr) -> Expr:
    def in_two_steps(fraction: Expr, bits: Expr) -> Expr:
        # 2^n may be out of a float's range when the result is not.
        half = bits >> 1
        return multiply(multiply(fraction, _power_of_two(half)), _power_of_two(bits - half))

    return _scaled_exp(arith.minimum(arith.maximum(x, -105.0), 89.0), 2 * _BIAS, in_two_steps)


def _exp_up_to_88(x: Expr) -> Expr:
    # At -88 the exponent field is 0, and so is the result.
    bounded = arith.maximum(x, -88.0)
    return _scaled_exp(bounded, _BIAS, lambda value, bits: multiply(value, _power_of_two(bits)))


def _one_minus_exp2(a: Expr, b: Expr, gap: Sequence[float]) -> Expr:
    """1 - 2^(a * b) for -126 < a * b <= 0, with no cancellation near 0."""
    rounder = _ROUNDER + _BIAS

    def combine(r: Expr, scale: Expr) -> Expr:
        return multiply_add(multiply(scale, r), polynomial(r, gap), subtract(1.0, scale))

    def split(b: Expr, rounded: Expr) -> Expr:
        rest = multiply_add(a, b, subtract(rounder, rounded))
        return arith.let_both(rest, _power_of_two(reinterpret(rounded, "int32")), combine)

    return let(b, lambda b: let(multiply_add(a, b, rounder), lambda t: split(b, t)))


def _erf(x: Expr) -> Expr:
    size = arith.minimum(tirx.abs(x), 4.0)
    value = let(size, lambda a: _one_minus_exp2(a, polynomial(a, _LOG_ERFC), _ROUGH_GAP))
    return _with_sign_of(x, value)


def _tanh(x: Expr) -> Expr:
    slope = arith.number(-2 * _LOG2_E, "float32")
    gap = let(arith.minimum(tirx.abs(x), 10.0), lambda a: _one_minus_exp2(a, slope, _GAP))
    return _with_sign_of(x, let(gap, lambda g: divide(g, subtract(2.0, g))))


def _sigmoid(x: Expr) -> Expr:
    # Through e^-|x|, which cannot overflow.
    def ratio(e: Expr) -> Expr:
        return divide(select(arith.less(x, 0), e, 1.0), add(e, 1.0))

    return let(exp_nonpositive(arith.negative(tirx.abs(x)), fast_math=True), ratio)


def _log(x: Expr) -> Expr:
    root_half = 0x3F3504F3  # The bits of sqrt(1/2), where the fraction's range starts.
    subnormal = arith.less(x, 2.0 ** (1 - _BIAS))

    def combine(f: Expr, n: Expr) -> Expr:
        small = multiply_add(multiply(f, f), polynomial(f, _LOG), f)
        return multiply_add(n, math.log(2), small)

    def split(bits: Expr) -> Expr:
        fraction = reinterpret((bits & (2**_FRACTION_BITS - 1)) + root_half, "float32")
        n = arith.cast(bits >> _FRACTION_BITS, "float32")
        n = select(subnormal, subtract(n, _FRACTION_BITS), n)
        return arith.let_both(subtract(fraction, 1.0), n, combine)

    normal = select(subnormal, multiply(x, 2.0**_FRACTION_BITS), x)
    finite = let(subtract(reinterpret(normal, "int32"), root_half), split)
    edge = select(arith.equal(x, 0), -math.inf, select(arith.less(x, 0), math.nan, x))
    return select(tirx.And(arith.greater(x, 0), arith.less(x, math.inf)), finite, edge)


def working_dtype(dtype: str) -> str:
    return arith.widened(dtype) if "float" in dtype else "float64"


def call_libm(name: str, *args: Expr) -> Expr:
    dtype = dtype_of(args[0])
    return tirx.call_pure_extern(dtype, name + "f" * (dtype == "float32"), *args)


def real(function: Function) -> Function:
    """Extend a function of float32 and float64 to every dtype."""

    def apply(x: Expr) -> Expr:
        dtype = dtype_of(x)
        return arith.cast(let(arith.cast(x, working_dtype(dtype)), function), dtype)

    return apply


def libm(name: str) -> Function:
    return real(partial(call_libm, name))


def _approximable(exact: Function, fast: Function) -> Approximable:
    """As `real(exact)`, with `fast` for float32 where that is allowed."""

    def apply(x: Expr, *, fast_math: bool) -> Expr:
        return real(fast if fast_math and working_dtype(dtype_of(x)) == "float32" else exact)(x)

    return apply


def _exact_sigmoid(x: Expr) -> Expr:
    return divide(1.0, add(call_libm("exp", arith.negative(x)), 1.0))


def _rounding(function: Function) -> Function:
    on_floats = real(function)
    return lambda x: on_floats(x) if arith.is_float(x) else x


def _round(x: Expr) -> Expr:
    """Halves go away from zero. Adding a whole half would round the float just under it up."""
    almost_half = arith.number(0.5 - 2.0 ** (-25 if dtype_of(x) == "float32" else -54), dtype_of(x))
    return tirx.trunc(add(x, arith.copysign(almost_half, x)))


exp = _approximable(partial(call_libm, "exp"), _exp)
# For softmax and the like: cheaper, as it needs x <= 88 and gives 0 for results under 1e-38.
exp_nonpositive = _approximable(partial(call_libm, "exp"), _exp_up_to_88)
erf = _approximable(partial(call_libm, "erf"), _erf)
tanh = _approximable(partial(call_libm, "tanh"), _tanh)
log = _approximable(partial(call_libm, "log"), _log)
log2 = libm("log2")
log10 = libm("log10")
sin = libm("sin")
cos = libm("cos")
sigmoid = _approximable(_exact_sigmoid, _sigmoid)
sqrt = real(lambda x: tirx.sqrt(x))
rsqrt = real(lambda x: divide(1.0, tirx.sqrt(x)))
floor = _rounding(lambda x: tirx.floor(x))
ceil = _rounding(lambda x: tirx.ceil(x))
trunc = _rounding(lambda x: tirx.trunc(x))
round_half_away = _rounding(_round)


def power(base: Expr, exponent: Expr, *, fast_math: bool) -> Expr:
    """For floats."""
    base, exponent = arith.operands(base, exponent)
    dtype = dtype_of(base)
    wide = working_dtype(dtype)
    if arith.is_literal(exponent) and exponent.value in (1, 2, 3, 4):
        return real(lambda x: whole_power(x, int(exponent.value)))(base)

    def general(x: Expr) -> Expr:
        return call_libm("pow", x, arith.cast(exponent, wide))

    root = _ROOTS.get(exponent.value) if arith.is_literal(exponent) else None
    return _approximable(general, root or general)(base, fast_math=fast_math)


def whole_power(x: Expr, exponent: int) -> Expr:
    """By repeated squaring, for an exponent of at least 1."""
    if exponent == 1:
        return x
    if exponent % 2:
        return let(x, lambda v: multiply(whole_power(v, exponent - 1), v))
    return let(whole_power(x, exponent // 2), lambda root: multiply(root, root))


def _half_power(x: Expr) -> Expr:
    return select(arith.equal(x, -math.inf), math.inf, tirx.abs(tirx.sqrt(x)))


_ROOTS: dict[float, Function] = {
    0.5: _half_power,
    -0.5: lambda x: divide(1.0, _half_power(x)),
    -1: lambda x: divide(1.0, x),
}
