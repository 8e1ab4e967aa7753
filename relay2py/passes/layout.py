"""Put channels last from the first convolution on, for as long as the operators allow.

    conv(relu(conv(x, a)), b)                           all in NCHW
    transpose(conv(relu(conv(x, a)), b))                NHWC between x and the transpose

Each rewritten call is followed by a transpose back to the source's layout, and the next call looks
through it. Those that nothing needs are then dead. Weights stay as the source had them: a kernel
packs them when it loads. Programs with no convolution are left alone.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from relay2py import ir
from relay2py.ops import OPS, Fusion, attrs_of
from relay2py.ops.layouts import spatial_letters
from relay2py.ops.reductions import reduced_axes
from relay2py.ops.reshape import reshaped
from relay2py.ops.transpose import permutation
from relay2py.passes.rewrite import Rewriter, rewrite

Attrs: TypeAlias = dict[str, Any]

_CONVOLUTION = re.compile(r"nn\.conv[123]d(_transpose)?")
_HAS_LAYOUT = re.compile(r"nn\.\w*(max|avg)_pool[123]d|image\.resize[123]d")
_HAS_AXIS = ("split", "reverse", "repeat", "nn.lrn")
# These are worth moving, or keep their meaning, only if their axis is that of the channels.
_ALONG_CHANNELS = ("nn.softmax", "nn.fast_softmax", "nn.log_softmax", "nn.instance_norm")
_REDUCTIONS = ("sum", "prod", "max", "min", "any", "all", "mean", "variance", "argmax", "argmin")


def channels_last(module: ir.Module) -> ir.Module:
    return rewrite(module, _Sinker().rule)


def _to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _to_first(rank: int) -> tuple[int, ...]:
    """As a transpose, back to the source's layout. By index, where each of its axes has gone."""
    return (0, rank - 1, *range(1, rank - 1))


def _layouts(rank: int) -> tuple[str, str]:
    space = spatial_letters(rank - 2)
    return f"NC{space}", f"N{space}C"


def _moves_data(shape: Sequence[ir.Dim], axes: Sequence[int]) -> bool:
    long = [axis for axis in axes if shape[axis] != 1]
    return long != sorted(long)


def _transposed(rewriter: Rewriter, value: Any, axes: Sequence[int]) -> Any:
    if inner := rewriter.producer(value, "transpose"):
        earlier = permutation(attrs_of(inner)["axes"], len(axes))
        value, axes = inner.args[0], [earlier[axis] for axis in axes]
    if list(axes) == sorted(axes):
        return value
    if _moves_data(value.type.shape, axes):
        return rewriter.call("transpose", value, axes=tuple(axes))
    return reshaped(rewriter, value, [value.type.shape[axis] for axis in axes])


class _Sinker:
    def __init__(self) -> None:
        self._last: dict[ir.Atom, Any] = {}  # The channels-last form of values that have one.

    def rule(self, rewriter: Rewriter, call: ir.Call, type_: Any) -> ir.Atom | None:
        if _CONVOLUTION.fullmatch(call.op):
            return self._convolution(rewriter, call, type_.rank)
        if OPS[call.op].fusion is Fusion.POINTWISE:
            return self._pointwise(rewriter, call, type_)
        if call.op == "concatenate":
            return self._concatenate(rewriter, call, type_.rank)
        if not call.args or call.args[0] not in self._last:
            return None
        data, attrs = self._last[call.args[0]], attrs_of(call)
        rank = data.type.rank
        if call.op == "transpose":
            axes = [_to_first(rank)[axis] for axis in permutation(attrs["axes"], rank)]
            return _transposed(rewriter, data, axes)
        if call.op == "reshape" and not _moves_data(data.type.shape, _to_first(rank)):
            return reshaped(rewriter, data, type_.shape)
        if call.op in _REDUCTIONS:
            return self._reduction(rewriter, call, rank)
        if (changed := _moved_attributes(call.op, attrs, rank)) is None:
            return None
        result = rewriter.call(call.op, data, *call.args[1:], **{**call.attrs, **changed})
        if isinstance(type_, ir.TupleType):
            fields = [rewriter.field(result, i) for i in range(len(type_.fields))]
            return ir.Tuple(tuple(self._back(rewriter, field) for field in fields))
        return self._back(rewriter, result)

    def _back(self, rewriter: Rewriter, value: Any) -> ir.Atom:
        """A channels-last value in the source's layout."""
        restored = _transposed(rewriter, value, _to_first(value.type.rank))
        self._last[restored] = value
        return restored

    def _moved(self, rewriter: Rewriter, value: Any, rank: int) -> ir.Atom:
        """The channels-last form of a value that broadcasts to `rank` axes."""
        shape = (1,) * (rank - value.type.rank) + value.type.shape
        if value in self._last and value.type.rank == rank:
            return self._last[value]
        if all(extent == 1 for extent in shape):
            return value
        if isinstance(value, ir.Constant):
            data = value.data.reshape(shape).transpose(_to_last(rank))
            return ir.Constant(np.ascontiguousarray(data), value.name)
        if value.type.rank < rank:
            value = reshaped(rewriter, value, shape)
        return _transposed(rewriter, value, _to_last(rank))

    def _convolution(self, rewriter: Rewriter, call: ir.Call, rank: int) -> ir.Atom | None:
        (first, last), attrs, (data, weight) = _layouts(rank), attrs_of(call), call.args
        if attrs["data_layout"] != first or attrs["out_layout"] not in ("", first):
            return None
        changed = {"data_layout": last, "out_layout": ""}
        if data in self._last or rewriter.producer(data, "transpose") or rewriter.uses(data) > 1:
            data = self._moved(rewriter, data, rank)
        else:  # Its kernel makes a padded copy anyway, and can transpose on the way.
            changed = {"out_layout": last}
        return self._back(
            rewriter, rewriter.call(call.op, data, weight, **{**call.attrs, **changed})
        )

    def _pointwise(self, rewriter: Rewriter, call: ir.Call, type_: Any) -> ir.Atom | None:
        args: Sequence[Any] = call.args
        ready = [arg for arg in args if arg in self._last and arg.type.rank == type_.rank]
        # A small operand, such as a pooled gate, is no reason to transpose a large one.
        others = [arg for arg in args if arg not in ready and not isinstance(arg, ir.Constant)]
        spread = [sum(extent != 1 for extent in arg.type.shape) for arg in (*ready, *others)]
        if not ready or max(spread[: len(ready)]) < max(spread):
            return None
        moved = [self._moved(rewriter, arg, type_.rank) for arg in args]
        return self._back(rewriter, rewriter.call(call.op, *moved, **call.attrs))

    def _concatenate(self, rewriter: Rewriter, call: ir.Call, rank: int) -> ir.Atom | None:
        (pieces,) = call.args
        if not isinstance(pieces, ir.Tuple) or not any(f in self._last for f in pieces.fields):
            return None
        moved = ir.Tuple(tuple(self._moved(rewriter, field, rank) for field in pieces.fields))
        axis = _to_first(rank)[attrs_of(call)["axis"]]
        return self._back(rewriter, rewriter.call(call.op, moved, axis=axis))

    def _reduction(self, rewriter: Rewriter, call: ir.Call, rank: int) -> ir.Atom | None:
        attrs, places = attrs_of(call), _to_first(rank)
        reduced = reduced_axes(rank, attrs["axis"], attrs["exclude"])
        # An index into several axes depends on their order.
        if not reduced or (call.op.startswith("arg") and len(reduced) > 1):
            return None
        if any(arg not in self._last or arg.type.rank != rank for arg in call.args):  # type: ignore[union-attr]
            return None
        changed = {"axis": tuple(sorted(places[axis] for axis in reduced)), "exclude": False}
        args = [self._last[arg] for arg in call.args]
        result = rewriter.call(call.op, *args, **{**call.attrs, **changed})
        if attrs["keepdims"]:
            return self._back(rewriter, result)
        kept = [places[axis] for axis in range(rank) if axis not in reduced]
        return _transposed(rewriter, result, [sorted(kept).index(place) for place in kept])


def _moved_attributes(op: str, attrs: Attrs, rank: int) -> Attrs | None:
    """The attributes that change when an operator's first input and its result go channels-last."""
    places, (first, last) = _to_first(rank), _layouts(rank)
    if _HAS_LAYOUT.fullmatch(op):
        return {"layout": last} if attrs["layout"] == first else None
    if op in _HAS_AXIS or (op in _ALONG_CHANNELS and attrs["axis"] % rank == 1):
        return None if attrs["axis"] is None else {"axis": places[attrs["axis"]]}
    if op in ("nn.pad", "nn.mirror_pad"):
        return {"pad_width": tuple(attrs["pad_width"][axis] for axis in _to_last(rank))}
    if op == "strided_slice" and 0 < (count := len(attrs["begin"])) == len(attrs["end"]) <= rank:
        axes = range(count) if attrs["axes"] is None else attrs["axes"]
        strides = (*attrs["strides"], *[1] * rank)
        if all(stride == 1 for stride in strides[count:]):
            return {"axes": tuple(places[axis] for axis in axes), "strides": strides[:count]}
    if op == "fixed_point_multiply_per_axis" and len(attrs["axes"]) == 1:
        return {"axes": (places[attrs["axes"][0]],)}
    return None
