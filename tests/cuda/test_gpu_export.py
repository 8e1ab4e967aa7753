"""Wheels for a GPU, run where there is no compiler."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from bare import Bare
from gpus import has_gpu, needs_gpu
from support import random

import relay2py
from relay2py.runtime import manifest

pytest.importorskip("cuda.bindings")

MODEL = """
def @main(%x: Tensor[(?, 3, 8, 8), float32], %w: Tensor[(512, 3, 3, 3), float32]) {
  nn.softmax(sum(nn.conv2d(%x, %w), axis=[2, 3]))
}
def @halve(%x: Tensor[(9), int32], %by: int32, %times: int32) -> Tensor[(9), int32] {
  if (equal(%times, 0)) { %x } else { @halve(divide(%x, %by), %by, subtract(%times, 1)) }
}
"""
W = random(512, 3, 3, 3) / 50
CHECKS = """
import sys
import numpy as np
import net

for rows in (1, 5, 5, 5, 5):
    x = np.random.default_rng().standard_normal((rows, 3, 8, 8), "float32")
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    powers = np.exp(np.einsum("nchwyx,ocyx->no", windows, np.load("w.npy")))
    np.testing.assert_allclose(net.main(x).numpy(), powers / powers.sum(1, keepdims=True), 1e-4)
assert net.main.replays.ready
x = np.arange(9, dtype="int32") * 8
assert net.halve(x, 2, 3).numpy().tolist() == list(range(9))
try:
    net.halve(x, 0, 1)
except net.rt.RelayError as error:
    print(error.line)
assert not {"tvm", "relay2py", "cuda"} & set(sys.modules)
"""


def export(folder, **options):
    return relay2py.export(relay2py.parse(MODEL), folder, {"w": W}, "net", **options)


@pytest.mark.parametrize("target", ["cuda", "sm_80"])  # On a later GPU, the second is PTX.
def test_a_wheel_needs_only_the_driver(tmp_path, target):
    bare = Bare(tmp_path / "bare").install(export(tmp_path, target=target))
    np.save(tmp_path / "bare" / "w.npy", W)
    done = bare.start(CHECKS, **driver_variables())
    if has_gpu():
        assert (done.returncode, done.stdout) == (0, "6\n"), done.stderr
    else:
        assert "RelayError: error[device]: there is no GPU to run on" in done.stderr


def driver_variables():
    return {k: v for k, v in os.environ.items() if k.startswith(("LD_LIBRARY_PATH", "CUDA_"))}


def test_a_generated_module_is_exported_for_another_target(tmp_path):
    path = relay2py.convert(relay2py.parse(MODEL), tmp_path / "net.py", {"w": W}, target="cuda")
    for targets, expected in [(["sm_80", "sm_75"], "sm_75,sm_80"), (["x86-64-v3"], "")]:
        with zipfile.ZipFile(relay2py.export(path, tmp_path, targets=targets)) as wheel:
            text = wheel.read("net/__init__.py").decode()
            assert manifest.parse(text, "net").settings.mode.target == expected
            assert any("/cuda/" in name for name in wheel.namelist()) == bool(expected)


def command(folder, *words):
    (folder / "m.relay").write_text(
        "def @main(%x: Tensor[(20), float32]) { %0 = exp(%x); sum(%0) }"
    )
    np.savez(folder / "x.npz", x=np.zeros(20, "float32"))
    line = [sys.executable, "-m", "relay2py", words[0], "m.relay", "--target", "cuda", *words[1:]]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True)


@needs_gpu
def test_the_run_command(tmp_path):
    done = command(tmp_path, "run", "--inputs", "x.npz", "--save", "%0")
    assert "out0: float32[] [20.]" in done.stdout and "%0: float32[20] [1. 1." in done.stdout


def test_profile_is_refused(tmp_path):
    done = command(tmp_path, "profile", "--inputs", "x.npz")
    assert done.returncode == 2 and "profile is for CPUs, not cuda" in done.stderr
