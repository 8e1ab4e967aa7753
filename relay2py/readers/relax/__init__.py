"""Relax to IR: from an `IRModule`, a TVMScript file, or an ONNX model by way of TVM's importer.

These modules import TVM's compiler, so `formats` imports them only when it meets such an input.
"""
