"""`run`, `profile` and `inspect` on a generated module."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_close, random

import relay2py
from relay2py.cli import cli

MODEL = """def @main(%x: (Tensor[(?, 8), float32], float32), %w: Tensor[(4, 8), float32]) {
  %0 = nn.dense(%x.0, %w);
  %1 = nn.softmax(%0);
  sort(multiply(%1, %x.1))
}"""
W, X = random(4, 8), random(3, 8)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.relay").write_text(MODEL)
    relay2py.convert("net.relay", "net.py", {"w": W})
    np.savez("x.npz", **{"x.0": X, "x.1": np.float32(2)})
    return lambda *words: CliRunner().invoke(cli, words, catch_exceptions=False).output


def test_run(command):
    command("run", "net.py", "--inputs", "x.npz", "-o", "y.npz")
    powers = np.exp(X @ W.T)
    assert_close(np.load("y.npz")["out0"], np.sort(2 * powers / powers.sum(1, keepdims=True)))
    assert command("run", "net.py", "--random-inputs").startswith("out0: float32[1, 4]")


def test_profile(command):
    rows = json.loads(command("profile", "net.py", "--inputs", "x.npz", "--json", "-"))["kernels"]
    (dense,) = [row for row in rows if row["kernel"] == "dense"]
    assert (dense["flops"], dense["lines"], dense["values"]) == (2 * 3 * 8 * 4, [2], ["%0"])


def test_inspect_runs_nothing(command, tmp_path):
    with open(tmp_path / "net.py", "a") as file:
        file.write("raise SystemExit(3)\n")
    assert "def main(x: tuple[rt.f32[None, 8], rt.f32])" in command("inspect", "net.py")
    assert "nn.dense(" in command("inspect", "net.py", "--kernel", "%0")
    assert "define " in command("inspect", "net.py", "--kernel", "dense", "--form", "llvm")


@pytest.mark.parametrize(
    "words", [["run", "--save", "%0"], ["run", "-O0"], ["inspect", "--stage", "fuse"], ["debug"]]
)
def test_what_needs_the_program_says_so(command, words):
    with pytest.raises(relay2py.RelayError, match=r"needs the Relay program(.|\n)*pass net.relay"):
        command(*words, "net.py")


def test_a_kernel_that_was_replaced_by_hand_runs_and_is_timed(command, tmp_path):
    path, mine = tmp_path / "net.py", "out.copyfrom(-np.sort(-data.numpy()))"
    text, count = re.subn(r"_sort\(.*out\)", mine, path.read_text())
    assert count == 1
    path.write_text(text + "import numpy as np\n")
    command("run", "net.py", "--inputs", "x.npz", "-o", "y.npz")
    assert (np.diff(np.load("y.npz")["out0"]) < 0).all()
    rows = json.loads(command("profile", "net.py", "--inputs", "x.npz", "--json", "-"))["kernels"]
    assert [row["kernel"] for row in rows if not row["registered"]] == ["sort"]
