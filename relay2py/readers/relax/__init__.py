"""Relax to IR: from an `IRModule` or a TVMScript file.

These modules import TVM's compiler, so `formats` imports them only when it meets such an input.
"""
