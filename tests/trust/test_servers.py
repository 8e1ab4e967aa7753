import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from processes import finish, start_python
from support import assert_close, compile_text, random

import relay2py

MODEL = """
def @main(%x: Tensor[(?, 64), float32], %w: Tensor[(64, 64), float32]) {
  nn.softmax(nn.relu(nn.dense(%x, %w)))
}
def @upto(%n: int32) -> List[int32] {
  if (equal(%n, 0)) { Nil } else { Cons(%n, @upto(subtract(%n, 1))) }
}
def @head(%xs: List[int32]) -> int32 { match? (%xs) { Cons(%x, _) => %x } }
def @adder(%n: int32) { fn (%m: int32) { add(%n, %m) } }
def @forever(%x: Tensor[(3000000), float32]) -> int32 { @forever(sin(%x)) }
"""
W = random(64, 64) / 8
PRELUDE = """
    import multiprocessing, os, sys, threading, time
    import numpy as np
    import model

    x, y = np.load("x.npy"), np.load("y.npy")

    def check(result):
        np.testing.assert_allclose(result.numpy(), y, atol=1e-5)

    def threads():
        return len(os.listdir("/proc/self/task"))
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def expected(x):
    exponentials = np.exp(np.maximum(x @ W.T, 0))
    return exponentials / exponentials.sum(1, keepdims=True)


@pytest.fixture(scope="module")
def module():
    return compile_text(MODEL, {"w": W})


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Runs code in a new process that has imported the model, with two threads for each call."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "model.relay").write_text(MODEL)
    np.savez(folder / "w.npz", w=W)
    relay2py.convert(folder / "model.relay", folder / "model.py", {"w": W})
    np.save(folder / "x.npy", random(4096, 64))
    np.save(folder / "y.npy", expected(random(4096, 64)))

    def run(code, status=0, **more):
        variables = {"TVM_NUM_THREADS": "2", "PYTHONWARNINGS": "ignore::DeprecationWarning"}
        process = start_python(PRELUDE + code, cwd=folder, **{**variables, **more})
        assert finish(process) == (status, "done\n", "")

    return run


def test_eight_threads_share_a_cold_module():
    cold = compile_text(MODEL, {"w": W})

    def serve(seed):
        inputs = [random(rows, 64, seed=seed) for rows in (1, 7, 40, 300) * 25]
        for x, result in zip(inputs, [cold.main(x) for x in inputs]):
            assert_close(result.numpy(), expected(x))
        return cold.head(cold.upto(3000 + seed)).numpy()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(serve, range(8))) == list(range(3000, 3008))
    finally:
        sys.setswitchinterval(interval)


@on_linux
def test_forked_children_run_in_parallel_and_exit_normally(script):
    script("""
    def forked(work):
        time.sleep(0.2)  # The workers go to sleep.
        if (child := os.fork()) == 0:
            work()
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

    def serve(generations=1):
        before = threads()
        check(model.main(x))
        assert threads() == before + 1
        if generations:
            forked(lambda: serve(0))

    check(model.main(x))
    forked(lambda: None)
    forked(lambda: forked(serve))
    forked(serve)
    check(model.main(x))
    print("done")
    """)


def test_a_fork_while_another_thread_compiles(script):
    script("""
    import relay2py
    from relay2py.kernels import compiler

    os.environ["RELAY2PY_CACHE_DIR"] = "empty"
    compiling, compile_kernel = threading.Event(), compiler.compile_kernel
    compiler.compile_kernel = lambda *args: compiling.set() or compile_kernel(*args)
    threading.Thread(target=model.warm_up).start()
    compiling.wait()
    if (child := os.fork()) == 0:
        check(model.main(x))
        other = relay2py.compile(relay2py.parse("def @main(%x: int8) { negative(%x) }"))
        sys.exit(int(other.main(-7).numpy()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    print("done")
    """)


def test_a_fork_while_another_thread_imports_the_compiler(script):
    script("""
    from types import SimpleNamespace

    os.environ["RELAY2PY_CACHE_DIR"] = "empty-too"
    importing = threading.Event()
    watch = lambda name, *_: importing.set() if name == "tvm" else None
    sys.meta_path.insert(0, SimpleNamespace(find_spec=watch))
    threading.Thread(target=model.warm_up).start()
    importing.wait()
    if (child := os.fork()) == 0:
        check(model.main(x))
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    print("done")
    """)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_is_handed_functions(script, method):
    script(f"""
    import relay2py
    from concurrent.futures import ProcessPoolExecutor

    check(model.main(x))
    with ProcessPoolExecutor(1, multiprocessing.get_context("{method}")) as pool:
        pool.submit(int).result()  # So a forked worker has never seen the live module.
        for module in (model, relay2py.compile("model.relay", "w.npz")):
            for result in pool.map(module.main, [x, x]):
                check(result)
            items = pool.submit(module.upto, 5000).result()
            assert isinstance(items, module.Cons) and items.fields[1].fields[0].numpy() == 4999
            assert pool.submit(module.head, items).result().numpy() == 5000
            error = pool.submit(module.head, module.Nil()).exception()
            assert (type(error), error.code, error.line) == (relay2py.RelayError, "run", 8)
    print("done")
    """)


def test_a_worker_refuses_a_module_that_was_converted_again(script):
    script("""
    import gc, pickle, relay2py

    relay2py.convert("model.relay", "again.py", "w.npz")
    import again
    sent = pickle.dumps(again.main)
    del again, sys.modules["again"]
    gc.collect()
    relay2py.convert("model.relay", "again.py", {"w": np.eye(64, dtype="float32")})
    try:
        pickle.loads(sent)(x)
    except relay2py.RelayError as error:
        print("done" if "has changed" in str(error) else error)
    """)


@pytest.mark.parametrize("dtype", ["float32", "bool", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_tensors_survive_pickling(dtype, shape):
    x = random(*shape).astype(dtype)
    same = compile_text(f"def @main(%x: Tensor[{shape}, {x.dtype.name}]) {{ %x }}")
    assert_close(pickle.loads(pickle.dumps(same.main(x))).numpy(), x, 0)


def test_a_closure_says_that_it_cannot_be_pickled(module):
    with pytest.raises(pickle.PicklingError, match="closure"):
        pickle.dumps(module.adder(1))


def test_daemon_threads_in_kernels_let_the_process_exit(script):
    script(
        """
    def serve():
        while True:
            model.main(x).numpy()

    class Lingering:
        def __del__(self, sleep=time.sleep):
            sleep(0.5)  # While Python shuts down, so that each thread asks for the lock.

    model.warm_up()
    threading.Thread(target=serve, daemon=True).start()
    threading.Thread(target=model.forever, args=[np.ones(3000000, "float32")], daemon=True).start()
    time.sleep(0.3)
    sys.modules["lingering"] = Lingering()
    print("done")
    sys.exit(5)
    """,
        status=5,
    )


def test_a_first_call_at_exit_can_compile(script):
    script("""
    import atexit

    os.environ["RELAY2PY_CACHE_DIR"] = "also-empty"
    atexit.register(lambda: print(check(model.main(x)) or "done"))
    """)


IDLE = """
    check(model.main(x))
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    print("done" if (time.process_time() - before > 0.005) == {spins} else "wrong")
"""


def test_idle_workers_spin_only_briefly_unless_the_user_says_otherwise(script):
    script(IDLE.format(spins=False))
    script(IDLE.format(spins=True), TVM_THREAD_POOL_SPIN_COUNT="2000000000")


@on_linux
def test_all_calling_threads_share_one_pool(script):
    script("""
    check(model.main(x))
    before, seen, gate = threads(), [], threading.Barrier(6)

    def serve():
        for _ in range(5):
            check(model.main(x))
        gate.wait()
        seen.append(threads())
        gate.wait()

    callers = [threading.Thread(target=serve) for _ in range(6)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, callers))
    print("done" if seen == [before + 6] * 6 else seen)
    """)


@on_linux
@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"TVM_NUM_THREADS": "", "OMP_NUM_THREADS": "5,2"}, 5),
        ({"TVM_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, 3),
        ({"TVM_NUM_THREADS": "1"}, 1),
    ],
)
def test_the_environment_sets_the_threads(script, variables, count):
    code = f"""
    model.warm_up()  # A forked child has only the threads that its calls start.
    if os.fork() == 0:
        check(model.main(x))
        print("done" if threads() == {count} else threads())
    else:
        os.wait()
    """
    script(code, **variables)


def resident_megabytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


@on_linux
def test_memory_is_flat_over_many_calls(module):
    x = random(2, 64)
    for calls in (2000, 100_000):
        before = resident_megabytes()
        for _ in range(calls):
            module.main(x)
    assert resident_megabytes() - before < 1  # Ten bytes a call.


@on_linux
def test_memory_is_flat_over_many_lengths(module):
    x = random(4096, 64)
    for lengths in (range(1, 4097, 64), range(97, 4097, 4)):
        before = resident_megabytes()
        for rows in lengths:
            module.main(x[:rows])
    assert resident_megabytes() - before < 5  # The results come to 500.
