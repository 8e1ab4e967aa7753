"""What the passes may depend on: their arguments and the IR, and nothing else."""

from dataclasses import replace

import pytest

import relay2py
from relay2py import ir
from relay2py.check import check
from relay2py.ir import walk
from relay2py.ops import attrs_of
from relay2py.ops.qnn.options import QnnOptions
from relay2py.passes.fuse import fuse
from relay2py.passes.pipeline import stages

MATRIX = "Tensor[(64, 64), float32]"


def calls_by_kernel(module):
    values = [binding.value for binding in module.functions["main"].body.bindings]
    kernels = [value.kernel for value in values if isinstance(value, ir.KernelCall)]
    return [[binding.value for binding in kernel.body.bindings] for kernel in kernels]


def test_a_primitive_function_stays_one_kernel_without_its_origins():
    text = f"""def @main(%x: {MATRIX}) {{
        %f = fn (%a: {MATRIX}, Primitive=1) {{ nn.softmax(nn.softmax(%a)) }};
        exp(%f(%f(%x)))
    }}"""
    shaped = dict(stages(check(relay2py.parse(text)), 1))["dead"]

    def anonymous(block):
        bindings = tuple(replace(binding, origin=ir.NOWHERE) for binding in block.bindings)
        return ir.Block(bindings, block.result)

    kernels = calls_by_kernel(fuse(walk.map_bodies(shaped, anonymous), 1))
    assert [[call.op for call in calls] for calls in kernels] == [["nn.softmax"] * 2] * 2 + [
        ["exp"]
    ]


@pytest.mark.filterwarnings("ignore::relay2py.RelayWarning")
def test_interleaved_pipelines_keep_their_own_options():
    text = """def @main(%x: Tensor[(4), int32]) {
        qnn.requantize(%x, 0.5f, 0, 2f, 0, out_dtype="int8")
    }"""
    module, roundings = check(relay2py.parse(text)), ["TONEAREST", "UPWARD"]
    *_, last = zip(*[stages(module, 0, qnn=QnnOptions(rounding)) for rounding in roundings])
    found = [attrs_of(calls_by_kernel(fused)[-1][-1])["rounding"] for _, fused in last]
    assert found == roundings
