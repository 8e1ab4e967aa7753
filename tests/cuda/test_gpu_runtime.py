"""Modules on a GPU: graphs, memory, control flow and the boundary with the caller."""

import gc
import multiprocessing
import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm_ffi
from gpus import needs_gpu, runnable
from support import assert_close, random, to_numpy

import relay2py
from relay2py import RelayError
from relay2py.runtime import cuda, program_of
from relay2py.runtime.cuda import replays, tensors

WEIGHT = random(16, 16)
LAYERS = """
def @main(%x: Tensor[(?, 16), float32], %w: Tensor[(16, 16), float32]) {
  %h = tanh(nn.dense(%x, %w));
  add(nn.dense(nn.softmax(%h), %w), %x)
}"""


def layers(x):
    powers = np.exp(np.tanh(x @ WEIGHT.T))
    return powers / powers.sum(1, keepdims=True) @ WEIGHT.T + x


@pytest.fixture
def module():
    return runnable(LAYERS, {"w": WEIGHT})


def test_each_shape_replays_and_results_belong_to_the_caller(module):
    inputs = [random(rows, 16, seed=seed) for seed in range(4) for rows in (3, 40)]
    results = [module.main(x) for x in inputs]
    assert list(module.main.replays.ready) == [((3, 16),), ((40, 16),)]
    for x, result in zip(inputs, results):
        assert result.device == tvm_ffi.device("cuda", 0)
        assert_close(result.numpy(), layers(x))


def test_a_result_goes_in_again_without_a_copy(module):
    expected = x = random(5, 16)
    for _ in range(6):
        x, expected = module.main(x), layers(expected)
    assert_close(x.numpy(), expected)


def test_the_graphs_that_were_used_longest_ago_make_way(monkeypatch, module):
    monkeypatch.setattr(replays, "MAX_GRAPHS", 2)
    for rows in (1, 1, 2, 2, 1, 3, 3, 2):
        assert_close(module.main(random(rows, 16)).numpy(), layers(random(rows, 16)))
    assert list(module.main.replays.ready) == [((1, 16),), ((3, 16),)]


def test_graphs_can_be_turned_off(monkeypatch, module):
    monkeypatch.setenv("RELAY2PY_CUDA_GRAPHS", "0")
    assert_close(module.main(random(2, 16)).numpy(), layers(random(2, 16)))
    assert module.main.replays is None


def test_results_that_are_inputs_constants_or_each_other():
    text = """def @main(%x: Tensor[(4, 4), float32], %y: Tensor[(4, 4), float32], %w) {
      %e = subtract(%x, %y);
      (%x, reshape(%y, newshape=[16]), %w, %e, (reshape(%e, newshape=[2, 8]), shape_of(%x)))
    }"""
    main = runnable(text.replace("%w)", "%w: Tensor[(16, 16), float32])", 1), {"w": WEIGHT}).main
    for seed in range(5):
        x = random(4, 4, seed=seed)
        on_gpu = cuda.empty((4, 4), "float32").copyfrom(x)
        y = x if seed == 1 else random(4, 4, seed=9)  # One tensor twice must not be recorded.
        result = main(on_gpu, on_gpu if seed == 1 else y)
        nested = (x - y).reshape(2, 8), np.array([4, 4], "int32")
        assert_close(to_numpy(result), (x, y.ravel(), WEIGHT, x - y, nested))
        assert result[0].data_ptr() != on_gpu.data_ptr()
        result[2].copyfrom(np.zeros((16, 16)))
    assert main.replays.ready


def test_control_flow_reads_the_gpu_and_is_never_replayed():
    main = runnable("""def @main(%x: Tensor[(3, 3), float32], %n: int32) {
      if (greater(sum(%x), 100f)) { (%x, %n) } else { @main(add(%x, %x), add(%n, 1)) }
    }""").main
    for start, steps in [(1, 4), (3, 2), (50, 0), (1, 4)]:
        x, n = to_numpy(main(np.full((3, 3), start, "float32"), 0))
        assert (x[0, 0], n) == (start * 2**steps, steps)
    assert not main.replays.ready


def test_a_size_that_depends_on_data_is_never_replayed():
    main = runnable("def @main(%x: Tensor[(20), bool]) { argwhere(%x) }").main
    for seed in range(4):
        x = random(20, dtype="bool", seed=seed)
        assert_close(main(x).numpy(), np.argwhere(x).astype("int32"))


def test_lists_closures_and_deep_recursion():
    module = runnable("""
      def @repeat(%x: Tensor[(9), float32], %n: int32) -> List[Tensor[(9), float32]] {
        if (equal(%n, 0)) { Nil } else { Cons(%x, @repeat(%x, subtract(%n, 1))) }
      }
      def @main(%x: Tensor[(9), float32], %xs: List[Tensor[(9), float32]]) {
        fn (%y: Tensor[(9), float32]) { @foldl(fn (%a, %b) { add(%a, %b) }, add(%x, %y), %xs) }
      }""")
    x = np.arange(9, dtype="float32")
    assert_close(module.main(x, module.repeat(x, 2000))(x).numpy(), x * 2002)


def test_a_closure_keeps_its_state_from_call_to_call():
    accumulate = runnable("""def @main(%start: Tensor[(9), float32]) {
      let %total = ref(%start);
      fn (%x: Tensor[(9), float32]) { let %_ = ref_write(%total, add(ref_read(%total), %x));
                                      ref_read(%total) }
    }""").main(np.zeros(9, "float32"))
    assert [accumulate(np.ones(9, "float32")).numpy()[0] for _ in range(5)] == [1, 2, 3, 4, 5]


def test_a_module_has_the_weights_that_it_was_compiled_with():
    weight, x = WEIGHT.copy(), random(2, 16)
    first = runnable(LAYERS, {"w": weight})
    first.warm_up()
    weight[...] = 0
    assert_close(runnable(LAYERS, {"w": weight}).main(x).numpy(), x)
    assert_close(first.main(x).numpy(), layers(x))


def test_threads_share_a_module(module):
    inputs = [random(8, 16, seed=seed) for seed in range(64)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(inputs, pool.map(module.main, inputs)):
            assert_close(result.numpy(), layers(x))


def test_a_kernel_is_a_global_packed_func():
    module = runnable("def @main(%x: Tensor[(6), float32]) { negative(%x) }")
    module.warm_up()
    (name,) = program_of(module).kernels
    function, x, out = tvm_ffi.get_global_func(name), random(6), cuda.empty((6,), "float32")
    function(cuda.empty((6,), "float32").copyfrom(x), out)
    assert_close(out.numpy(), -x)
    function(x * 2, on_host := np.zeros(6, "float32"))
    assert_close(on_host, -2 * x)
    with pytest.raises(ValueError, match=r"mismatched tensor 0.*float32\[6\]"):
        function(random(7), out)


def test_a_kernel_that_the_user_registers_is_called_every_time():
    module, seen = runnable("def @main(%x: Tensor[(11), float32]) { sign(%x) }"), []

    def replacement(x, out):
        seen.append(x.device)
        tensors.wrapped(out).copyfrom(x)

    (name,) = program_of(module).kernels
    tvm_ffi.register_global_func(name, replacement)
    try:
        for seed in range(4):
            assert_close(module.main(random(11, seed=seed)).numpy(), random(11, seed=seed))
    finally:
        tvm_ffi.remove_global_func(name)
    assert seen == [tvm_ffi.device("cuda", 0)] * 4


def test_wrong_and_unaligned_tensors_on_the_gpu(module):
    with pytest.raises(RelayError, match=r"x must be .* but got Tensor\[\(2, 15\), float32\]"):
        module.main(cuda.empty((2, 15), "float32"))
    x = random(33)
    whole = cuda.empty((33,), "float32").copyfrom(x)
    tail = tensors.CudaTensor(whole, whole.data_ptr() + 4, (2, 16), "float32", whole.stream)
    for _ in range(3):
        assert_close(module.main(tail).numpy(), layers(x[1:].reshape(2, 16)))


def test_running_out_of_memory_is_an_error_with_a_line():
    main = runnable(
        'def @main(%n: Tensor[(1), int64]) {\n exp(dyn.zeros(%n, dtype="float32")) }'
    ).main
    with pytest.raises(RelayError, match="not enough memory") as caught:
        main(np.array([1 << 40]))
    assert caught.value.line == 2
    assert main(np.array([2])).numpy().tolist() == [1, 1]


def test_a_python_function_gets_arrays_and_runs_every_time():
    seen = []

    @relay2py.pyfunc
    def peek(x):
        seen.append(float(np.asarray(x).sum()))
        return x * 2

    text = """def @peek(%x: Tensor[(4), float32]) -> Tensor[(4), float32] { %x }
      def @main(%x: Tensor[(4), float32]) { negative(@peek(negative(%x))) }"""
    main = runnable(text, pyfuncs=[peek]).main
    for step in range(4):
        assert main(np.full(4, step, "float32")).numpy().tolist() == [2 * step] * 4
    assert seen == [0, -4, -8, -12]


def test_pickles_and_a_converted_file(tmp_path, module):
    x = random(2, 16)
    assert_close(pickle.loads(pickle.dumps(module.main(x))).numpy(), layers(x))
    assert_close(pickle.loads(pickle.dumps(module.main))(x).numpy(), layers(x))
    path = relay2py.convert(
        relay2py.parse(LAYERS), tmp_path / "m.py", {"w": WEIGHT}, target="sm_75"
    )
    assert_close(runpy.run_path(str(path))["main"](x).numpy(), layers(x))


@needs_gpu
def test_memory_is_reused_once_nothing_holds_it():
    first = cuda.empty((12345,), "int8")
    address, exported = first.data_ptr(), tvm_ffi.from_dlpack(cuda.view(first, (5, 2469)))
    del first
    assert cuda.empty((12345,), "int8").data_ptr() != address
    del exported
    gc.collect()
    assert cuda.empty((12345,), "int8").data_ptr() == address
    cuda.release_memory()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_that_it_cannot_use_the_gpu(module):
    module.main(random(1, 16))
    pool = multiprocessing.get_context("fork").Pool(1)
    with pool, pytest.raises(RelayError, match="forked process"):
        pool.apply(module.main, [random(1, 16)])
