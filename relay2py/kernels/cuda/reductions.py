"""Any reduction: a team of threads for each result, in the direction that memory runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from relay2py.kernels.cuda.code import Value
from relay2py.kernels.cuda.elements import BUSY_THREADS, Index, run_at, run_length
from relay2py.kernels.cuda.formulas import is_empty, size_of, typical
from relay2py.kernels.cuda.function import RUN, Function, Memory
from relay2py.kernels.cuda.graph import Graph, any_index
from relay2py.kernels.cuda.integers import Integer
from relay2py.kernels.cuda.routine import Launch
from relay2py.kernels.cuda.teams import UNROLLED_TERMS, WARP, Fold, Team, team_size

LONG_SHARE = 128  # With more steps than this for each thread, a second launch pays.

# Takes a run of results, each with its index, through the fused operators into memory.
Finish: TypeAlias = Callable[[Function, Sequence[tuple[Index, Sequence[Value]]]], None]


def runs_along_terms(probe: Function, fold: Fold) -> bool:
    """Whether consecutive terms are neighbours in memory, more than consecutive results are."""
    at, steps = any_index(probe, fold.shape), any_index(probe, fold.extents)
    fold.terms(probe, at, steps)

    def neighbours(index: Index) -> int:
        last = [i for i in index if i.terms][-1:]
        return sum(load.flat.stride(i) == 1 for load in probe.loads for i in last)

    # The taps of a small window are neighbours too, but the next window is the better one.
    long = typical([e for e, step in zip(fold.extents, steps) if step.terms][-1:]) >= WARP // 2
    return neighbours(at) == 0 < neighbours(steps) or (long and neighbours(steps) > neighbours(at))


def write_fold(graph: Graph, fold: Fold, finish: Finish) -> list[Launch]:
    if is_empty(fold.shape):
        return []
    function, results, length = graph.function(), typical(fold.shape), typical(fold.extents)
    adjoining = length > UNROLLED_TERMS // 2 and runs_along_terms(graph.function(), fold)
    terms = run_length(function, fold.extents) if adjoining and not fold.is_ordered else 1
    many = results * max(length // UNROLLED_TERMS, 1) >= BUSY_THREADS and results >= WARP * RUN
    run = run_length(function, fold.shape) if many and not adjoining else 1
    tasks, steps = results // run, length // terms
    alone = not adjoining and length <= UNROLLED_TERMS
    size = 1 if alone else team_size(tasks, steps, adjoining=adjoining)
    parts = 1
    if steps > size * LONG_SHARE and not fold.is_ordered:
        parts = max(min(2 * BUSY_THREADS // (tasks * size), steps // (size * WARP)), 1)

    team = Team(function, size_of(fold.shape) // run, size, adjoining=adjoining, parts=parts)
    places = run_at(function, team.task, run, fold.shape)
    totals = team.reduce(fold, places, terms)
    launches = [Launch("reduce", function, team.blocks)]
    with function.code.scope(f"if ({team.has_task} && {team.member} == 0)"):
        if parts == 1:
            finish(function, list(zip(places, totals)))
            return launches
        partial = Memory((parts, *fold.shape), fold.dtypes[0])
        store_part(partial, team.part)(function, list(zip(places, totals)))
    return launches + write_fold(graph, of_parts(fold, partial, parts), finish)


def store_part(partial: Memory, part: Integer) -> Finish:
    def finish(function: Function, results: Sequence[tuple[Index, Sequence[Value]]]) -> None:
        function.store(partial, [([part, *at], total) for at, (total,) in results])

    return finish


def of_parts(fold: Fold, partial: Memory, parts: int) -> Fold:
    """What remains of a fold once `partial` has the result of each part."""
    return replace(
        fold,
        extents=(parts,),
        terms=lambda function, at, part: [function.load(partial, [*part, *at])],
    )
