"""Fold constant scales behind a convolution or a dense layer into its weights, and merge shifts.

    add(multiply(add(conv(x, w), bias), scale), shift)
    add(conv(x, w * scale), bias * scale + shift)

That is how batch norm disappears. Left alone: values that something else reads, scales that vary
along any axis but the channels, and narrow floats, whose scaled weights could leave their range.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from relay2py import ir
from relay2py.ir.matching import Match
from relay2py.ir.patterns import Pattern, is_constant, wildcard
from relay2py.ops import OPS
from relay2py.ops.table import run_rule
from relay2py.passes.rewrite import Rewriter, Rule, apply_rules, ops_where
from relay2py.passes.spellings import WIDE_FLOATS, scaled
from relay2py.passes.views import shape
from relay2py.weights.memory import release_if_read_only

_DATA, _WEIGHT, _BIAS, _CONSTANT = wildcard(), is_constant(), is_constant(), is_constant()
_PRODUCT = ops_where(lambda op: op.channel_axes)(_DATA, _WEIGHT).used_once()
_BIASED = (_PRODUCT + _BIAS | _PRODUCT - _BIAS).used_once()


def _unbroadcast(pattern: Pattern) -> Pattern:
    """The constants must leave the product's shape as it is."""
    return pattern.has_dtype(*WIDE_FLOATS).where(lambda m, atom: m.type(_PRODUCT) == atom.type)


_SCALED = _unbroadcast(scaled(_BIASED | _PRODUCT, _CONSTANT))
_SHIFTED = _unbroadcast(_BIASED + _CONSTANT | _BIASED - _CONSTANT)


def fold_scale(module: ir.Module) -> ir.Module:
    rules = [Rule(_SCALED, partial(_scale_weight, set())), Rule(_SHIFTED, _merge_shifts)]
    with np.errstate(all="ignore"):
        return apply_rules(module, rules)


def _addend(match: Match, call: Pattern | ir.Atom, constant: Pattern) -> np.ndarray:
    """What an addition or a subtraction of a constant adds."""
    data = match.constant(constant).data
    return data if match.call(call).op == "add" else -data


def _merge_shifts(rewriter: Rewriter, match: Match) -> ir.Atom:
    rewriter.absorb(*match.path(match[_BIASED]))
    shift = np.asarray(_addend(match, _BIASED, _BIAS) + _addend(match, match.root, _CONSTANT))
    name = match.constant(_CONSTANT).name or match.constant(_BIAS).name
    return rewriter.call("add", match[_PRODUCT], ir.Constant(shift, name))


def _scale_weight(made: set[ir.Constant], rewriter: Rewriter, match: Match) -> ir.Atom | None:
    """`made` has the weights that this pass has scaled so far."""
    apply = np.multiply if match.call(match.root).op == "multiply" else np.divide
    weight, scale = match.constant(_WEIGHT), match.constant(_CONSTANT).data
    factors = _along_weight(match, scale)
    if factors is None or weight.data.dtype != factors.dtype:
        return None
    values = apply(weight.data, factors)
    release_if_read_only(weight.data)
    if not np.isfinite(values).all():
        return None
    rewriter.absorb(*match.interior)
    if weight in made:  # Only the call that is being replaced has it, so its memory is reused.
        weight.data[...] = values
    else:
        made.add(weight := ir.Constant(values, weight.name))
    layer = match.call(_PRODUCT)
    product = rewriter.call(layer.op, match[_DATA], weight, **layer.attrs)
    if _BIASED not in match:
        return product
    shift = np.asarray(apply(_addend(match, _BIASED, _BIAS), scale))
    return rewriter.call("add", product, ir.Constant(shift, match.constant(_BIAS).name))


def _along_weight(match: Match, scale: np.ndarray) -> np.ndarray | None:
    """`scale` in a shape that broadcasts over the weight, if it has a factor for each channel."""
    if scale.size == 1:
        return scale.reshape(())
    rule, weight = OPS[match.call(_PRODUCT).op].channel_axes, match.constant(_WEIGHT)
    if not (axes := rule and run_rule(rule, [weight.type], match.attrs(_PRODUCT))):
        return None
    in_result, in_weight = axes
    extents = (1,) * (len(shape(match.root)) - scale.ndim) + scale.shape
    counts = [weight.data.shape[axis] for axis in in_weight]
    if not extents[in_result] == scale.size == math.prod(counts):
        return None
    others = [axis for axis in range(weight.data.ndim) if axis not in in_weight]
    return np.expand_dims(scale.reshape(counts).transpose(np.argsort(in_weight)), others)
