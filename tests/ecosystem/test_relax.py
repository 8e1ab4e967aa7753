import importlib.util
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
from support import assert_close, random, to_numpy

import relay2py
from relay2py import RelayError
from relay2py.base.pyfuncs import run_file

EXAMPLES = Path(__file__).parents[2] / "examples"
IMPORTS = (
    "from tvm.relax import BasePyModule\nfrom tvm.script import ir as I, relax as R, tirx as T\n"
)
KERNEL = """
@I.ir_module
class Net:
    @T.prim_func(s_tir=True, private=True)
    def halves(a: T.handle, b: T.handle, c: T.handle):
        n = T.int64()
        x = T.match_buffer(a, (n, 16), "float32")
        low = T.match_buffer(b, (n, 8), "float32")
        high = T.match_buffer(c, (n, 8), "float32")
        for i in range(n):
            for j in T.vectorized(8):
                low[i, j] = x[i, j]
                high[i, j] = x[i, j + 8]

    @R.function
    def main(x: R.Tensor(("n", 16), "float32")):
        n = T.int64()
        parts = R.call_tir(Net.halves, (x,), out_ty=[R.Tensor((n, 8), "float32")] * 2)
        gated = R.multiply(parts[0], R.sigmoid(parts[1]))
        return gated
"""
LANGUAGE = """
@I.ir_module
class Net:
    @R.function(private=True)
    def fold(x: R.Tensor(("n",), "float32"), shape: R.Shape(["k"])):
        n, k = T.int64(), T.int64()
        return R.reshape(x, (n // k, k))

    @R.function
    def main(
        x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32"), add: R.Tensor((), "bool")
    ):
        m = T.int64()
        if add:
            z = R.add(x, y)
        else:
            z = R.subtract(x, y)
        folded = R.match_cast(Net.fold(z, R.shape([2])), R.Tensor((m, 2), "float32"))
        return R.add(R.sum(folded, 1), R.arange(0, m, 1, "float32")), R.shape([m * 3])
"""
METHODS = """
@I.ir_module
class Net(BasePyModule):
    @T.prim_func(s_tir=True)
    def twice(x: T.Buffer((3,), "float32"), y: T.Buffer((3,), "float32")):
        for i in range(3):
            y[i] = x[i] * T.float32(2)

    @R.function
    def grow(x: R.Tensor((3,), "float32")):
        return R.exp(x)

    @I.pyfunc
    def main(self, x):
        return self.grow(self.call_tir(self.twice, [x], R.Tensor((3,), "float32"))).flip(0)
"""


def script(folder, text):
    (folder / "user_net.py").write_text(IMPORTS + text)
    return folder / "user_net.py"


def gated(x):
    return x[:, :8] / (1 + np.exp(-x[:, 8:]))


def test_a_prim_func_is_imported_from_its_file(tmp_path):
    stored = relay2py.convert(script(tmp_path, KERNEL), tmp_path / "model.py")
    assert '"user_net", "Net.halves"' in stored.read_text()
    assert "# user_net.py:21\n" in stored.read_text()
    module = run_file(stored)
    for x in (random(3, 16), random(33)[1:].reshape(2, 16)):  # The second is not aligned.
        assert_close(to_numpy(module.main(x)), gated(x))


def test_a_module_is_stored_only_if_a_file_names_it(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("user_net", script(tmp_path, KERNEL))
    user = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "user_net", user)
    spec.loader.exec_module(user)
    assert '"Net.halves"' in relay2py.convert(user.Net, tmp_path / "model.py").read_text()
    (tmp_path / "printed.py").write_text(user.Net.script())
    x = random(2, 16)
    for nameless in (tvm.IRModule(dict(user.Net.functions_items())), tmp_path / "printed.py"):
        assert_close(to_numpy(relay2py.compile(nameless).main(x)), gated(x))
        with pytest.raises(RelayError, match="cannot store a call of halves"):
            relay2py.convert(nameless, tmp_path / "other.py")


def test_branches_calls_and_symbolic_dimensions(tmp_path):
    module = relay2py.compile(script(tmp_path, LANGUAGE))
    x, y = random(6), random(6, seed=1)
    for add, z in ((True, x + y), (False, x - y)):
        expected = z.reshape(3, 2).sum(1) + np.arange(3, dtype="float32"), np.array([9])
        assert_close(to_numpy(module.main(x, y, add)), expected)
    with pytest.raises(RelayError, match="the parameter y"):
        module.main(x, y[:1], True)


def test_only_a_py_file_is_run(tmp_path):
    text = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{IMPORTS}{KERNEL}"
    (tmp_path / "net.relay").write_text(text)
    with pytest.raises(RelayError):
        relay2py.load(tmp_path / "net.relay")
    assert not (tmp_path / "ran").exists()


def test_a_pyfunc_method_reaches_the_rest_of_its_module(tmp_path):
    pytest.importorskip("torch")
    module, x = relay2py.compile(script(tmp_path, METHODS)), random(3)
    assert_close(to_numpy(module.main(x)), np.exp(2 * x)[::-1])


@pytest.mark.parametrize(
    ("example", "extra", "printed"),
    [
        ("relax", "torch", "agree"),
        ("pytorch", "torch", "agree"),
        ("onnx", "onnx", "agree"),
        ("python_functions", "numpy", "[0. 2. 4. 7.]"),
    ],
)
def test_examples(example, extra, printed, monkeypatch, capsys):
    pytest.importorskip(extra)
    monkeypatch.syspath_prepend(EXAMPLES / example)
    runpy.run_path(str(EXAMPLES / example / "run.py"), run_name="__main__")
    assert printed in capsys.readouterr().out
