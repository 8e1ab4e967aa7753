"""Small models from ONNX's text format, and their comparison with ONNX Runtime."""

import numpy as np
import pytest

import relay2py

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def model_of(nodes, inputs, weights=None, *, outputs="y", opset=21, fixed=False, functions=""):
    """The inputs' extents are open, unless `fixed`. In `weights`, a list is int64 or float32."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>\n'
        f"net () => ({outputs}) {{ {nodes} }} {functions}"
    )
    for name, value in inputs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = value.shape if fixed else [None] * value.ndim
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
    for name, value in (weights or {}).items():
        data = np.asarray(value)
        data = data.astype("float32") if data.dtype == "float64" else data
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
    return model


def results_of(module, inputs):
    results = module.main(*inputs.values())
    return [value.numpy() for value in (results if isinstance(results, tuple) else [results])]


def assert_matches(nodes, inputs, weights=None, **options):
    """Gives the module."""
    model = model_of(nodes, inputs, weights, **options)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, inputs)
    module = relay2py.compile(model)
    for found, wanted in zip(results_of(module, inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)
    return module
