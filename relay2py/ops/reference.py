"""Writes docs/operators.md from the operator table: `python -m relay2py.ops.reference`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from relay2py.ops.attributes import REQUIRED
from relay2py.ops.table import OPS, Op

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"

_INTRODUCTION = """\
# Operators

relay2py supports {supported} Relay operators and refuses {refused}. Each means what it meant in
TVM 0.19, except as the next section says. `python -m relay2py.ops.reference` writes this page from
the operator table.

## Where TVM left the result open

| Case | Result |
|---|---|
| Integer overflow | Wraps, as does the least integer divided by -1. |
| Integer division or remainder by zero | A `RelayError` with the operator and its line. |
| Integer `power` | Exact, and wraps. A negative exponent gives 0 unless the base is 1 or -1. |
| A shift count that is negative or too large | 0, or -1 for a negative number shifted right. |
| NaN in `maximum`, `minimum`, `clip`, `nn.relu`, `max` and `min` | Passes through. |
| NaN in an ordering | Compares unequal, sorts as the greatest, and wins `argmax` and `argmin`. |
| `add`, `multiply`, `sum` and `prod` of bools | Logical or and logical and, as in NumPy. |
| Sums of `float16` and `bfloat16` | Reductions and scans accumulate in `float32`. |
| `mean` and `variance` of integers | Accumulate in 64 bits, and round towards zero. |
| `topk` with `k` longer than the axis | A `RelayError`. |
| The unused end of `unique`'s results | Zeros; for first positions, the length of the data. |
| `arange` of floats that are not constants | Ends before `stop`; TVM could run past it. |
| The mask of `nn.dropout` | Ones. |

At `-O2`, `exp`, `log`, `erf`, `tanh` and `sigmoid` of `float32` and narrower are vector
polynomials: `erf` is within 3e-7, the others within 4 units in the last place, and `sigmoid` gives
0 for results under 1e-38. Lower levels call the C library. `fast_exp`, `fast_erf` and `fast_tanh`
are the same as the plain operators.

## Supported

A default is what the text format assumes for an attribute that is left out. An attribute without
one is required.
"""


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return json.dumps(value) if isinstance(value, str) else repr(value)


def _code(items: list[str]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def _row(op: Op) -> str:
    attributes = [
        name if attribute.default is REQUIRED else f"{name}={_literal(attribute.default)}"
        for name, attribute in op.attributes.items()
    ]
    return f"| `{op.name}` | {_code([p.name for p in op.inputs])} | {_code(attributes)} |"


def _family(op: Op) -> str:
    prefix, dot, _ = op.name.partition(".")
    return f"`{prefix}.*`" if dot else "Tensor operators"


def page() -> str:
    ops = [op for _, op in sorted(OPS.items()) if not op.internal]
    supported, refused = [op for op in ops if not op.refusal], [op for op in ops if op.refusal]
    lines = [_INTRODUCTION.format(supported=len(supported), refused=len(refused))]
    for family in sorted({_family(op) for op in supported}):
        lines += [f"### {family}", "", "| Operator | Inputs | Attributes |", "|---|---|---|"]
        lines += [*[_row(op) for op in supported if _family(op) == family], ""]
    lines += ["## Refused", "", "| Operator | Reason |", "|---|---|"]
    lines += [f"| `{op.name}` | {op.refusal} |" for op in refused]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
