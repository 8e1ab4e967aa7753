"""The arithmetic of tuning, on made-up clocks."""

import itertools
import math
import sys

import numpy as np
import pytest

from relay2py import RelayError
from relay2py.tune import budget, tune
from relay2py.tune.candidates import is_close

pytest.importorskip("psutil")
from relay2py.tune.contest import contest
from relay2py.tune.timers import OutOfTime


def measuring(challenger):
    times = [itertools.repeat(1.0), iter(challenger)]
    return lambda order: [next(times[who]) for who in order]


@pytest.mark.parametrize(
    ("times", "is_faster"),
    [
        ([0.9] * 21, True),
        ([0.9] * 5 + [3.0] + [0.9] * 15, True),  # One interruption.
        ([1.1] * 3, False),
        ([0.98] * 3, False),  # Within the margin.
        ([0.7, 0.7, 1.3] * 4, False),  # Within the noise.
        ([0.9] * 12 + [1.0] * 9, False),  # Not confirmed.
    ],
)
def test_a_win_must_be_clear_and_confirmed(times, is_faster):
    assert contest(measuring(times), math.inf).is_faster == is_faster


def test_a_machine_that_speeds_up_makes_no_winner():
    clock = (0.9**step for step in itertools.count())
    assert not contest(lambda order: [next(clock) for _ in order], math.inf).is_faster


def test_a_contest_ends_with_the_budget():
    with pytest.raises(OutOfTime):
        contest(measuring([0.5] * 21), -math.inf)


def test_time_follows_shares_and_keeps_to_the_budget(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(budget, "monotonic", lambda: now[0])

    def steps(seconds, count):
        for _ in range(count):
            now[0] += seconds
            yield

    claims = [
        budget.Turns(steps(1, 4), 0.6),
        budget.Turns(steps(2, 999), 0.3),
        budget.Turns(steps(1, 999), 0.1),
    ]
    budget.spend(claims, 84.5)
    assert [turns.spent for turns in claims] == [4, 60, 20]


def test_closeness():
    expected = np.array([100, np.nan, np.inf, 0], "float32")
    assert is_close(expected + np.float32(1e-3), expected)
    for position, value in enumerate([100.1, 0, -np.inf, np.nan]):
        actual = expected.copy()
        actual[position] = value
        assert not is_close(actual, expected)
    assert not is_close(np.array([10**9 + 1]), np.array([10**9]))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(RelayError, match=r"(?s)xgboost.*relay2py\[tune\]"):
        tune("model.relay")
