"""Fold constant scales behind a convolution or a dense layer into its weights, and merge shifts.

    add(multiply(add(conv(x, w), bias), scale), shift)
    add(conv(x, w * scale), bias * scale + shift)

That is how batch norm disappears. Left alone: values that something else reads, scales that vary
along any axis but the channels, and narrow floats, whose scaled weights could leave their range.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.ops import attrs_of
from relay2py.ops.layouts import parse_layout
from relay2py.passes.rewrite import Rewriter, rewrite
from relay2py.weights.memory import release_if_read_only

_CONVOLUTION = re.compile(r"nn\.conv[123]d(_transpose)?")
_SCALES = {"multiply": np.multiply, "divide": np.divide}
_SHIFTS = {"add": np.add, "subtract": np.subtract}


def fold_scale(module: ir.Module) -> ir.Module:
    with np.errstate(all="ignore"):
        return rewrite(module, partial(_fold, set()))


@dataclass(frozen=True)
class _Layer:
    """A product with constant weights, and the constant that is added to it, if any."""

    product: ir.Atom
    call: ir.Call
    shift: ir.Constant | None = None


def _fold(made: set[ir.Atom], rewriter: Rewriter, call: ir.Call, type_: Any) -> ir.Atom | None:
    """`made` has the weights that this pass has scaled so far."""
    if call.op not in _SCALES | _SHIFTS or type_.dtype not in ("float32", "float64"):
        return None
    if (found := _with_constant(call)) is None or (layer := _layer(rewriter, found[0])) is None:
        return None
    value, constant = found
    if layer.product.type != type_:
        return None
    if call.op in _SCALES:
        return _scaled(rewriter, layer, value, _SCALES[call.op], constant, made)
    if layer.shift is None:
        return None
    rewriter.absorb(value)
    shift = np.asarray(_SHIFTS[call.op](layer.shift.data, constant.data))
    return rewriter.call(
        "add", layer.product, ir.Constant(shift, constant.name or layer.shift.name)
    )


def _with_constant(call: ir.Call) -> tuple[ir.Atom, ir.Constant] | None:
    value, constant = call.args
    if call.op in ("add", "multiply") and isinstance(value, ir.Constant):
        value, constant = constant, value
    return (value, constant) if isinstance(constant, ir.Constant) else None


def _layer(rewriter: Rewriter, value: ir.Atom) -> _Layer | None:
    """The layer that makes `value`, if nothing else reads its steps."""
    shift = None
    if (last := rewriter.producer(value, *_SHIFTS)) and (found := _with_constant(last)):
        if rewriter.uses(value) > 1:
            return None
        value, shift = found
        if last.op == "subtract":
            shift = ir.Constant(np.asarray(-shift.data), shift.name)
    call = rewriter.producer(value)
    if call is None or rewriter.uses(value) > 1:
        return None
    is_product = call.op in ("nn.dense", "nn.matmul") or _CONVOLUTION.fullmatch(call.op)
    return (
        _Layer(value, call, shift) if is_product and isinstance(call.args[1], ir.Constant) else None
    )


def _scaled(
    rewriter: Rewriter,
    layer: _Layer,
    value: ir.Atom,
    apply: np.ufunc,
    scale: ir.Constant,
    made: set[ir.Atom],
) -> ir.Atom | None:
    data, weight = layer.call.args
    assert isinstance(weight, ir.Constant)
    factors = _along_weight(layer, weight, scale.data)
    if factors is None or weight.data.dtype != factors.dtype:
        return None
    scaled = apply(weight.data, factors)
    release_if_read_only(weight.data)
    if not np.isfinite(scaled).all():
        return None
    rewriter.absorb(*dict.fromkeys([layer.product, value]))
    if weight in made:  # Only the call that is being replaced has it, so its memory is reused.
        weight.data[...] = scaled
    else:
        made.add(weight := ir.Constant(scaled, weight.name))
    product = rewriter.call(layer.call.op, data, weight, **layer.call.attrs)
    if layer.shift is None:
        return product
    shift = np.asarray(apply(layer.shift.data, scale.data))
    return rewriter.call("add", product, ir.Constant(shift, layer.shift.name))


def _along_weight(layer: _Layer, weight: ir.Constant, scale: np.ndarray) -> np.ndarray | None:
    """`scale` in a shape that broadcasts over the weight, if it has a factor for each channel."""
    if scale.size == 1:
        return scale.reshape(())
    if (axes := _channel_axes(layer.call, weight)) is None:
        return None
    result: Any = layer.product.type
    shape = (1,) * (result.rank - scale.ndim) + scale.shape
    in_result, in_weight = axes
    if not shape[in_result] == scale.size == math.prod(weight.data.shape[a] for a in in_weight):
        return None
    factors = scale.reshape([weight.data.shape[axis] for axis in in_weight])
    others = [axis for axis in range(weight.data.ndim) if axis not in in_weight]
    return np.expand_dims(factors.transpose(np.argsort(in_weight)), others)


def _channel_axes(call: ir.Call, weight: ir.Constant) -> tuple[int, list[int]] | None:
    """The result's axis of channels, and the axes of the weight that count them, major first."""
    attrs = attrs_of(call)
    if "kernel_layout" not in attrs:
        return (-1, [0 if attrs.get("transpose_b", True) else 1]) if weight.data.ndim == 2 else None
    out = parse_layout(attrs["out_layout"] or attrs["data_layout"])
    kernel = parse_layout(attrs["kernel_layout"])
    if out.is_blocked or kernel.is_blocked or "G" in kernel.order:
        return None
    axes = [kernel.position("O")]
    # A depthwise weight may count its outputs as (input channel, multiplier).
    depthwise = weight.data.shape[axes[0]] == attrs["groups"] > 1 and "transpose" not in call.op
    if depthwise and attrs["channels"] not in (None, attrs["groups"]):
        axes.append(kernel.position("I"))
    return out.position("C"), axes
