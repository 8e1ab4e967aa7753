"""Operations on scalars in C, with the meaning that ops/arith.py gives them.

A float16 or bfloat16 is held as the float that equals it, and rounded after each operation.
"""

from __future__ import annotations

import math
import operator

import numpy as np

from relay2py.kernels.cuda.code import FALSE, TRUE, Code, Scalar, Value
from relay2py.kernels.cuda.integers import Integer, literal

HELD = {
    "bool": "bool",
    **{"int8": "signed char", "int16": "short", "int32": "int", "int64": "long long"},
    **{"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned"},
    **{"uint64": "unsigned long long", "int128": "__int128", "uint128": "unsigned __int128"},
    **{"float16": "float", "bfloat16": "float", "float32": "float", "float64": "double"},
}
STORED = {**HELD, "bool": "unsigned char", "float16": "Half", "bfloat16": "BFloat"}
NARROW_FLOATS = ("float16", "bfloat16")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def dtype_of(value: Value) -> str:
    return "int64" if isinstance(value, Integer) else value.dtype


def typed(value: Value) -> str:
    """The value's text, in the C type of its dtype."""
    return f"(long long){value}" if isinstance(value, Integer) else value.text


def named(code: Code, text: str, dtype: str, *, pure: bool = True) -> Value:
    if dtype == "int64":
        return code.integer(text, *_range(dtype), pure=pure)
    return Scalar(code.define(HELD[dtype], text, pure=pure), dtype)


def _range(dtype: str) -> tuple[int, int]:
    if dtype == "bool":
        return 0, 1
    bits = min(int(dtype.rpartition("t")[2]), 64)
    unsigned = dtype.startswith("u") and bits < 64
    return (0, 2**bits - 1) if unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def constant(value: float, dtype: str) -> Value:
    if dtype == "bool":
        return TRUE if value else FALSE
    if dtype == "int64":
        return Integer.of(int(value))
    if "int" in dtype:
        return Scalar(f"(({HELD[dtype]}){literal(int(value), 'LL')})", dtype)
    if math.isfinite(value):
        with np.errstate(over="ignore"):
            value = float(np.asarray(value).astype(dtype))
    if math.isfinite(value):
        return Scalar(f"({value!r}{'' if dtype == 'float64' else 'f'})", dtype)
    bits = "0x7fc00000u" if math.isnan(value) else "0x7f800000u" if value > 0 else "0xff800000u"
    return Scalar(f"(({HELD[dtype]})bit_cast<float>({bits}))", dtype)


def rounded(code: Code, text: str, dtype: str) -> Value:
    """The result of an operation on `dtype`."""
    return named(code, held(stored(text, dtype), dtype) if dtype in NARROW_FLOATS else text, dtype)


def stored(text: str, dtype: str) -> str:
    """A value as memory has it."""
    if dtype in NARROW_FLOATS:
        return f"convert<{STORED[dtype]}>({text})"
    return f"({STORED[dtype]}){text}" if dtype in ("bool", "int64") else text


def held(text: str, dtype: str) -> str:
    """What memory has, as a value."""
    return f"convert<float>({text})" if dtype in NARROW_FLOATS else text


def cast(code: Code, value: Value, dtype: str) -> Value:
    source = dtype_of(value)
    if source == dtype:
        return value
    if source in NARROW_FLOATS and dtype == "float32":
        return Scalar(str(value), dtype)
    if "float" in source and dtype in ("int32", "int64"):
        return named(code, f"truncate<{HELD[dtype]}>({value})", dtype)
    if dtype == "int64":
        return code.integer(f"(long long){value}", *_range(source))
    return rounded(code, f"({HELD[dtype]}){value}", dtype)


def reinterpret(code: Code, value: Value, dtype: str) -> Value:
    bits = f"bit_cast<{STORED[dtype]}>({stored(str(value), dtype_of(value))})"
    return named(code, held(bits, dtype), dtype)


def arithmetic(code: Code, sign: str, a: Value, b: Value) -> Value:
    dtype = dtype_of(a)
    if sign == "%" and "float" in dtype:
        return rounded(code, f"fmod({a}, {b})", dtype)
    if "int" in dtype and sign in ("+", "-", "*", "<<"):
        # Unsigned, so that it wraps. C would take a narrow operand as a signed int.
        wide = HELD["u" + dtype.lstrip("u")] if dtype.endswith(("64", "128")) else "unsigned"
        return named(code, f"({wide}){a} {sign} ({wide}){b}", dtype)
    return rounded(code, f"{typed(a)} {sign} {typed(b)}", dtype)


def compare(code: Code, sign: str, a: Value, b: Value) -> Value:
    if isinstance(a, Integer) and isinstance(b, Integer):
        gap = a - b
        if sign in _COMPARISONS:
            outcomes = {_COMPARISONS[sign](end, 0) for end in (gap.low, gap.high)}
            if len(outcomes) == 1:
                return constant(outcomes.pop(), "bool")
        elif gap.low > 0 or gap.high < 0 or gap.constant == 0:
            return constant((gap.constant == 0) == (sign == "=="), "bool")
    if sign == "!=" and "float" in dtype_of(a):  # TVM's is false for NaN.
        return named(code, f"{a} < {b} || {a} > {b}", "bool")
    return named(code, f"{a} {sign} {b}", "bool")


def both(code: Code, a: Value, b: Value) -> Value:
    if a in (TRUE, FALSE) or b in (TRUE, FALSE):
        return FALSE if FALSE in (a, b) else b if a == TRUE else a
    return named(code, f"{a} && {b}", "bool")


def negation(code: Code, a: Value) -> Value:
    return constant(a == FALSE, "bool") if a in (TRUE, FALSE) else named(code, f"!{a}", "bool")


def select(code: Code, condition: Value, a: Value, b: Value) -> Value:
    if condition in (TRUE, FALSE):
        return a if condition == TRUE else b
    if isinstance(a, Integer) and isinstance(b, Integer):
        return code.integer(f"{condition} ? {a} : {b}", min(a.low, b.low), max(a.high, b.high))
    return named(code, f"{condition} ? {a} : {b}", dtype_of(a))
