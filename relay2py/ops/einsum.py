"""Einstein summation, with NumPy's notation. A contraction of two tensors is a matrix product."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from relay2py.ir import FLOATS, Dim, TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.reshape import reshaped
from relay2py.ops.table import Builder, Fusion, Operand, define_op, require

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Equation(NamedTuple):
    """A label for each axis. Those under an ellipsis are numbers, counted from its end."""

    inputs: list[list[str]]
    output: list[str]

    @property
    def summed(self) -> list[str]:
        every = dict.fromkeys(label for labels in self.inputs for label in labels)
        return [label for label in every if label not in self.output]


def _split(term: str) -> tuple[str, bool, str]:
    match = _TERM.fullmatch(term)
    require(match is not None, f'"{term}" must be letters, with at most one "..."')
    assert match
    return match[1], bool(match[2]), match[3]


def _unnamed(count: int) -> list[str]:
    return [str(place) for place in range(-count, 0)]


def parse_equation(equation: str, ranks: Sequence[int]) -> Equation:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(ranks), f"the equation has {len(terms)} inputs, not {len(ranks)}")
    inputs, widest = [], 0
    for term, rank in zip(terms, ranks):
        head, is_open, tail = _split(term)
        extra = rank - len(head + tail)
        require(extra >= 0 if is_open else extra == 0, f'"{term}" does not fit {rank} dimensions')
        inputs.append([*head, *_unnamed(extra), *tail])
        widest = max(widest, extra)
    uses = Counter(filter(str.isalpha, left))
    implied = "..." + "".join(sorted(label for label, count in uses.items() if count == 1))
    head, is_open, tail = _split(right if arrow else implied)
    named = head + tail
    valid = len(set(named)) == len(named) and set(named) <= set(uses)
    require(valid, f'the output "{right}" must have labels of the inputs, each at most once')
    return Equation(inputs, [*head, *_unnamed(widest * is_open), *tail])


def _sizes(equation: Equation, shapes: Sequence[Sequence[Extent]]) -> dict[str, list[Extent]]:
    """The extents that each label stands for, which must broadcast."""
    sizes: dict[str, list[Extent]] = {}
    for labels, shape in zip(equation.inputs, shapes):
        for label, extent in zip(labels, shape):
            sizes.setdefault(label, []).append(extent)
    return sizes


def _einsum_type(data: TupleType, *, equation: str) -> TensorType:
    inputs: Any = data.fields
    parsed = parse_equation(equation, [tensor.rank for tensor in inputs])
    require(len({t.dtype for t in inputs}) == 1, f"the inputs {data} must have one dtype", arg=0)
    sizes = {
        label: kit.broadcast_shapes(*[(extent,) for extent in extents])[0]
        for label, extents in _sizes(parsed, [tensor.shape for tensor in inputs]).items()
    }
    return TensorType(tuple(sizes[label] for label in parsed.output), inputs[0].dtype)


def _broadcast(a: Extent, b: Extent) -> Extent:
    return a if kit.same(a, b) else kit.select(kit.equal(a, 1), b, a)


def _einsum(out: TensorType, data: Sequence[Tensor], *, equation: str) -> Tensor:
    parsed = parse_equation(equation, [tensor.ndim for tensor in data])
    extents = _sizes(parsed, [kit.shape_of(tensor) for tensor in data])
    sizes = {label: functools.reduce(_broadcast, every) for label, every in extents.items()}
    wide = arith.widened(out.dtype)

    def body(*at: Expr) -> Expr:
        steps = {label: kit.reduce_axis(sizes[label]) for label in parsed.summed}
        places = dict(zip(parsed.output, at)) | {label: k.var for label, k in steps.items()}
        factors = [
            kit.load_broadcast(tensor, [places[a] for a in labels], [sizes[a] for a in labels])
            for tensor, labels in zip(data, parsed.inputs)
        ]
        product = functools.reduce(arith.multiply, [arith.cast(f, wide) for f in factors])
        return arith.sum_over(product, list(steps.values()))

    total = kit.compute(out.shape, body, "einsum")
    if wide == out.dtype:
        return total
    return kit.compute(out.shape, lambda *at: arith.cast(total(*at), out.dtype))


def _permuted(builder: Builder, data: Operand, labels: list[str], wanted: list[str]) -> Operand:
    if labels == wanted:
        return data
    return builder.call("transpose", data, axes=tuple(map(labels.index, wanted)))


def _as_matrix_product(builder: Builder, data: Operand, *, equation: str) -> Operand | None:
    """None unless two inputs share every summed label, with no diagonal and no broadcast."""
    types = data.type.fields
    if len(types) != 2 or types[0].dtype not in FLOATS:
        return None
    parsed = parse_equation(equation, [tensor.rank for tensor in types])
    (left, right), summed = parsed.inputs, parsed.summed
    extents = _sizes(parsed, [tensor.shape for tensor in types])
    plain = all(len(set(labels)) == len(labels) for labels in parsed.inputs)
    plain &= all(len(set(every)) == 1 for every in extents.values())
    if not plain or not summed or any(len(extents[label]) == 1 for label in summed):
        return None
    batch = [label for label in parsed.output if label in left and label in right]
    rows, columns = ([a for a in own if a not in batch + summed] for own in parsed.inputs)

    def size(labels: list[str]) -> Dim:
        return math.prod(extents[label][0] for label in labels)

    def matrices(position: int, kept: list[str]) -> Any:
        operand, own = builder.field(data, position), parsed.inputs[position]
        ordered = _permuted(builder, operand, own, batch + kept + summed)
        return reshaped(builder, ordered, [size(batch), size(kept), size(summed)])

    operands = matrices(0, rows), matrices(1, columns)
    product = builder.call("nn.batch_matmul", *operands, transpose_b=True)
    labels = batch + rows + columns
    result = reshaped(builder, product, [size([label]) for label in labels])
    return _permuted(builder, result, labels, parsed.output)


define_op("einsum", _einsum_type, _einsum, fusion=Fusion.ANCHOR, expand=_as_matrix_product)
