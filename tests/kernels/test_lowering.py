import numpy as np
import pytest
from support import assert_close, random, run


def test_a_chain_of_reused_values_compiles():
    """Written out as a tree, each of these has more nodes than any machine could visit."""
    x, n = random(50), random(50, dtype="int32")
    squashed, wrapped = x, n
    for _ in range(15):
        squashed, wrapped = np.tanh(squashed), wrapped * wrapped + wrapped
    padded = "nn.pad(" + "tanh(" * 15 + "%x" + ")" * 15 + ", 0f, pad_width=[[1, 0]])"
    body = "let %n = add(multiply(%n, %n), %n);" * 15 + f"({padded}, %n)"
    assert_close(run(body, x=x, n=n), (np.pad(squashed, (1, 0)), wrapped))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((3, 1031), 1), ((1031, 67), 0), ((5, 7, 131), 1)])
def test_a_reduction_covers_ragged_extents(shape, axis, dynamic):
    x = random(*shape, dtype="int32")
    found = run(f"(sum(%x, axis=[{axis}]), argmax(%x, axis=[{axis}]))", dynamic=dynamic, x=x)
    assert_close(found, (x.sum(axis, "int32"), x.argmax(axis).astype("int32")))


def test_a_free_extent_of_one_broadcasts():
    a, b = random(1, 5), random(4, 1)
    assert_close(run("add(%a, %b)", dynamic=True, a=a, b=b), a + b)


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        ("atan(%y)", np.arctan),
        ("add(%y, round(multiply(%y, 0.001f)))", lambda y: y),
        ("where(isnan(%y), %y, rsqrt(add(abs(%y), 1f)))", lambda y: 1 / np.sqrt(abs(y) + 1)),
    ],
)
def test_any_pointwise_operator_fuses_behind_winograd(body, reference):
    x, w = random(1, 16, 16, 32), random(3, 3, 32, 32) / 17
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(1, 2))
    expected = reference(np.einsum("nhwipq,pqio->nhwo", windows, w))
    conv = 'let %y = nn.conv2d(%x, %w, data_layout="NHWC", kernel_layout="HWIO");'
    assert_close(run(conv + body, bound=["w"], x=x, w=w), expected, 1e-4)
