"""What the debugger can find, in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.base.errors import diagnostic
from relay2py.base.nested import flatten
from relay2py.debug.departure import Departure
from relay2py.debug.errors import first_index, is_float
from relay2py.debug.expect import Expectation, Row
from relay2py.debug.narrow import Cause
from relay2py.debug.pieces import Piece
from relay2py.debug.rounding import Judgement
from relay2py.debug.trace import Step, Trace
from relay2py.emit.comments import file_name
from relay2py.harness.arrays import array_of
from relay2py.harness.case import Case, Site
from relay2py.harness.labels import describe
from relay2py.ops import OPS, Fusion


@dataclass(frozen=True)
class Finding:
    kind: str  # "non-finite", "departure" or "expectation".
    origin: ir.Origin  # The operator to blame: its `label`, `op` and `line`.
    summary: str
    details: list[str]
    repro: Case  # The smallest program found that fails in the same way.
    expected: dict[str, np.ndarray] = field(default_factory=dict)  # What the repro should give.
    kernel: str = ""  # The wrapper's name.

    def __str__(self) -> str:
        quoted = diagnostic("", "", self.origin, "", "").split("\n")[1:]
        return "\n".join([self.summary, *quoted, *[f"  {line}" for line in self.details]])


def _place(origin: ir.Origin) -> str:
    where = f" at {file_name(origin.source)}:{origin.line}" if origin.line else ""
    return describe(origin) + where


def _when(trace: Trace, step: Step) -> list[str]:
    count = len(trace.values.get(step.origin.label, ()))
    key = f"{step.origin.label}#{step.time}"
    return [f"on evaluation {step.time + 1} of {count}, which is {key}"] if count > 1 else []


def non_finite(trace: Trace) -> Finding | None:
    """The first step that makes a NaN or inf from finite operands, or a NaN from infinite ones."""
    for step in trace.steps:
        for result in filter(is_float, map(array_of, flatten(step.result))):
            if np.isfinite(result).all():
                continue
            operands = [array_of(tensor) for _, tensor in step.named_operands()]
            attrs = getattr(step.call, "attrs", {})
            operands += [np.array(v) for v in attrs.values() if isinstance(v, float)]
            floats = list(filter(is_float, operands))
            if all(np.isfinite(operand).all() for operand in floats):
                return _non_finite(trace, step, result, ~np.isfinite(result), "finite operands")
            if np.isnan(result).any() and not any(np.isnan(operand).any() for operand in floats):
                return _non_finite(trace, step, result, np.isnan(result), "an infinite operand")
    return None


def _non_finite(trace: Trace, step: Step, result: np.ndarray, bad: Any, cause: str) -> Finding:
    at = first_index(np.asarray(bad))
    value = "NaN" if np.isnan(result[at]) else str(result[at])
    details = _when(trace, step)
    details.append(f"first bad index {list(at)}: {value}; {bad.sum()} of {bad.size} are bad")
    for atom, tensor in step.named_operands():
        array, maker = array_of(tensor), trace.maker(tensor)
        name = f"%{own}" if (own := getattr(atom, "name", "")) else "a constant"
        line = f"operand {maker.origin.label if maker else name}: {array.dtype}{list(array.shape)}"
        if array.size:
            line += f", from {array.min()!s} to {array.max()!s}"
        if step.op and OPS[step.op].fusion is Fusion.POINTWISE:
            line += f", and {np.broadcast_to(array, result.shape)[at]!s} at that index"
        details.append(line)
    summary = f"{_place(step.origin)} makes {value} from {cause}"
    repro = Piece(trace, [step]).case() if step.op else trace.case
    return Finding("non-finite", step.origin, summary, details, repro)


def against_float64(judgement: Judgement, level: int) -> str:
    if judgement.optimised_error is None:
        return f"error against -O0: {judgement.difference.error:.2g}"
    optimised, reference = judgement.optimised_error, judgement.reference_error
    return f"error against float64: {optimised:.2g} at -O{level}, {reference:.2g} at -O0"


def _operators(steps: Sequence[Step], site: Site | None) -> list[ir.Origin]:
    """The source's operators behind some steps, which may be a kernel's and so rewritten."""
    found = []
    for step in steps:
        if step.origin.partial and site:  # Such as a convolution that has taken in its norm.
            found += [o for o in site.origins if o.op == step.op][:1] or [step.origin]
        else:
            found += [*step.origin.absorbed, step.origin]
    by_label = {origin.label: origin for origin in found}
    return [o for o in by_label.values() if o.op != "field"] or list(by_label.values())


def departed(departure: Departure, cause: Cause) -> Finding:
    trace = departure.piece.trace
    steps = (cause.piece or departure.piece).steps
    operators = _operators(steps, cause.site)
    origin = operators[-1] if steps else ir.Origin(label=departure.key)
    kernel, level = cause.site.wrapper.name if cause.site else "", trace.case.level
    summary = f"{_place(origin)} departs from -O0 at -O{level}"
    details = [
        f"{departure.key}: {departure.judgement.difference}",
        f"{against_float64(departure.judgement, level)}: a fault, not rounding",
    ]
    if cause.site:
        summary += f", in kernel {kernel}"
        members = ", ".join(map(describe, cause.site.origins))
        details.append(f"kernel {kernel} ({cause.site.wrapper.registered}) holds {members}")
    if cause.in_kernel:
        details.append("the kernel does not compute what its own operators do")
    elif cause.pass_name:
        summary += f", after the pass `{cause.pass_name}`"
        details.append(f"the program is wrong after that pass: inspect --stage {cause.pass_name}")
    listed = ", ".join(map(describe, operators))
    if cause.piece is None:
        details.append("it fails only within the whole program")
    elif len(steps) == 1 or len(operators) == 1:
        details.append(f"{listed} fails on its own")
    else:
        summary += f", with {', '.join(map(describe, operators[:-1][-3:]))}"
        details.append(f"it takes {listed} together: without any one of them, all is well")
    repro = cause.piece.case() if cause.piece else trace.case
    return Finding("departure", origin, summary, details, repro, kernel=kernel)


def row_origin(expectation: Expectation, row: Row) -> ir.Origin:
    """The operator that made a row's value. A field or a region's output is no operator."""
    maker = expectation.trace.maker(row.tensor)
    return maker.origin if maker else row.origin


def unexpected(expectation: Expectation, case: Case) -> Finding | None:
    rows, trace = expectation.rows, expectation.trace
    position = next((i for i, row in enumerate(rows) if row.difference), None)
    if position is None:
        return None
    row = rows[position]
    origin = row_origin(expectation, row)
    named = "" if row.key == origin.label else f"{row.key}, made by "
    summary = f"the expected tensors first depart at {named}{_place(origin)}"
    details = [f"in the expected {row.key}, {row.difference}"]
    steps = trace.slice(row.tensor, {id(earlier.tensor) for earlier in rows[:position]})
    if len(steps) > 1:
        first = describe(steps[0].origin)
        details.append(
            f"{len(steps)} operators, from {first} on, lie behind it with no tensor given"
        )
    if not steps:
        given = {earlier.key: earlier.theirs for earlier in rows[: position + 1]}
        return Finding("expectation", origin, summary, details, case, given)
    piece = replace(Piece(trace, steps), wanted=[row.tensor])
    key = f"out{[id(output) for output in piece.outputs].index(id(row.tensor))}"
    return Finding("expectation", origin, summary, details, piece.case(), {key: row.theirs})
