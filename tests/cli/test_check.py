"""`convert --check`, `--shape` and `--dim`."""

import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_close, random, to_numpy

import relay2py
from relay2py import RelayError
from relay2py.cli import cli

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

HEAD = '<ir_version: 8, opset_import: ["" : 17]>'
NET = """net (float[batch, ?] x, float[batch, 1] y) => (float[?, ?] out) {
    [first] sum = Add(x, y)
    [second] bent = Tanh(sum)
    [third] out = Neg(bent)
}"""
RELAY = "def @main(%x: Tensor[(?, ?), float32], %y: Tensor[(?), float32]) { add(%x, %y) }"


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *flags):
        onnx.save(onnx.parser.parse_model(HEAD + text), "net.onnx")
        return CliRunner().invoke(cli, ["convert", "net.onnx", "-o", "net.py", *flags])

    return run


def test_a_module_that_agrees_passes(convert):
    done = convert(NET, "--check")
    assert done.exit_code == 0
    assert "agrees with ONNX Runtime on x[5, 5], y[5, 1]" in done.output


def test_random_inputs_fit_given_ones_and_weights(convert):
    np.savez("x.npz", x=random(3, 2))
    assert "on x[3, 2], y[3, 1]" in convert(NET, "--check", "--inputs", "x.npz").output
    done = convert(NET, "--check", "--params", "x.npz", "--dim", "batch=3")
    assert "agrees with ONNX Runtime on y[3, 1]" in done.output


def test_a_size_that_the_model_refuses_is_passed_over(convert):
    text = """net (float[n] x) => (float[?, ?] out) {
        shape = Constant<value = int64[2] {-1, 8}>()
        out = Reshape(x, shape)
    }"""
    assert "on x[64]" in convert(text, "--check").output


def test_the_first_node_that_departs_is_named(convert, monkeypatch):
    from relay2py.readers.onnx import model

    read = model.read_onnx

    def misread(source, name):
        proto = onnx.load(source) if not isinstance(source, onnx.ModelProto) else source
        proto.graph.node[1].op_type = "Atan"
        return read(proto, name)

    monkeypatch.setattr(model, "read_onnx", misread)
    done = convert(NET, "--check")
    assert done.exit_code == 1
    assert "out0 departs from ONNX Runtime" in done.output
    assert "the first node that departs is second (Tanh), in bent" in done.output
    assert convert(NET, "--check", "--tolerance", "0.9").exit_code == 0


def test_only_a_model_with_an_engine_can_be_checked(tmp_path):
    (tmp_path / "net.relay").write_text(RELAY)
    flags = ["convert", f"{tmp_path}/net.relay", "-o", f"{tmp_path}/net.py"]
    assert "--check needs" in str(CliRunner().invoke(cli, [*flags, "--check"]).exception)
    assert CliRunner().invoke(cli, [*flags, "--tolerance", "1"]).exit_code == 2
    assert not (tmp_path / "net.py").exists()


@pytest.mark.parametrize(
    ("flags", "x", "y"),
    [
        (["--dim", "batch=3"], "3, ?", "3, 1"),
        (["--shape", "x=2x7"], "2, 7", "2, 1"),
        (["--shape", "x=?x7"], "?, 7", "?, 1"),
    ],
)
def test_extents_are_fixed_in_every_input_that_shares_them(convert, flags, x, y):
    signature = f"main(x: Tensor[({x}), float32], y: Tensor[({y}), float32])"
    assert signature in convert(NET, *flags).output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": {"bach": 3}}, "no input has a dimension named bach\nhint: did you mean batch"),
        ({"dim": {"batch": -1}}, "must be a whole number"),
        ({"shape": {"z": (1, 2)}}, "no tensor input z"),
        ({"shape": {"x": "1x2x3"}}, r"x is batchx\?, so it cannot be 1x2x3"),
        ({"shape": {"y": (1, 2)}}, "y is batchx1, so it cannot be 1x2"),
        ({"shape": {"x": "2xtwo"}}, "must be a whole number"),
        ({"shape": {"x": (2, 2)}, "dim": {"batch": 3}}, "batch cannot be both 3 and 2"),
        ({"shape": (1, 2)}, "must be mappings"),
        ({"example_inputs": (1,)}, "are for a torch.nn.Module"),
    ],
)
def test_extents_that_do_not_fit_are_refused(options, message):
    with pytest.raises(RelayError, match=message):
        relay2py.compile(onnx.parser.parse_model(HEAD + NET), **options)


def test_the_callers_model_keeps_its_open_extents():
    model = onnx.parser.parse_model(HEAD + NET)
    relay2py.compile(model, dim={"batch": 2})
    assert model == onnx.parser.parse_model(HEAD + NET)


def test_a_relay_program_takes_shapes():
    module = relay2py.compile(relay2py.parse(RELAY), shape={"x": (2, None), "y": "3"})
    x, y = random(2, 3), random(3)
    assert_close(to_numpy(module.main(x, y)), x + y)
    with pytest.raises(RelayError, match=r"\bx\b"):
        module.main(random(4, 3), y)
    with pytest.raises(RelayError, match="use --shape"):
        relay2py.compile(relay2py.parse(RELAY), dim={"n": 3})
