"""Move pointwise operators in front of a reshape, where they can share a kernel with an anchor.

    relu(reshape(nn.dense(%x, %w)) + %b)    becomes    reshape(relu(nn.dense(%x, %w) + %b))

A call stays where it is if an operand cannot be broadcast in the earlier shape.
"""

from __future__ import annotations

from typing import Any

from relay2py import ir
from relay2py.ops import OPS, Fusion
from relay2py.passes.matching import regrouped, rewrite_if_used, shape, viewed
from relay2py.passes.rewrite import Rewriter

MAX_EPILOGUE = 32  # Calls to look back through for the anchor.


def hoist_epilogues(module: ir.Module) -> ir.Module:
    return rewrite_if_used(module, _hoist, "reshape")


def _hoist(rewriter: Rewriter, call: ir.Call, type_: Any) -> ir.Atom | None:
    if call.op == "reshape" and rewriter.producer(call.args[0], "reshape"):
        return viewed(rewriter, call.args[0], type_.shape)
    if OPS[call.op].fusion is not Fusion.POINTWISE or not isinstance(type_, ir.TensorType):
        return None
    for arg in call.args:
        view = rewriter.producer(arg, "reshape")
        if view is None or shape(arg) != type_.shape or not _follows_anchor(rewriter, view.args[0]):
            continue
        earlier = shape(view.args[0])
        shapes = [
            earlier
            if shape(other) == type_.shape
            else regrouped(shape(other), type_.shape, earlier)
            for other in call.args
        ]
        args = [(other, new) for other, new in zip(call.args, shapes) if new is not None]
        if len(args) == len(call.args):
            result = rewriter.call(call.op, *[viewed(rewriter, *a) for a in args], **call.attrs)
            return viewed(rewriter, result, type_.shape)
    return None


def _follows_anchor(rewriter: Rewriter, atom: ir.Atom) -> bool:
    pending = [atom]
    for _ in range(MAX_EPILOGUE):
        call = rewriter.producer(pending.pop(0)) if pending else None
        fusion = OPS[call.op].fusion if call else None
        if fusion is Fusion.ANCHOR:
            return True
        if call and fusion is Fusion.POINTWISE:
            pending += [arg for arg in call.args if shape(arg) == shape(atom)]
    return False
