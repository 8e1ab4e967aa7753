"""Reductions, einsum and scans against NumPy."""

import numpy as np
import pytest
from support import assert_close, random, run

import relay2py


@pytest.mark.parametrize(
    ("attrs", "axis", "keepdims", "dynamic"),
    [
        ("axis=None", None, False, False),
        ("axis=[-1], keepdims=True", 2, True, True),
        ("axis=[2], exclude=True", (0, 1), False, False),
    ],
)
def test_reductions(attrs, axis, keepdims, dynamic):
    x, options = 1 + random(3, 4, 37) / 8, {"axis": axis, "keepdims": keepdims}
    cases = {f"{op}(%x, {attrs})": getattr(x, op)(**options) for op in ("sum", "prod", "mean")}
    cases |= {f"{op}(%x, {attrs})": getattr(x, op)(**options) for op in ("max", "min")}
    cases |= {f"{op}(%b, {attrs})": getattr(x > 0.8, op)(**options) for op in ("any", "all")}
    cases[f"variance(%x, %m, {attrs}, unbiased=True)"] = x.var(ddof=1, **options)
    inputs = {"x": x, "b": x > 0.8, "m": x.mean(axis, keepdims=True)}
    assert_close(run(f"({', '.join(cases)})", dynamic=dynamic, **inputs), tuple(cases.values()))


@pytest.mark.parametrize("bound", [(), ("i", "x")])
def test_integers_wrap_and_nan_passes(bound):
    i = np.array([[2**31 - 1, 5], [-7, -2]], "int32")
    x = random(2, 70)
    x[0, 3] = np.nan
    text = "(sum(%i, axis=[1]), prod(%i), mean(%i, axis=[1]), max(%x, axis=[1]), min(%x, axis=[0]))"
    means = np.array([2**30 + 2, -4], "int32")
    expected = (i.sum(1, dtype="int32"), i.prod(dtype="int32"), means, x.max(1), x.min(0))
    assert_close(run(text, bound=bound, i=i, x=x), expected)


def test_half_precision_sums_do_not_stall():
    x = np.ones((4096, 2), "float16")
    text = "(sum(%x, axis=[0]), cumsum(%x, axis=0))"
    running = x.astype("float32").cumsum(0).astype("float16")
    assert_close(run(text, x=x), (running[-1], running), 0)


def test_scalars_and_empty_tensors():
    s, e = np.float32(3), random(0, 2)
    text = "(sum(%s), mean(%s), sum(%e, axis=[0]), prod(%e), max(%e, axis=[1]), cumsum(%e, axis=0))"
    assert_close(run(text, s=s, e=e), (s, s, e.sum(0), e.prod(), e.max(1), e))


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_positions_of_extremes(op):
    x = np.array([[1, 3, 3, 1], [2, np.nan, 9, np.nan], [-np.inf] * 4, [np.inf] * 4], "float32")
    find = getattr(np, op)
    text = f"({op}(%x, axis=[1]), {op}(%x, axis=[1], select_last_index=True), {op}(%x))"
    expected = find(x, 1), 3 - find(x[:, ::-1], 1), find(x)
    assert_close(run(text, x=x), tuple(np.asarray(e, "int32") for e in expected))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("shape", "axes"), [((3, 1), (0, 2)), ((1, 4), (0, 1)), ((3, 4), 0)])
def test_collapse_sum(shape, axes, dynamic):
    x = random(2, 3, 4)
    text = '(collapse_sum_like(%x, %like), collapse_sum_to(%x, shape_of(%like, dtype="int32")))'
    expected = x.sum(axes).reshape(shape)
    assert_close(run(text, dynamic=dynamic, x=x, like=random(*shape)), (expected, expected))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(4, 4)]),
        ("ii->i", [(4, 4)]),
        ("ba", [(2, 3)]),
        ("bhqd, bkhd -> bqhk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("i,i", [(5,), (5,)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,k->i", [(2, 3), (3, 4), (4,)]),
        (",ij->j", [(), (2, 3)]),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_einsum(equation, shapes, dynamic):
    inputs = {f"x{i}": random(*shape, seed=i) for i, shape in enumerate(shapes)}
    text = f'einsum(({"".join(f"%{name}, " for name in inputs)}), equation="{equation}")'
    assert_close(run(text, dynamic=dynamic, **inputs), np.einsum(equation, *inputs.values()))


@pytest.mark.parametrize("dynamic", [False, True])
def test_scans(dynamic):
    x = random(3, 4, 5)
    text = """(cumsum(%x), cumsum(%x, axis=1, exclusive=True), cumprod(%x, axis=-1),
        cumsum(greater(%x, 0f), axis=0, dtype="int64"))"""
    expected = x.cumsum(), x.cumsum(1) - x, x.cumprod(-1), (x > 0).cumsum(0)
    assert_close(run(text, dynamic=dynamic, x=x), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum(%x, axis=[2])", "out of range"),
        ("sum(%x, axis=[1, -1])", "names an axis twice"),
        ("variance(%x, transpose(%x, axes=[1, 0]))", "broadcast to it"),
        ("collapse_sum_like(%x, sum(%x, axis=[1]))", "cannot sum"),
        ('einsum((%x,), equation="ijk")', "does not fit 2 dimensions"),
        ('einsum((%x, %x), equation="ij,jk")', "do not broadcast"),
        ('einsum((%x,), equation="ij->k")', "labels of the inputs"),
    ],
)
def test_errors(text, message):
    with pytest.raises(relay2py.RelayError, match=message):
        run(text, x=random(2, 3))
