"""Winograd's transforms along one axis: `output(weight(taps) * input(values))` correlates them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tvm import tirx

from relay2py.ops import kit
from relay2py.ops.kit import Expr

TAPS = 3

Let: TypeAlias = Callable[[Expr], Expr]  # Names a value that is used twice.


@dataclass(frozen=True)
class Transform:
    outputs: int
    input: Callable[[Let, Sequence[Expr]], list[Expr]]
    output: Callable[[Let, Sequence[Expr]], list[Expr]]
    weights: Sequence[Sequence[float]]  # For each point, the share of each tap.

    @property
    def inputs(self) -> int:
        return self.outputs + TAPS - 1

    @property
    def points(self) -> int:
        """Of a patch, which has two axes."""
        return self.inputs**2

    def weight(self, point: Expr, taps: Sequence[Expr]) -> Expr:
        total = None
        for tap, shares in zip(taps, zip(*self.weights)):
            share = _number(shares[0])
            for position, other in enumerate(shares[1:], 1):
                share = tirx.Select(kit.equal(point, position), _number(other), share)
            total = share * tap if total is None else share * tap + total
        return total


def _number(value: float) -> Expr:
    return kit.const(value, "float32")


def _add_scaled(base: Expr, factor: float, value: Expr) -> Expr:
    """`base + factor * value`, in the form that becomes one instruction."""
    return tirx.Add(tirx.Mul(value, _number(factor)), base)


def _input_2(let: Let, d: Sequence[Expr]) -> list[Expr]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]


def _output_2(let: Let, m: Sequence[Expr]) -> list[Expr]:
    return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]


F2 = Transform(2, _input_2, _output_2, [(1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)])

# The polynomials are evaluated at 0, ±√½, ±√2 and infinity. The usual 0, ±1 and ±2 round worse.
_NEAR, _FAR = math.sqrt(0.5), math.sqrt(2)


def _input_4(let: Let, d: Sequence[Expr]) -> list[Expr]:
    found = [_add_scaled(d[0] + d[4], -2.5, d[2])]
    for point, other in ((_NEAR, 2), (_FAR, 0.5)):
        even, odd = let(_add_scaled(d[4], -other, d[2])), let(_add_scaled(d[3], -other, d[1]))
        found += [_add_scaled(even, point, odd), _add_scaled(even, -point, odd)]
    return [*found, _add_scaled(d[1] + d[5], -2.5, d[3])]


def _output_4(let: Let, m: Sequence[Expr]) -> list[Expr]:
    near_sum, far_sum = let(m[1] + m[2]), let(m[3] + m[4])
    near_gap, far_gap = let(m[1] - m[2]), let(m[3] - m[4])
    return [
        m[0] + near_sum + far_sum,
        _add_scaled(near_gap * _number(_NEAR), _FAR, far_gap),
        _add_scaled(near_sum * _number(0.5), 2, far_sum),
        _add_scaled(_add_scaled(m[5], _NEAR**3, near_gap), _FAR**3, far_gap),
    ]


def _evaluation(point: float, other: float) -> tuple[float, ...]:
    """A point's powers, over the product of its distances from the other finite points."""
    return tuple(point**power / (2 * point**2 * (point**2 - other**2)) for power in range(TAPS))


_POINTS = [(_NEAR, _FAR), (-_NEAR, _FAR), (_FAR, _NEAR), (-_FAR, _NEAR)]
F4 = Transform(4, _input_4, _output_4, [(1, 0, 0), *[_evaluation(*p) for p in _POINTS], (0, 0, 1)])
