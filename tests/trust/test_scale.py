"""Sizes beyond Python's own limits. benchmarks/scale.py has the full ones, with time and memory."""

import pytest
from large_programs import PROGRAMS
from support import compile_text

SIZES = {"chain": 1500, "branches": 400, "inner-branches": 400, "tuple": 300}


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("kind", SIZES)
def test_a_large_program_runs_with_few_kernels(kind, level):
    text, check = PROGRAMS[kind](SIZES[kind])
    module = compile_text(text, level=level)
    assert len(module.program.kernels) < 80
    assert max(kernel.spec.text.count("Tensor") for kernel in module.program.kernels.values()) < 150
    check(module.main)
