"""Quantised operators against exact fractions and plain NumPy."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support import assert_close, compile_text, run

import relay2py
from relay2py import RelayError
from relay2py.ops.qnn.options import QnnOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*scales to six digits")

f32, i32 = np.float32, np.int32
INT8 = np.arange(-128, 128, dtype="int8")


def full_range(*shape, dtype="int8", seed=0):
    limits, rng = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def saturate(x, dtype):
    return np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def round_away(x):
    return np.sign(x) * np.floor(np.abs(np.float64(x)) + 0.5)


def times(x, ratio, rounding="UPWARD"):
    """`x * ratio`, with the ratio held to 31 bits."""

    def one(value, factor):
        fraction, exponent = math.frexp(factor)
        exact = int(value) * int(round_away(fraction * 2**31)) * Fraction(2) ** (exponent - 31)
        away = rounding == "TONEAREST" and exact < 0
        return -math.floor(Fraction(1, 2) - exact) if away else math.floor(exact + Fraction(1, 2))

    return np.vectorize(one, ["int64"])(x, ratio)


def requantized(x, scale, zero, to_scale, to_zero, rounding="UPWARD"):
    ratio = np.float64(f32(scale)) / np.float64(f32(to_scale))
    return times(x.astype("int64") - zero, ratio, rounding) + to_zero


@pytest.mark.parametrize("rounding", ["UPWARD", "TONEAREST"])
@pytest.mark.parametrize(("level", "bound"), [(0, ""), (2, ""), (1, "szt"), (2, "szt")])
def test_requantize_is_the_same_whenever_the_scales_arrive(rounding, level, bound):
    scales = f32([0.25, 0.5, 1.0, 3.7, 1e-3, 1e-7, 1e-30, np.nextafter(f32(0.5), f32(0))])
    zeros = np.arange(-4, 4, dtype="int32")
    x = np.tile(np.r_[INT8, full_range(64, dtype="int32") >> 4], (2, 8, 1)).astype("int32")
    body = f'qnn.requantize(%x, %s, %z, %t, 3, axis=1, rounding="{rounding}", out_dtype="int16")'
    got = run(body, level, bound=bound, x=x, s=scales, z=zeros, t=f32(0.5))
    expected = requantized(x, scales[:, None], zeros[:, None], 0.5, 3, rounding)
    assert_close(got, saturate(expected, "int16"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"qnn_rounding": "TONEAREST"}, [-1, 0, 2, 3]),
        # In floats the zero point goes in before the rounding, so -0.5 + 1 is a positive tie.
        ({"qnn_rounding": "TONEAREST", "qnn_compute_dtype": "float32"}, [-1, 1, 2, 3]),
        ({"qnn_compute_dtype": "float64"}, [0, 1, 2, 3]),
    ],
)
def test_options_decide_what_the_program_leaves_open(options, expected):
    source = relay2py.parse("""def @main(%x: Tensor[(4), int32]) {
        %0 = qnn.requantize(%x, 0.25f, 0, 0.5f, 1, out_dtype="int8");
        %1 = qnn.requantize(%x, 0.25f, 0, 0.5f, 1, rounding="UPWARD", out_dtype="int8");
        (%0, %1) }""")
    left_open, stated = relay2py.compile(source, **options).main(i32([-3, -1, 1, 3]))
    assert (left_open.numpy().tolist(), stated.numpy().tolist()) == (expected, [0, 1, 2, 3])


def test_options_are_checked():
    with pytest.raises(RelayError, match="UPWARD, TONEAREST"):
        QnnOptions(rounding="down")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_requantize_in_floats_rounds_each_step(dtype):
    x = full_range(4096, dtype="int32") >> 6
    attrs = f'compute_dtype="{dtype}", out_dtype="int32"'
    got = run(f"qnn.requantize(%x, 0.3f, 7, 0.7f, 1001, {attrs})", x=x)
    ratio = np.asarray(float(f32(0.3)) / float(f32(0.7)), dtype)
    assert_close(got, np.floor((x.astype(dtype) - 7) * ratio + 1001 + 0.5).astype("int32"))


def test_quantize_divides_as_tvm_did():
    scale = f32(0.3)
    x = (np.arange(-300, 300, dtype="float32") + 0.5) * scale
    body = 'qnn.quantize(%x, %s, 1, out_dtype="int16")'
    by_division, by_reciprocal = (round_away(v) + 1 for v in (x / scale, x * (1 / scale)))
    assert (by_division != by_reciprocal).any()
    assert_close(run(body, x=x, s=scale), by_division.astype("int16"))
    for level in (0, 2):
        assert_close(run(body, level, bound="s", x=x, s=scale), by_reciprocal.astype("int16"))


@pytest.mark.parametrize("bound", ["", "x"])
def test_quantize_saturates(bound):
    x = f32([-np.inf, -3e9, -2.5, np.nextafter(f32(0.5), f32(0)), 0.5, 3e9, np.nan])
    calls = [f'qnn.quantize(%x, 1f, 0, out_dtype="{dtype}")' for dtype in ("uint8", "int32")]
    low, high = -(2**31), 2**31 - 1
    expected = np.uint8([0, 0, 0, 0, 1, 255, 255]), i32([low, low, -3, 0, 1, high, high])
    assert_close(run(f"({', '.join(calls)})", bound=bound, x=x), expected)


def test_per_channel_conversions_with_dynamic_shapes():
    x, scales, zeros = full_range(3, 5), f32([0.5, 0.1, 900]), i32([1, -2, 3])
    body = """%0 = qnn.dequantize(%x, %s, %z, out_dtype="float32", axis=0);
        %1 = qnn.dequantize(%x, %s, %z, out_dtype="float16", axis=0);
        (%0, %1, qnn.quantize(%0, %s, %z, out_dtype="int8", axis=0))"""
    real = (x - zeros[:, None]).astype("float32") * scales[:, None]
    expected = real, np.clip(real, -65504, 65504).astype("float16"), x
    assert_close(run(body, dynamic=True, x=x, s=scales, z=zeros), expected, 0)


def test_simulated_operators_follow_the_code():
    module = compile_text("""def @main(%x: Tensor[(3, 4), float32], %code: int32,
                                       %s: Tensor[(?), float32], %z: Tensor[(?), int32]) {
        (qnn.simulated_quantize(%x, %code, %s, %z),
         qnn.simulated_dequantize(%x, %code, %s, %z)) }""")
    x, scales = np.linspace(-99, 99, 12, dtype="float32").reshape(3, 4), f32([0.5, 2] * 2)
    for code, dtype in enumerate([None, "int8", "uint8", "int32"]):
        got = tuple(t.numpy() for t in module.main(x, i32(code), scales[:2], i32([3])))
        stepped = saturate(round_away(x / scales) + 3, dtype or "int32").astype("float32")
        assert_close(got, (stepped, (x - 3) * scales) if dtype else (x, x))
    with pytest.raises(RelayError, match="scale"):
        module.main(x, i32(1), f32([0]), i32([3]))


@pytest.mark.parametrize("bound", ["", "sz"])
def test_binary_operators(bound):
    a, b = full_range(4, 3, dtype="uint8"), full_range(3, dtype="uint8")
    scales, zeros = f32([0.02, 0.03, 0.05, 0.011]), i32([120, 130, 0, 7])
    given = "%a, %b, %s, %z, 0.04f, 100, 0.09f, 110, lhs_axis=0"
    body = f"(qnn.add({given}), qnn.subtract({given}), qnn.mul({given}))"
    left = requantized(a, scales[:, None], zeros[:, None], 0.09, 0)
    right = requantized(b, 0.04, 100, 0.09, 0)
    product = (a - zeros[:, None]) * (b.astype("int32") - 100)
    results = left + right, left - right, requantized(product, scales[:, None] * 0.04, 0, 0.09, 0)
    expected = tuple(saturate(result + 110, "uint8") for result in results)
    assert_close(run(body, bound=bound, a=a, b=b, s=scales, z=zeros), expected)


FUNCTIONS = {
    "abs": np.abs,
    "erf": np.vectorize(math.erf),
    "exp": np.exp,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "log": np.log,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}


@pytest.mark.parametrize(("x", "bound"), [(INT8, ""), (INT8.view("uint8"), "s")])
def test_functions_of_one_tensor(x, bound):
    calls = [f"qnn.{name}(%x, %s, 5, 0.0237f, 3)" for name in FUNCTIONS]
    with np.errstate(all="ignore"):
        real = [function((x - 5.0) * 0.0413) for function in FUNCTIONS.values()]
    steps = [round_away(np.where(np.isnan(y), np.inf, y) / 0.0237) + 3 for y in real]
    expected = tuple(saturate(step, x.dtype) for step in steps)
    assert_close(run(f"({', '.join(calls)})", bound=bound, x=x, s=f32(0.0413)), expected)


@pytest.mark.parametrize("alpha", [0.0, 0.9, 1.0, -0.3])
def test_leaky_relu(alpha):
    kept = requantized(INT8, 0.125, 9, 0.2, -17)
    expected = np.where(INT8 < 9, times(kept, alpha) + times(-17, 1 - alpha), kept)
    got = run(f"qnn.leaky_relu(%x, 0.125f, 9, 0.2f, -17, alpha={alpha}f)", x=INT8)
    assert_close(got, saturate(expected, "int8"))


@pytest.mark.parametrize(("level", "bound"), [(0, ""), (2, "s")])
def test_softmax(level, bound):
    x = full_range(5, 6) >> 2
    below = x.astype("int64") - x.max(0)
    power = below + (below >> 1) - (below >> 4)
    whole = -power // 16
    powers = (((power + 16 * whole) >> 1) + 16) << (whole.max(0) - whole)
    expected = (2**30 // powers.sum(0) * powers >> 23) * 2 - 128
    body = "qnn.softmax(%x, %s, 3, 0.00390625f, -128, axis=0)"
    assert_close(run(body, level, bound=bound, x=x, s=f32(0.0625)), saturate(expected, "int8"))
    real = np.exp(below / 16)
    np.testing.assert_allclose((expected + 128) / 256, real / real.sum(0), atol=0.04)


def windows(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))


@pytest.mark.parametrize(
    ("dtype", "zero", "bound"),
    [("uint8", 131, ""), ("uint8", 131, "wzk"), ("int16", -9, "wzk"), ("int8", 40000, "z")],
)
def test_conv2d(dtype, zero, bound):
    x, weight, zeros = (
        full_range(1, 3, 5, 5, dtype=dtype),
        full_range(4, 3, 3, 3),
        i32([0, 5, -3, 9]),
    )
    body = """%0 = qnn.conv2d(%x, %w, %z, %k, 1f, 1f, padding=[1, 1, 1, 1], channels=4,
                              kernel_size=[3, 3], out_dtype="int32");
        qnn.requantize(%0, 0.001f, 0, 0.3f, -5, axis=1, out_dtype="int16")"""
    centred = weight - zeros.reshape(4, 1, 1, 1)
    totals = np.einsum("nchwij,ocij->nohw", windows(x.astype("int64") - zero), centred)
    got = run(body, bound=bound, x=x, w=weight, z=i32(zero), k=zeros)
    assert_close(got, saturate(requantized(totals, 0.001, 0, 0.3, -5), "int16"))


def test_depthwise_conv2d_with_a_zero_point_for_each_output():
    x, weight, zeros = full_range(1, 3, 4, 4), full_range(3, 2, 3, 3), np.arange(6, dtype="int32")
    body = """qnn.conv2d(%x, %w, 2, %k, 1f, 1f, padding=[1, 1, 1, 1], groups=3, channels=6,
                         kernel_size=[3, 3], out_dtype="int32")"""
    centred = weight - zeros.reshape(3, 2, 1, 1)
    totals = np.einsum("nchwij,cmij->ncmhw", windows(x.astype("int32") - 2), centred)
    assert_close(run(body, x=x, w=weight, k=zeros), totals.reshape(1, 6, 4, 4))


def test_conv2d_transpose():
    x, weight, zeros = full_range(1, 2, 3, 3, dtype="uint8"), full_range(2, 3, 2, 2), i32([1, 2, 3])
    body = """qnn.conv2d_transpose(%x, %w, 100, %k, 1f, 1f, channels=3, kernel_size=[2, 2],
                                   strides=[2, 2], out_dtype="int32")"""
    totals = np.einsum("nchw,coij->nohiwj", x.astype("int32") - 100, weight - zeros[:, None, None])
    assert_close(run(body, x=x, w=weight, k=zeros), totals.reshape(1, 3, 6, 6))


def test_matrix_products():
    x, weight, zeros = full_range(2, 4, 7, dtype="uint8"), full_range(3, 7), i32([4, 0, -4])
    body = """%0 = qnn.dense(take(%x, 0, axis=0), %w, 9, %k, 1f, 1f, units=3, out_dtype="int32");
        (%0, qnn.batch_matmul(%x, %x, 9, 200, 1f, 1f, out_dtype="int32", transpose_b=True))"""
    wide = x.astype("int32")
    expected = (wide[0] - 9) @ (weight - zeros[:, None]).T, (wide - 9) @ (wide - 200).swapaxes(1, 2)
    assert_close(run(body, dynamic=["x"], x=x, w=weight, k=zeros), expected)


def test_pooling_and_concatenation():
    x = full_range(1, 2, 4, 4)
    body = """%0 = qnn.avg_pool2d(%x, 0.5f, 3, 0.7f, -2, pool_size=[2, 2], strides=[2, 2]);
        (%0, qnn.concatenate((%x, %x), (0.5f, 0.7f), (3, -2), 0.7f, -2, axis=1))"""
    moved = requantized(x, 0.5, 3, 0.7, -2)
    pooled = np.trunc(moved.reshape(1, 2, 2, 2, 2, 2).mean((3, 5)))
    expected = saturate(pooled, "int8"), saturate(np.concatenate([moved, x], 1), "int8")
    assert_close(run(body, x=x), expected)


def test_fixed_point_multiplications():
    x = full_range(6, 3, dtype="int32") >> 3
    given = {"m": i32([2**30, 1518500250, 2**31 - 1]), "l": i32([0, 2, 0]), "r": i32([1, 0, 40])}
    body = """(fixed_point_multiply(%x, multiplier=1395864320, shift=-3),
        fixed_point_multiply(%x, multiplier=1073741824, shift=1),
        fixed_point_multiply_per_axis(%x, %m, %l, %r, is_lshift_required=True, axes=[1]))"""
    per_axis = given["m"] * 2.0 ** (given["l"] - given["r"] - 31)
    expected = tuple(times(x, ratio).astype("int32") for ratio in (1395864320 / 2**34, 1, per_axis))
    assert_close(run(body, x=x, **given), expected)


@pytest.mark.parametrize("bound", ["", "s"])
@pytest.mark.parametrize(
    ("body", "scale"),
    [
        ('qnn.requantize(%x, 1f, 0, %s, 0, out_dtype="int8")', 0.0),
        ('qnn.dequantize(%x, %s, 0, out_dtype="float32")', [1.0, -1.0]),
        ("qnn.add(%x, %x, 1f, 0, %s, 0, 1f, 0)", np.nan),
        ("qnn.tanh(%x, 1f, 0, %s, 0)", -0.5),
        ("qnn.softmax(%x, %s, 0, 1f, 0)", 1.5),
    ],
)
def test_bad_scales(body, scale, bound):
    with pytest.raises(RelayError, match="scale must be") as caught:
        run(body, bound=bound, x=INT8[:2], s=f32(scale))
    assert caught.value.line == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('qnn.dequantize(%x, %s, 0, out_dtype="float32")', "one value or 2"),
        ('qnn.dequantize(%x, 1, 0, out_dtype="float32")', "float32 scalar or vector"),
        ('qnn.requantize(%x, 1f, 0, %s, 0, out_dtype="int8")', "single value"),
        ('qnn.requantize(%x, 1f, 0, 1f, 0, out_dtype="float32")', "out_dtype"),
        ('qnn.dense(%x, %x, 0, %z, 1f, 1f, units=2, out_dtype="int32")', "one zero point or 2"),
        ('qnn.dense(%x, %x, %far, 0, 1f, 1f, units=2, out_dtype="int32")', "far outside"),
        ("qnn.concatenate((%x, %x), (1f,), (0, 0), 1f, 0)", "2 tensors"),
    ],
)
def test_errors(body, message):
    with pytest.raises(RelayError, match=message):
        run(body, x=full_range(2, 2), s=f32([1, 2, 3]), z=i32([1, 2, 3]), far=i32(40000))
