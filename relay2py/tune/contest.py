"""Deciding whether a challenger is measurably faster than the best kernel so far."""

from __future__ import annotations

from statistics import median
from time import monotonic
from typing import NamedTuple

from relay2py.tune.timers import Measure, OutOfTime

HOLDER, CHALLENGER = 0, 1
MARGIN = 0.03
# The rounds of each stage: a quick look, the measurement, and its confirmation. Two equal kernels
# pass a stage of 9 rounds about once in 50 times, however noisy the machine, even with no margin.
STAGES = (3, 9, 9)
ROUNDS_THAT_MAY_BE_LOST = 1


class Verdict(NamedTuple):
    is_faster: bool
    ratio: float  # Of the challenger's time to the holder's, in the last stage that was run.


def contest(measure: Measure, deadline: float) -> Verdict:
    for rounds in STAGES:
        if monotonic() > deadline:
            raise OutOfTime
        ratios = _ratios(measure, rounds)
        lost = sum(ratio >= 1 for ratio in ratios)
        if median(ratios) > 1 - MARGIN or lost > ROUNDS_THAT_MAY_BE_LOST:
            return Verdict(False, median(ratios))
    return Verdict(True, median(ratios))


def _ratios(measure: Measure, rounds: int) -> list[float]:
    """The two take turns to go first, so that a drifting clock favours neither."""
    turns = [(HOLDER, CHALLENGER), (CHALLENGER, HOLDER)]
    order = [who for number in range(rounds) for who in turns[number % 2]]
    times: dict[int, list[float]] = {HOLDER: [], CHALLENGER: []}
    for who, seconds in zip(order, measure(order), strict=True):
        times[who].append(seconds)
    return [ours / theirs for ours, theirs in zip(times[CHALLENGER], times[HOLDER])]
