"""Fused kernels that TVM's analyser would take hours over, or raise on."""

import numpy as np
import pytest
from support import assert_close, random, run


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_chain_that_uses_each_value_twice(dtype):
    x = expected = random(20, dtype=dtype)
    text = "%x"
    for _ in range(14):
        text, expected = f"nn.relu({text}) - %x", np.maximum(expected, 0) - x
    assert_close(run(text, x=x), expected)


def test_functions_of_functions():
    x = random(40)
    expected = np.tanh(np.log(np.exp(np.tanh(np.exp(x)))))
    assert_close(run("tanh(log(exp(tanh(exp(%x)))))", x=x), expected)


def test_a_product_with_a_bounded_factor():
    x = random(20)
    text = 'cast(greater(%x, 0f), dtype="float32") * %x / (%x + 9f) + %x'
    assert_close(run(text, x=x), (x > 0) * x / (x + 9) + x)
