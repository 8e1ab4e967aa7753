"""Each example, exported, and the Python functions that a wheel can and cannot carry."""

import runpy
import textwrap
from pathlib import Path

import numpy as np
import pytest
from bare import Bare
from support import assert_close, random

import relay2py
from relay2py import RelayError
from relay2py.base.pyfuncs import run_file

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
TORCH = ("torch", "sympy", "mpmath", "filelock")


def result_of(wheel, tmp_path, call, also=(), **arrays):
    np.savez(tmp_path / "given.npz", **arrays)
    Bare(tmp_path, also=also).install(wheel).run(f"""
        import sys, numpy as np, net
        globals().update(np.load("given.npz"))
        np.save("result.npy", ({call}).numpy())
        assert "tvm" not in sys.modules""")
    return np.load(tmp_path / "result.npy")


# tests/examples checks these modules against NumPy.
@pytest.mark.parametrize(
    ("name", "call", "shapes"),
    [
        ("tiny_cnn", "net.main(x)", {"x": (1, 3, 32, 32)}),
        ("quantised_network", "net.main(x)", {"x": (1, 16)}),
        ("growing_loop", "net.main(x, 5)", {"x": (2, 4)}),
        (
            "tree_model",
            "net.main(net.Pair(net.Word(x), net.Word(-x)), w)",
            {"x": (1, 4), "w": (4, 8)},
        ),
    ],
)
def test_a_generated_example(tmp_path, name, call, shapes):
    path, arrays = ROOT / "generated" / f"{name}.py", {k: random(*s) for k, s in shapes.items()}
    found = result_of(relay2py.export(path, tmp_path, name="net"), tmp_path, call, **arrays)
    assert_close(found, eval(call, {"net": run_file(path), **arrays}).numpy())


def test_the_debugging_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "debugging" / "make_data.py"), run_name="__main__")
    model, given = EXAMPLES / "debugging" / "classifier.relay", dict(np.load("good.npz"))
    wheel = relay2py.export(model, tmp_path, "weights.npz", "net")
    found = result_of(wheel, tmp_path, "net.main(**np.load('given.npz'))", **given)
    assert_close(found, relay2py.compile(model, "weights.npz", 0).main(**given).numpy())


def test_the_vendors_operator(tmp_path):
    folder, x = EXAMPLES / "python_functions", np.array([-1, 0.3, 0.6, 2], "float32")
    options = {"pyfuncs": folder / "acme_ops.py"}
    wheel = relay2py.export(folder / "net.relay", tmp_path, name="net", **options)
    expected = relay2py.compile(folder / "net.relay", **options).main(x).numpy()
    assert_close(result_of(wheel, tmp_path, "net.main(x)", x=x), expected)


def test_the_onnx_example(tmp_path):
    pytest.importorskip("onnx")
    example = runpy.run_path(str(EXAMPLES / "onnx" / "run.py"))
    wheel = relay2py.export(example["model"], tmp_path, name="net")
    assert_close(result_of(wheel, tmp_path, "net.main(x)", x=example["image"]), example["expected"])


def test_the_tvmscript_example(tmp_path):
    pytest.importorskip("torch")
    wheel = relay2py.export(EXAMPLES / "relax" / "mixed.py", tmp_path, name="net")
    x, w = random(5, 3), random(3, 4)
    powers = np.exp(np.maximum.accumulate(np.maximum(x @ w, 0) ** 3, axis=1))
    found = result_of(wheel, tmp_path, "net.main(x, w)", TORCH, x=x, w=w)
    assert_close(found, powers / powers.sum(1, keepdims=True))


TEXT = "def @f(%x: int32) -> int32 { %x }\ndef @main(%x: int32) { @f(%x) }"


def export_with(tmp_path, heading):
    function = "\n@relay2py.pyfunc\ndef f(x):\n    return x + 1\n"
    (tmp_path / "mine.py").write_text("import relay2py\n" + textwrap.dedent(heading) + function)
    return relay2py.export(relay2py.parse(TEXT), tmp_path, name="net", pyfuncs=tmp_path / "mine.py")


def test_a_pyfuncs_packages_are_required_and_its_script_part_is_not(tmp_path):
    wheel = export_with(tmp_path, "import click\nif __name__ == '__main__':\n    import tvm")
    assert result_of(wheel, tmp_path, "net.main(4)", ["click"]) == 5
    (about,) = (tmp_path / "site").glob("net-*/METADATA")
    assert "Requires-Dist: click\n" in about.read_text()


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("import tvm", "tvm"),
        ("from relay2py import relay", "relay2py.relay"),
        ("parse = relay2py.parse", "relay2py.parse"),
        ("import neighbour", "neighbour"),
    ],
)
def test_a_pyfunc_that_needs_what_a_wheel_lacks_is_refused(tmp_path, heading, name):
    (tmp_path / "neighbour.py").touch()
    with pytest.raises(RelayError, match=f"uses {name}:") as caught:
        export_with(tmp_path, heading)
    assert caught.value.line == 2


def test_a_lambda_is_refused(tmp_path):
    with pytest.raises(RelayError, match="no Python file defines"):
        relay2py.export(relay2py.parse(TEXT), tmp_path, name="net", pyfuncs={"f": lambda x: x})
