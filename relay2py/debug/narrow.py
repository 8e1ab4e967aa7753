"""From a departure to its cause: the fewest operators that show it, and the kernel or pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from relay2py import driver, ir
from relay2py.base.depth import deep_recursion
from relay2py.base.nested import flatten
from relay2py.debug.departure import Comparison, Departure, Invocation
from relay2py.debug.pieces import Piece, kernel_piece
from relay2py.debug.rounding import judge
from relay2py.debug.trace import Trace
from relay2py.emit import Settings, emit
from relay2py.harness.arrays import array_of
from relay2py.harness.case import Site
from relay2py.harness.instrument import Instrument
from relay2py.passes.fuse import fuse
from relay2py.passes.pipeline import OPTIMISATIONS
from relay2py.runtime.live import load_source
from relay2py.runtime.spec import Mode


@dataclass(frozen=True)
class Cause:
    site: Site | None  # The kernel at fault, or else the one that made the wrong value.
    in_kernel: bool  # The kernel does not compute what its own text says.
    pass_name: str  # Or else the first pass after which the piece is wrong.
    piece: Piece | None  # The smallest that fails on its own.


def narrow(
    departure: Departure, instruments: Sequence[Instrument], tolerance: float | None
) -> Cause:
    def fails(piece: Piece) -> bool:
        try:
            return Comparison(Trace(piece.case()), instruments, tolerance).departure is not None
        except ir.RelayError:  # A cut can leave an operator without the static shape it needs.
            return False

    candidates = [departure.piece] if departure.piece.steps else []
    site = departure.suspects[-1].site if departure.suspects else None
    culprit = next(_wrong_kernels(departure, tolerance), None)
    if culprit:
        site = culprit[0].site
        candidates.append(culprit[1])
    variants = [replace(p, is_called=called) for p in candidates for called in (False, True)]
    failing = next(filter(fails, variants), None)
    smallest = failing and _reduced(failing, fails)
    pass_name = _first_wrong_pass(smallest, tolerance) if smallest and not culprit else ""
    return Cause(site, culprit is not None, pass_name, smallest)


def _wrong_kernels(
    departure: Departure, tolerance: float | None
) -> Iterator[tuple[Invocation, Piece]]:
    """The suspects whose results were not what their operators give one by one."""
    for suspect in departure.suspects:
        piece = kernel_piece(suspect.site.call, suspect.args, departure.piece.trace.case)
        if _is_wrong(piece.trace, suspect.result, tolerance):
            yield suspect, piece


def _is_wrong(trace: Trace, result: object, tolerance: float | None) -> bool:
    return any(
        judge(Piece(trace, trace.slice(tensor)), tensor, array_of(found), tolerance).is_fault
        for tensor, found in zip(flatten(trace.result), flatten(result))
    )


def _reduced(piece: Piece, fails: Callable[[Piece], bool]) -> Piece:
    """Drop runs of steps, halving their length, for as long as the failure stays."""
    length = max(len(piece.steps) // 2, 1)
    while True:
        before, start = len(piece.steps), 0
        while start < len(piece.steps):
            steps = [*piece.steps[:start], *piece.steps[start + length :]]
            if steps and fails(smaller := replace(piece, steps=steps)):
                piece = smaller
            else:
                start += length
        if length == 1 and len(piece.steps) == before:
            break
        length = max(length // 2, 1)
    plain = replace(piece, is_called=False)
    return plain if piece.is_called and fails(plain) else piece


def _first_wrong_pass(piece: Piece, tolerance: float | None) -> str:
    """Stop after each pass in turn, and run what it leaves with plain kernels."""
    trace = Trace(case := piece.case())
    for name, _ in OPTIMISATIONS if case.level >= 2 else ():
        with deep_recursion():
            emitted = emit(fuse(driver.lower(case.checked, name), 0), Settings(Mode(0), "weights"))
        result = case.run(
            built=load_source(emitted.source, name, emitted.weights, emitted.functions)
        )
        if _is_wrong(trace, result, tolerance):
            return name
    return ""
