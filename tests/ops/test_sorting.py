"""Sorting and searching against NumPy."""

import numpy as np
import pytest
from support import assert_close, random, run

import relay2py


@pytest.mark.parametrize("length", [0, 1, 2, 33, 257])
def test_sorts_are_stable(length):
    x = random(2, length, 3, dtype="int32") // 8
    text = '(sort(%x, axis=1), argsort(%x, axis=1, is_ascend=False, dtype="int64"))'
    expected = np.sort(x, 1), np.argsort(-x, 1, kind="stable")
    assert_close(run(text, dynamic=True, x=x), expected)


@pytest.mark.parametrize("k", [0, 1, 5, 40])
def test_topk(k):
    x = random(3, 50).round()
    x[0, [7, 20]] = np.nan
    text = f"""(topk(%x, k={k}, dtype="int64"), topk(%x, k={k}, is_ascend=True, ret_type="values"),
        dyn.topk(%x, %k, ret_type="indices", dtype="int64"))"""
    order = np.argsort(-np.nan_to_num(x, nan=np.inf), kind="stable")[:, : k or None]
    expected = (np.take_along_axis(x, order, 1), order), np.sort(x)[:, : k or None], order
    assert_close(run(text, x=x, k=np.int32(k)), expected)


@pytest.mark.parametrize("text", ["topk(%x, k=4)", "dyn.topk(%x, %k)"])
def test_topk_of_too_few_is_an_error(text):
    with pytest.raises(relay2py.RelayError, match="more than the 3 elements"):
        run(text, x=random(3), k=np.int32(4))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    rows, values = np.sort(random(2, 9).round()), (random(2, 20) * 2).round()
    attrs = f'right={side == "right"}, dtype="int64"'
    text = f"(searchsorted(%rows, %v, {attrs}), searchsorted(%row, %v, {attrs}))"
    each = np.stack([np.searchsorted(row, own, side) for row, own in zip(rows, values)])
    expected = each, np.searchsorted(rows[0], values, side)
    assert_close(run(text, rows=rows, row=rows[0], v=values), expected)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_unique(is_sorted):
    x = random(40, dtype="int32") // 7
    text = f"unique(%x, sorted={is_sorted}, return_counts=True)"
    values, firsts, inverse, (total,), counts = run(text, dynamic=True, x=x)
    items = x.tolist()
    expected = sorted(set(items)) if is_sorted else list(dict.fromkeys(items))
    assert values[:total].tolist() == expected
    assert firsts[:total].tolist() == [items.index(value) for value in expected]
    assert counts[:total].tolist() == [items.count(value) for value in expected]
    assert values[inverse].tolist() == items
