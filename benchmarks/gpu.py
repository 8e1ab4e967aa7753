"""The zoo on a GPU at batch 1: results against ONNX Runtime, and latency against PyTorch.

    python benchmarks/gpu.py ZOO_FOLDER [NAME ...] [--no-compile]

It needs PyTorch, torchvision and transformers. Every contender has the same weights, takes tensors
that are on the GPU, and is timed until its result is ready there. Each network gets ready in a
process of its own; then they take turns, and within a turn the contenders alternate. It fails if a
float32 result is wrong, or takes longer than PyTorch's eager mode.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from relay2py.torch import RelayModule

TOLERANCE = 1e-3
WARM_UPS, CALLS, ROUNDS = 5, 20, 9
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12}
PATIENCE_SECONDS = 900


def pytorch_model(name: str, weights: Path) -> Callable[..., torch.Tensor]:
    if name.startswith("minilm"):
        import transformers

        config = transformers.BertConfig(intermediate_size=1536, **MINILM)
        model = transformers.BertModel(config, add_pooling_layer=False)
    else:
        import torchvision

        model = torchvision.models.get_model(name)
    missing = model.load_state_dict(load_file(weights), strict=False).missing_keys
    assert all(key.endswith("num_batches_tracked") for key in missing), missing
    model = model.eval().cuda()
    return (lambda *inputs: model(*inputs)[0]) if name.startswith("minilm") else model


def contenders(zoo: Any, name: str, *, compiled: bool) -> dict[str, Callable[..., torch.Tensor]]:
    weights, source = zoo.weights_file(name), zoo.HERE / f"{name}.relay"
    found = {
        "float32": RelayModule(source, weights).to("cuda"),
        "bfloat16": RelayModule(source, weights, precision="bfloat16").to("cuda"),
        # Another precision only makes it another module: on a GPU, the kernels are float32's.
        "no graph": RelayModule(source, weights, precision="exact").to("cuda"),
        "eager": pytorch_model(name, weights),
    }
    if compiled:
        dynamic = name.endswith("dynamic")
        found["compile"] = torch.compile(found["eager"], dynamic=dynamic)
        found["reduce-overhead"] = torch.compile(
            found["eager"], dynamic=dynamic, mode="reduce-overhead"
        )
    return found


def latency(model: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> float:
    start = time.perf_counter()
    model(*inputs)
    torch.cuda.synchronize()
    return time.perf_counter() - start


@torch.no_grad()
def measure(name: str, args: argparse.Namespace, ready: Any, turn: Any) -> None:
    warnings.simplefilter("ignore")
    torch.backends.cudnn.benchmark = True
    sys.path.insert(0, str(args.zoo))
    zoo = importlib.import_module("zoo")
    try:
        arrays = zoo.inputs(name)
        (expected,) = zoo.onnx_session(name, 2).run(None, arrays)
        inputs = [torch.from_numpy(array).cuda() for array in arrays.values()]
        models, errors = contenders(zoo, name, compiled=not args.no_compile), {}
        for label, model in models.items():
            os.environ["RELAY2PY_CUDA_GRAPHS"] = "0" if label == "no graph" else "1"
            results = [model(*inputs).cpu().numpy() for _ in range(WARM_UPS)]
            errors[label] = np.abs(np.array(results) - expected).max() / np.abs(expected).max()
    finally:
        ready.wait(PATIENCE_SECONDS)
    with turn:
        times: dict[str, list[float]] = {label: [] for label in models}
        for _ in range(ROUNDS):
            for label, model in models.items():
                times[label] += [latency(model, inputs) for _ in range(CALLS)]
        medians = {label: statistics.median(own) for label, own in times.items()}
        cells = [f"{label} {medians[label] * 1e3:.3f} ms ({errors[label]:.0e})" for label in models]
        print(f"{name:15}", ", ".join(cells), flush=True)
    ready.wait(PATIENCE_SECONDS)  # Exiting would disturb the next one's turn.
    sys.exit(int(not (errors["float32"] <= TOLERANCE and medians["float32"] <= medians["eager"])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path, help="the folder that holds zoo.py")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    args = parser.parse_args()
    names = args.names or sorted(path.stem for path in args.zoo.glob("*.relay"))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: median latency (error)")
    context = multiprocessing.get_context("spawn")
    shared = args, context.Barrier(len(names)), context.Lock()
    workers = [context.Process(target=measure, args=(name, *shared)) for name in names]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return int(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    sys.exit(main())
