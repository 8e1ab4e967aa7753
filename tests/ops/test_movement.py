"""Reshaping, reordering, joining, slicing and padding, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_close, compile_text, random, run

from relay2py import RelayError
from relay2py.ir import TensorType, dims
from relay2py.ops import OPS
from relay2py.ops.table import run_rule

X = random(2, 3, 4)
Y = random(2, 1, 4)
IMAGE = random(2, 8, 4, 6)
END = 2**63 - 1


def ints(*values):
    return np.array(values, "int64")


def dilated(x):
    out = np.full((2, 5, 10), 7, x.dtype)
    out[:, ::2, ::3] = x
    return out


def depth_to_space(x, channel):
    out = np.empty((2, 2, 8, 12), x.dtype)
    for c, y, z in np.ndindex(2, 2, 2):
        out[:, c, y::2, z::2] = x[:, channel(c, y, z)]
    return out


def phases(x, axis):
    """The four images that take every second row and column of NCHW data, joined."""
    return np.concatenate([x[:, :, y::2, z::2] for y, z in np.ndindex(2, 2)], axis)


PADDED = np.pad(X, [(0, 0), (1, 0), (0, 0)], constant_values=5)
FAMILIES = {
    "reshape": {
        "reshape(%x, newshape=[0, -1])": X.reshape(2, 12),
        "reshape(%x, newshape=[-3, -4, -1, 2])": X.reshape(6, 2, 2),
        "reshape(%x, newshape=[-4, 1, 2, -2])": X.reshape(1, 2, 3, 4),
        "negative(reshape(negative(%x), newshape=[4, 3, 2]))": X.reshape(4, 3, 2),
        "contrib_reverse_reshape(%x, newshape=[-1, 0])": X.reshape(6, 4),
        "reshape_like(%x, %image, lhs_begin=1, rhs_begin=-1, lhs_end=1, rhs_end=-1)": X,
        "reshape_like(%y, %image, lhs_end=3, rhs_begin=1, rhs_end=2)": Y.reshape(8),
        "squeeze(%y, axis=[-2])": Y[:, 0],
        "expand_dims(%x, axis=-2, num_newaxis=2)": X[:, :, None, None],
        "nn.batch_flatten(%x)": X.reshape(2, 12),
        "shape_of(%x)": np.array(X.shape, "int32"),
        'ndarray_size(%x, dtype="int64")': np.int64(24),
    },
    "reorder": {
        "transpose(%x, axes=[1, -1, 0])": X.transpose(1, 2, 0),
        "transpose(%x, axes=None)": X.T,
        "reverse(%x, axis=-2)": X[:, ::-1],
        'layout_transform(%x, src_layout="NCW", dst_layout="WNC")': X.transpose(2, 0, 1),
        'layout_transform(%image, src_layout="NCHW", dst_layout="NCHW4c")': (
            IMAGE.reshape(2, 2, 4, 4, 6).transpose(0, 1, 3, 4, 2)
        ),
        'layout_transform(%x, src_layout="NCW", dst_layout="NCW2c")': (
            np.pad(X, [(0, 0), (0, 1), (0, 0)]).reshape(2, 2, 2, 4).transpose(0, 1, 3, 2)
        ),
        'layout_transform(%x, src_layout="CW4c", dst_layout="WC")': (
            X.transpose(1, 0, 2).reshape(3, 8)
        ),
    },
    "repeat": {
        "broadcast_to(%y, shape=[2, 2, 3, 4])": np.broadcast_to(Y, (2, 2, 3, 4)),
        "broadcast_to_like(%y, %x)": np.broadcast_to(Y, X.shape),
        "tile(%x, reps=[2, 1])": np.tile(X, (2, 1)),
        "tile(%y, reps=[2, 1, 3, 2])": np.tile(Y, (2, 1, 3, 2)),
        "repeat(%x, repeats=2, axis=-2)": np.repeat(X, 2, 1),
    },
    "join": {
        "concatenate((%x, %y, %x), axis=-2)": np.concatenate((X, Y, X), 1),
        "stack((%x, negative(%x)), axis=-1)": np.stack((X, -X), -1),
        "split(%x, indices_or_sections=2, axis=-1)": tuple(np.split(X, 2, -1)),
        "split(%x, indices_or_sections=[1, 2], axis=1)": tuple(np.split(X, [1, 2], 1)),
    },
    "slice": {
        f"strided_slice(%x, begin=[1, -2], end=[{END}, 9, -1], strides=[1])": X[1:, -2:, :-1],
        f"strided_slice(%x, begin=[-1], end=[-{END}], strides=[-2], axes=[2])": X[:, :, ::-2],
        'strided_slice(%x, begin=[0, 1], end=[-1, 1], strides=[1], slice_mode="size")': X[:, 1:2],
        "slice_like(%x, %y, axes=[-2])": X[:, :1],
        "sliding_window(%x, axis=1, window_shape=[2, 2], strides=[1, 2])": (
            sliding_window_view(X, (2, 2), (1, 2))[:, :, ::2]
        ),
        "nn.fifo_buffer(%y, %x, axis=1)": np.concatenate((X[:, 1:], Y), 1),
    },
    "pad": {
        "nn.pad(%x, 5, pad_width=[[0, 0], [1, 0], [-1, -1]])": PADDED[:, :, 1:-1],
        "nn.pad(%x, 5f, pad_width=[[0, 0], [1, 0], [0, 0]])": PADDED,
        **{
            f'nn.pad(%x, 0, pad_width=[[0, 1], [2, 1], [0, 3]], pad_mode="{mode}")': (
                np.pad(X, [(0, 1), (2, 1), (0, 3)], mode)
            )
            for mode in ("edge", "reflect")
        },
        "nn.mirror_pad(%x, pad_width=[[2, 0], [1, 3], [0, 0]])": (
            np.pad(X, [(2, 0), (1, 3), (0, 0)], "symmetric")
        ),
        "nn.dilate(%x, strides=[1, 2, 3], dilation_value=7f)": dilated(X),
    },
    "blocks": {
        "nn.depth_to_space(%image, block_size=2)": (
            depth_to_space(IMAGE, lambda c, y, z: (y * 2 + z) * 2 + c)
        ),
        'nn.depth_to_space(%image, block_size=2, mode="CRD")': (
            depth_to_space(IMAGE, lambda c, y, z: c * 4 + y * 2 + z)
        ),
        "nn.space_to_depth(%image, block_size=2)": phases(IMAGE, 1),
        'nn.space_to_depth(%image, block_size=2, layout="NHWC")': (
            phases(IMAGE.transpose(0, 3, 1, 2), 1).transpose(0, 2, 3, 1)
        ),
        "nn.space_to_batch_nd(%x, block_shape=[2], paddings=[[1, 0]], pad_value=5f)": (
            np.concatenate((PADDED[:, ::2], PADDED[:, 1::2]))
        ),
        "nn.batch_to_space_nd(%x, block_shape=[2], crops=[[1, 2]])": (
            np.stack((X[1, 0], X[0, 1], X[1, 1]))[None]
        ),
    },
}


@pytest.mark.parametrize("how", ["static", "dynamic", "folded"])
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_numpy(family, how):
    cases = FAMILIES[family]
    inputs = {"x": X, "y": Y, "image": IMAGE}
    bound = list(inputs) if how == "folded" else ()
    results = run(f"({', '.join(cases)})", dynamic=how == "dynamic", bound=bound, **inputs)
    for (text, expected), result in zip(cases.items(), results, strict=True):
        print(text)
        assert_close(result, expected, 0)


def test_reshape_follows_special_values_at_run_time():
    module = compile_text("""def @main(%x: Tensor[(2, ?, 4), float32], %s: Tensor[(2), int64]) {
        dyn.reshape(%x, %s) }""")
    cases = {(8, 3): (8, 3), (0, -1): (2, 12), (-3, 0): (6, 4), (0, -3): (2, 12), (-1, 6): (4, 6)}
    for given, shape in cases.items():
        assert_close(module.main(X, ints(*given)).numpy(), X.reshape(shape), 0)
    for given in [(5, 5), (-1, -1), (-2, 24), (-1, 5)]:
        with pytest.raises(RelayError, match="reshape"):
            module.main(X, ints(*given))


def test_attributes_may_be_tensors():
    body = """(dyn.squeeze(%y, %axes), dyn.expand_dims(%x, %axis), dyn.tile(%x, %reps),
        dyn.broadcast_to(%y, %shape), dyn.nn.pad(%x, %widths, 5f))"""
    widths = ints((0, 0), (1, 0), (0, -1))
    given = {
        "axes": ints(-2),
        "axis": np.int32(2),
        "reps": np.float32([2, 1]),
        "shape": ints(2, 5, 4),
    }
    expected = Y[:, 0], X[:, :, None], np.tile(X, (2, 1)), Y.repeat(5, 1), PADDED[..., :-1]
    assert_close(run(body, dynamic=["widths"], x=X, y=Y, widths=widths, **given), expected, 0)


BOUNDS = [-END - 1, -6, -5, -2, 0, 1, 4, 5, 7, END]
SLICES = list(itertools.product(BOUNDS, BOUNDS, [-END, -2, -1, 1, 3, END]))


def test_slices_select_what_python_does():
    module = compile_text("""def @main(%x: Tensor[(?), int64], %b: Tensor[(1), int64],
        %e: Tensor[(1), int64], %s: Tensor[(1), int64]) { dyn.strided_slice(%x, %b, %e, %s) }""")
    op = OPS["strided_slice"]
    for x, (begin, end, step) in itertools.product([np.arange(5), np.arange(0)], SLICES):
        expected = x[begin:end:step]
        assert_close(module.main(x, ints(begin), ints(end), ints(step)).numpy(), expected)
        attrs = op.with_defaults({"begin": (begin,), "end": (end,), "strides": (step,)})
        out = run_rule(op.type_rule, [TensorType(x.shape, "int64")], attrs)
        assert out.shape == expected.shape
        assert_close(run_rule(op.fold, [out, x], attrs), expected)
    with pytest.raises(RelayError, match="must not be 0"):
        module.main(np.arange(5), ints(0), ints(5), ints(0))


def test_symbolic_extents_stay_simple():
    n = dims.symbol("n")
    data = TensorType((n, 384), "float32")
    assert OPS["strided_slice"].type_rule(data, begin=(0,), end=(END,)) == data
    assert OPS["reshape"].type_rule(data, newshape=(1, n, -1, 32)).shape == (1, n, 12, 32)


def test_strided_set():
    module = compile_text("""def @main(%x: Tensor[(2, 3, 4), float32],
        %v: Tensor[(2, 2, 4), float32], %b: Tensor[(2), int32], %e: Tensor[(2), int32],
        %s: Tensor[(2), int32]) { strided_set(%x, %v, %b, %e, %s) }""")
    v, expected = random(2, 2, 4), X.copy()
    expected[0:9, -1:-9:-2] = v
    begin, end = np.int32([0, -1]), np.int32([9, -9])
    assert_close(module.main(X, v, begin, end, np.int32([1, -2])).numpy(), expected, 0)
    for strides, message in ([1, -1], "larger than the value"), ([0, -2], "stride is 0"):
        with pytest.raises(RelayError, match=message):
            module.main(X, v, begin, end, np.int32(strides))


def test_masks_and_sequences():
    body = """(sequence_mask(%x, %lengths, mask_value=9f, axis=1), trilu(%x, 1),
        trilu(%x, -1, upper=False), reverse_sequence(%x, %lengths, seq_axis=1, batch_axis=0),
        matrix_set_diag(%x, %band, k1=-1, k2=2))"""
    lengths, band = ints(2, 7), random(2, 4, 3)
    masked, turned, banded = X.copy(), X.copy(), X.copy()
    masked[0, 2:] = 9
    turned[0, :2], turned[1] = X[0, 1::-1], X[1, ::-1]
    for k, values in zip((2, 1, 0, -1), (band[:, 0, 1:], band[:, 1], band[:, 2], band[:, 3, :2])):
        rows, columns = np.nonzero(np.eye(3, 4, k))
        banded[:, rows, columns] = values
    expected = masked, np.triu(X, 1), np.tril(X, -1), turned, banded
    assert_close(run(body, dynamic=True, x=X, lengths=lengths, band=band), expected, 0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_rows_are_joined_in_shares(dynamic):
    a, b = random(2, 30_011), random(2, 5)
    result = run("concatenate((%a, %b, %a), axis=1)", dynamic=dynamic, a=a, b=b)
    assert_close(result, np.concatenate((a, b, a), 1), 0)


def test_a_thousand_pieces():
    x = random(1000, 2)
    fields = ", ".join(f"%0.{i}" for i in reversed(range(1000)))
    body = f"%0 = split(%x, indices_or_sections=1000); stack(({fields}), axis=1)"
    assert_close(run(body, x=x), x[None, ::-1], 0)


def test_scalars_and_empty_tensors():
    body = """(stack((%s, 2f)), tile(%s, reps=[2]), reshape(%s, newshape=[1, 1]),
        concatenate((%e, %x), axis=1), negative(reshape(%e, newshape=[0, 5], allowzero=True)),
        tile(%e, reps=[2, 2]), nn.pad(%e, 1f, pad_width=[[0, 0], [1, 0], [0, 0]]))"""
    s, e = np.float32(3), X[:, :0]
    expected = np.float32([3, 2]), np.float32([3, 3]), s.reshape(1, 1), X, e.reshape(0, 5)
    expected += np.tile(e, (2, 2)), np.ones_like(Y)
    assert_close(run(body, s=s, e=e, x=X), expected, 0)


ERRORS = {
    "reshape(%x, newshape=[5, -1])": "has 24 elements",
    "squeeze(%x, axis=[1])": "must have extent 1",
    "broadcast_to(%x, shape=[2, 5, 4])": "does not broadcast",
    "concatenate((%x, %y))": "may differ on axis 0 only",
    "stack((%x, %y))": "must be equal",
    "split(%x, indices_or_sections=2, axis=1)": "does not divide",
    "split(%x, indices_or_sections=[1, 5], axis=1)": "must rise",
    "slice_like(%y, %x)": "is larger than",
    'nn.pad(%x, 0, pad_width=[[2, 0], [0, 0], [0, 0]], pad_mode="reflect")': "too small",
    "nn.pad(%x, 0, pad_width=[[-2, -1], [0, 0], [0, 0]])": "crop more than",
    "transpose(%x, axes=[0, 1, -2])": "names an axis twice",
    'layout_transform(%x, src_layout="NCW", dst_layout="NCH")': "must have the axes",
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("body", ERRORS)
def test_shapes_that_do_not_fit(body, dynamic):
    with pytest.raises(RelayError, match=body.partition("(")[0] if dynamic else ERRORS[body]):
        run(body, dynamic=dynamic, x=X, y=Y)
