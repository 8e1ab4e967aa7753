import subprocess
import sys

import numpy as np
import pytest
from support import assert_close, random, to_numpy

import relay2py
from relay2py import RelayError, RelayWarning, pyfunc

X = random(2, 3)
MATRIX = "Tensor[(2, 3), float32]"


def compiled(text, pyfuncs):
    return relay2py.compile(relay2py.parse(text.replace("MATRIX", MATRIX)), pyfuncs=pyfuncs)


@pytest.mark.parametrize("result", ["", "-> MATRIX"])
def test_a_global_is_replaced(result):
    @pyfunc
    def mix(a, b):
        return a * 2 + b

    text = f"def @mix(%a: MATRIX, %b: MATRIX) {result} {{ add(%a, %b) }}"
    module = compiled(text + "def @main(%x: MATRIX) { exp(@mix(%x, negative(%x))) }", mix)
    assert_close(to_numpy(module.main(X)), np.exp(X))


def test_an_external_function_may_hold_anything():
    text = """def @main(%x: MATRIX) {
      %0 = fn (%a: MATRIX, Compiler="npu", global_symbol="npu_0") -> (MATRIX, int32) { npu.go(%a) };
      %1 = %0(%x);
      (negative(%1.0), %1.1)
    }"""
    module = compiled(text, {"npu_0": lambda a: (a[::-1], 7)})
    assert_close(to_numpy(module.main(X)), (-X[::-1], np.int32(7)))


def test_an_operator_gets_its_attributes_and_a_type():
    @pyfunc("acme.scale")
    def scale(x, *, by, mode="plain"):
        return x * by[0] * (-1 if mode == "negated" else 1)

    @pyfunc("acme.rows", result=lambda x, count: ((count, None), x.dtype))
    def rows(x, count):
        return x[:count]

    text = """def @main(%x: MATRIX) {
      %0 = acme.scale(%x, by=[2]) /* ty=MATRIX */;
      %1 = acme.scale(%0, by=[3], mode="negated") /* ty=MATRIX */;
      abs(acme.rows(%1, count=1))
    }"""
    assert_close(to_numpy(compiled(text, [scale, rows]).main(X)), np.abs(X[:1] * 6))


CALL = "def @main(%x: MATRIX) {\n  %0 = acme.f(%x) /* ty=MATRIX */;\n  (%0, %x)\n}"


@pytest.mark.parametrize(
    ("function", "found"),
    [(np.transpose, r"\(3, 2\)"), (np.float64, "float64"), (lambda x: None, "NoneType")],
)
def test_a_wrong_result_is_refused_with_its_line(function, found):
    with pytest.raises(RelayError, match=f"the result of the pyfunc .*but got.*{found}") as caught:
        compiled(CALL, {"acme.f": function}).main(X)
    assert caught.value.line == 2


def test_no_memory_is_shared_that_could_be_written():
    kept = np.zeros_like(X)
    module = compiled(CALL, {"acme.f": lambda x: np.add(x, 1, out=kept)})
    first = module.main(X)[0]
    module.main(X * 2)
    assert_close(first.numpy(), X + 1)
    with pytest.raises(ValueError, match="read-only"):
        compiled(CALL, {"acme.f": lambda x: np.add(x, 1, out=x)}).main(X)


def test_mistakes_are_reported_when_converting(tmp_path):
    with pytest.raises(RelayError, match="must take 1 inputs"):
        compiled(CALL, {"acme.f": lambda a, b: a})
    for body in ("exp(acme.f(%x))", "acme.f(%x)"):
        with pytest.raises(RelayError, match=r"result type of acme\.f is not known"):
            compiled(f"def @main(%x: MATRIX) {{ {body} }}", {"acme.f": lambda x: x})
    with pytest.raises(RelayError, match=r"type rule of acme\.f .* 5 is not a type"):
        compiled(CALL, pyfunc("acme.f", result=lambda x: 5)(lambda x: x))
    with pytest.warns(RelayWarning, match=r"(?s)no use for the pyfunc mian.*did you mean main"):
        compiled("def @main(%x: MATRIX) { %x }", {"mian": lambda x: x})
    program = relay2py.parse(CALL.replace("MATRIX", MATRIX))
    with pytest.raises(RelayError, match=r"cannot store a call of acme\.f"):
        relay2py.convert(program, tmp_path / "model.py", pyfuncs={"acme.f": lambda x: x})
    (tmp_path / "broken.py").write_text("import relay2py\n1 / 0\n")
    with pytest.raises(RelayError, match=r"broken\.py:2: .*ZeroDivisionError"):
        relay2py.compile(program, pyfuncs=tmp_path / "broken.py")


def test_a_stored_module_imports_the_function_by_name(tmp_path):
    def python(*args):
        return subprocess.run([sys.executable, *args], cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "net.relay").write_text(CALL.replace("MATRIX", MATRIX))
    source = 'import relay2py\n@relay2py.pyfunc("acme.f")\ndef twice(x):\n    return x * 2\n'
    (tmp_path / "acme_ops.py").write_text(source)
    done = python("-m", "relay2py", "convert", "net.relay", "--pyfuncs=acme_ops.py", "-o", "net.py")
    assert done.returncode == 0, done.stderr
    script = (
        "import sys, net; print(net.main([[1, 2, 3]] * 2)[0].numpy().sum(), 'onnx' in sys.modules)"
    )
    assert python("-c", script).stdout == "24.0 False\n"
    (tmp_path / "acme_ops.py").unlink()
    assert "calls twice from acme_ops, which cannot be imported" in python("-c", script).stderr


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    for name in list(sys.modules):
        if name.startswith("relay2py.") and ("torch" in name or "onnx" in name):
            monkeypatch.delitem(sys.modules, name)
    for extra in ("torch", "onnx"):
        monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=r"relay2py\[torch\]"):
        __import__("relay2py.torch")
    (tmp_path / "model.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    with pytest.raises(RelayError, match=r"relay2py\[onnx\]"):
        relay2py.load(tmp_path / "model.onnx")
