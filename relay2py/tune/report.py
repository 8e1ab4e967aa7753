"""What tuning tried and kept."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from relay2py.harness.tables import table


@dataclass
class KernelReport:
    kernel: str
    registered: str
    share: float  # Of the time in all kernels, before tuning.
    extents: tuple[int, ...] = ()  # The values of its symbols at which it was measured.
    tried: int = 0
    wrong: int = 0  # Candidates whose results differed from the untuned kernel's.
    failed: int = 0  # Candidates that could not be built or run.
    speedup: float = 1.0
    kept: str = ""
    record: Path | None = None
    note: str = ""

    @property
    def outcome(self) -> str:
        parts = [
            self.kept,
            f"{self.wrong} wrong" if self.wrong else "",
            f"{self.failed} failed" if self.failed else "",
            self.note,
        ]
        return "; ".join(filter(None, parts)) or ("none faster" if self.tried else "no time left")


@dataclass
class Report:
    seconds: float  # That tuning took.
    kernels: list[KernelReport] = field(default_factory=list)  # The slowest first.

    @property
    def kept(self) -> list[KernelReport]:
        return [row for row in self.kernels if row.kept]

    @property
    def saved(self) -> float:
        """The share of the time in kernels that is saved, if each gains as it did alone."""
        return sum(row.share * (1 - 1 / row.speedup) for row in self.kernels)

    def __str__(self) -> str:
        rows = [
            [
                row.kernel + (str(list(row.extents)) if row.extents else ""),
                f"{row.share:.1%}",
                str(row.tried),
                f"{row.speedup:.2f}" if row.kept else "",
                row.outcome,
            ]
            for row in self.kernels
        ]
        headings = ["kernel", ">share", ">tried", ">speed-up", "outcome"]
        summary = (
            f"tried {sum(row.tried for row in self.kernels)} candidates in {self.seconds:.1f} s; "
            f"{len(self.kept)} of {len(self.kernels)} kernels got faster"
        )
        if self.kept:
            summary += f", which should save {self.saved:.1%} of the time in kernels"
        return f"{table(headings, rows)}\n\n{summary}"
