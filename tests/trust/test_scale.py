"""Sizes beyond Python's own limits. benchmarks/scale.py has the full ones, with time and memory."""

import tracemalloc

import numpy as np
import pytest
from large_programs import PROGRAMS
from support import assert_close, compile_text, random

import relay2py
from relay2py import driver

SIZES = {"chain": 1500, "branches": 400, "inner-branches": 400, "tuple": 300}


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("kind", SIZES)
def test_a_large_program_runs_with_few_kernels(kind, level):
    text, check = PROGRAMS[kind](SIZES[kind])
    module = compile_text(text, level=level)
    assert len(module.program.kernels) < 80
    assert max(kernel.spec.text.count("Tensor") for kernel in module.program.kernels.values()) < 150
    check(module.main)


@pytest.mark.parametrize(
    "layer",
    [
        "multiply(multiply(multiply(nn.dense({x}, {w}), 2f), 3f), 0.5f)",
        "nn.dense({x}, multiply(multiply(multiply({w}, 2f), 3f), 0.5f))",
    ],
)
def test_folding_keeps_one_copy_of_the_weights(layer):
    weights = {f"w{i}": random(512, 512, seed=i) / 64 for i in range(16)}
    x, body = random(1, 512), "%x"
    for name in weights:
        body = layer.format(x=body, w=f"%{name}")
    params = ", ".join(f"%{name}: Tensor[(512, 512), float32]" for name in weights)
    text = f"def @main(%x: Tensor[(1, 512), float32], {params}) {{ {body} }}"
    checked = driver.read(relay2py.parse(text), weights, driver.Options())
    tracemalloc.start()
    try:
        module, _ = driver.build(checked)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * sum(weight.nbytes for weight in weights.values())
    expected = np.linalg.multi_dot([x, *[3 * weight.T for weight in weights.values()]])
    assert_close(module.main(x).numpy(), expected, 1e-4)
