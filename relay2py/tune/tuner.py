"""Tuning one kernel, a candidate at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from relay2py import ir
from relay2py.kernels import traced
from relay2py.kernels.compiler import read_kernel
from relay2py.kernels.dataflow import Dataflow
from relay2py.runtime import locks, registry
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.jit import cache, kernels, records
from relay2py.runtime.jit.records import UNTUNED, Tuning
from relay2py.tune import searches
from relay2py.tune.candidates import Candidate, Reference
from relay2py.tune.contest import HOLDER, Verdict, contest
from relay2py.tune.report import KernelReport
from relay2py.tune.timers import RunFailed, Timer
from relay2py.tune.workloads import Workload


@dataclass(frozen=True)
class Settings:
    cpu: Cpu
    timer: Timer
    deadline: float
    seed: int
    trials: int | None


class _Stop(Exception):
    """There is no more to be done for this kernel. The message says why."""


class Tuner:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.workload, self.settings, self.spec = workload, settings, workload.spec
        self.report = KernelReport(workload.name, self.spec.name, workload.share, workload.extents)
        self.path = records.path_of(self.spec, settings.cpu)

    def steps(self) -> Iterator[None]:
        """Yields after each candidate. What is kept is on disk by then."""
        try:
            yield from self._steps()
        except (_Stop, traced.Unsuitable) as reason:
            self.report.note = str(reason)
        except records.Unreadable as reason:
            self.report.note = f"{self.path} is left as it is: {reason}"

    def _steps(self) -> Iterator[None]:
        self.kernel, recorded = read_kernel(self.spec), records.read(self.path)
        search, is_ours = self._search(recorded)
        tuning = self._next(search, None)
        self.best = self._build(UNTUNED)
        self.reference = Reference(self.best, self.settings.seed, with_nans=not is_ours)
        if recorded != UNTUNED:
            self.best = self._build_if_able(recorded) or self.best
            self.report.note = "started from its record"
        while tuning is not None:
            verdict = self._try(tuning)
            if self.report.tried == self.settings.trials:
                return
            yield
            tuning = self._next(search, verdict)

    def _search(self, recorded: Tuning) -> tuple[searches.Search, bool]:
        """The search, and whether it is among our own schedules."""
        mode, cpu = self.spec.mode, self.settings.cpu
        flow = Dataflow(self.kernel, mode, cpu)
        if not flow.plans:
            return searches.evolve(traced.workload(self.kernel, mode), self.settings.seed), False
        if all(len(names) == 1 for names in flow.choices.offered.values()):
            raise _Stop("its schedule has no choices")
        return searches.descend(self.kernel, mode, cpu, recorded), True

    def _next(self, search: searches.Search, verdict: Verdict | None) -> Tuning | None:
        try:
            return search.send(verdict)
        except StopIteration:
            return None
        except (RuntimeError, ValueError) as error:  # TVM's, for a kernel that its rules refuse.
            raise _Stop(f"the search failed: {str(error).strip().splitlines()[0]}") from None

    def _build(self, tuning: Tuning) -> Candidate:
        return Candidate(self.workload, self.kernel, self.settings.cpu, tuning)

    def _build_if_able(self, tuning: Tuning) -> Candidate | None:
        try:
            return self._build(tuning)
        except Exception:  # TVM raises many kinds, and a search may well ask for too much.
            return None

    def _try(self, tuning: Tuning) -> Verdict | None:
        self.report.tried += 1
        if (candidate := self._build_if_able(tuning)) is None:
            self.report.failed += 1
            return None
        if not self.reference.agrees(candidate):
            self.report.wrong += 1
            return None
        try:
            with self.settings.timer([self.best, candidate]) as measure:
                verdict = contest(measure, self.settings.deadline)
        except RunFailed as error:
            self.report.failed += 1
            if error.position == HOLDER:
                ir.warn(f"the runner cannot time {self.workload.name}: {error}")
                raise _Stop(f"the runner failed: {error}") from None
            return None
        if verdict.is_faster:
            self._keep(candidate, verdict)
        return verdict

    def _keep(self, candidate: Candidate, verdict: Verdict) -> None:
        spec, cpu, tuning = self.spec, self.settings.cpu, candidate.tuning
        about = {
            "kernel": spec.name,
            "operators": self.workload.name,
            "cpu": str(cpu),
            "extents": list(self.workload.extents),
        }
        records.write(self.path, tuning, about)
        cache.write_code(kernels.key_of(spec, cpu, tuning), candidate.compiled)
        with locks.loading:  # A module must not get one's kernel and another's packers.
            registry.register(candidate.compiled)
        self.best = candidate
        self.report.speedup /= verdict.ratio
        self.report.kept, self.report.record = self._describe(tuning), self.path

    def _describe(self, tuning: Tuning) -> str:
        if tuning.trace:
            return "a MetaSchedule trace"
        mode, cpu = self.spec.mode, self.settings.cpu
        picks = searches.departures(searches.choices_of(self.kernel, mode, cpu, dict(tuning.picks)))
        listed = [f"{key.partition('.')[2]}={name}" for key, name in picks.items()]
        return ", ".join(listed) or "the defaults"
