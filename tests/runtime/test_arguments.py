import ml_dtypes
import numpy as np
import pytest
import tvm
from support import assert_close, compile_text, random

from relay2py import RelayError

X = random(4, 33)


@pytest.fixture(scope="module")
def module():
    return compile_text("""
        def @main(%image.1: Tensor[(4, 33), float32], %scale: float32) {
          multiply(%image.1, %scale)
        }
        def @same(%x: Tensor[(4, 33), float32]) { (%x, reshape(%x, newshape=[-1])) }
        def @pair(%p: (Tensor[(?, 3), int8], bool)) { (negative(%p.0), %p.1) }
        def @narrow(%x: Tensor[(2), bfloat16]) { add(%x, %x) }
        def @big(%x: Tensor[(?), float32]) { negative(%x) }
        def @fixed() { 5 }
    """)


def shifted(array, offset):
    moved = np.zeros(array.nbytes + offset, "uint8")[offset:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize(
    "given",
    [
        shifted(X, 4),
        shifted(X, 1),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.frombuffer(X.tobytes(), "float32").reshape(X.shape),
        X.astype(">f4"),
        tvm.runtime.tensor(X),
        X.tolist(),
    ],
    ids=[
        "misaligned",
        "odd-address",
        "fortran",
        "strided",
        "read-only",
        "big-endian",
        "tvm",
        "list",
    ],
)
def test_any_array_will_do(module, given):
    result = module.main(given, 2)
    assert isinstance(result, tvm.runtime.Tensor)
    assert_close(result.numpy(), X * 2, 0)


def test_keywords_go_by_either_spelling(module):
    assert_close(module.main(scale=3.0, image_1=X).numpy(), X * 3, 0)
    assert_close(module.main(**{"image.1": X, "scale": np.float32(3)}).numpy(), X * 3, 0)


def test_tuples_empty_tensors_and_bfloat16(module):
    negated, flag = module.pair((np.zeros((0, 3), "int8"), True))
    assert (negated.numpy().shape, flag.numpy().item()) == ((0, 3), True)
    assert module.narrow(np.array([1.5, -2], ml_dtypes.bfloat16)).numpy().tolist() == [3, -4]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.main(X), ["takes 2 arguments", "got 1", "missing scale"]),
        (lambda m: m.main(X, 1, 2), ["takes 2 arguments", "got 3"]),
        (lambda m: m.main(X, scael=1), ["no parameter scael", "did you mean scale?"]),
        (lambda m: m.main(X, 1, scale=1), ["scale twice"]),
        (lambda m: m.main(X.T, 1), ["image.1", "(4, 33), float32", "(33, 4), float32"]),
        (lambda m: m.main(X.astype("float64"), 1), ["image.1", "float32", "float64"]),
        (lambda m: m.main(X, "two"), ["scale", "str"]),
        (lambda m: m.pair((np.zeros((1, 3), "int8"),)), ["p must be a tuple of 2", "tuple of 1"]),
        (lambda m: m.pair(([[300, 0, 0]], True)), ["p.0", "int8", "300"]),
        (lambda m: m.pair(([[0.5, 0, 0]], True)), ["p.0", "int8", "0.5"]),
    ],
)
def test_a_wrong_argument_is_named(module, call, words):
    with pytest.raises(RelayError) as caught:
        call(module)
    assert [word for word in words if word not in str(caught.value)] == []


def test_results_share_no_memory_with_inputs_or_constants(module):
    given = X.copy()
    results = module.same(given)
    given[...] = 0
    assert_close(tuple(result.numpy() for result in results), (X, X.ravel()), 0)
    np.from_dlpack(module.fixed())[...] = 6
    assert module.fixed().numpy() == 5


@pytest.mark.parametrize("size", [3, 2000, 100_000])
def test_a_buffer_is_not_reused_while_a_view_of_it_lives(module, size):
    views = [np.from_dlpack(module.big(np.full(size, i, "float32")))[1:] for i in range(30)]
    assert [(view.min(), view.max()) for view in views] == [(-i, -i) for i in range(30)]


@pytest.mark.parametrize("size", [10_000, 100_000])
def test_a_buffer_is_reused_once_it_is_dropped(module, size):
    first = module.big(np.ones(size, "float32")).data_ptr()
    decoys = [tvm.runtime.empty((size,), "float32") for _ in range(4)]
    assert module.big(np.ones(size, "float32")).data_ptr() == first
    assert first not in [decoy.data_ptr() for decoy in decoys]


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_reshaped_result_keeps_its_buffer(size):
    module = compile_text(
        "def @main(%x: Tensor[(?), float32]) { reshape(negative(%x), newshape=[2, -1]) }"
    )
    results = [module.main(np.full(size, i, "float32")) for i in range(20)]
    assert [set(result.numpy().ravel()) for result in results] == [{-i} for i in range(20)]
