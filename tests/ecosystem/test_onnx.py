import gzip

import pytest
from support import assert_close, random, to_numpy

import relay2py
from relay2py import RelayError

onnx = pytest.importorskip("onnx")
reference = pytest.importorskip("onnx.reference")


def model_of(nodes, constants="", **weights):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 19]>\n'
        f"net (float[n, 4, 6] x) => (float[a, b, c] y) <{constants}> {{ {nodes} }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, k) for k, w in weights.items())
    return model


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ("y = Clip(x, low, high)", "float low = {-0.5}, float high = {1}"),
        ('y = Pad<mode = "reflect">(x, pads)', "int64[6] pads = {0, 1, 2, 0, 2, 1}"),
        ("y = Pad(x, pads, fill)", "int64[6] pads = {1, 0, 2, 0, 0, 1}, float fill = {3}"),
        ("y = Tile(x, counts)", "int64[3] counts = {2, 1, 3}"),
        ("y = CumSum<reverse = 1>(x, axis)", "int64 axis = {1}"),
        ('y = Einsum<equation = "bij,bkj->bik">(x, x)', ""),
        ('y = Resize<mode = "linear">(x, , scales)', "float[3] scales = {1, 1, 2}"),
    ],
)
def test_nodes_that_tvm_imports_as_kernels_are_not_opaque(nodes, constants):
    model, x = model_of(nodes, constants), random(2, 4, 6)
    module = relay2py.compile(model)
    assert "import_function" not in module.__source__
    (expected,) = reference.ReferenceEvaluator(model).run(None, {"x": x})
    assert_close(to_numpy(module.main(x)), expected)


def test_files_keep_their_names_and_external_weights(tmp_path):
    weight, x = random(6, 300), random(3, 4, 6)
    model = model_of("h = MatMul(x, w) y = Relu(h)", w=weight)
    model.graph.node[1].name = "/encoder/act/Relu"
    (tmp_path / "net.gz").write_bytes(gzip.compress(model.SerializeToString()))
    onnx.save(model, tmp_path / "net.bin", "protobuf", save_as_external_data=True, location="data")
    for name in ("net.gz", "net.bin"):
        module = relay2py.compile(tmp_path / name)
        assert_close(to_numpy(module.main(x=x)), (x @ weight).clip(0))
        assert 'weights["w"]' in module.__source__
    (tmp_path / "data").unlink()
    with pytest.raises(RelayError, match="cannot read this ONNX model"):
        relay2py.load(tmp_path / "net.bin")


def test_faults_are_named(tmp_path):
    with pytest.raises(RelayError, match=r"not supported.*Frobnicate"):
        relay2py.compile(model_of("y = Frobnicate(x)"))
    with pytest.raises(RelayError, match="at the MatMul node"):
        relay2py.compile(model_of("y = MatMul(x, w)", w=random(5, 2)))
    with pytest.raises(RelayError, match="only the first output"):
        relay2py.compile(model_of("z, y = LayerNormalization(x, w)", w=random(6)))
    (tmp_path / "cut.onnx").write_bytes(model_of("y = Relu(x)").SerializeToString()[:-20])
    with pytest.raises(RelayError, match="cannot read this ONNX model"):
        relay2py.load(tmp_path / "cut.onnx")
