"""PyTorch models as sources. An export takes a second or two, so each test makes few."""

import json
import pickle
import zipfile
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import assert_close, to_numpy

import relay2py
from relay2py import RelayError, RelayWarning
from relay2py.base.pyfuncs import run_file
from relay2py.cli import cli

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from relay2py.readers.pytorch import exporter  # noqa: E402
from relay2py.torch.backend import backend  # noqa: E402

nn, F, OPEN = torch.nn, torch.nn.functional, torch.export.Dim.DYNAMIC


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def arrays(result):
    if isinstance(result, tuple | list):
        return tuple(map(arrays, result))
    return result.detach().numpy()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 6)

    def forward(self, x, times=2):
        return {"scores": F.hardswish(self.layer(x)).reshape(x.shape[0] * 2, 3) * times}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net, path = Net().eval(), tmp_path_factory.mktemp("pt2") / "net.pt2"
    rows = {"x": {0: OPEN}, "times": None}
    torch.export.save(torch.export.export(net, (torch.randn(3, 4), 3), dynamic_shapes=rows), path)
    return net, path


def test_a_module_is_converted_with_its_examples(tmp_path):
    net, x = Net().eval(), torch.randn(5, 4)
    options = {"example_inputs": {"x": x[:2]}, "dynamic_shapes": {"x": {0: OPEN}}}
    path = relay2py.convert(net, tmp_path / "net.py", **options)
    assert_close(to_numpy(run_file(path).main(x=x)), arrays(net(x)["scores"]))


def test_a_pt2_file_is_checked_against_pytorch(saved, tmp_path):
    net, path = saved
    done = CliRunner().invoke(cli, ["convert", str(path), "-o", f"{tmp_path}/net.py", "--check"])
    assert done.exit_code == 0, done.output
    assert "agrees with PyTorch on x[5, 4]" in done.output
    x = torch.randn(7, 4)
    assert_close(to_numpy(run_file(tmp_path / "net.py").main(x)), arrays(net(x, 3)["scores"]))


def test_a_check_names_the_node_that_departs_from_pytorch(saved, tmp_path, monkeypatch):
    from onnxscript import opset18

    wrong = {torch.ops.aten.hardswish.default: lambda x: opset18.Relu(x)}
    monkeypatch.setattr(exporter, "translations", lambda: wrong)
    done = CliRunner().invoke(cli, ["convert", str(saved[1]), "-o", f"{tmp_path}/n.py", "--check"])
    assert done.exit_code == 1
    assert "the first node that departs is node_hardswish (Relu)" in done.output


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def edited(path, out, edits):
    """A copy of a .pt2 file. `edits` has a function of the bytes for the ends of some names."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            edit = next((edit for end, edit in edits.items() if name.endswith(end)), bytes)
            new.writestr(name, edit(old.read(name)))
    return out


def test_code_that_a_conversion_does_not_need_is_left_out(saved, tmp_path):
    mark = tmp_path / "ran"
    guard = {"guards_code": [f"open({str(mark)!r}, 'w').close() is None"]}
    edits = {
        "sample_inputs/model.pt": lambda _: pickle.dumps(Touch(mark)),
        "models/model.json": lambda text: json.dumps(json.loads(text) | guard),
    }
    x = torch.randn(2, 4)
    (found,) = exporter.load_pt2(edited(saved[1], tmp_path / "a.pt2", edits)).module()(x, 3)
    assert torch.equal(found, saved[0](x, 3)["scores"])
    assert not mark.exists()


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        ("weights_config.json", '"use_pickle": false', '"use_pickle": true', "a pickled object"),
        ("model.json", '"expr_str": "', '"expr_str": "print(1) or ', "the extent"),
        ("model.json", "torch.ops.aten.hardswish.default", "torch.os.getcwd", "a call of"),
        ("model.json", '"name": "x"', '"name": "x=print(1)"', "the name"),
    ],
)
def test_a_pt2_file_that_could_run_code_is_refused(saved, tmp_path, member, old, new, message):
    edits = {member: lambda data: data.decode().replace(old, new)}
    with pytest.raises(RelayError, match=f"{message}.* can run any code"):
        relay2py.compile(edited(saved[1], tmp_path / "a.pt2", edits))


def test_a_damaged_pt2_file_is_an_error(saved, tmp_path):
    with pytest.raises(RelayError, match=r"cannot read this \.pt2 file"):
        relay2py.compile(edited(saved[1], tmp_path / "a.pt2", {"model.json": lambda d: d[:99]}))


class Resizes(nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, x):
        return tuple(F.interpolate(x, **call) for call in self.calls)


def test_interpolation_has_pytorchs_positions():
    smooth = [{"mode": m, "antialias": a} for m in ("bilinear", "bicubic") for a in (False, True)]
    methods = [{"mode": "nearest"}, {"mode": "nearest-exact"}, *smooth]
    calls = [method | {"scale_factor": (1.5, 0.6)} for method in methods]
    calls += [method | {"size": (4, 23)} for method in methods[::3]]
    calls += [method | {"scale_factor": 0.6, "align_corners": True} for method in smooth[:2]]
    model, x = Resizes(calls).eval(), torch.randn(1, 2, 7, 11)
    module = relay2py.compile(torch.export.export(model, (x,)))
    assert_close(to_numpy(module.main(x)), arrays(model(x)))


def test_interpolation_of_an_open_size():
    calls = [{"mode": "bilinear", "scale_factor": (0.6, 1), "antialias": True}, {"scale_factor": 2}]
    model, x = Resizes(calls).eval(), torch.randn(1, 1, 17, 4)
    module = relay2py.compile(model, example_inputs=x, dynamic_shapes=({2: OPEN},))
    for image in (x, x[:, :, :10]):
        assert_close(to_numpy(module.main(image)), arrays(model(image)))


def test_what_cannot_be_exported_is_an_error():
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    x = torch.randn(3, 4)
    with pytest.raises(RelayError, match="needs example_inputs"):
        relay2py.compile(Net())
    with pytest.raises(RelayError, match=r"cannot trace this model: .*data-dependent"):
        relay2py.compile(Branching().eval(), example_inputs=x)
    training = pytest.warns(RelayWarning, match="training mode")
    with training, pytest.raises(RelayError, match="changes its buffer"):
        relay2py.compile(nn.BatchNorm1d(4), example_inputs=x)


def test_the_back_end_has_an_entry_point():
    found = entry_points(group="torch_dynamo_backends", name="relay2py")
    assert [point.load() for point in found] == [backend]
    assert "relay2py" in torch.compiler.list_backends()


def test_the_back_end_follows_sizes_and_weights(monkeypatch):
    exports, export = [], exporter.export
    monkeypatch.setattr(exporter, "export", lambda *args: exports.append(1) or export(*args))
    net = Net().eval()
    compiled = torch.compile(net, backend=backend, dynamic=True)
    with torch.no_grad():
        for rows in (3, 5, 9):
            x = torch.randn(rows, 4)
            torch.testing.assert_close(compiled(x), net(x))
        assert len(exports) == 1
        net.layer.weight.mul_(2)
        torch.testing.assert_close(compiled(x), net(x))
        assert len(exports) == 2


def test_the_back_end_writes_to_inputs_and_refuses_gradients():
    net = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4)).eval()
    x = torch.randn(3, 4)
    copy = x.clone()
    found = torch.compile(net, backend=backend)(x)
    torch.testing.assert_close(found, net(copy))
    assert np.array_equal(x, copy)
    with pytest.raises(RelayError, match="no gradient"):
        found.sum().backward()
