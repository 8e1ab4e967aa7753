"""Recognise attention, together with the transposes that split and join its heads.

    %s = nn.batch_matmul(transpose(%q), transpose(%k)) / 8 + %mask
    transpose(nn.batch_matmul(nn.softmax(%s), transpose(%v)))

becomes `r2p.attention(%q, %k, %v, (%mask,), scale=0.125)`, whatever reshapes lie between. It is
left alone if anything else reads the scores, or if a mask adds to the batch.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.ops import attrs_of
from relay2py.ops.nn.dense import swapped
from relay2py.passes.matching import (
    Shape,
    number,
    order_of,
    regrouped,
    rewrite_if_used,
    shape,
    sole_producer,
    viewed,
)
from relay2py.passes.rewrite import Rewriter
from relay2py.passes.simplify import transposed

MAX_STEPS = 10  # Between the scores and their softmax.
MIN_QUERIES = 4  # Queries fill the vector lanes, so for fewer the separate kernels are faster.
_SOFTMAXES = ("nn.softmax", "nn.fast_softmax")
_SCALINGS = ("multiply", "divide")
# For each step from the scores to their softmax, the inputs that the scores may come in by.
_ENTRIES = {
    "reshape": (0,),
    "multiply": (0, 1),
    "divide": (0,),
    "add": (0, 1),
    "subtract": (0,),
    "where": (1, 2),
}


def recognise_attention(module: ir.Module) -> ir.Module:
    def rule(rewriter: Rewriter, call: ir.Call, type_: Any) -> ir.Atom | None:
        if call.op == "nn.batch_matmul":
            return _attention(rewriter, call, type_)
        return _joined_heads(rewriter, call, type_) if call.op == "transpose" else None

    return rewrite_if_used(module, rule, *_SOFTMAXES)


@dataclass(frozen=True)
class _Step:
    result: Any
    call: ir.Call
    entry: int

    @property
    def other(self) -> Any:
        """The factor, the term or the fill."""
        return self.call.args[(3 if self.call.op == "where" else 1) - self.entry]

    @property
    def mask(self) -> Any:
        return self.call.args[0] if self.call.op == "where" else self.other


def _attention(rewriter: Rewriter, call: ir.Call, type_: ir.TensorType) -> ir.Atom | None:
    weights, views = _behind_views(rewriter, call.args[0])
    softmax = sole_producer(rewriter, weights, *_SOFTMAXES)
    if softmax is None or call.attrs.get("transpose_a") or type_.dtype != "float32":
        return None
    rank = len(shape(weights))
    path = _path_from_scores(rewriter, softmax.args[0], MAX_STEPS)
    if path is None or attrs_of(softmax)["axis"] % rank != rank - 1:
        return None
    scores, *rest = path
    steps = [step for step in rest if step.call.op != "reshape"]
    scalings = [step for step in steps if step.call.op in _SCALINGS]
    masking = steps[len(scalings) :]
    batch = max([shape(step.result)[:-2] for step in masking] or [type_.shape[:1]], key=_long_axes)
    mask_shapes = [_mask_shape(step, batch) for step in masking]
    fills = [_uniform(rewriter, step.other) for step in masking if step.call.op == "where"]
    if steps[: len(scalings)] != scalings or None in mask_shapes or None in fills:
        return None
    if not _operands_fit(scores.call, call, type_.shape[0]):
        return None

    rewriter.absorb(*[step.result for step in path], weights, *views)
    query, key, value, scale = _operands(rewriter, scores.call, call)
    for step in scalings:
        if (factor := _factor(step.call, step.other)) is not None:
            scale *= factor
        else:
            query = rewriter.call(step.call.op, query, viewed(rewriter, step.other, ()))
    masks = ir.Tuple(tuple(_mask(rewriter, *pair) for pair in zip(masking, mask_shapes)))
    attrs = {"batch": batch, "scale": scale, "fills": tuple(fills)}
    result = rewriter.call("r2p.attention", query, key, value, masks, **attrs)
    # A fill may have broadcast the queries, which the operator would not know.
    return viewed(rewriter, result, type_.shape) if shape(result)[1] == type_.shape[1] else None


def _behind_views(rewriter: Rewriter, atom: ir.Atom) -> tuple[Any, list[ir.Atom]]:
    """What a stack of matrices is a private view of, and the views."""
    views = []
    while (view := sole_producer(rewriter, atom, "reshape")) and _keeps_matrices(view, atom):
        views.append(atom)
        atom = view.args[0]
    return atom, views


def _keeps_matrices(view: ir.Call, result: ir.Atom) -> bool:
    return shape(view.args[0])[-2:] == shape(result)[-2:]


def _path_from_scores(rewriter: Rewriter, atom: ir.Atom, limit: int) -> list[_Step] | None:
    """A product, then the scalings, masks and views that lead from it to `atom`."""
    call = sole_producer(rewriter, atom, "nn.batch_matmul", *_ENTRIES)
    if call is not None and call.op == "nn.batch_matmul":
        return [_Step(atom, call, 0)]
    if call is None or limit == 0:
        return None
    for entry in _ENTRIES[call.op]:
        step, source = _Step(atom, call, entry), call.args[entry]
        if call.op == "reshape":
            fits = _keeps_matrices(call, atom)
        else:
            fits = math.prod(shape(source)[:-2]) == math.prod(shape(atom)[:-2])
            fits &= call.op not in _SCALINGS or step.other.type.size == 1
        fits &= call.args.count(source) == 1
        if fits and (path := _path_from_scores(rewriter, source, limit - 1)):
            return [*path, step]
    return None


def _long_axes(extents: Shape) -> int:
    return sum(extent != 1 for extent in extents)


def _mask_shape(step: _Step, batch: Shape) -> Shape | None:
    own = (1, 1, *shape(step.mask))
    leading = regrouped(shape(step.mask)[:-2], shape(step.result)[:-2], batch)
    return None if leading is None else (*leading, *own[-2:])


def _mask(rewriter: Rewriter, step: _Step, extents: Any) -> Any:
    mask = viewed(rewriter, step.mask, extents)
    if step.call.op == "subtract":
        return rewriter.call("negative", mask)
    if step.call.op == "where" and mask.type.dtype != "bool":
        mask = rewriter.call("cast", mask, dtype="bool")
    inverted = step.call.op == "where" and step.entry == 2
    return rewriter.call("logical_not", mask) if inverted else mask


def _uniform(rewriter: Rewriter, atom: ir.Atom) -> float | None:
    """The value that all elements are known to have."""
    while call := rewriter.producer(atom, "full", "broadcast_to", "reshape"):
        atom = call.args[0]
    if not isinstance(atom, ir.Constant) or not atom.data.size:
        return None
    first = atom.data.flat[0]
    return float(first) if np.all(atom.data == first) else None


def _factor(scaling: ir.Call, other: ir.Atom) -> float | None:
    """What a scaling multiplies by, if that is a constant of ordinary size."""
    value = number(other)
    if value is None or not 1e-6 < abs(value) < 1e6:
        return None
    return value if scaling.op == "multiply" else 1 / value


def _sequence_last(scores: ir.Call, mixing: ir.Call) -> list[tuple[Any, bool]]:
    """Query, key and value, each with whether its last axis is the sequence."""
    first, second = attrs_of(scores), attrs_of(mixing)
    flags = (first["transpose_a"], not first["transpose_b"], second["transpose_b"])
    return list(zip((*scores.args, mixing.args[1]), flags))


def _operands_fit(scores: ir.Call, mixing: ir.Call, heads: ir.Dim) -> bool:
    operands = _sequence_last(scores, mixing)
    query, key, value = (swapped(shape(atom), flag) for atom, flag in operands)
    return (
        all(atom.type.dtype == "float32" and shape(atom)[0] == heads for atom, _ in operands)
        and scores.attrs.get("out_dtype", "float32") == "float32"
        and key[1] == value[1]
        and isinstance(value[2], int)
        and not (isinstance(query[1], int) and query[1] < MIN_QUERIES)
    )


def _operands(rewriter: Rewriter, scores: ir.Call, mixing: ir.Call) -> tuple[Any, Any, Any, float]:
    """Query, key and value as the operator takes them, and the scale taken off the first two."""
    found, scale = [], 1.0
    for position, (atom, flag) in enumerate(_sequence_last(scores, mixing)):
        atom, _ = _behind_views(rewriter, atom)
        scaling = sole_producer(rewriter, atom, *_SCALINGS) if position < 2 else None
        factor = scaling and _factor(scaling, scaling.args[1])
        if scaling and factor and shape(scaling.args[0]) == shape(atom):
            rewriter.absorb(atom)
            atom, scale = _behind_views(rewriter, scaling.args[0])[0], scale * factor
        found.append(_by_sequence(rewriter, atom, flag))
    return found[0], found[1], found[2], scale


def _by_sequence(rewriter: Rewriter, stack: ir.Atom, sequence_last: bool) -> Any:
    """A stack of matrices as `(outer, sequence, inner, size)`, without a copy if possible."""
    order = tuple(range(len(shape(stack))))
    if earlier := rewriter.producer(stack, "transpose"):
        rewriter.absorb(stack)
        stack, order = earlier.args[0], order_of(earlier)
    order = swapped(order, sequence_last)
    axis = order[-2]
    if not _moves_only(order, axis, shape(stack)):
        stack, axis = transposed(rewriter, stack, order), len(order) - 2
    extents = shape(stack)
    outer, inner = math.prod(extents[:axis]), math.prod(extents[axis + 1 : -1])
    return viewed(rewriter, stack, (outer, extents[axis], inner, extents[-1]))


def _moves_only(order: tuple[int, ...], axis: int, extents: Shape) -> bool:
    """Whether a transpose keeps the last axis last, and all but `axis` in their order."""
    others = [other for other in order if other != axis and extents[other] != 1]
    return order[-1] == len(order) - 1 and others == sorted(others)


def _joined_heads(rewriter: Rewriter, call: ir.Call, type_: ir.TensorType) -> ir.Atom | None:
    """Have attention write its result in the order that a transpose of it gives."""
    stack, order, views = call.args[0], order_of(call), []
    source = stack
    while view := sole_producer(rewriter, source, "reshape"):
        views.append(source)
        source = view.args[0]
    attention = sole_producer(rewriter, source, "r2p.attention")
    if attention is None or "heads" in attention.attrs or shape(stack)[-2:] != shape(source)[1::2]:
        return None
    sequence = len(order) - 2
    heads = math.prod(type_.shape[order.index(sequence) + 1 : -1])
    if not _moves_only(order, sequence, shape(stack)) or not isinstance(heads, int) or heads < 1:
        return None
    rewriter.absorb(source, *views)
    result = rewriter.call("r2p.attention", *attention.args, **attention.attrs, heads=heads)
    return viewed(rewriter, result, type_.shape)
