"""Pointwise operators against NumPy, both as kernels and as folded constants."""

import math

import numpy as np
import pytest
from support import assert_close, random, run

import relay2py

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

erf = np.vectorize(math.erf, otypes=["float64"])
EDGES = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -0.5, 2.5, -1.5, 0.49999997, 7, -1e30])


def agree(cases, **inputs):
    """Each expression gives exactly its array, compiled and with its inputs bound."""
    for bound in ((), list(inputs)):
        results = run(f"({', '.join(cases)},)", bound=bound, **inputs)
        for (text, expected), actual in zip(cases.items(), results, strict=True):
            np.testing.assert_array_equal(actual, expected, text, strict=True)


def pairs(values):
    return {"a": values[:, None].copy(), "b": values}


def test_real_functions():
    x = np.linspace(0.05, 0.95, 19, dtype="float32")
    same_name = ["exp", "log", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt"]
    cases = {f"{name}(%x)": getattr(np, name)(x) for name in same_name}
    cases |= {f"a{n}(%x)": getattr(np, f"arc{n}")(x) for n in ("sin", "cos", "tan", "sinh", "tanh")}
    cases |= {
        "acosh(%x + 1f)": np.arccosh(x + 1),
        "rsqrt(%x)": x**-0.5,
        "sigmoid(%x)": 1 / (1 + np.exp(-x)),
        "erf(%x)": erf(x).astype("float32"),
        "fast_erf(%x)": erf(x).astype("float32"),
        "fast_exp(%x)": np.exp(x),
        "fast_tanh(%x)": np.tanh(x),
        "power(%x, %x)": x**x,
    }
    assert_close(run(f"({', '.join(cases)})", level=0, x=x), tuple(cases.values()), 1e-6)


@pytest.mark.parametrize(
    ("op", "exact", "ulps", "floor"),
    [
        ("exp", np.exp, 3, 0),
        ("log", np.log, 2, 0),
        ("tanh", np.tanh, 4, 0),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 4, 1e-38),
        ("erf", erf, 10, 0),
    ],
)
def test_vector_functions_are_accurate_everywhere(op, exact, ulps, floor):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 2**32, 50_000).astype("uint32").view("float32")
    usual = [rng.uniform(-5, 5, 50_000), rng.uniform(-110, 90, 20_000), [88.72, 88.73, 1e-45]]
    x = np.concatenate([anywhere, EDGES, *usual]).astype("float32")
    actual, expected = run(f"{op}(%x)", x=x), exact(x.astype("float64"))
    rounded = expected.astype("float32")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    error = np.abs(actual - expected)[finite]
    assert np.all(error <= ulps * np.spacing(np.abs(rounded[finite])).astype("float64") + floor)
    if op == "erf":
        assert error.max() < 3e-7
        assert np.all(np.abs(actual[np.abs(x) > 4]) == 1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_edges(dtype):
    x = EDGES.astype(dtype)
    wide = x.astype("float64")
    agree(
        {
            "round(%x)": np.copysign(np.floor(np.abs(wide) + 0.5), wide).astype(dtype),
            "sign(%x)": np.nan_to_num(np.sign(x)),
            "nn.relu(%x)": np.maximum(x, 0),
            "clip(%x, a_min=-1f, a_max=2f)": np.clip(x, -1, 2),
            "nn.leaky_relu(%x, alpha=0.5f)": np.where(x > 0, x, x / 2),
            'cast(%x, dtype="bool")': x != 0,
            **{f"{op}(%x)": getattr(np, op)(x) for op in ("floor", "ceil", "trunc", "abs", "copy")},
            **{f"{op}(%x)": getattr(np, op)(x) for op in ("isnan", "isinf", "isfinite")},
        },
        x=x,
    )


def test_floats_are_not_simplified_and_nan_compares_unequal():
    a, b = pairs(EDGES.astype("float32")).values()
    ops = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    ops += ["maximum", "minimum", "divide"]
    cases = {f"{op}(%a, %b)": getattr(np, op)(a, b) for op in ops}
    cases |= {
        "(%a + %b) - %b": (a + b) - b,
        "%a * 0f": a * 0,
        "divide(1f, negative(%a))": 1 / -a,
        "logical_not(less(%a, %b))": ~(a < b),
        "where(%a, %a, %b)": np.where(a, a, b),
        "mod(%a, %b)": np.fmod(a, b),
    }
    agree(cases, a=a, b=b)


def test_float_quotients_and_powers():
    a, b = pairs(np.array([-7.5, -2, 0.25, 3, 9], "float32")).values()
    cases = {
        "floor_divide(%a, %b)": a // b,
        "floor_mod(%a, %b)": a % b,
        "trunc_divide(%a, %b)": np.trunc(a / b),
        "trunc_mod(%a, %b)": np.fmod(a, b),
        "hardswish(%a)": a * np.clip(a + 3, 0, 6) / 6,
        **{f"power(%a, {n}f)": a**n for n in (2, 3, 4, 0.5, -0.5, -1, 0, 5)},
    }
    assert_close(run(f"({', '.join(cases)})", a=a, b=b), tuple(cases.values()), 1e-6)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.max, info.max // 2 + 1, 0, 1, 7, 3, *[-1, -7] * (info.min < 0)]
    a = np.array(values, dtype)[:, None]
    b = a[a != 0]

    def exactly(function):
        whole = np.frompyfunc(function, 2, 1)(a.astype(object), b.astype(object))
        return (whole % 2**64).astype("uint64").astype(dtype)

    def truncated(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    def power(x, y):
        return pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0

    ops = ["add", "subtract", "multiply", "left_shift", "right_shift", "bitwise_xor"]
    cases = {f"{op}(%a, %b)": getattr(np, op)(a, b) for op in ops}
    cases |= {
        "greater(%a + %b, %a)": a + b > a,
        "abs(negative(%a))": np.abs(-a),
        "divide(%a, %b)": exactly(truncated),
        "mod(%a, %b)": exactly(lambda x, y: x - truncated(x, y) * y),
        "floor_divide(%a, %b)": exactly(lambda x, y: x // y),
        "floor_mod(%a, %b)": exactly(lambda x, y: x % y),
        "power(%a, %b)": exactly(power),
        "clip(%a, a_min=-1e30f, a_max=5f)": np.minimum(a, 5),
    }
    agree(cases, a=a, b=b)


def test_logic_and_bits():
    a, b = pairs(np.array([False, True])).values()
    ops = [f"{kind}_{op}" for kind in ("logical", "bitwise") for op in ("and", "or", "xor")]
    cases = {f"{op}(%a, %b)": getattr(np, op)(a, b) for op in [*ops, "less", "add"]}
    i = np.array([-3, 0, 6], "int32")
    cases |= {"bitwise_not(%a)": ~a, "bitwise_or(bitwise_and(bitwise_not(%i), 7), 8)": ~i & 7 | 8}
    agree(cases, a=a, b=b, i=i)


@pytest.mark.parametrize("text", ["divide(%a, %b)", "floor_mod(%a, %b)", "trunc_divide(%a, 0)"])
def test_integer_division_by_zero_is_an_error(text):
    with pytest.raises(relay2py.RelayError, match="division by zero") as caught:
        run(text, a=np.ones(40, "int32"), b=np.arange(40, dtype="int32"))
    assert caught.value.line == 2


def test_casts():
    # The first would round down if it went through float32 on the way.
    x = np.array([1 + 2**-11 + 2**-30, -3.7, 100.9, 1e-7])
    i = np.array([-1, 300, 2**31 - 1], "int32")
    cases = {f'cast(%x, dtype="{t}")': x.astype(t) for t in ("float16", "float32", "int8", "int64")}
    cases |= {f'cast(%i, dtype="{t}")': i.astype(t) for t in ("uint8", "uint64", "float16", "bool")}
    cases |= {
        "cast_like(%i, %x)": i.astype("float64"),
        'reinterpret(%x, dtype="int64")': x.view("i8"),
    }
    agree(cases, x=x, i=i)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint64", "int16", "float16", "bfloat16"])
def test_every_kind_of_dtype(dtype):
    a, b = pairs(np.array([0, 1, 5]).astype(dtype)).values()
    cases = {f"{op}(%a, %b)": getattr(np, op)(a, b) for op in ("maximum", "minimum", "multiply")}
    cases |= {
        "nn.relu(%a)": a,
        "abs(%a)": a,
        "floor(%a)": a,
        "sign(%a)": (a != 0).astype(dtype),
        "isfinite(%a)": np.full(a.shape, True),
        "clip(%a, a_min=0f, a_max=1e30f)": a,
        "where(less(%a, zeros_like(%a)), %b, %a)": np.broadcast_to(a, (3, 3)),
        "max(%b)": b[-1],
        "argmin(%b)": np.int32(0),
        "sort(%b)": b,
    }
    agree(cases, a=a, b=b)


def test_bfloat16():
    x = random(40)
    half = x.astype("bfloat16")
    text = """(cast(cast(%x, dtype="bfloat16"), dtype="float32"), nn.relu(%h), %h * %h,
        reinterpret(%h, dtype="uint16"))"""
    expected = (
        half.astype("float32"),
        np.maximum(half, 0 * half),
        half * half,
        half.view("uint16"),
    )
    assert_close(run(text, x=x, h=half), expected, 0)
    assert_close(run("exp(%h)", h=half), np.exp(half), 2**-8)


def test_values_for_each_channel():
    x, v = random(2, 3, 4), random(3)
    text = "(nn.bias_add(%x, %v), nn.prelu(%x, %v, axis=-2), nn.dropout(%x).0)"
    expected = (x + v[:, None], np.where(x > 0, x, x * v[:, None]), x)
    assert_close(run(text, x=x, v=v), expected)
    assert_close(run(text, dynamic=True, x=x, v=v), expected)
    assert_close(run("nn.bias_add(%x, %v)", dynamic=["x"], x=x, v=v[:1]), x + v[0])


@pytest.mark.parametrize("shapes", [[(3, 1), (4,)], [(3, 4), (4,)], [(3, 4), (1,)], [(0, 1), (4,)]])
def test_dynamic_broadcasting(shapes):
    a, b = (random(*shape) for shape in shapes)
    assert_close(run("%a - %b", dynamic=True, a=a, b=b), a - b)


def test_arithmetic_on_shapes():
    n = np.array([5, 12], "int32")
    cases = {
        "divide(%n - 8, 2)": [-1, 2],
        "floor_divide(%n - 8, 2)": [-2, 2],
        "mod(%n - 8, 2)": [-1, 0],
        "floor_mod(%n - 8, 2)": [1, 0],
        "where(logical_and(less(%n, 9), not_equal(%n, 0)), abs(%n - 8), %n * %n)": [3, 144],
        "clip(negative(%n), a_min=-7f, a_max=0f)": [-5, -7],
        'cast(add(less(%n, 9), less(%n, 20)), dtype="int32")': [1, 1],
        'cast(cast(%n * 50, dtype="int8"), dtype="int32")': [-6, 88],
        "divide(60, %n)": [12, 5],
    }
    text = f'%n = shape_of(%x, dtype="int32"); ({", ".join(cases)})'
    expected = tuple(np.array(values, "int32") for values in cases.values())
    assert_close(run(text, dynamic=True, x=random(*n)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("add(%x, 1)", "one dtype, not float32 and int32"),
        ("add(%x, %v)", "do not broadcast"),
        ("left_shift(%x, %x)", "must be an integer tensor"),
        ('reinterpret(%x, dtype="int8")', "float32 has 4 bytes, but int8 has 1"),
        ("nn.bias_add(%x, %v)", r"bias must be Tensor\[\(3\), float32\]"),
        ("nn.prelu(%x, %v, axis=2)", "axis=2 is out of range"),
    ],
)
def test_type_errors(text, message):
    with pytest.raises(relay2py.RelayError, match=message):
        run(text, x=random(2, 3), v=random(2))
