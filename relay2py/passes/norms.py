"""Recognise layer norm and softmax where an importer has spelled them out.

    %c = %x - mean(%x)
    %c / sqrt(mean(%c * %c) + 1e-5) * %gamma + %beta     becomes    nn.layer_norm(%x, %gamma, %beta)

    %e = exp(%x - max(%x))
    %e / sum(%e)                                         becomes    nn.softmax(%x)

A pattern is left alone if anything else reads a value inside it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from relay2py import ir
from relay2py.ops import attrs_of
from relay2py.ops.reductions import reduced_axes
from relay2py.passes.matching import (
    absorb_if_private,
    either_order,
    number,
    rewrite_if_used,
    shape,
    sole_producer,
    viewed,
)
from relay2py.passes.rewrite import Rewriter


def recognise_norms(module: ir.Module) -> ir.Module:
    return rewrite_if_used(module, _recognise, "mean", "max")


def _recognise(rewriter: Rewriter, call: ir.Call, type_: Any) -> ir.Atom | None:
    if call.op not in ("add", "subtract", "multiply", "divide"):
        return None
    if type_.dtype not in ("float32", "float64"):
        return None
    for rule in (_layer_norm, _affine, _softmax):
        if (result := rule(_Match(rewriter), call, type_)) is not None:
            return result
    return None


class _Match:
    """Looks back through producers, and notes the values that it passes."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self.inner: list[ir.Atom] = []

    def call(self, atom: ir.Atom | None, *ops: str) -> ir.Call | None:
        found = self.rewriter.producer(atom, *ops) if atom is not None else None
        if atom is not None and found is not None:
            self.inner.append(atom)
        return found

    def operand(self, atom: ir.Atom | None, op: str) -> Any:
        found = self.call(atom, op)
        return found.args[0] if found else None

    def centred(self, atom: ir.Atom | None, by: str) -> ir.Call | None:
        """The reduction in `%x - by(%x)`."""
        difference = self.call(atom, "subtract")
        reduction = difference and self.call(difference.args[1], by)
        if difference and reduction and reduction.args[0] is difference.args[0]:
            return reduction if _axis(reduction) is not None else None
        return None


def _axis(reduction: ir.Call) -> int | None:
    """The one axis that a reduction sums over and keeps."""
    attrs = attrs_of(reduction)
    axes = reduced_axes(len(shape(reduction.args[0])), attrs["axis"], attrs["exclude"])
    return axes[0] if len(axes) == 1 and attrs["keepdims"] else None


def _layer_norm(match: _Match, call: ir.Call, type_: ir.TensorType) -> ir.Atom | None:
    if call.op not in ("divide", "multiply"):
        return None
    centred, factor = call.args
    if call.op == "multiply" and not match.rewriter.producer(centred, "subtract"):
        centred, factor = factor, centred
    mean = match.centred(centred, "mean")
    padded = match.call(_under_root(match, factor, inverse=call.op == "multiply"), "add")
    if mean is None or padded is None:
        return None
    variance, epsilon = padded.args if number(padded.args[0]) is None else padded.args[::-1]
    data, axis = mean.args[0], _axis(mean)
    if number(epsilon) is None or shape(data) != type_.shape or axis is None:
        return None
    width = type_.shape[axis]
    if not isinstance(width, int) or not _is_variance(match, variance, centred, axis):
        return None
    if not absorb_if_private(match.rewriter, call, match.inner):
        return None
    unused = ir.Constant(np.ones(width, type_.dtype))
    attrs = {"axis": -1 if axis == type_.rank - 1 else axis, "epsilon": number(epsilon)}
    return match.rewriter.call(
        "nn.layer_norm", data, unused, unused, **attrs, center=False, scale=False
    )


def _under_root(match: _Match, atom: ir.Atom, *, inverse: bool) -> ir.Atom | None:
    call = match.call(atom, "rsqrt" if inverse else "sqrt", "power", "divide")
    if call is None:
        return None
    if call.op == "divide":
        reciprocal = inverse and number(call.args[0]) == 1
        return _under_root(match, call.args[1], inverse=False) if reciprocal else None
    fits = call.op != "power" or number(call.args[1]) == (-0.5 if inverse else 0.5)
    return call.args[0] if fits else None


def _is_variance(match: _Match, atom: ir.Atom, centred: ir.Atom, axis: int) -> bool:
    call = match.call(atom, "mean", "variance")
    if call is None or _axis(call) != axis:
        return False
    if call.op == "variance":
        difference = match.rewriter.producer(centred)
        return bool(difference and call.args == difference.args and not attrs_of(call)["unbiased"])
    square = match.call(call.args[0], "power", "multiply")
    if square is None or square.args[0] is not centred:
        return False
    return number(square.args[1]) == 2 if square.op == "power" else square.args[1] is centred


def _affine(match: _Match, call: ir.Call, type_: ir.TensorType) -> ir.Atom | None:
    """A layer norm takes in the scale, and then the shift, that follow it."""
    rewriter, flag = match.rewriter, {"multiply": "scale", "add": "center"}.get(call.op)
    for normal, vector in either_order(call) if flag else ():
        norm = sole_producer(rewriter, normal, "nn.layer_norm")
        if norm is None or shape(normal) != type_.shape or vector is normal:
            continue
        attrs = attrs_of(norm)
        along = shape(normal)[attrs["axis"] :]
        fits = shape(vector)[-len(along) :] == (along[0], *[1] * (len(along) - 1))
        if attrs["center"] or attrs[str(flag)] or not fits or vector.type.size != along[0]:
            continue
        rewriter.absorb(normal)
        args = list(norm.args)
        args[1 if flag == "scale" else 2] = viewed(rewriter, vector, along[:1])
        return rewriter.call("nn.layer_norm", *args, **{**attrs, str(flag): True})
    return None


def _softmax(match: _Match, call: ir.Call, _: ir.TensorType) -> ir.Atom | None:
    if call.op == "divide":
        op, total = "nn.softmax", match.call(call.args[1], "sum")
    elif call.op == "subtract":
        op, total = "nn.log_softmax", match.call(match.operand(call.args[1], "log"), "sum")
    else:
        return None
    shifted = match.operand(total.args[0], "exp") if total else None
    peak = match.centred(shifted, "max")
    if total is None or peak is None or _axis(total) != _axis(peak):
        return None
    if call.args[0] is not (total.args[0] if op == "nn.softmax" else shifted):
        return None
    if not absorb_if_private(match.rewriter, call, match.inner):
        return None
    return match.rewriter.call(op, peak.args[0], axis=_axis(peak))
