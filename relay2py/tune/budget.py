"""Sharing a time budget among a model's kernels."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from relay2py import driver, ir
from relay2py.base.extras import missing_extra
from relay2py.harness.case import Case, Inputs
from relay2py.runtime.jit import records, targets
from relay2py.tune.report import Report
from relay2py.tune.workloads import case_for, find_workloads

MIN_SHARE = 0.002  # A kernel with less of the model's time is left alone.
ASSUMED_STEP_SECONDS = 0.5  # For ranking a kernel that has had no turn yet.
_EXTRA = ("cloudpickle", "psutil", "xgboost")


def tune(
    source: Any,
    params: driver.Params = None,
    *,
    seconds: float = 60,
    runner: Any = None,
    inputs: Inputs | None = None,
    entry: str = "main",
    trials: int | None = None,
    **options: Any,
) -> Report:
    """Search for faster kernels for `seconds`, and record those that later conversions should use.

    `runner` is a MetaSchedule runner; by default kernels are timed in this process. Inputs that are
    not given are random. `trials` bounds the candidates for each kernel. `options` are those of
    `relay2py.compile`.
    """
    require_extra()
    checked = driver.read(source, params, driver.Options(**options))
    case = case_for(checked, {} if inputs is None else inputs, entry)
    return tune_case(case, seconds, runner, trials)


def require_extra() -> None:
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        message = f"tuning needs {', '.join(missing)}, from relay2py's tune extra"
        raise missing_extra("tune", message)


def tune_case(case: Case, seconds: float, runner: Any = None, trials: int | None = None) -> Report:
    start = monotonic()
    # These import MetaSchedule, which needs the extra.
    from relay2py.tune.timers import OutOfTime, local_timer, runner_timer
    from relay2py.tune.tuner import Settings, Tuner

    _check_arguments(case, seconds, runner, trials)
    case.checked.options.mode.require_cpu("tune")
    records.prepare()
    deadline, options = start + seconds, case.checked.options
    timer = local_timer if runner is None else runner_timer(runner, deadline)
    cpu = targets.resolve(options.mode.target)
    settings = Settings(cpu, timer, deadline, options.seed, trials)
    tuners = [Tuner(workload, settings) for workload in find_workloads(case, deadline)]
    turns = []
    for tuner in tuners:
        if tuner.report.share < MIN_SHARE:
            tuner.report.note = "too small a share"
        else:
            turns.append(Turns(tuner.steps(), tuner.report.share))
    with suppress(OutOfTime):
        spend(turns, deadline)
    return Report(monotonic() - start, [tuner.report for tuner in tuners])


def _check_arguments(case: Case, seconds: float, runner: Any, trials: int | None) -> None:
    problem, hint = "", ""
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        problem = f"seconds must be a positive number, not {seconds!r}"
    elif trials is not None and (not isinstance(trials, int) or trials < 1):
        problem = f"trials must be a positive integer, not {trials!r}"
    elif runner is not None and (isinstance(runner, type) or not hasattr(runner, "run")):
        problem = f"runner must be a MetaSchedule runner, not {runner!r}"
        hint = "pass an RPCRunner, or an instance of a PyRunner subclass under derived_object"
    elif case.level == 0:
        problem, hint = (
            "kernels at -O0 are the plain reference, and are not tuned",
            "use -O1 or -O2",
        )
    if problem:
        raise ir.RelayError(problem, code="argument", hint=hint)


@dataclass(eq=False)
class Turns:
    """A kernel's claim on the budget."""

    steps: Iterator[None]
    share: float
    spent: float = 0.0
    taken: int = 0

    @property
    def step_seconds(self) -> float:
        return self.spent / self.taken if self.taken else ASSUMED_STEP_SECONDS


def spend(claims: Sequence[Turns], deadline: float) -> None:
    """Give each kernel time in proportion to its share. What one does not need goes to the rest."""
    waiting = list(claims)
    while waiting:
        turns = min(waiting, key=lambda each: (each.spent + each.step_seconds) / each.share)
        start = monotonic()
        # A compilation cannot be interrupted, so a step that is likely to overrun is not begun.
        if start + turns.step_seconds > deadline:
            waiting.remove(turns)
            continue
        try:
            next(turns.steps)
        except StopIteration:
            waiting.remove(turns)
        turns.spent += monotonic() - start
        turns.taken += 1
