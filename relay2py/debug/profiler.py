"""Where a module's time goes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass
from time import perf_counter_ns
from typing import Any, NamedTuple

from relay2py import driver, ir
from relay2py.debug.flops import kernel_flops
from relay2py.emit.comments import comment
from relay2py.harness.case import Case, Inputs, Site, sites_of
from relay2py.harness.instrument import Instrument, KernelCall
from relay2py.harness.tables import table


class Event(NamedTuple):
    site: Site
    start: int  # Nanoseconds.
    duration: int
    flops: int


@dataclass(frozen=True)
class KernelTime:
    """One kernel in an average run."""

    kernel: str
    registered: str
    calls: float
    seconds: float
    share: float  # Of the time in all kernels.
    flops: float
    gflops: float  # Per second.
    values: list[str]
    lines: list[int]
    source: str


@dataclass(frozen=True)
class Profile:
    case: Case
    runs: int
    seconds: float  # An average run with no instrument.
    events: list[Event]

    @property
    def site_seconds(self) -> dict[int, float]:
        seconds: dict[int, float] = defaultdict(float)
        for event in self.events:
            seconds[event.site.index] += event.duration / 1e9 / self.runs
        return dict(seconds)

    @property
    def kernels(self) -> list[KernelTime]:
        """The slowest first."""
        groups = defaultdict(list)
        for event in self.events:
            groups[event.site.wrapper.name].append(event)
        total = sum(event.duration for event in self.events)
        rows = [self._row(events, total) for events in groups.values()]
        return sorted(rows, key=lambda row: -row.seconds)

    def _row(self, events: list[Event], total: int) -> KernelTime:
        duration, flops = sum(e.duration for e in events), sum(e.flops for e in events)
        origins = [o for site in dict.fromkeys(e.site for e in events) for o in site.origins]
        source, wrapper = self.case.module.source, events[0].site.wrapper
        return KernelTime(
            kernel=wrapper.name,
            registered=wrapper.registered,
            calls=len(events) / self.runs,
            seconds=duration / 1e9 / self.runs,
            share=duration / max(total, 1),
            flops=flops / self.runs,
            gflops=flops / max(duration, 1),
            values=[origin.label for origin in origins],
            lines=sorted({o.line for o in origins if o.line and o.source is source}),
            source=comment(origins),
        )

    @property
    def summary(self) -> str:
        inside, calls = sum(self.site_seconds.values()), len(self.events) / self.runs
        return (
            f"{self.seconds * 1e3:.3f} ms a run; timed one by one, its {calls:g} kernel calls "
            f"take {inside * 1e3:.3f} ms (means of {self.runs} runs)"
        )

    def __str__(self) -> str:
        rows = [
            [
                row.kernel,
                f"{row.calls:g}",
                f"{row.seconds * 1e3:.3f}",
                f"{row.share:.1%}",
                f"{row.gflops:.1f}" if row.flops else "",
                row.source,
            ]
            for row in self.kernels
        ]
        headings = ["kernel", ">calls", ">ms", ">share", ">GFLOP/s", "source"]
        return f"{self.summary}\n\n{table(headings, rows)}"

    def to_json(self) -> dict[str, Any]:
        kernels = [asdict(row) for row in self.kernels]
        return {"runs": self.runs, "seconds": self.seconds, "kernels": kernels}

    def to_chrome_trace(self) -> dict[str, Any]:
        """For Perfetto and chrome://tracing, which count in microseconds."""
        sources = {site: comment(site.origins) for site in {event.site for event in self.events}}
        events = [
            {
                "name": event.site.wrapper.name,
                "cat": "kernel",
                "ph": "X",
                "ts": (event.start - self.events[0].start) / 1e3,
                "dur": event.duration / 1e3,
                "pid": 0,
                "tid": 0,
                "args": {"source": sources[event.site], "flops": event.flops},
            }
            for event in self.events
        ]
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def profile(
    source: Any,
    inputs: Inputs,
    params: driver.Params = None,
    *,
    runs: int = 10,
    entry: str = "main",
    **options: Any,
) -> Profile:
    """What `relay2py profile` does."""
    return measure(Case.read(source, inputs, params, entry, **options), runs)


def measure(case: Case, runs: int) -> Profile:
    if runs < 1:
        raise ir.RelayError(f"a profile needs at least one run, not {runs}", code="argument")
    module, emitted = driver.build(case.checked)
    function, stopwatch = getattr(module, case.entry), _Stopwatch(sites_of(emitted))
    case.run(stopwatch, built=module)  # Compiles, packs weights, fills pools and counts FLOPs.
    stopwatch.events.clear()
    start = perf_counter_ns()
    for _ in range(runs):
        function(*case.args)
    seconds = (perf_counter_ns() - start) / 1e9 / runs
    with stopwatch.attach(module):
        for _ in range(runs):
            function(*case.args)
    return Profile(case, runs, seconds, stopwatch.events)


class _Stopwatch(Instrument):
    def __init__(self, sites: dict[tuple[str, int | None], Site]) -> None:
        self.events: list[Event] = []
        self._sites, self._start = sites, 0
        self._flops: dict[tuple[Any, ...], int] = {}  # By kernel and extents.

    def before(self, call: KernelCall) -> None:
        self._start = perf_counter_ns()

    def after(self, call: KernelCall, result: Any) -> None:
        duration = perf_counter_ns() - self._start
        site = self._sites[call.name, call.ordinal]
        key = (call.name, *call.args[len(site.call.args) :])
        if key not in self._flops:
            self._flops[key] = kernel_flops(site.call, call.args)
        self.events.append(Event(site, self._start, duration, self._flops[key]))
