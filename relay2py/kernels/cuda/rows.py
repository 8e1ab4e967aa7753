"""Softmax, norms and their like in one launch: a team for each row, its statistics in registers.

Any tensor qualifies that reads reductions of its own row, whichever operators wrote it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from relay2py.kernels.cuda.code import Value
from relay2py.kernels.cuda.elements import Index, run_at, run_length
from relay2py.kernels.cuda.formulas import is_empty, size_of, typical
from relay2py.kernels.cuda.graph import Graph, any_index, is_elementwise, same_index, sources_of
from relay2py.kernels.cuda.integers import ZERO
from relay2py.kernels.cuda.reductions import runs_along_terms
from relay2py.kernels.cuda.routine import Launch
from relay2py.kernels.cuda.teams import Fold, Team, team_size
from relay2py.kernels.inline import Stage
from relay2py.kernels.stages import MAX_INLINE_DEPTH, in_order, is_reduction
from relay2py.ops import kit
from relay2py.ops.kit import Extent
from relay2py.ops.layouts import replaced

FEW_ROWS, LONG_ROW = 32, 32768


@dataclass(frozen=True)
class Rows:
    result: Stage
    axes: list[int]  # Along which a row runs.
    statistics: list[Stage]  # Each after those that it reads.
    between: set[Stage]  # The elementwise tensors that depend on them.

    @property
    def extents(self) -> list[Extent]:
        return [self.result.type.shape[axis] for axis in self.axes]

    @property
    def shape(self) -> tuple[Extent, ...]:
        return self.statistics[0].type.shape


def _row_axes(stage: Stage, shape: Sequence[Extent]) -> list[int]:
    """The axes of `shape` that `stage` is a reduction over, keeping them; else none."""
    own = stage.type.shape
    if not is_reduction(stage.op) or stage.op.num_outputs > 1 or len(own) != len(shape):
        return []
    axes = [axis for axis in range(len(shape)) if not kit.same(own[axis], shape[axis])]
    kept = all(kit.same(own[axis], 1) for axis in axes)
    whole = kit.same(size_of(Fold.of(stage).extents), size_of([shape[axis] for axis in axes]))
    return axes if kept and whole else []


def find_rows(graph: Graph, result: Stage) -> Rows | None:
    shape = result.type.shape

    def onward(stage: Stage) -> list[Stage]:
        return sources_of(stage) if is_elementwise(stage) or _row_axes(stage, shape) else []

    reached = in_order([result], onward)
    found = {stage: axes for stage in reached if (axes := _row_axes(stage, shape))}
    if not found or is_empty(shape):
        return None
    axes = list(found.values())[-1]
    statistics = [stage for stage in found if found[stage] == axes]
    after = set(statistics)
    for stage in filter(is_elementwise, reached):
        if after.intersection(sources_of(stage)):
            after.add(stage)
    rows = Rows(result, axes, statistics, after.difference(statistics))
    if typical(rows.shape) < FEW_ROWS and typical(rows.extents) > LONG_ROW:
        return None  # A block for each would leave the GPU idle.
    return rows if len(after) <= MAX_INLINE_DEPTH and _stays_in_row(graph, rows) else None


def _stays_in_row(graph: Graph, rows: Rows) -> bool:
    probe = graph.function(rows.between)
    at = any_index(probe, rows.result.type.shape)
    row = replaced(at, rows.axes, [ZERO] * len(rows.axes))
    probe.compute(rows.result, at)
    for fold in map(Fold.of, rows.statistics):
        fold.terms(probe, row, any_index(probe, fold.extents))
    memories = [graph.memory[stage] for stage in rows.statistics]
    return all(same_index(load.at, row) for load in probe.loads if load.memory in memories)


def write_rows(graph: Graph, rows: Rows) -> list[Launch]:
    function = graph.function(rows.between)
    adjoining = runs_along_terms(graph.function(rows.between), Fold.of(rows.statistics[0]))
    run = run_length(function, rows.extents) if adjoining else 1
    size = team_size(typical(rows.shape), typical(rows.extents) // run, adjoining=adjoining)
    team = Team(function, size_of(rows.shape), size, adjoining=adjoining)
    (row,) = run_at(function, team.task, 1, rows.shape)
    known: dict[Stage, Value] = {}
    for stage in rows.statistics:
        with function.given(known):
            ((known[stage],),) = team.reduce(Fold.of(stage), [row], run)
    with function.given(known), function.code.scope(f"if ({team.has_task})"):
        for steps in team.share(rows.extents, run):
            places: list[Index] = [replaced(row, rows.axes, step) for step in steps]
            elements = [(at, function.compute(rows.result, at)) for at in places]
            function.store(graph.memory[rows.result], elements)
    return [Launch("rows", function, team.blocks)]
