"""r2p.attention: `softmax(mask(scale * query @ key.T)) @ value`, for each of a batch of heads.

Query, key, value and result are each `(outer, sequence, inner, size)`, and head `n` of the batch is
at `[n // inner, :, n % inner, :]`. Each has its own `inner`, so that a view of any usual layout
will do: (batch, sequence, heads, size) as it is, and (batch * heads, sequence, size) with an
`inner` of 1. The result's is `heads`.

The masks broadcast against scores of shape `(*batch, queries, keys)`, and apply in order. A float
mask is added. A boolean one keeps the score where it is true, and elsewhere gives the next of
`fills`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from relay2py.ir import TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import Dims, Floats
from relay2py.ops.kit import Expr, Extent, Tensor, index
from relay2py.ops.nn import sums
from relay2py.ops.nn.softmax import softmax_compute
from relay2py.ops.table import Fusion, define_op, require


def attention_type(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    masks: TupleType,
    *,
    batch: Dims,
    heads: int = 1,
    scale: float = 1.0,
    fills: Floats = (),
) -> TensorType:
    count = math.prod(batch)
    for arg, operand in enumerate((query, key, value)):
        kit.require_dtype(operand, ["float32"], "float32", arg)
        require(operand.rank == 4, f"input {arg + 1} must have 4 dimensions", arg=arg)
        own = operand.shape[0] * operand.shape[2]
        require(kit.equal(own, count), f"{operand} does not hold {count} heads", arg=arg)
    require(kit.equal(query.shape[3], key.shape[3]), f"{query} and {key} differ in size", arg=1)
    require(kit.equal(key.shape[1], value.shape[1]), f"{key} and {value} differ in length", arg=2)
    require(heads > 0, f"heads must be positive, not {heads}")
    require(kit.equal(count % heads, 0), f"heads={heads} does not divide the batch {batch}")

    scores = (*batch, query.shape[1], key.shape[1])
    shape, dtypes = scores, []
    for mask in masks.fields:
        assert isinstance(mask, TensorType)
        kit.require_dtype(mask, ["float32", "bool"], "float32 or boolean masks", 3)
        require(2 <= mask.rank <= len(scores), f"{mask} is no mask for scores {scores}", arg=3)
        shape = kit.broadcast_shapes(shape, mask.shape)
        dtypes.append(mask.dtype)
    for made, wanted in zip((*shape[:-2], shape[-1]), (*batch, scores[-1])):
        require(kit.equal(made, wanted), f"the masks widen the scores {scores} to {shape}", arg=3)
    require(len(fills) == dtypes.count("bool"), "each boolean mask needs one of fills")
    return TensorType((count // heads, shape[-2], heads, value.shape[3]), "float32")


def within(position: Expr, extent: Extent) -> Expr:
    """An index along an axis that is either long enough, or 1 and broadcast."""
    return index(0) if kit.same(extent, 1) else kit.minimum(position, extent - 1)


def head_index(head: Expr, inner: Extent, position: Expr, element: Expr) -> tuple[Expr, ...]:
    return head // inner, position, head % inner, element


def mask_index(head: Expr, batch: Sequence[Extent], shape: Sequence[Extent]) -> list[Expr]:
    """Where a head's part of a mask is, given the mask's `shape` without its last two axes."""
    at = []
    for extent, own in zip(reversed(batch), reversed(shape)):
        at.append(within(head % extent, own))
        head = head // extent
    return at[::-1]


def masked(score: Expr, masks: Sequence[Expr], fills: Floats) -> Expr:
    remaining = iter(fills)
    for mask in masks:
        if kit.dtype_of(mask) == "bool":
            score = arith.select(mask, score, next(remaining))
        else:
            score = arith.add(score, mask)
    return score


def attention_compute(
    out: TensorType,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: tuple[Tensor, ...],
    *,
    batch: Sequence[Extent],
    heads: int,
    scale: float,
    fills: Floats,
    fast_math: bool,
) -> Tensor:
    _, keys, _, size = kit.shape_of(key)
    shape = (math.prod(batch), out.shape[1], keys)

    def load(operand: Tensor, head: Expr, position: Expr, element: Expr) -> Expr:
        _, length, inner, _ = kit.shape_of(operand)
        return operand(*head_index(head, inner, within(position, length), element))

    def product(head: Expr, i: Expr, j: Expr) -> Expr:
        return sums.total(
            [size], lambda k: arith.multiply(load(query, head, i, k), load(key, head, j, k))
        )

    products = kit.compute(shape, product, "products")

    def score(head: Expr, i: Expr, j: Expr) -> Expr:
        entries = []
        for mask in masks:
            *leading, rows, columns = kit.shape_of(mask)
            at = mask_index(head, batch, leading)
            entries.append(mask(*at, within(i, rows), within(j, columns)))
        return masked(arith.multiply(products(head, i, j), scale), entries, fills)

    scores = kit.compute(shape, score, "scores")
    weights = softmax_compute(TensorType(shape, "float32"), scores, axis=-1, fast_math=fast_math)

    def element(outer: Expr, i: Expr, inner: Expr, k: Expr) -> Expr:
        head = outer * heads + inner
        return sums.total(
            [keys], lambda j: arith.multiply(weights(head, i, j), load(value, head, j, k))
        )

    return kit.compute(out.shape, element, "attention")


def attention_cost(out: TensorType, query: TensorType, key: TensorType, *_: object) -> Extent:
    """The scores and the weighted sum."""
    return 2 * key.shape[1] * (query.size + out.size)


define_op(
    "r2p.attention", attention_type, attention_compute, fusion=Fusion.ANCHOR, cost=attention_cost
)
