"""NumPy's arithmetic on TIR expressions: integers wrap, NaN passes through, nothing is folded.

Where a function takes two operands, one may be a Python number, which takes the other's dtype.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay2py.base.dtypes import itemsize
from relay2py.ir import FLOATS, INTEGERS, UNSIGNED
from relay2py.ops.kit import Expr, dtype_of, let, scalar
from relay2py.ops.lazy import tirx

NARROW_FLOATS = ("float16", "bfloat16")


def bits_of(dtype: str) -> int:
    return 8 * itemsize(dtype)


def lowest(dtype: str) -> Any:
    """The least value of a dtype, as a Python number."""
    return -math.inf if dtype in FLOATS else 0 if dtype == "bool" else np.iinfo(dtype).min


def highest(dtype: str) -> Any:
    return math.inf if dtype in FLOATS else 1 if dtype == "bool" else np.iinfo(dtype).max


def number(value: float, dtype: str) -> Expr:
    """A constant. Unlike TVM's, it may overflow a float's range, to infinity."""
    if dtype not in FLOATS:
        return tirx.const(int(value), dtype)
    with np.errstate(over="ignore"):
        return tirx.const(float(np.asarray(float(value)).astype(dtype)), dtype)


def is_literal(value: Expr) -> bool:
    return isinstance(value, tirx.IntImm | tirx.FloatImm)


def is_float(value: Expr) -> bool:
    return dtype_of(value) in FLOATS


def operands(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    if isinstance(a, int | float):
        return number(a, dtype_of(b)), scalar(b)
    return scalar(a), number(b, dtype_of(a)) if isinstance(b, int | float) else scalar(b)


def let_both(a: Expr, b: Expr, body: Callable[[Expr, Expr], Expr]) -> Expr:
    a, b = operands(a, b)
    return let(a, lambda x: let(b, lambda y: body(x, y)))


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    # Bound by a `let`: TVM aborts on a condition that it can prove false, such as `unsigned < 0`.
    return let(condition, lambda holds: tirx.Select(holds, *operands(a, b)))


# Conversions.


def _convert(value: Expr, *dtypes: str) -> Expr:
    for dtype in dtypes:
        value = value if dtype_of(value) == dtype else tirx.Cast(dtype, value)
    return value


def reinterpret(value: Expr, dtype: str) -> Expr:
    """The value of `dtype` that has the same bits."""
    value, source = scalar(value), dtype_of(value)
    if source == dtype:
        return value
    # A kernel holds a bfloat16 as the float32 whose upper half it is.
    if source == "bfloat16":
        wide = reinterpret(_convert(value, "float32"), "uint32")
        return reinterpret(_convert(tirx.RShift(*operands(wide, 16)), "uint16"), dtype)
    if dtype == "bfloat16":
        wide = _convert(reinterpret(value, "uint16"), "uint32")
        return _convert(reinterpret(tirx.LShift(*operands(wide, 16)), "float32"), dtype)
    if "bool" in (source, dtype):
        return cast(value, dtype)
    return tirx.reinterpret(dtype, value)


def cast(value: Expr, dtype: str) -> Expr:
    value, source = scalar(value), dtype_of(value)
    if source == dtype:
        return value
    if dtype == "bool":
        return not_equal(value, 0)
    if source == "bool":
        return select(value, number(1, dtype), 0)
    if source in NARROW_FLOATS:
        return cast(_convert(value, "float32"), dtype)
    if dtype == "bfloat16":
        return _convert(round_to_bfloat16(_convert(value, "float32")), dtype)
    if dtype == "float16":
        single = let(value, _round_to_odd) if source == "float64" else _convert(value, "float32")
        return _convert(single, dtype)
    if source in FLOATS and dtype not in FLOATS:
        return _float_to_integer(value, dtype)
    return _convert(value, dtype)


def _float_to_integer(value: Expr, dtype: str) -> Expr:
    """Through a signed type that holds all of `dtype`, so that what does not fit wraps."""
    through = "int32" if itemsize(dtype) < 4 else "int64" if dtype == "uint32" else dtype
    if is_literal(value) and not lowest(through) <= value.value <= highest(through):
        return _convert(number(lowest(through), through), dtype)  # LLVM leaves this undefined.
    return _convert(value, through, dtype)


def round_to_bfloat16(single: Expr) -> Expr:
    """The nearest float32 that is a bfloat16. A plain cast is dropped unless it is stored."""

    def nearest_even(x: Expr) -> Expr:
        bits = reinterpret(x, "int32")
        rounded = add(bits, ((bits >> 16) & 1) + 0x7FFF) & -0x10000
        return select(is_nan(x), math.nan, reinterpret(rounded, "float32"))

    return let(single, nearest_even)


def _round_to_odd(x: Expr) -> Expr:
    """The float32 that rounds to the same float16 as `x`. The direct way needs a C library."""

    def mark(single: Expr) -> Expr:
        back = _convert(single, "float64")
        overshot = cast(greater(tirx.abs(back), tirx.abs(x)), "int32")
        inexact = cast(not_equal(back, x), "int32")
        return reinterpret(subtract(reinterpret(single, "int32"), overshot) | inexact, "float32")

    return let(_convert(x, "float32"), mark)


def widened(dtype: str) -> str:
    """The dtype in which sums and functions of `dtype` are worked out."""
    return "float32" if dtype in NARROW_FLOATS else dtype


# Arithmetic.


def _wrapping(node: Any, on_bools: Any, a: Expr, b: Expr) -> Expr:
    a, b = operands(a, b)
    dtype = dtype_of(a)
    if dtype == "bool":
        return on_bools(a, b)
    if dtype in FLOATS or itemsize(dtype) < 4:
        return node(a, b)
    # TVM tells LLVM that these widths never overflow. At twice the width that is true, and LLVM
    # narrows the instruction again.
    steps = (f"int{bits_of(dtype)}", f"int{2 * bits_of(dtype)}")
    return tirx.Cast(dtype, node(_convert(a, *steps), _convert(b, *steps)))


def add(a: Expr, b: Expr) -> Expr:
    return _wrapping(tirx.Add, tirx.Or, a, b)


def subtract(a: Expr, b: Expr) -> Expr:
    return _wrapping(tirx.Sub, not_equal, a, b)


def multiply(a: Expr, b: Expr) -> Expr:
    return _wrapping(tirx.Mul, tirx.And, a, b)


def divide(a: Expr, b: Expr) -> Expr:
    """For floats. An integer's divisor must be neither 0 nor -1."""
    return tirx.Div(*operands(a, b))


def negative(a: Expr) -> Expr:
    return subtract(-0.0 if is_float(a) else 0, a)


def absolute(a: Expr) -> Expr:
    dtype = dtype_of(a)
    if dtype in FLOATS:
        return _convert(tirx.abs(_convert(scalar(a), widened(dtype))), dtype)
    return a if dtype in (*UNSIGNED, "bool") else let(a, lambda x: tirx.Max(x, negative(x)))


def _extreme(
    a: Expr, b: Expr, beats: Callable[[Expr, Expr], Expr], on_integers: Any, on_bools: Any
) -> Expr:
    a, b = operands(a, b)
    if not is_float(a):
        return (on_integers if dtype_of(a) in INTEGERS else on_bools)(a, b)

    def choose(x: Expr, y: Expr) -> Expr:
        if is_literal(y):
            x, y = y, x
        # This select is x86's own max or min, which gives its second operand if either is NaN.
        best = tirx.Select(beats(x, y), x, y)
        may_be_nan = not is_literal(x) or math.isnan(x.value)
        return tirx.Select(is_nan(x), x, best) if may_be_nan else best

    return let_both(a, b, choose)


def maximum(a: Expr, b: Expr) -> Expr:
    return _extreme(a, b, greater, tirx.Max, tirx.Or)


def minimum(a: Expr, b: Expr) -> Expr:
    return _extreme(a, b, less, tirx.Min, tirx.And)


# Comparisons.


def _compare(node: Any, a: Expr, b: Expr) -> Expr:
    a, b = operands(a, b)
    return node(cast(a, "uint8"), cast(b, "uint8")) if dtype_of(a) == "bool" else node(a, b)


def equal(a: Expr, b: Expr) -> Expr:
    return _compare(tirx.EQ, a, b)


def not_equal(a: Expr, b: Expr) -> Expr:
    return tirx.Not(equal(a, b))  # TVM's own `!=` is false for NaN.


def less(a: Expr, b: Expr) -> Expr:
    return _compare(tirx.LT, a, b)


def less_equal(a: Expr, b: Expr) -> Expr:
    return _compare(tirx.LE, a, b)


def greater(a: Expr, b: Expr) -> Expr:
    return _compare(tirx.GT, a, b)


def greater_equal(a: Expr, b: Expr) -> Expr:
    return _compare(tirx.GE, a, b)


def logical_not(a: Expr) -> Expr:
    return tirx.Not(cast(a, "bool"))


def is_nan(a: Expr) -> Expr:
    return let(a, lambda x: not_equal(x, x)) if is_float(a) else number(0, "bool")


# Reducers, each to be the whole body of a `kit.compute`.


def reduce_over(
    values: Sequence[Expr], axes: Any, combine: Callable[..., Any], starts: Sequence[Expr]
) -> tuple[Expr, ...]:
    """Reduce several values together, by `combine(*totals, *values)`, which gives new totals."""
    axes = list(axes) if isinstance(axes, list | tuple) else [axes]
    values = [scalar(value) for value in values]
    totals, terms = ([tirx.Var(name, v.ty) for v in values] for name in ("total", "term"))
    reducer = tirx.CommReducer(totals, terms, list(combine(*totals, *terms)), list(starts))
    always = number(1, "bool")
    # TE compares the operands of a tuple reduction by identity.
    first = tirx.Reduce(reducer, values, axes, always, 0)
    shared = (first.combiner, first.source, first.axis, first.condition)
    return tuple(tirx.Reduce(*shared, i, first.init) for i in range(len(values)))


def _over(value: Expr, axes: Any, combine: Callable[[Expr, Expr], Expr], start: float) -> Expr:
    if isinstance(axes, list | tuple) and not axes:
        return scalar(value)
    starts = [number(start, dtype_of(value))]
    return reduce_over([value], axes, lambda total, term: [combine(total, term)], starts)[0]


def sum_over(value: Expr, axes: Any) -> Expr:
    return _over(value, axes, add, 0)


def product_over(value: Expr, axes: Any) -> Expr:
    return _over(value, axes, multiply, 1)


def max_over(value: Expr, axes: Any) -> Expr:
    return _over(value, axes, lambda total, term: maximum(term, total), lowest(dtype_of(value)))


def min_over(value: Expr, axes: Any) -> Expr:
    return _over(value, axes, lambda total, term: minimum(term, total), highest(dtype_of(value)))


def unfused(product: Expr) -> Expr:
    """A product that no later addition can absorb into an FMA, which only some hosts have."""
    return let(product, lambda x: select(equal(x, 0), 0, x))


def copysign(size: Expr, sign: Expr) -> Expr:
    """TVM's own is a call of libm, which does not vectorise."""
    return tirx.call_llvm_pure_intrin(dtype_of(sign), "llvm.copysign", *operands(size, sign))
