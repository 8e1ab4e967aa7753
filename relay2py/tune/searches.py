"""What to try next. A search yields a `Tuning`, and is sent what came of it."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeAlias

import tvm
from tvm.s_tir import meta_schedule as ms

from relay2py import ir
from relay2py.kernels.dataflow import Dataflow
from relay2py.kernels.site import Choices
from relay2py.kernels.traced import trace_text
from relay2py.ops import private
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.jit.records import Tuning
from relay2py.runtime.spec import Mode
from relay2py.runtime.threads import thread_count
from relay2py.tune.contest import Verdict

# It is sent None for a candidate that was wrong, or that could not be built or run.
Search: TypeAlias = Generator[Tuning, Verdict | None, None]

BATCH = 8  # Candidates between two updates of MetaSchedule's cost model.
MAX_TRACES = 256
POPULATION = 32  # A sixteenth of TVM's, whose one generation can outlast a whole budget.


def choices_of(kernel: ir.Function, mode: Mode, cpu: Cpu, picks: dict[str, str]) -> Choices:
    return Dataflow(kernel, mode, cpu, Choices(dict(picks))).choices


def departures(choices: Choices) -> dict[str, str]:
    """The picks that are not the default."""
    return {key: name for key, name in choices.taken.items() if name != choices.offered[key][0]}


def descend(kernel: ir.Function, mode: Mode, cpu: Cpu, start: Tuning) -> Search:
    """Coordinate descent: change one choice of the best so far, until no change helps.

    Schedules list their options best first, so every choice's second option comes before any third.
    """
    best = choices_of(kernel, mode, cpu, dict(start.picks))
    seen = {_tuning(best)}
    while True:
        moves = [
            (rank, key, name)
            for key, names in best.offered.items()
            for rank, name in enumerate(names)
            if name != best.taken[key]
        ]
        for _, key, name in sorted(moves, key=lambda move: move[0]):
            # Choices that were left to their defaults follow the change.
            changed = choices_of(kernel, mode, cpu, {**departures(best), key: name})
            if _tuning(changed) in seen:
                continue
            seen.add(_tuning(changed))
            verdict = yield _tuning(changed)
            if verdict and verdict.is_faster:
                best = changed
                break
        else:
            return


def _tuning(choices: Choices) -> Tuning:
    """Defaults too, so that a record still means what was measured when a default changes."""
    return Tuning(picks=tuple(sorted(choices.taken.items())))


def evolve(workload: Any, seed: int) -> Search:
    """MetaSchedule's evolutionary search, guided by its XGBoost cost model."""
    context, database = _context(workload, seed), ms.database.MemoryDatabase()
    model = ms.cost_model.XGBModel(num_warmup_samples=2 * BATCH, num_tuning_cores=1)
    entry = database.commit_workload(workload)
    context.pre_tuning(MAX_TRACES, BATCH, database=database, cost_model=model)
    best = 1.0  # Costs are relative to the first kernel, as times taken minutes apart drift.
    while candidates := context.generate_measure_candidates():
        results = []
        for candidate in candidates:
            verdict = yield Tuning(trace=trace_text(candidate.sch.trace))
            if verdict is None:
                results.append(ms.runner.RunnerResult(None, "rejected"))
                continue
            cost = best * verdict.ratio
            best = cost if verdict.is_faster else best
            results.append(ms.runner.RunnerResult([cost], None))
            record = ms.database.TuningRecord(candidate.sch.trace, entry, [cost], context.target)
            database.commit_tuning_record(record)
        context.notify_runner_results(candidates, results)
        model.update(context, candidates, results)


def _context(workload: Any, seed: int) -> Any:
    """A `TuneContext` with the plain CPU rules.

    Its Python constructor parses every tensor intrinsic that TVM has, for GPUs too, which takes
    longer than many budgets. These rules use none, so the object is made directly.
    """
    space = ms.space_generator.PostOrderApply(
        sch_rules=ms.ScheduleRule.create("llvm"),
        postprocs=ms.Postproc.create("llvm"),
        mutator_probs=ms.Mutator.create("llvm"),
    )
    strategy = ms.search_strategy.EvolutionarySearch(
        population_size=POPULATION, init_min_unmeasured=BATCH, genetic_num_iters=2
    )
    target = tvm.target.Target({"kind": "llvm", "num-cores": thread_count()})
    log = ms.logging.get_logging_func(ms.logging.get_logger(__name__))
    state = seed % (2**31 - 2) + 1
    return private.tune_context(workload, target, space, strategy, "main", 1, state, log)
