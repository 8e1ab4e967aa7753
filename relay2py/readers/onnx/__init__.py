"""ONNX models to IR. `model.py` is the way in; docs/onnx.md lists the operators."""
