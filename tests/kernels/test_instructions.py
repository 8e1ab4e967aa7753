"""What LLVM makes of kernels, where a small change has cost half of their speed."""

import re

from relay2py.kernels import codegen, compiler
from relay2py.kernels.target import describe_named
from relay2py.runtime.jit.records import UNTUNED
from relay2py.runtime.spec import KernelSpec, Mode


def assembly(text, name, cpu):
    kernel, cpu = compiler.read_kernel(KernelSpec(name, text, Mode(2))), describe_named(cpu)
    run = compiler.lower_kernel(kernel, Mode(2), cpu, UNTUNED).functions["run"]
    return codegen.build({name: run}, cpu).inspect_source("s")


def test_a_gather_is_vectorised_whatever_its_kernel_is_named():
    text = """fn (%i: Tensor[(128), int64], %t: Tensor[(500, 384), float32], Primitive=1)
        -> Tensor[(128, 384), float32] {
      %0 = abs(%i);
      add(add(take(%t, %0, axis=0), take(%t, negative(%0), axis=0)), take(%t, %i, axis=0))
    }"""
    for name in ("_lowered_op_0", "z"):
        assert "vaddps" in assembly(text, name, "x86-64-v3@x86_64-linux-gnu")


def test_a_tile_stays_in_registers_on_any_avx512():
    text = """fn (%x: Tensor[(1, 112, 112, 16), float32], %w: Tensor[(96, 16, 1, 1), float32],
        %b: Tensor[(96), float32], Primitive=1, Packed=[1]) -> Tensor[(1, 112, 112, 96), float32] {
      %0 = nn.conv2d(%x, %w, data_layout="NHWC");
      clip(add(%0, %b), a_min=0f, a_max=6f)
    }"""
    code = assembly(text, "kernel", "x86-64-v4@x86_64-linux-gnu")
    assert re.search(r"vfmadd\w+\s+%zmm", code)
    assert re.findall(r"%zmm\d+, -?\d*\(%rsp\)", code) == []
