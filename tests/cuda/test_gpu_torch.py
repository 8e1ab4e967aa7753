"""`RelayModule` on a GPU, and PyTorch's tensors through DLPack."""

import copy
import io
import pickle

import pytest
from gpus import needs_gpu, needs_no_gpu

import relay2py
from relay2py import RelayError

torch = pytest.importorskip("torch")

from relay2py.torch import RelayModule  # noqa: E402

WEIGHT = torch.randn(24, 16, generator=torch.Generator().manual_seed(0))
TEXT = """def @main(%x: Tensor[(?, 16), float32], %w: Tensor[(24, 16), float32]) {
  nn.softmax(nn.dense(%x, %w))
}"""


def make(**options):
    return RelayModule(relay2py.parse(TEXT), {"w": WEIGHT.numpy()}, **options)


def check(module, x):
    result = module(x)
    assert result.device == x.device
    torch.testing.assert_close(result.cpu(), torch.softmax(x.cpu() @ WEIGHT.T, 1))


@needs_no_gpu
def test_without_a_gpu():
    with pytest.raises(RelayError, match="a device that PyTorch cannot use"):
        make().to("cuda")
    saved_on_gpu = pickle.loads(pickle.dumps(make(target="cuda")))
    with pytest.raises(RelayError, match="is on cpu, the module on cuda:0"):
        saved_on_gpu(torch.randn(2, 16))
    check(saved_on_gpu.to("cpu"), torch.randn(2, 16))


@needs_gpu
def test_there_and_back():
    model = torch.nn.Sequential(make())
    twin = copy.deepcopy(model)
    assert model.to("cuda") is model
    for rows in (3, 3, 3, 3, 50, 0):
        check(model.float(), torch.randn(rows, 16, device="cuda"))
    check(model, torch.randn(16, 7, device="cuda").T)
    check(model, torch.randn(49, device="cuda")[1:].view(3, 16))
    with pytest.raises(RelayError, match="is on cpu, the module on cuda:0"):
        model(torch.randn(3, 16))
    check(twin, torch.randn(3, 16))
    check(model.cpu(), torch.randn(3, 16))


@needs_gpu
def test_pickling():
    torch.save(make().cuda(), file := io.BytesIO())
    for place in (None, "cuda"):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place, weights_only=False)
        check(loaded, torch.randn(3, 16, device="cuda"))


@needs_gpu
def test_a_replay_copies_nothing():
    module, x = make().cuda(), torch.randn(64, 16, device="cuda")
    module(x), module(x), torch.cuda.synchronize()
    with torch.profiler.profile() as profile:
        module(torch.randn_like(x))
        torch.cuda.synchronize()
    names = [event.name for event in profile.events()]
    assert sum(name.startswith("lowered_op_") for name in names) == 2
    assert "cuGraphLaunch" in names or "cuLaunchKernel" not in names
    assert not [name for name in names if "memcpy" in name.lower()]


@needs_gpu
def test_it_runs_on_the_current_stream():
    module, stream = make().cuda(), torch.cuda.Stream()
    large, values = torch.randn(8192, 8192, device="cuda"), torch.randn(4, 5, 16, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for value in values:  # On any other stream it would read `x` before the copy.
            x = torch.zeros(5, 16, device="cuda")
            large @ large
            result = module(x.copy_(value))
            torch.testing.assert_close(result.cpu(), torch.softmax(value.cpu() @ WEIGHT.T, 1))


@needs_gpu
def test_a_plain_module_orders_itself_with_other_streams():
    main = relay2py.compile(relay2py.parse(TEXT), {"w": WEIGHT.numpy()}, target="cuda").main
    large, values = torch.randn(8192, 8192, device="cuda"), torch.randn(4, 5, 16, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in values:
            x = torch.zeros(5, 16, device="cuda")
            large @ large
            result = main(x.copy_(value))
            shared = torch.from_dlpack(result)
            assert shared.data_ptr() == result.data_ptr()
            torch.testing.assert_close(shared.cpu(), torch.softmax(value.cpu() @ WEIGHT.T, 1))


@needs_gpu
def test_bfloat16_tensors():
    text = "def @main(%x: Tensor[(5), bfloat16]) { add(%x, %x) }"
    x = torch.randn(5, device="cuda", dtype=torch.bfloat16)
    assert torch.equal(RelayModule(relay2py.parse(text)).cuda()(x), x + x)


@needs_gpu
def test_under_torch_compile():
    model = torch.nn.Sequential(torch.nn.Identity(), make()).cuda()
    check(torch.compile(model, backend="aot_eager", fullgraph=True), torch.randn(3, 16).cuda())


@needs_gpu
def test_capture_by_another_graph_is_refused():
    module, x = make().cuda(), torch.randn(3, 16, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        y = x + 1
        with pytest.raises(RelayError, match="capture of another CUDA graph"):
            module(y)
    check(module, x)
