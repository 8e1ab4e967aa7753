import copy
import pickle
import shutil
import subprocess
import sys

import pytest

import relay2py
from relay2py import RelayError

torch = pytest.importorskip("torch")

from relay2py.torch import RelayModule, variants  # noqa: E402

WEIGHT = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def layer(rows=2):
    return relay2py.parse(
        f"def @main(%x: Tensor[({rows}, 4), float32], %w: Tensor[(5, 4), float32]) "
        "{ nn.relu(nn.dense(%x, %w)) }"
    )


def expected(x):
    return torch.relu(x @ WEIGHT.T)


@pytest.fixture(scope="module")
def module():
    return RelayModule([layer(2), layer(3)], {"w": WEIGHT})


def test_the_program_is_picked_by_shape(module):
    for x in (
        torch.randn(2, 4),
        torch.randn(3, 4),
        torch.randn(4, 3).T,
        torch.randn(9)[1:].view(2, 4),
    ):
        torch.testing.assert_close(module(x), expected(x))
    torch.testing.assert_close(module(x=x), expected(x))
    with pytest.raises(RelayError, match=r"(?s)for \[Tensor\[\(7, 4\).*\(2, 4\).*\(3, 4\)"):
        module(torch.randn(7, 4))


@pytest.mark.parametrize("dtype", ["bool", "float16", "bfloat16", "int64"])
def test_dtypes_and_tuples(dtype):
    type_ = f"Tensor[(?), {dtype}]"
    text = f"def @main(%p: ({type_}, {type_})) {{ %0 = concatenate(%p); (%0, (%0, %p.0)) }}"
    module = RelayModule(relay2py.parse(text))
    for count in (3, 0):
        a, b = [torch.arange(n).to(getattr(torch, dtype)) for n in (count, 2 * count)]
        joined = torch.cat([a, b])
        torch.testing.assert_close(module((a, b)), (joined, (joined, a)))


def test_inputs_are_not_copied_and_results_stay_the_callers():
    seen = []

    def peek(x):
        seen.append(x.ctypes.data)
        return x

    text = "def @peek(%x: Tensor[(3), float32]) { %x } def @main(%x) { @peek(%x) }"
    module, x = RelayModule(relay2py.parse(text), pyfuncs=peek), torch.ones(3)
    first = module(x)
    module(x * 2)
    assert seen[0] == x.data_ptr()
    assert first.tolist() == [1, 1, 1]
    with pytest.raises(RelayError, match=r"cannot pickle .* peek"):
        pickle.dumps(module)


def test_devices_and_wrong_inputs(module):
    assert module.to("cpu") is module
    with pytest.raises(RelayError, match="on meta"):
        module(torch.empty(2, 4, device="meta"))
    with pytest.raises(RelayError, match="must be a tensor, not a float"):
        module(1.0)
    with pytest.raises(RelayError, match="cannot move a RelayModule to meta"):
        torch.nn.Sequential(module).to("meta")


def test_copies(module):
    x = torch.randn(3, 4)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        torch.testing.assert_close(twin(x), expected(x))
    with pytest.raises(RelayError, match="format 99"):
        variants.restore(99, "main", [])


def test_a_saved_model_needs_none_of_its_files(tmp_path):
    (tmp_path / "generated").mkdir()
    path = relay2py.convert(layer(), tmp_path / "generated" / "layer.py", {"w": WEIGHT})
    model, x = torch.nn.Sequential(RelayModule(path), torch.nn.Tanh()), torch.randn(2, 4)
    model(x)
    shutil.rmtree(tmp_path / "generated")
    torch.save((model, x, expected(x).tanh()), tmp_path / "model.pt")
    script = (
        "import torch; model, x, y = torch.load('model.pt', weights_only=False);"
        "torch.testing.assert_close(model(x), y)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_compile_export_and_gradients(module):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), module, torch.nn.Tanh())
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for x in (torch.randn(2, 4), torch.randn(3, 4)):
        for form in (model, compiled, torch.export.export(model, (x,)).module()):
            result = form(x)
            torch.testing.assert_close(result, expected(model[0](x)).tanh())
            with pytest.raises(RelayError, match="has no gradient"):
                result.sum().backward()


def test_a_dynamic_program_can_be_traced():
    module, x = RelayModule(layer("?"), {"w": WEIGHT}), torch.randn(6, 4)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), expected(x))


def test_a_pyfunc_in_torch_cannot_change_its_input():
    @relay2py.pyfunc("acme.relu", tensors="torch", result=lambda x: x)
    def relu(x):
        return x.relu_().T.contiguous().T

    text = "def @main(%x: Tensor[(2, 2), float32]) { subtract(acme.relu(%x), %x) }"
    x = torch.tensor([[-1.0, 2], [-3, -4]])
    assert RelayModule(relay2py.parse(text), pyfuncs=relu)(x).tolist() == [[1, 0], [3, 4]]
