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
