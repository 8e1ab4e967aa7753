"""Modules that an earlier release stored still run. The expected values are NumPy's."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, random, to_numpy

from relay2py import RelayError

FOLDER = Path(__file__).parents[1] / "fixtures" / "format1"


@pytest.fixture(scope="module", params=["frozen_o0", "frozen_o2"])
def module(request):
    sys.path.insert(0, str(FOLDER))
    yield importlib.import_module(request.param)
    sys.path.remove(str(FOLDER))


def test_a_network_with_stored_weights(module):
    image, given = random(1, 3, 6, 6), np.load(FOLDER / "everything.npz")
    gamma, beta = given["gamma"], given["beta"]
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(2, 3))
    convolved = np.einsum("nihwpq,oipq->nhwo", windows, given["w"])
    normalised = (convolved - beta) / np.sqrt(gamma + 1e-5) * gamma + beta
    expected = np.maximum(normalised, 0).mean((1, 2)) @ given["fc.weight"].T
    assert_close(module.main(image).numpy(), expected)


def test_attention_of_any_length(module):
    x = random(2, 7, 8)
    scores = np.exp(x @ x.transpose(0, 2, 1) * 0.5)
    assert_close(module.attend(x).numpy(), scores / scores.sum(2, keepdims=True) @ x)


def test_sizes_that_depend_on_data(module):
    found = to_numpy(module.sizes([-1, 4, 0], [1]))
    assert [array.tolist() for array in found] == [[[1], [2]], [3], [0, 2, 4]]
    with pytest.raises(RelayError, match="broadcast") as caught:
        module.sizes([1, 2, 3], [1, 2])
    assert caught.value.line == 19


def test_quantised_arithmetic(module):
    assert module.quantise([0.25, -0.25, 1.1, 99]).numpy().tolist() == [0.5, 0, 1, 31.5]


def test_data_closures_and_references(module):
    items = module.Cons(1, module.Cons(20, module.Nil()))
    total, second = module.total(items, **{"start.value": 300})
    assert (total.numpy(), second.tag, second.fields[0].numpy()) == (321, 0, 20)
    assert getattr(module, "None").tag == 1


def test_a_python_function(module):
    assert module.vendor([1, 2, 3, 4]).numpy().tolist() == [3, 6, 9, 12]
