"""Tuning from end to end, with runners that report made-up times."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
from click.testing import CliRunner
from support import assert_close, random

import relay2py
from relay2py import RelayError, RelayWarning
from relay2py.cli import cli
from relay2py.kernels.compiler import compile_kernel, read_kernel
from relay2py.kernels.site import SCHEDULES, Plan
from relay2py.runtime import program_of, registry
from relay2py.runtime.jit import cache, kernels, records, targets
from relay2py.tune import tune

pytest.importorskip("xgboost")
from tvm.ir.utils import derived_object
from tvm.s_tir.meta_schedule import runner as runners

from relay2py.tune import searches, timers
from relay2py.tune.candidates import Candidate
from relay2py.tune.workloads import case_for, find_workloads

AMPLE = 3600  # Seconds: `trials`, or the end of the search, stops these tests.
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="TVM links artifacts with cc")
_sizes = itertools.count(101)


@derived_object
class Done(runners.PyRunnerFuture):
    def __init__(self, seconds):
        self.seconds = seconds

    def done(self):
        return True

    def result(self):
        if self.seconds is None:
            return runners.RunnerResult(None, "the board is on fire")
        return runners.RunnerResult([self.seconds], None)


@derived_object
class Scripted(runners.PyRunner):
    """Gives each new artifact the next of `times`. The first is the untuned kernel."""

    def __init__(self, *times, inspect=None):
        self.times, self.inspect, self.known = times, inspect, {}

    def run(self, inputs):
        futures = []
        for each in inputs:
            code = Path(str(each.artifact_path)).read_bytes()
            if code not in self.known:
                self.known[code] = self.times[min(len(self.known), len(self.times) - 1)]
                if self.inspect:
                    self.inspect(each)
            futures.append(Done(self.known[code]))
        return futures


def program(body, **shapes):
    params = ", ".join(f"%{name}: Tensor[({shape}), float32]" for name, shape in shapes.items())
    return f"def @main({params}) {{ {body} }}"


def tuned(text, runner, params=None, **options):
    report = tune(relay2py.parse(text), params, seconds=AMPLE, runner=runner, **options)
    return report.kernels[0]


def spec_of(text, params=None):
    (kernel,) = program_of(relay2py.compile(relay2py.parse(text), params)).kernels.values()
    return kernel.spec


class Marked:
    """A kernel with a schedule whose options can be told apart by their last bits."""

    def __init__(self):
        self.factors = {"plain": -1.0, "wrong": -2.0, "close": -1.0 - 2**-20}
        self.size = next(_sizes)
        self.text = program("negative(%x)", x=self.size)

    def schedule(self, site):
        factor = self.factors[site.choose("way", list(self.factors))]

        def write(loops, finish, data):
            with loops.serial(self.size) as i:
                finish([i], tvm.tirx.BufferLoad(data, [i]) * factor)

        return Plan(site.inputs, write)

    def way(self, run=None):
        x, out = np.ones(self.size, "float32"), np.zeros(self.size, "float32")
        if run is None:
            out = relay2py.compile(relay2py.parse(self.text)).main(x).numpy()
        else:
            run(x, out)
        return {factor: name for name, factor in self.factors.items()}[float(out[0])]

    def way_from_disk(self):
        cache.clear()
        (compiled,) = kernels.fetch([spec_of(self.text)], targets.resolve()).values()
        return self.way(registry.load(compiled).function)


@pytest.fixture
def marked(monkeypatch):
    kernel = Marked()
    monkeypatch.setitem(SCHEDULES, "negative", [kernel.schedule])
    return kernel


def test_a_faster_candidate_is_kept_and_a_wrong_one_is_not(marked):
    before = relay2py.compile(relay2py.parse(marked.text)).__source__
    row = tuned(marked.text, Scripted(1.0, 0.5))
    assert (row.tried, row.wrong, row.kept, row.speedup) == (2, 1, "way=close", 2)
    record = json.loads(row.record.read_text())
    assert (record["format"], record["picks"]) == (1, {"0.way": "close"})
    assert marked.way() == marked.way_from_disk() == "close"
    assert relay2py.compile(relay2py.parse(marked.text)).__source__ == before


@pytest.mark.parametrize("seconds", [1.5, 0.99, None, 0.0])
def test_other_candidates_are_not_kept(marked, home, seconds):
    assert not tuned(marked.text, Scripted(1.0, seconds)).kept
    assert not list(home.rglob("*.json"))
    assert marked.way() == "plain"


def test_a_second_search_must_beat_the_record(marked):
    tuned(marked.text, Scripted(1.0, 0.5))
    assert not tuned(marked.text, Scripted(0.5, 1.0)).kept
    assert marked.way_from_disk() == "close"
    assert tuned(marked.text, Scripted(0.5, 0.25)).kept == "the defaults"
    assert marked.way() == marked.way_from_disk() == "plain"


def test_a_runner_that_fails_is_reported(marked):
    with pytest.warns(RelayWarning, match="the board is on fire"):
        assert not tuned(marked.text, Scripted(None)).kept


def write_record(text, home, content):
    path = records.path_of(spec_of(text), targets.resolve())
    records.prepare()
    path.write_text(content)
    path.chmod(0o644)
    return path


def test_picks_go_by_name(marked, home):
    write_record(marked.text, home, '{"format": 1, "picks": {"0.way": "close", "0.gone": "3"}}')
    marked.factors = {"plain": -1.0, "close": -1.5, "other": -3.0}
    assert marked.way_from_disk() == "close"
    del marked.factors["close"]
    assert marked.way_from_disk() == "plain"


@pytest.mark.parametrize(
    "content",
    [
        '{"format": 1, "picks": {"0.wa',
        '{"format": 2, "picks": {"0.way": "close"}}',
        '{"format": 1, "picks": {"0.way": 2}}',
        '{"format": 1, "trace": 7}',
        "[]",
    ],
)
def test_an_unreadable_record_is_ignored_and_left_alone(marked, home, content):
    path = write_record(marked.text, home, content)
    with pytest.warns(RelayWarning, match="is ignored"):
        assert marked.way_from_disk() == "plain"
        assert "left as it is" in tuned(marked.text, Scripted(1.0, 0.5)).note
    assert path.read_text() == content


def test_a_trace_that_no_longer_applies_is_ignored(marked, home):
    trace = [[["GetSBlock", [], ["renamed", "main"], ["b0"]]], []]
    write_record(marked.text, home, json.dumps({"format": 1, "trace": trace}))
    with pytest.warns(RelayWarning, match="no longer applies"):
        assert marked.way_from_disk() == "plain"


FRESH = """
import sys, numpy as np, model
from relay2py.runtime import registry
register, codes = registry.register, []
registry.register = lambda compiled, **how: (codes.append(compiled.code), register(compiled, **how))
np.save("y.npy", model.main(np.load("x.npy")).numpy())
open("code.o", "wb").write(*codes)
"""


def test_a_fresh_process_uses_the_record(tmp_path):
    text, params = program("nn.dense(%x, %w)", x="23, 40", w="70, 40"), {"w": random(70, 40)}
    x, spec, cpu = random(23, 40), spec_of(text, params), targets.resolve()
    relay2py.convert(relay2py.parse(text), tmp_path / "model.py", params)
    earlier = relay2py.compile(relay2py.parse(text), params)
    earlier.main(x)
    assert tuned(text, Scripted(1.0, 0.5), params, trials=1).kept.startswith("tile=")
    for module in (earlier, relay2py.compile(relay2py.parse(text), params)):
        assert_close(module.main(x).numpy(), x @ params["w"].T)
    cache.clear()
    np.save(tmp_path / "x.npy", x)
    subprocess.run([sys.executable, "-c", FRESH], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npy"), x @ params["w"].T)
    code = (tmp_path / "code.o").read_bytes()
    assert code == compile_kernel(spec, cpu, records.tuning_of(spec, cpu)).code
    assert code != compile_kernel(spec, cpu).code


def test_a_trace_is_kept_and_takes_any_alignment(monkeypatch):
    monkeypatch.setattr(searches, "BATCH", 1)  # So that the cost model is trained and asked.
    text = program("sum(nn.relu(%x) * %y, axis=[0])", x="12, 64", y="12, 64")
    row = tuned(text, Scripted(1.0, 0.5, 0.7, 0.9), trials=4)
    assert (row.kept, row.tried, row.failed, row.note) == ("a MetaSchedule trace", 4, 0, "")
    cache.clear()
    (compiled,) = kernels.fetch([spec_of(text)], targets.resolve()).values()
    assert compiled.code != compile_kernel(spec_of(text), targets.resolve()).code
    x, y = (random(769, seed=seed)[1:].reshape(12, 64) for seed in (1, 2))
    x[3, 5], out = np.nan, np.empty(65, "float32")[1:]
    registry.load(compiled).function(x, y, out)
    assert_close(out, (np.maximum(x, 0) * y).sum(0))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (program("%x - %x", x=9), "simplifier"),
        (program("%x * 0f", x=9), "simplifier"),
        (program("abs(%x)", x="?"), "static shapes"),
        (program('cast(%x, dtype="int32") + 1', x=9), "types"),
        (program('100 / (cast(%x, dtype="int32") + 1)', x=9), "checks its data"),
    ],
)
def test_metaschedule_is_kept_from_kernels_that_it_could_change(text, reason):
    row = tuned(text, Scripted(1.0, 0.5))
    assert reason in row.note
    assert row.tried == 0


@needs_cc
@pytest.mark.parametrize(("inputs", "rows"), [(None, 128), ({"x": random(1, 19, 8)}, 19)])
def test_a_runner_can_run_a_symbolic_kernel(inputs, rows):
    ran = []

    def inspect(given):
        arrays = [np.ones(tuple(info.shape), str(info.dtype)) for info in given.args_info]
        tvm.runtime.load_module(str(given.artifact_path))(*arrays)
        ran.append(arrays[-1])

    text = program("nn.batch_matmul(%x, %w, transpose_b=True)", x="1, ?, 8", w="1, 48, 8")
    row = tuned(text, Scripted(1.0, inspect=inspect), inputs=inputs, trials=1)
    assert (row.extents, len(ran)) == ((rows,), 2)
    assert all(np.array_equal(result, np.full((1, rows, 48), 8)) for result in ran)


def test_local_timing_rotates_among_copies_of_the_weights():
    text = program("nn.dense(nn.dense(%x, %a), %b)", x="2, 64", a="64, 64", b="448, 64")
    params = {"a": random(64, 64), "b": random(448, 64)}
    checked = relay2py.driver.read(relay2py.parse(text), params, relay2py.driver.Options())
    found = find_workloads(case_for(checked, {}, "main"), 0)
    (small,) = [each for each in found if each.outputs[0].shape == (2, 64)]
    candidate = Candidate(small, read_kernel(small.spec), targets.resolve(), records.UNTUNED)
    addresses = [[t.data_ptr() for t in each] for each in timers.rotation(candidate)]
    data, weights, out = (len(set(column)) for column in zip(*addresses))
    assert (data, out) == (1, 1)
    assert 4 < weights <= 8  # An eighth of the model's weights, and packing may pad them.


def command(tmp_path, text, *options):
    (tmp_path / "model.relay").write_text(text)
    arguments = ["tune", str(tmp_path / "model.relay"), "--seconds", str(AMPLE), *options]
    return CliRunner().invoke(cli, arguments, catch_exceptions=False).output


def test_local_tuning_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    text = program("nn.dense(%x, %w)", x="11, 8", w="40, 8")
    output = command(tmp_path, text, "--trials", "1")
    assert "tried 1 candidates" in output
    assert "failed" not in output


@pytest.mark.parametrize(
    "options",
    [{"seconds": 0}, {"seconds": np.nan}, {"trials": 0}, {"runner": "rpc"}, {"opt_level": 0}],
)
def test_bad_arguments(options):
    with pytest.raises(RelayError, match=r"error\[argument"):
        tune(relay2py.parse(program("abs(%x)", x=3)), **options)


def test_the_tracker_and_its_key_go_together(tmp_path):
    with pytest.raises(RelayError, match="HOST:PORT"):
        command(tmp_path, program("abs(%x)", x=3), "--rpc-key", "pool")


@pytest.fixture
def tracker():
    """A tracker and a server on loopback. TVM's default is every interface."""
    pytest.importorskip("tornado")
    from tvm.rpc.server import Server
    from tvm.rpc.tracker import Tracker

    host = "127.0.0.1"
    tracker = Tracker(host, 29190, 29290, silent=True)
    try:
        address = (host, tracker.port)
        server = Server(
            host, 29290, 29390, tracker_addr=address, key="pool", custom_addr=host, silent=True
        )
        try:
            yield tracker
        finally:
            server.terminate()
    finally:
        tracker.terminate()


@needs_cc
def test_tvms_rpc_runner_times_both_kinds(tracker, tmp_path, monkeypatch):
    # One round that cannot be won: real times only have to arrive.
    monkeypatch.setattr("relay2py.tune.contest.STAGES", (1,))
    monkeypatch.setattr("relay2py.tune.contest.MARGIN", 1)
    monkeypatch.setattr("relay2py.tune.budget.MIN_SHARE", 0)
    text = program("(nn.dense(%x, %w), sum(%w, axis=[0]))", x="13, 16", w="40, 16")
    options = ["--trials", "1", "--rpc-tracker", f"127.0.0.1:{tracker.port}", "--rpc-key"]
    with pytest.raises(RelayError, match="no server with the key other"):
        command(tmp_path, text, *options, "other")
    output = command(tmp_path, text, *options, "pool")
    assert "tried 2 candidates" in output
    assert output.count("none faster") == 2
