"""TVM's DLight schedules against relay2py's own CUDA kernels, on layers like the zoo's.

    python benchmarks/gpu_dlight.py

Both start from the same TE compute, in float32. A time is that of the kernels alone, as PyTorch's
profiler sees them on the GPU.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
import tvm
from tvm import te
from tvm.s_tir import dlight

import relay2py
from relay2py.kernels.compiler import read_kernel
from relay2py.kernels.dataflow import Dataflow
from relay2py.runtime import program_of

CALLS = 20
NHWC = 'data_layout="NHWC", kernel_layout="OHWI"'
CONV = f"nn.relu(nn.conv2d(%a, %b, padding=[1, 1], {NHWC}))"
LAYERS = {
    "conv 3x3, 64 channels, 56x56": (CONV, (1, 56, 56, 64), (64, 3, 3, 64)),
    "conv 3x3, 512 channels, 7x7": (CONV, (1, 7, 7, 512), (512, 3, 3, 512)),
    "conv 1x1, 1024 to 256, 14x14": (
        f"nn.conv2d(%a, %b, {NHWC})",
        (1, 14, 14, 1024),
        (256, 1, 1, 1024),
    ),
    "depthwise 3x3, 144 channels, 56x56": (
        f"nn.conv2d(%a, %b, padding=[1, 1], groups=144, {NHWC})",
        (1, 56, 56, 144),
        (144, 3, 3, 1),
    ),
    "dense 128x1536x384": ("nn.dense(%a, %b)", (128, 1536), (384, 1536)),
    "dense 1x2048x1000": ("nn.dense(%a, %b)", (1, 2048), (1000, 2048)),
    "dense 4096x4096x4096": ("nn.dense(%a, %b)", (4096, 4096), (4096, 4096)),
    "softmax 1536x128": ("nn.softmax(%a)", (1536, 128)),
    "layer norm 128x384": ("nn.layer_norm(%a, %b, %b)", (128, 384), (384,)),
}


def microseconds(call: Callable[[], object]) -> float:
    call(), call(), torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
    return sum(event.device_time_total for event in profile.key_averages()) / CALLS


def dlight_kernel(module: object, target: tvm.target.Target) -> Callable[..., None]:
    (kernel,) = program_of(module).kernels.values()
    flow = Dataflow(read_kernel(kernel.spec), kernel.spec.mode, cpu=None)
    function = te.create_prim_func([*flow.inputs, *flow.outputs])
    gpu = dlight.gpu
    rules = gpu.Matmul(), gpu.GEMV(), gpu.Reduction(), gpu.GeneralReduction(), gpu.Fallback()
    with target:
        scheduled = dlight.ApplyDefaultSchedule(*rules)(tvm.IRModule({"main": function}))
    return tvm.tirx.build(scheduled, target)["main"]


def main() -> None:
    target = tvm.target.Target.from_device("cuda")
    print(f"{torch.cuda.get_device_name()}: microseconds")
    for name, (body, *shapes) in LAYERS.items():
        params = ", ".join(f"%{p}: Tensor[{shape}, float32]" for p, shape in zip("ab", shapes))
        text = f"def @main({params}) {{ {body} }}"
        module = relay2py.compile(relay2py.parse(text), target="cuda", precision="exact")
        inputs = [torch.randn(shape, device="cuda") for shape in shapes]
        ours = module.main(*inputs).numpy()
        report = f"{name:36} ours {microseconds(lambda: module.main(*inputs)):8.1f}"
        try:
            theirs, out = dlight_kernel(module, target), torch.empty(ours.shape, device="cuda")
            report += f"  DLight {microseconds(lambda: theirs(*inputs, out)):8.1f}"
            report += (
                f"  differ by {np.abs(out.cpu().numpy() - ours).max() / np.abs(ours).max():.0e}"
            )
        except Exception as error:  # TVM raises many kinds.
            report += (
                f"  DLight fails: {type(error).__name__}: {str(error).strip().splitlines()[0]}"
            )
        print(report, flush=True)


if __name__ == "__main__":
    main()
