import json
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, random

import relay2py
import relay2py.debug
from relay2py import RelayError, parse, saved_values

X = np.float32([1, 4, 9])
NUMBERED = """def @main(%x: Tensor[(3), float32]) {
  %7 = sqrt(%x) /* span=first/Sqrt:0:0 */;
  let %flipped = negative(%x);
  %12 = multiply(%7, %flipped);
  add(%12, %x)
}"""
LOOP = """def @main(%x: Tensor[(3), float32]) {
  let %go = fn (%n: int32, %v: Tensor[(3), float32]) -> Tensor[(3), float32] {
    if (equal(%n, 0)) { %v } else { %1 = add(%v, %v); %go(subtract(%n, 1), %1) }
  };
  %go(3, %x)
}"""
REGIONS = """def @outer(%a: Tensor[(3), float32], Compiler="npu", global_symbol="npu_0") {
  (sqrt(%a), negative(%a))
}
def @main(%x: Tensor[(3), float32]) {
  %0 = @outer(%x);
  %1 = fn (%p: Tensor[(3), float32], %q: Tensor[(3), float32],
           Primitive=1, Compiler="npu", global_symbol="npu_1") { subtract(%p, %q) };
  %1(%0.0, %0.1)
}"""


@pytest.mark.parametrize("level", [0, 2])
def test_by_number_let_name_span_and_parameter(level):
    names = ["%12", "flipped", "%flipped", "first/Sqrt", "%x"]
    found = saved_values(parse(NUMBERED), {"x": X}, names, opt_level=level)
    wanted = [[0, -4, -18], [-1, -8, -27], -X, -X, [1, 2, 3], X]
    assert {k: v.tolist() for k, v in found.items()} == {
        key: list(values) for key, values in zip(["out0", *names], wanted)
    }


def test_all_values_survive_buffer_reuse():
    steps = "".join(f"%{i + 1} = reverse(add(%{i}, 1f), axis=0);" for i in range(8))
    text = f"def @main(%x: Tensor[(20000), float32]) {{ %0 = negative(%x); {steps} %8 }}"
    x = np.arange(20000, dtype="float32")
    found = saved_values(parse(text), [x])
    for i in range(9):
        assert_close(found[f"%{i}"], (i - x)[:: (-1) ** i], 0)


def test_values_come_in_the_source_layout_and_are_not_folded_away():
    text = """def @main(%x: Tensor[(1, 3, 4, 5), float32], %w: Tensor[(6, 3, 1, 1), float32]) {
      %0 = nn.conv2d(%x, %w); %1 = multiply(%0, 3f); %2 = nn.relu(%1);
      nn.max_pool2d(%2, pool_size=[2, 2]) }"""
    x, w = random(1, 3, 4, 5), random(6, 3, 1, 1)
    found = saved_values(parse(text), {"x": x}, ["%0", "%2"], {"w": w})
    conv = np.einsum("nchw,oc->nohw", x, w[:, :, 0, 0])
    assert_close((found["%0"], found["%2"]), (conv, np.maximum(3 * conv, 0)))


def test_a_value_in_a_loop_is_stored_for_each_time():
    found = saved_values(parse(LOOP), [X], "%1")
    assert list(found) == ["out0", "%1#0", "%1#1", "%1#2"]
    assert_close(tuple(found.values()), (8 * X, 2 * X, 4 * X, 8 * X), 0)


def test_one_label_in_two_functions():
    text = """def @f(%a: float32) { %0 = negative(%a); exp(%0) }
    def @main(%x: float32) { %0 = add(%x, 1f); @f(%0) }"""
    found = saved_values(parse(text), [2.0])
    assert (found["%0"], found["@f/%0"]) == (3, -3)
    assert_close(found["exp@1"], np.exp(np.float32(-3)))


def test_an_unknown_name_is_an_error():
    with pytest.raises(RelayError, match=r"no value %fliped\nhint: did you mean %flipped"):
        saved_values(parse(NUMBERED), [X], "%fliped")


def test_a_value_in_a_branch_not_taken_gets_a_note():
    with pytest.warns(relay2py.RelayWarning, match="%1 is no tensor that this run computed"):
        assert list(saved_values(parse(LOOP.replace("%go(3", "%go(0")), [X], "%1")) == ["out0"]


def test_regions_are_saved_and_run_alone(command):
    Path("m.relay").write_text(REGIONS)
    np.savez("x.npz", x=X)
    command("run", "m.relay", "--inputs", "x.npz", "--save-regions", "-o", "r.npz")
    root = np.sqrt(X)
    wanted = {"npu_0.in0": X, "npu_0.out0": root, "npu_0.out1": -X, "out0": root + X}
    wanted |= {"npu_1.in0": root, "npu_1.in1": -X, "npu_1.out0": root + X}
    np.testing.assert_equal(dict(np.load("r.npz")), wanted)

    command("run", "m.relay", "--entry", "npu_1", "--inputs", "r.npz", "-o", "raw", "--format=bin")
    entry = json.loads(Path("raw/index.json").read_text())["out0"]
    assert entry == {"file": "out0.bin", "dtype": "float32", "shape": [3]}
    assert Path("raw/out0.bin").read_bytes() == (root + X).tobytes()


def test_expected_tensors_by_region():
    expect = {"npu_0.out1": -X, "npu_1.out0": X}
    (finding,) = relay2py.debug.diagnose(parse(REGIONS), [X], expect=expect, restart=True).findings
    assert "npu_1.out0" in finding.summary
    assert finding.origin.op == "subtract"


def test_expected_tensors_for_each_time_and_restarting():
    expect = {"%1#0": 2 * X, "%1#1": 5 * X, "%1#2": 10 * X, "out0": 10 * X}
    for restart, wrong in [(False, 3), (True, 1)]:
        diagnosis = relay2py.debug.diagnose(parse(LOOP), [X], expect=expect, restart=restart)
        assert "first depart at %1#1" in diagnosis.verdict
        assert diagnosis.notes[0].count("3 of 3 differ") == wrong


def test_a_region_that_python_implements():
    pyfuncs = {"npu_1": lambda p, q: np.where(p > 2, np.float32("nan"), p * q)}
    found = saved_values(parse(REGIONS), [X], regions=True, pyfuncs=pyfuncs)
    np.testing.assert_equal((found["npu_1.in1"], found["npu_1.out0"]), (-X, [-1, -8, np.nan]))
    verdict = relay2py.debug.diagnose(parse(REGIONS), [X], pyfuncs=pyfuncs).verdict
    assert "(npu_1) at <text>:8 makes NaN" in verdict
