"""One converter for each ONNX operator, in files by family. `../table.py` describes them."""
