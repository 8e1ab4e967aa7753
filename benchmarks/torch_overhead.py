"""What RelayModule adds to a call, and ResNet-18 inside an `nn.Sequential`.

    python benchmarks/torch_overhead.py [ZOO_FOLDER]

The overhead is the time of a `RelayModule` less that of the generated module that it holds, on a
program so small that little else is left. With the zoo, it also checks ResNet-18 against the plain
module: eagerly, under `torch.compile`, and after `torch.save` and a load in a fresh process.
"""

from __future__ import annotations

import argparse
import importlib
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import torch

import relay2py
from relay2py.torch import RelayModule

LIMIT_MICROSECONDS = 30
CALLS, ROUNDS = 2000, 15
SMALL = "def @main(%x: Tensor[(1, 16), float32]) { nn.relu(%x) }"
LOAD = """
import sys, torch
model, image, expected = torch.load(sys.argv[1], weights_only=False)
torch.testing.assert_close(model(image), expected)
"""


def overhead() -> float:
    plain, x = relay2py.compile(relay2py.parse(SMALL)), torch.randn(1, 16)
    wrapped, peer, array = RelayModule(plain), torch.nn.ReLU(), x.numpy()
    calls = {
        "generated module": lambda: plain.main(array),
        "RelayModule": lambda: wrapped(x),
        "torch.nn.ReLU": lambda: peer(x),
    }
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(ROUNDS)]
    times = [statistics.median(column) / CALLS * 1e6 for column in zip(*rounds)]
    for name, microseconds in zip(calls, times):
        print(f"{name:17} {microseconds:6.1f} us  {microseconds / times[-1]:5.2f} x torch.nn.ReLU")
    print(f"the wrapper adds  {times[1] - times[0]:6.1f} us  (limit {LIMIT_MICROSECONDS})")
    return times[1] - times[0]


def check_resnet(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    zoo = importlib.import_module("zoo")
    plain = relay2py.compile(folder / "resnet18.relay", zoo.weights_file("resnet18"))
    image = torch.from_numpy(zoo.inputs("resnet18")["image"])
    expected = torch.from_dlpack(plain.main(image)).log_softmax(1)
    model = torch.nn.Sequential(torch.nn.Identity(), RelayModule(plain), torch.nn.LogSoftmax(1))
    torch.testing.assert_close(model(image), expected)
    torch.testing.assert_close(torch.compile(model, fullgraph=True)(image), expected)
    with tempfile.TemporaryDirectory() as scratch:
        torch.save((model, image, expected), path := Path(scratch, "model.pt"))
        subprocess.run([sys.executable, "-c", LOAD, path], check=True)
    print("resnet18 matches the plain module: eager, compiled, and loaded in a fresh process")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", nargs="?", type=Path, help="the folder that holds zoo.py")
    folder = parser.parse_args().zoo
    added = overhead()
    if folder:
        check_resnet(folder)
    return int(added > LIMIT_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
