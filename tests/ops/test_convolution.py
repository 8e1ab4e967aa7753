"""Convolutions and matrix products, against NumPy."""

import itertools

import numpy as np
import pytest
from support import assert_close, compile_text, random, run

from relay2py import RelayError


def conv(x, w, strides=1, padding=0, dilation=1, groups=1):
    """On (N, C, ...) data and an (O, I, ...) weight, in the widest type of their kind."""
    rank = x.ndim - 2
    strides, dilation = np.resize(strides, rank), np.resize(dilation, rank)
    x = np.pad(x, [(0, 0), (0, 0), *np.resize(padding, (2, rank)).T])
    sizes = (x.shape[2:] - (np.array(w.shape[2:]) - 1) * dilation - 1) // strides + 1
    wide = "float64" if x.dtype.kind == "f" else "int64"
    x = x.reshape(len(x), groups, -1, *x.shape[2:]).astype(wide)
    w = w.reshape(groups, -1, *w.shape[1:]).astype(wide)
    total = 0
    for tap in np.ndindex(w.shape[3:]):
        window = map(slice, tap * dilation, tap * dilation + (sizes - 1) * strides + 1, strides)
        total = total + np.einsum("ngi...,goi->ngo...", x[..., *window], w[..., *tap])
    return total.reshape(len(x), -1, *sizes)


def conv_transpose(x, w, strides, padding, dilation, output_padding, groups):
    """Each input element adds its multiple of the kernel to the result."""
    rank, sizes = x.ndim - 2, np.array(x.shape[2:])
    before, after = np.resize(padding, (2, rank))
    full = (sizes - 1) * strides + (np.array(w.shape[2:]) - 1) * dilation + 1 + output_padding
    x, w = x.reshape(len(x), groups, -1, *sizes), w.reshape(groups, -1, *w.shape[1:])
    total = np.zeros((len(x), groups, w.shape[2], *full))
    for tap in np.ndindex(w.shape[3:]):
        first = np.multiply(tap, dilation)
        window = map(slice, first, first + (sizes - 1) * strides + 1, strides)
        total[..., *window] += np.einsum("ngi...,gio->ngo...", x, w[..., *tap])
    return total.reshape(len(x), -1, *full)[..., *map(slice, before, full - after)]


def text(attrs):
    return "".join(f", {name}={value!r}".replace("'", '"') for name, value in attrs.items())


def single(array):
    return array.astype("float32")


def blocked(array, axis, block):
    """Split a block off an axis, and put it last."""
    split = array.reshape(*array.shape[:axis], -1, block, *array.shape[axis + 1 :])
    return np.moveaxis(split, axis + 1, -1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("data", "weight", "attrs"),
    [
        ((2, 3, 9), (4, 3, 3), {"strides": [2], "padding": [2, 1]}),
        ((2, 4, 7, 8), (6, 2, 3, 2), {"groups": 2, "dilation": [2, 1], "padding": [1, 0, 2, 1]}),
        ((1, 2, 4, 5, 6), (3, 2, 2, 3, 1), {"strides": [1, 2, 3], "padding": [1, 1, 0]}),
    ],
)
def test_conv(data, weight, attrs, dynamic):
    x, w = random(*data), random(*weight)
    result = run(f"nn.conv{x.ndim - 2}d(%x, %w{text(attrs)})", 0, dynamic, x=x, w=w)
    assert_close(result, single(conv(x, w, **attrs)))


def test_conv_layouts():
    x, w = random(2, 8, 6, 5), random(4, 8, 3, 3)
    expected = single(conv(x, w, padding=1))
    result = run(
        """(nn.conv2d(%a, %b, padding=[1, 1], data_layout="NHWC", kernel_layout="HWIO",
                      out_layout="NCHW"),
            nn.contrib_conv2d_NCHWc(%c, %d, padding=[1, 1], data_layout="NCHW4c",
                                    kernel_layout="OIHW4i2o", out_layout="NCHW2c"),
            nn.conv2d(%e, %w, padding=[1, 1], data_layout="NCHW2h"))""",
        0,
        a=x.transpose(0, 2, 3, 1),
        b=w.transpose(2, 3, 1, 0),
        c=blocked(x, 1, 4),
        d=blocked(blocked(w, 1, 4), 0, 2),
        e=blocked(x, 2, 2),
        w=w,
    )
    assert_close(result, (expected, blocked(expected, 1, 2), blocked(expected, 2, 2)))


def test_every_shape_of_depthwise_weight():
    x, w = random(1, 4, 5, 5), random(8, 1, 3, 3)
    expected = single(conv(x, w, groups=4))
    result = run(
        """(nn.conv2d(%x, %w, groups=4),
            nn.conv2d(%x, %by_multiplier, groups=4, channels=8, kernel_size=[3, 3]),
            nn.conv2d(%x, %grouped, groups=4, kernel_layout="GOIHW"),
            nn.contrib_depthwise_conv2d_NCHWc(%x2, %w2, groups=4, channels=8,
                data_layout="NCHW2c", kernel_layout="OIHW1i2o"))""",
        0,
        x=x,
        w=w,
        by_multiplier=w.reshape(4, 2, 3, 3),
        grouped=w.reshape(4, 2, 1, 3, 3),
        x2=blocked(x, 1, 2),
        w2=blocked(blocked(w, 1, 1), 0, 2),
    )
    assert_close(result, (expected, expected, expected, blocked(expected, 1, 2)))


def test_integers_wrap_in_out_dtype():
    x, w = random(1, 16, 4, 4, dtype="uint8") + 150, random(2, 16, 3, 3, dtype="int8")
    a = random(3, 40, dtype="int32") * 1_000_003
    result = run(
        """(nn.conv2d(%x, %w, out_dtype="int16"), nn.conv2d(%x, %w, out_dtype="int32"),
            nn.dense(%a, %a))""",
        0,
        x=x,
        w=w,
        a=a,
    )
    assert_close(result, (conv(x, w).astype("int16"), conv(x, w).astype("int32"), a @ a.T))


def test_float16_is_summed_in_float32():
    ones = np.ones((1, 100_000), "float16")
    result = run("nn.dense(%a, %b)", 0, a=ones, b=ones / 4)
    assert_close(result, np.full((1, 1), 25_000, "float16"), 0)


@pytest.mark.parametrize(
    ("data", "weight", "values", "dynamic"),
    [
        ((2, 3, 5), (3, 2, 2), ([3], [4, 1], [1], [2], 1), False),
        ((1, 4, 4, 5), (4, 3, 3, 4), ([2, 2], [1, 0, 1, 2], [1, 1], [1, 0], 2), ["x"]),
        ((1, 2, 4, 3), (2, 2, 3, 2), ([2, 1], [0, 1], [3, 2], [0, 0], 1), False),
        ((1, 2, 2, 3, 2), (2, 2, 2, 3, 1), ([2, 1, 2], [0, 1, 0], [1, 1, 1], [0, 0, 1], 1), False),
    ],
)
def test_conv_transpose(data, weight, values, dynamic):
    attrs = dict(zip(("strides", "padding", "dilation", "output_padding", "groups"), values))
    x, w = random(*data), random(*weight)
    result = run(f"nn.conv{x.ndim - 2}d_transpose(%x, %w{text(attrs)})", 0, dynamic, x=x, w=w)
    assert_close(result, single(conv_transpose(x, w, **attrs)))


def test_backward_weight_is_the_adjoint_of_conv():
    attrs = {"strides": [2, 1], "padding": [1, 1], "dilation": [1, 2], "groups": 2}
    x, basis = random(2, 4, 6, 7), np.eye(6 * 2 * 3 * 2).reshape(-1, 6, 2, 3, 2)
    grad = random(*conv(x, basis[0], **attrs).shape)
    expected = np.reshape([np.sum(conv(x, w, **attrs) * grad) for w in basis], basis.shape[1:])
    attrs |= {"kernel_size": [3, 2], "kernel_layout": "NCHW", "out_layout": "OIHW"}
    result = run(f"nn.conv2d_backward_weight(%grad, %x{text(attrs)})", 0, grad=grad, x=x)
    assert_close(result, single(expected))


def test_deformable_conv():
    x, w, offset = random(1, 4, 5, 5), random(3, 4, 2, 2), random(1, 16, 4, 4)
    moves, expected = offset.reshape(2, 2, 2, 2, 4, 4), np.zeros((1, 3, 4, 4))
    for c, ky, kx, i, j in np.ndindex(4, 2, 2, 4, 4):
        point = moves[c // 2, ky, kx, :, i, j] + (i + ky, j + kx)
        rows, columns = np.maximum(1 - abs(point[:, None] - np.arange(5)), 0)
        expected[0, :, i, j] += (point >= 0).all() * (rows @ x[0, c] @ columns) * w[:, c, ky, kx]
    result = run("nn.deformable_conv2d(%x, %o, %w, deformable_groups=2)", 0, x=x, o=offset, w=w)
    assert_close(result, single(expected))


@pytest.mark.parametrize("is_multiply", [True, False])
def test_correlation(is_multiply):
    a, b = random(1, 3, 8, 7), random(1, 3, 8, 7, seed=1)
    first, second = (np.pad(t[0], [(0, 0), (1, 1), (1, 1)]) for t in (a, b))
    expected = np.zeros((1, 9, 2, 2), "float32")
    for q, i, j in np.ndindex(9, 2, 2):
        here = first[:, 2 * i + 2 :, 2 * j + 2 :][:, :3, :3]
        there = second[:, 2 * i + q // 3 * 2 :, 2 * j + q % 3 * 2 :][:, :3, :3]
        expected[0, q, i, j] = np.mean(here * there if is_multiply else abs(here - there))
    attrs = "kernel_size=3, max_displacement=2, stride1=2, stride2=2, padding=[1, 1]"
    result = run(f"nn.correlation(%a, %b, {attrs}, is_multiply={is_multiply})", 0, a=a, b=b)
    assert_close(result, expected)


@pytest.mark.parametrize("dynamic", [False, True])
def test_matrix_products(dynamic):
    x, w, one = random(2, 3, 5), random(4, 5), random(1, 4, 5)
    result = run(
        """(nn.dense(%x, %w, units=4), nn.matmul(%w, %w, transpose_a=True),
            nn.batch_matmul(%x, %one, transpose_b=True),
            nn.batch_matmul(%x, %x, transpose_a=True))""",
        0,
        dynamic,
        x=x,
        w=w,
        one=one,
    )
    assert_close(result, (x @ w.T, w.T @ w, x @ one[0].T, x.transpose(0, 2, 1) @ x))


def test_packed_vector_and_empty_products():
    x, w, empty = random(3, 5), random(4, 5), random(2, 0)
    result = run(
        """(nn.contrib_dense_pack(%x, %packed, weight_layout="NC2n"), nn.dense(%v, %w),
            nn.dense(%empty, %empty))""",
        0,
        x=x,
        w=w,
        packed=blocked(w, 0, 2),
        v=x[0],
        empty=empty,
    )
    assert_close(result, (x @ w.T, w @ x[0], empty @ empty.T))


def test_winograd_transform_of_two_by_three():
    w, g = random(2, 3, 3, 3), np.array([[1, 0, 0], [0.5, -0.5, 0.5], [0.5, 0.5, 0.5], [0, 0, 1]])
    result = run("nn.contrib_conv2d_winograd_weight_transform(%w, tile_size=2)", 0, w=w)
    assert_close(result, single(np.einsum("ay,bx,oiyx->aboi", g, g, w)))


@pytest.mark.parametrize(
    ("taps", "tile", "order"),
    [((3, 3), 4, [0, 1, 3, 2]), ((3, 3, 3), 2, [0, 1, 2, 3, 4]), ((2, 3, 3), 2, [0, 1, 2, 3, 4])],
)
def test_winograd_convolution(taps, tile, order):
    x, w, op = random(1, 2, *[5] * len(taps)), random(3, 2, *taps), f"nn.contrib_conv{len(taps)}d"
    body = f"""%0 = transpose({op}_winograd_weight_transform(%w, tile_size={tile}), axes={order});
        {op}_winograd_without_weight_transform(%x, %0, tile_size={tile},
            kernel_size={list(taps)})"""
    assert_close(run(body, 0, x=x, w=w), single(conv(x, w)))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_gemm_convolution(dtype):
    x, w = random(1, 3, 4, 4, dtype=dtype), random(3, 2, 3, 5, dtype=dtype)
    body = """%0 = nn.contrib_conv2d_gemm_weight_transform(%w, tile_N=4, tile_K=2);
        (%0, nn.contrib_conv2d_gemm_without_weight_transform(%x, %0, channels=5,
            kernel_size=[3, 2]))"""
    tiles = np.pad(w.reshape(18, 5), [(0, 6), (0, 3)]).reshape(12, 2, 2, 4)
    tiles = tiles.transpose((2, 0, 3, 1) if dtype == "int8" else (2, 0, 1, 3))
    assert_close(run(body, 0, x=x, w=w), (tiles, conv(x, w.transpose(3, 2, 0, 1)).astype(dtype)))


def test_bitserial():
    x, w = random(1, 16, 4, 4, dtype="int16"), random(2, 16, 3, 3, dtype="int16")
    a, b = random(3, 64, dtype="int16"), random(2, 64, dtype="int16")
    bits = 'weight_bits=2, pack_dtype="uint8", out_dtype="int16"'
    result = run(
        f"""%0 = nn.bitpack(%b, bits=2, bit_axis=1, pack_type="uint64");
           (nn.bitpack(%x, bits=2, bit_axis=4, pack_type="uint8"),
            nn.bitserial_conv2d(%x, %w, channels=2, activation_bits=3, {bits}),
            nn.bitserial_dense(%a, %b, data_bits=3, {bits}, unipolar=False),
            nn.bitserial_dense(%a, %0, data_bits=3, {bits}))""",
        0,
        x=x,
        w=w,
        a=a,
        b=b,
    )
    planes = np.stack([np.packbits(x >> bit & 1, axis=1) for bit in (0, 1)], axis=-1)
    signs = np.array([-3, -1, 1, 3], "int16")
    products = conv(x % 8, signs[w % 4]).astype("int16"), a % 8 @ (b % 4).T, a % 8 @ signs[b % 4].T
    assert_close(result, (planes, *products))


def test_untyped_weights_get_their_shapes():
    module = compile_text(
        """def @main(%x: Tensor[(1, 4, 3, 3), float32], %a, %b, %c) {
          %0 = nn.conv2d(%x, %a, groups=2, channels=6, kernel_size=[2, 2]);
          %1 = nn.conv2d_transpose(%0, %b, channels=2, kernel_size=[1, 3]);
          nn.dense(%1, %c, units=5)
        }""",
        level=0,
    )
    x, a, b, c = itertools.starmap(random, [(1, 4, 3, 3), (6, 2, 2, 2), (6, 2, 1, 3), (5, 4)])
    expected = conv_transpose(conv(x, a, groups=2), b, [1, 1], 0, 1, 0, 1) @ c.T
    assert_close(module.main(x, a, b, c).numpy(), single(expected))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nn.conv2d(%x, %w, groups=2)", "4 channels .* takes 4 in each of 2 groups"),
        ("nn.conv2d(%x, %w, kernel_size=[1, 1])", r"kernel_size=\[1, 1\], but .* \[3, 3\]"),
        ("nn.conv2d(%x, %w, channels=3)", "channels=3, but"),
        ("nn.conv2d(%x, %w, strides=[0, 1])", "strides must be at least 1"),
        ("nn.conv2d(%x, %w, padding=[1, 1, 1])", "padding must have 2 or 4 values"),
        ("nn.conv2d(%x, %w, dilation=[5, 5])", "spans 11 does not fit"),
        ('nn.conv2d(%x, %w, data_layout="NCW")', "must have the axes NCHW"),
        ('nn.conv2d(%x, %w, data_layout="NCHWc")', "is not a layout"),
        ('nn.conv2d(%x, %w, data_layout="NCHW4c")', "has 5 axes"),
        ('nn.conv2d(%x, %w, out_layout="NCHW4c")', "C = 2 to divide by 4"),
        ("nn.conv2d_transpose(%x, %w)", "4 channels, but the weight takes 2"),
        ("nn.dense(%x, %w)", "must have 2 dimensions"),
        ("nn.contrib_conv2d_winograd_nnpack_weight_transform(%w)", "NNPACK"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RelayError, match=message):
        run(call, 0, x=random(1, 4, 5, 5), w=random(2, 4, 3, 3))


def test_dynamic_extents_that_do_not_fit():
    with pytest.raises(RelayError, match="summed extents"):
        run("nn.dense(%x, %w)", 0, True, x=random(2, 3), w=random(2, 4))
