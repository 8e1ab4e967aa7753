"""What a schedule sees of the operator call that it writes loops for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from relay2py.ir import TensorType
from relay2py.kernels.target import Cpu
from relay2py.ops.kit import Expr, Tensor

T = TypeVar("T")

# `finish(at, value)` stores the result's element `at`, after the pointwise operators that are
# fused behind it. Call it once for each element, on scalars; inside `loops.vector` it vectorises.
Finish: TypeAlias = Callable[[Sequence[Expr], Expr], None]


@dataclass
class Choices:
    """The decisions that schedules leave to tuning: what they offered, and what tuning picked."""

    picked: dict[str, int] = field(default_factory=dict)
    offered: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Site:
    op: str
    out: TensorType  # Here and below, a symbolic extent is a TIR expression.
    inputs: tuple[Any, ...]  # TE tensors, in tuples as the call has them.
    attrs: dict[str, Any]
    constant: tuple[bool, ...]  # Whether each input is a weight, so that packing it costs nothing.
    cpu: Cpu
    level: int
    choices: Choices
    position: int

    def choose(self, name: str, options: Sequence[T]) -> T:
        """The first option, unless tuning found another to be faster."""
        key = f"{self.position}.{name}"
        self.choices.offered[key] = [str(option) for option in options]
        picked = self.choices.picked.get(key, 0)
        return options[picked if picked < len(options) else 0]


@dataclass(frozen=True)
class Plan:
    """`write(loops, finish, *buffers)` adds the loops, given a buffer for each of `reads`.

    A read is an input, or any TE tensor computed from inputs, such as packed weights. One that is
    computed from a constant input alone is made once, at load; the others in each call.
    """

    reads: Sequence[Tensor]
    write: Callable[..., None]


Schedule: TypeAlias = Callable[[Site], Plan | None]
SCHEDULES: dict[str, list[Schedule]] = {}


def schedule(*ops: str) -> Callable[[Schedule], Schedule]:
    """Offer a schedule for operators with one result. If all return None, the compute is used."""

    def register(function: Schedule) -> Schedule:
        for op in ops:
            SCHEDULES.setdefault(op, []).append(function)
        return function

    return register
