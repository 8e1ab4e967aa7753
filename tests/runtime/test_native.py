"""The native core, under more threads than this machine has cores."""

import numpy as np
import pytest
from processes import finish, start_python

from relay2py import RelayError
from relay2py.base.dtypes import DTYPES, numpy_dtype
from relay2py.runtime.tensors import allocator, as_numpy, empty, view


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 1, 3), (9000, 2), (1,) * 64])
def test_a_new_tensor_has_its_type_and_memory_of_its_own(dtype, shape):
    tensors = [empty(shape, dtype), allocator(shape, dtype)(), empty(shape, dtype)]
    for value, tensor in zip((1, 0, 1), tensors):
        as_numpy(tensor)[...] = value
    for value, tensor in zip((1, 0, 1), tensors):
        expected = np.full(shape, value, numpy_dtype(dtype))
        np.testing.assert_array_equal(as_numpy(tensor), expected, strict=True)
        assert tensor.data_ptr() % 64 == 0


@pytest.mark.parametrize("shape", [(-1,), (2**46,), (2**32, 2**32), (2**70,), (0, -1), (1,) * 65])
def test_an_impossible_shape_is_an_error(shape):
    with pytest.raises(RelayError, match="cannot allocate"):
        empty(shape, "int8")


def test_a_view_must_have_the_size_of_its_tensor():
    tensor = empty((2, 3), "int16")
    as_numpy(tensor)[...] = [[1, 2, 3], [4, 5, 6]]
    assert as_numpy(view(tensor, (3, 2))).tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(ValueError, match="shape"):
        view(tensor, (3, 3))


STRESS = """
    import os
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np, relay2py

    module = relay2py.compile(relay2py.parse('''
        def @main(%x: Tensor[(?, 96), int32]) {
          let %sums = sum(multiply(%x, %x), axis=[1], keepdims=True);
          subtract(%sums, cumsum(%x, axis=1))
        }'''))

    def serve(seed):
        rng, held = np.random.default_rng(seed), []
        for _ in range(60):
            x = rng.integers(99, size=(rng.integers(1, 1500), 96), dtype="int32")
            held = [*held[-3:], (x, np.from_dlpack(module.main(x)))]
            for x, result in held:
                assert (result == (x * x).sum(1, keepdims=True) - x.cumsum(1)).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(4)))
"""


@pytest.mark.parametrize("spins", ["0", "50"])
def test_callers_share_workers_and_memory(tmp_path, spins):
    variables = {"TVM_NUM_THREADS": "7", "TVM_THREAD_POOL_SPIN_COUNT": spins}
    assert finish(start_python(STRESS, cwd=tmp_path, **variables)) == (0, "", "")


NO_ROOM = """
    import resource
    import numpy as np, relay2py

    module = relay2py.compile(relay2py.parse('''
        def @main(%q: Tensor[(2, 64, 1), float32], %k: Tensor[(2, ?, 1), float32]) {
          %0 = nn.softmax(nn.batch_matmul(%q, %k, transpose_b=True));
          nn.batch_matmul(%0, %k, transpose_b=False)
        }'''))
    q, k = np.ones((2, 64, 1), "float32"), np.ones((2, 40_000_000, 1), "float32")
    module.main(q, k[:, :5000])
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
    try:
        module.main(q, k)
    except relay2py.RelayError as error:
        print(error.message.partition(": ")[2])
    print(np.allclose(module.main(q, k[:, :5000]).numpy(), 1, 1e-3))
"""


def test_workspace_that_a_worker_cannot_get_is_an_error(tmp_path):
    done = finish(start_python(NO_ROOM, cwd=tmp_path, TVM_NUM_THREADS="2"))
    assert done == (0, "there is not enough memory\nTrue\n", "")
