"""Attention as a launch of include/attention.cuh, which never stores the scores."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import te, tirx

from relay2py.kernels.cuda.code import Scalar, Value
from relay2py.kernels.cuda.formulas import is_empty, size_of
from relay2py.kernels.cuda.graph import Graph, sources_of
from relay2py.kernels.cuda.integers import ZERO, Integer
from relay2py.kernels.cuda.products import Operand
from relay2py.kernels.cuda.reductions import Finish
from relay2py.kernels.cuda.routine import Launch, block_index, blocks_for
from relay2py.kernels.inline import Stage
from relay2py.kernels.stages import in_order
from relay2py.ops.kit import Expr

QUERIES = 32  # That a block takes.
HEAD_SIZES = (32, 64, 128)  # A head is padded to one of these. A larger one takes three launches.


@dataclass(frozen=True)
class Attention:
    """The tensors of `r2p.attention`'s compute, which has these names for them."""

    attention: Stage  # (outer, query, inner, element): the sum of weight * value.
    scores: Stage  # (head, query, key): scaled and masked.
    products: Stage  # (head, query, key): the sum of query * key.

    @property
    def sizes(self) -> tuple[Expr, Expr]:
        return self.products.op.reduce_axis[0].dom.extent, self.attention.op.axis[3].dom.extent


def find_attention(stage: Stage) -> Attention | None:
    if stage.op.name != "attention" or not isinstance(stage.op, te.ComputeOp):
        return None
    inner = {s.op.name: s for s in in_order([stage], sources_of)}
    found = Attention(stage, inner["scores"], inner["products"])
    fits = all(isinstance(n, tirx.IntImm) and 0 < int(n) <= HEAD_SIZES[-1] for n in found.sizes)
    return found if fits and not is_empty(found.scores.type.shape) else None


def write_attention(graph: Graph, found: Attention, finish: Finish, precision: str) -> list[Launch]:
    function = graph.function([found.scores])
    code, (size, value_size) = function.code, map(int, found.sizes)
    outers, queries, inners, _ = found.attention.type.shape
    keys = found.scores.type.shape[2]
    grid = [outers, inners, blocks_for(queries, QUERIES)]
    outer, inner, tile = code.unravel(block_index(function, size_of(grid)), function.extents(grid))
    head = code.ravel([outer, inner], function.extents(grid[:2]))

    def factor(stage: Stage, which: str, *at: Integer) -> Value:
        op = stage.op
        names = function.bind([*op.axis, *op.reduce_axis], at)
        return function.value(getattr(op.body[0].source[0], which), names)

    operands = [
        Operand(lambda i, k: factor(found.products, "a", head, i, ZERO, k), (queries, size), True),
        Operand(lambda j, k: factor(found.products, "b", head, ZERO, j, k), (keys, size), True),
        Operand(
            lambda k, j: factor(found.attention, "b", outer, ZERO, inner, k, j),
            (value_size, keys),
            deep=False,
        ),
    ]
    arguments = [operand.declare(function, "float32") for operand in operands]

    (first, i), (second, j) = map(code.parameter, function.extents([queries, keys]), "ij")
    head_of_score = f"auto score = [&]({first}, {second}, float product)"
    product = Scalar("product", "float32")
    with code.scope(head_of_score, ";"), function.given({found.products: product}):
        code.line(f"return {function.compute(found.scores, [head, i, j])};")
    (first, i), (second, k) = map(code.parameter, function.extents([queries, value_size]), "ik")
    with code.scope(f"auto store = [&]({first}, {second}, float sum)", ";"):
        finish(function, [([outer, i, inner, k], [Scalar("sum", "float32")])])

    padded = [next(n for n in HEAD_SIZES if n >= own) for own in (size, value_size)]
    kind = "BFloat" if precision == "bfloat16" else "float"
    code.line(
        f"attention<{kind}, {QUERIES}, {padded[0]}, {padded[1]}>("
        f"{', '.join(arguments)}, score, store, {tile * QUERIES});"
    )
    return [Launch("attention", function, size_of(grid))]
