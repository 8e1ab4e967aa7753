"""A module is a guest in its user's process, and brings no compiler while the cache is warm."""

import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from processes import finish, start_python
from support import random

import relay2py

MODEL = """
def @main(%x: Tensor[(?, 64), float32], %w: Tensor[(64, 64), float32]) { nn.relu(nn.dense(%x, %w)) }
def @at(%x: Tensor[(3), int32], %i: int32) { divide(take(%x, 0), %i) }
def @deep(%f: fn (int32) -> int32, %n: int32) -> int32 {
  if (equal(%n, 0)) { %f(%n) } else { add(@deep(%f, subtract(%n, 1)), 1) }
}
"""
PRELUDE = """
    import os, pickle, sys, threading
    import numpy as np
    x, w = np.load("x.npy"), np.load("w.npy")
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    np.save(folder / "x.npy", random(500, 64))
    np.save(folder / "w.npy", random(64, 64))
    relay2py.convert(relay2py.parse(MODEL), folder / "model.py", {"w": random(64, 64)})

    def run(code, cache="warm", **variables):
        home = str(folder / cache)
        process = start_python(PRELUDE + code, cwd=folder, RELAY2PY_CACHE_DIR=home, **variables)
        status, out, errors = finish(process)
        assert (status, errors) == (0, "")
        return out

    run("\n    import model; model.warm_up()")
    return run


def test_a_warm_module_loads_nothing_of_the_compiler(script):
    loaded = script("""
    import model
    np.testing.assert_allclose(model.main(x).numpy(), np.maximum(x @ w.T, 0), atol=1e-4)
    try:
        model.at([1, 2, 3], 0)
    except model.rt.RelayError as error:
        assert error.line == 3
    else:
        sys.exit("it divided by zero")
    print(*sys.modules, open("/proc/self/maps").read())
    """)
    assert set(re.findall(r"\brelay2py\.(\w+)", loaded)) == {"base", "weights", "runtime"}
    assert "tvm" not in loaded.split()
    assert re.findall(r"libtvm_(compiler|runtime)", loaded) == []


def test_results_keep_their_methods_and_become_tvms_with_it(script):
    script("""
    import model
    expected = np.maximum(x @ w.T, 0)

    def check(result):
        spare = result.copyto(result.device)
        spare[:] = np.zeros(result.shape, "float32")
        assert not spare.numpy().any() and str(result) == str(result.numpy())
        assert spare.copyfrom(expected).numpy().tobytes() == expected.tobytes()
        for copy in (result.copyto(spare), pickle.loads(pickle.dumps(result))):
            np.testing.assert_allclose(copy.numpy(), expected, atol=1e-4)

    check(earlier := model.main(x))
    import tvm
    check(later := model.main(x))
    assert type(later) is tvm.runtime.Tensor and isinstance(earlier, tvm.runtime.Tensor)
    check(earlier)
    check(tvm.runtime.empty(earlier.shape, 'float32').copyfrom(earlier))
    assert model.main(earlier).numpy().tobytes() == model.main(later).numpy().tobytes()
    """)


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_the_process_is_left_as_it_was(script, cache):
    code = """
    import json

    def state():
        return dict(os.environ), sys.getrecursionlimit(), os.sched_getaffinity(0)

    def neighbour():
        try:
            json.loads("[" * 200_000)
        except RecursionError:
            seen.append(state())

    def at_the_bottom(n):
        thread = threading.Thread(target=neighbour)
        thread.start()
        thread.join()
        return n

    import tvm_ffi
    before, seen = state(), []
    sys.setrecursionlimit = None
    import model
    model.main(x)
    assert model.deep(at_the_bottom, 30_000).numpy() == 30_000
    assert seen == [before] and state() == before
    """
    script(code, cache)


def test_the_package_compiles_and_runs_from_a_zip(script, tmp_path):
    root = Path(relay2py.__file__).parents[1]
    zipped = shutil.make_archive(tmp_path / "package", "zip", root, "relay2py")
    code = f"""
    sys.path.insert(0, {zipped!r})
    import model, relay2py
    assert relay2py.__file__.startswith({zipped!r})
    np.testing.assert_allclose(model.main(x).numpy(), np.maximum(x @ w.T, 0), atol=1e-4)
    print("tvm" in sys.modules)
    """
    assert [script(code, cache) for cache in ("zipped", "warm")] == ["True\n", "False\n"]


def test_an_error_deep_in_a_recursion_reaches_the_caller(script):
    script("""
    import model
    try:
        model.deep(lambda n: {}["absent"], 5000)
    except KeyError:
        assert threading.active_count() == 1
    else:
        sys.exit("nothing was raised")
    """)


def test_perf_is_told_of_each_kernel_on_request(script):
    code = """
    import model
    model.warm_up()
    print(os.getpid(), *model.program.kernels)
    """
    assert not Path(f"/tmp/perf-{script(code).split()[0]}.map").exists()
    process, *names = script(code, PYTHONPERFSUPPORT="1").split()
    listed = Path(f"/tmp/perf-{process}.map")
    rows = [line.split() for line in listed.read_text().splitlines() if " _lowered_op_" in line]
    os.unlink(listed)
    assert sorted(name for _, _, name in rows) == sorted(names)
    ranges = sorted((int(start, 16), int(start, 16) + int(size, 16)) for start, size, _ in rows)
    assert all(a[0] < a[1] <= b[0] for a, b in pairwise(ranges))
