"""Convert a small ONNX model, and compare it with ONNX's reference evaluator."""

import runpy
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

import relay2py

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
net (float[batch, 3, 8, 8] image) => (float[batch, 4] scores)
    <float low = {0}, float high = {6}> {
    features = Conv<pads = [1, 1, 1, 1]>(image, weight)
    clipped = Clip(features, low, high)
    pooled = GlobalAveragePool(clipped)
    scores = Flatten(pooled)
}""")
rng = np.random.default_rng(0)
weight = rng.standard_normal((4, 3, 3, 3), "float32")
model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
image = rng.standard_normal((2, 3, 8, 8), "float32")

with tempfile.TemporaryDirectory() as folder:
    onnx.save(model, Path(folder, "net.onnx"))
    generated = relay2py.convert(Path(folder, "net.onnx"), Path(folder, "net.py"))
    scores = runpy.run_path(str(generated))["main"](image).numpy()

(expected,) = ReferenceEvaluator(model).run(None, {"image": image})
np.testing.assert_allclose(scores, expected, rtol=1e-4)
print("relay2py and ONNX agree")
