import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tvm_ffi
from support import assert_close, compile_text, random
from tvm.contrib import tvmjs

import relay2py

MODEL = """#[version = "0.0.5"]
def @main(%x: Tensor[(5, 24), float32], %fc.weight: Tensor[(19, 24), float32]) {
  %0 = nn.dense(%x, %fc.weight, units=19);
  (nn.relu(%0), (sum(%x),))
}
"""
X, W = random(5, 24), random(19, 24)
USE = """
import sys, numpy as np, net
np.save("y.npy", net.main(np.load(sys.argv[1]))[0].numpy())
print("compiled" if "relay2py.kernels.compiler" in sys.modules else "loaded")
"""


def python(*args, cwd, **variables):
    env = {**os.environ, **variables}
    return subprocess.run([sys.executable, *args], cwd=cwd, env=env, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "net.relay").write_text(MODEL)
    np.savez(tmp_path / "w.npz", **{"fc.weight": W, "spare": W})
    np.save(tmp_path / "x.npy", X)
    return tmp_path


def test_a_moved_module_runs_with_an_empty_cache_and_then_compiles_nothing(folder):
    command = "-m relay2py convert net.relay --params w.npz -o made/net.py"
    done = python(*command.split(), cwd=folder)
    assert "main(x: Tensor[(5, 24), float32]) -> " in done.stdout
    assert re.search("note: .*spare", done.stderr)
    moved = shutil.move(folder / "made", folder / "elsewhere")
    for expected in ("compiled\n", "loaded\n"):
        done = python("-c", USE, "../x.npy", cwd=moved, RELAY2PY_CACHE_DIR=str(folder / "cache"))
        assert (done.stdout, done.stderr) == (expected, "")
        assert_close(np.load(moved / "y.npy"), np.maximum(X @ W.T, 0))


def test_the_same_input_gives_the_same_bytes(folder):
    for name, variables in ("a", {}), ("b", {"RELAY2PY_CPU": "generic", "PYTHONHASHSEED": "7"}):
        model = "net.relay" if variables else str(folder / "net.relay")
        command = ["-m", "relay2py", "convert", model, "--params", "w.npz", "-o", f"{name}/net.py"]
        assert python(*command, cwd=folder, **variables).returncode == 0
    a, b = (
        {
            p.relative_to(folder / name): p.read_bytes()
            for p in (folder / name).rglob("*.*")
            if p.is_file()
        }
        for name in "ab"
    )
    assert a == b
    assert len(a) == 3


def test_tvm_reads_the_stored_weights(folder):
    relay2py.convert(folder / "net.relay", folder / "net.py", {"fc.weight": W})
    (stored,) = (folder / "net.weights").iterdir()
    tensors, _ = tvmjs.load_tensor_cache(str(stored), tvm_ffi.device("cpu"))
    assert_close(tensors["fc.weight"].numpy(), W, 0)


def test_run_stores_results_by_position(folder):
    command = "-m relay2py run net.relay --inputs x=x.npy --inputs w.npz -o y.npz"
    assert python(*command.split(), cwd=folder).returncode == 0
    stored = np.load(folder / "y.npz")
    assert list(stored) == ["out0", "out1.0"]
    assert_close((stored["out0"], stored["out1.0"]), (np.maximum(X @ W.T, 0), X.sum()))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run net.relay --inputs x=x.npy", "no input is given for fc.weight"),
        ("convert absent.relay -o net.py", "absent.relay"),
        ("convert net.relay --target metal -o net.py", "does not compile for"),
    ],
)
def test_a_fault_is_one_message_and_status_2(folder, command, words):
    done = python("-m", "relay2py", *command.split(), cwd=folder)
    assert done.returncode == 2
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_a_function_registered_beforehand_is_the_one_called():
    module = compile_text("def @main(%x: Tensor[(1009), int16]) { add(%x, 77i16) }")
    (name,) = re.findall(r"_lowered_op_[0-9a-f]{16}", module.__source__)

    def stand_in(x, out):
        np.from_dlpack(out)[...] = -np.from_dlpack(x)

    tvm_ffi.register_global_func(name, stand_in)
    try:
        assert set(module.main(np.ones(1009, "int16")).numpy()) == {-1}
    finally:
        tvm_ffi.remove_global_func(name)


def test_a_new_length_compiles_nothing():
    module = compile_text("def @main(%x: Tensor[(?, 3), float32]) { sum(abs(%x), axis=[0]) }")
    module.warm_up()
    before = set(tvm_ffi.registry.list_global_func_names())
    for length in (1, 7, 50_000):
        x = random(length, 3)
        assert_close(module.main(x).numpy(), abs(x).sum(0, "float64").astype("float32"), 1e-4)
    assert set(tvm_ffi.registry.list_global_func_names()) == before
