"""Convert real ONNX and PyTorch models, and compare each module with its source.

    pip install '.[torch,check]' transformers huggingface_hub
    python benchmarks/real_models.py [--only GLOB] [--prepare]

Models come from Hugging Face by name. What is exported or quantised from them is kept in the user's
cache folder, with PyTorch's own results, so a second run needs neither PyTorch nor an exporter.

The limits are the same for every model of a kind:

- A float32 result is within 1e-4 of the source's largest value, which is what the debugger allows
  one kernel. A decoder must also choose the same tokens.
- In a quantised model, a last bit can move a value across a rounding boundary, so two right
  implementations differ. The module must be nearer to ONNX Runtime, in root mean square, than ONNX
  Runtime is to the float32 model. Its weights take at most 1.25 times the bytes of the ONNX file.
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import platformdirs
from huggingface_hub import hf_hub_download

import relay2py
from relay2py.base.nested import flatten
from relay2py.base.pyfuncs import run_file

FLOAT_LIMIT, QUANTISED_LIMIT, SIZE_LIMIT = 1e-4, 1.0, 1.25
NEW_TOKENS = 20
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
Feeds = Mapping[str, np.ndarray]


class Measure(NamedTuple):
    what: str
    value: float
    limit: float


class Converted:
    """A model that `convert` wrote, imported from its file."""

    def __init__(self, source: Any, **options: Any) -> None:
        self._folder = tempfile.TemporaryDirectory()
        path = relay2py.convert(source, Path(self._folder.name, "model.py"), **options)
        self.bytes = sum(file.stat().st_size for file in path.parent.rglob("*.bin"))
        self._main = run_file(path).main

    def __call__(self, feeds: Feeds) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in flatten(self._main(**feeds))]


def reference(path: Path, feeds: Feeds) -> list[np.ndarray]:
    """With no rewrites, since those for quantised models change the arithmetic."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options).run(None, dict(feeds))


def float_error(what: str, found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> Measure:
    errors = [
        np.abs(a - b).max() / np.abs(b).max() if a.shape == b.shape else np.inf
        for a, b in zip(found, expected, strict=True)
    ]
    return Measure(f"error on {what}", float(np.max(errors)), FLOAT_LIMIT)


def quantised_measures(path: Path, unquantised: Path, feeds: Feeds) -> Iterator[Measure]:
    module = Converted(path)
    found, theirs = module(feeds)[0], reference(path, feeds)[0]
    exact = reference(unquantised, feeds)[0]
    share = np.linalg.norm(found - theirs) / np.linalg.norm(theirs - exact)
    yield Measure("error over that of quantising", float(share), QUANTISED_LIMIT)
    yield Measure("weights over the file's size", module.bytes / path.stat().st_size, SIZE_LIMIT)


def sentences(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def minilm(folder: Path) -> Iterator[Measure | None]:
    """Each model's function yields None once its files are ready, and then its measures."""
    path = Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    yield None
    module = Converted(path)
    for batch, length in [(1, 7), (3, 40)]:
        feeds = sentences(batch, length)
        yield float_error(f"{batch}x{length} tokens", module(feeds), reference(path, feeds))


def minilm_int8(folder: Path) -> Iterator[Measure | None]:
    files = ["onnx/model_quantized.onnx", "onnx/model.onnx"]
    path, unquantised = (Path(hf_hub_download(MINILM, file)) for file in files)
    yield None
    yield from quantised_measures(path, unquantised, sentences(3, 40))


def export_decoder(path: Path, *, dynamo: bool) -> None:
    """One step of distilgpt2, and beside it PyTorch's own greedy tokens and their logits."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self, model: torch.nn.Module) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> tuple[Any, ...]:
            cache = DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            out = self.model(
                ids, attention_mask=mask, position_ids=positions, past_key_values=cache
            )
            return out.logits, *[t for layer in cache.layers for t in (layer.keys, layer.values)]

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="eager", use_kernels=False
    ).eval()
    prompt = AutoTokenizer.from_pretrained(name)("The best way to learn a language is").input_ids
    tokens, logits = list(prompt), []
    with torch.no_grad():
        for _ in range(NEW_TOKENS):
            logits.append(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].numpy())
            tokens.append(int(logits[-1].argmax()))

    past = [torch.zeros(1, 12, 5, 64) for _ in range(12)]
    ids, mask = torch.tensor([prompt[:3]]), torch.ones(1, 8, dtype=torch.int64)
    names = ["ids", "mask", "positions", *[f"past{i}" for i in range(12)]]
    axes = [{1: "new"}, {1: "total"}, {1: "new"}, *[{2: "old"}] * 12]
    if dynamo:
        open_axes = [dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes]
        dynamic = {"dynamic_shapes": (*open_axes[:3], open_axes[3:])}
    else:
        dynamic = {"dynamic_axes": dict(zip(names, axes))}
    example = ids, mask, torch.arange(5, 8)[None], past
    step = Step(model).eval()
    torch.onnx.export(
        step, example, path, input_names=names, dynamo=dynamo, verbose=False, **dynamic
    )
    np.savez(path.with_suffix(".npz"), tokens=tokens, logits=logits)


def distilgpt2(folder: Path, *, dynamo: bool) -> Iterator[Measure | None]:
    path = folder / f"distilgpt2_{'dynamo' if dynamo else 'torchscript'}.onnx"
    if not path.with_suffix(".npz").exists():
        export_decoder(path, dynamo=dynamo)
    yield None
    module, expected = Converted(path), np.load(path.with_suffix(".npz"))
    tokens, logits = expected["tokens"][:-NEW_TOKENS].tolist(), []
    past = [np.zeros((1, 12, 0, 64), "float32")] * 12
    for _ in range(NEW_TOKENS):
        old = past[0].shape[2]
        feeds = {
            "ids": np.array([tokens[old:]]),
            "mask": np.ones((1, len(tokens)), "int64"),
            "positions": np.arange(old, len(tokens))[None],
        }
        scores, *past = module(feeds | {f"past{i}": tensor for i, tensor in enumerate(past)})
        logits.append(scores[0, -1])
        tokens.append(int(logits[-1].argmax()))
    yield Measure(f"wrong tokens of {NEW_TOKENS}", int(np.sum(tokens != expected["tokens"])), 0)
    yield float_error("their logits", logits, expected["logits"])


def whisper_encoder(folder: Path) -> Iterator[Measure | None]:
    path, results = folder / "whisper_encoder.onnx", folder / "whisper_encoder.npz"
    if not results.exists():
        import torch
        from transformers import WhisperFeatureExtractor, WhisperModel

        name, seconds = "openai/whisper-tiny", np.arange(5 * 16000) / 16000
        chirp = np.sin(2 * np.pi * (200 + 150 * seconds) * seconds)
        extract = WhisperFeatureExtractor.from_pretrained(name)
        mel = extract(chirp, sampling_rate=16000, return_tensors="pt").input_features
        encoder = WhisperModel.from_pretrained(name, use_kernels=False).encoder.eval()
        torch.onnx.export(encoder, (mel,), path, input_names=["mel"], verbose=False)
        with torch.no_grad():
            np.savez(results, mel=mel.numpy(), states=encoder(mel).last_hidden_state.numpy())
    yield None
    expected = np.load(results)
    yield float_error("a chirp", Converted(path)({"mel": expected["mel"]}), [expected["states"]])


def piper(folder: Path) -> Iterator[Measure | None]:
    path = Path(hf_hub_download("rhasspy/piper-voices", VOICE))
    settings = Path(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json"))
    yield None
    module, table = Converted(path), json.loads(settings.read_text("utf-8"))["phoneme_id_map"]
    for phonemes in ["həloʊ", "ðə kwɛstʃən wəz sæd."]:
        ids = [number for sign in f"^_{'_'.join(phonemes)}_$" for number in table[sign]]
        feeds = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array([0, 1, 0], "float32"),  # Noise, length, and the noise of lengths.
        }
        yield float_error(f"{len(phonemes)} phonemes", module(feeds), reference(path, feeds))


def lstm(folder: Path) -> Iterator[Measure | None]:
    yield None
    import torch

    torch.manual_seed(0)
    model = torch.nn.LSTM(32, 64, num_layers=2, bidirectional=True, batch_first=True).eval()
    steps = torch.randn(3, 25, 32)
    found = Converted(model, example_inputs=(steps,))({"input": steps.numpy()})
    expected = [tensor.detach().numpy() for tensor in flatten(model(steps))]
    yield float_error("the outputs and both states", found, expected)


def export_cnn(path: Path) -> None:
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
            self.block = nn.Sequential(
                nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.ReLU(), nn.Conv2d(32, 32, 1)
            )
            self.wide = nn.Sequential(nn.Conv2d(64, 128, 3, stride=2), nn.LeakyReLU(0.1))
            self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 100))

        def forward(self, image: Any) -> Any:
            x = self.stem(image)
            y = x + self.block(x)
            return self.head(self.wide(torch.cat([x, y * torch.sigmoid(y)], 1)))

    torch.manual_seed(0)
    example = (torch.zeros(4, 3, 32, 32),)
    torch.onnx.export(Net().eval(), example, path, input_names=["image"], dynamo=False)


def cnn(folder: Path, *, form: str) -> Iterator[Measure | None]:
    from onnxruntime import quantization

    def images(seed: int) -> Feeds:
        return {"image": np.random.default_rng(seed).standard_normal((4, 3, 32, 32), "float32")}

    class Calibration(quantization.CalibrationDataReader):
        batches = map(images, range(1, 9))

        def get_next(self) -> Feeds | None:
            return next(self.batches, None)

    path, unquantised = folder / f"cnn_{form}.onnx", folder / "cnn.onnx"
    if not unquantised.exists():
        export_cnn(unquantised)
    # Unsigned weights, whose products ONNX Runtime does not saturate on a CPU without VNNI.
    unsigned = quantization.QuantType.QUInt8
    if not path.exists() and form == "dynamic":
        quantization.quantize_dynamic(unquantised, path, weight_type=unsigned)
    elif not path.exists():
        types = {"activation_type": unsigned, "weight_type": unsigned} if form != "QDQ" else {}
        quantization.quantize_static(
            unquantised, path, Calibration(), quantization.QuantFormat[form], **types
        )
    yield None
    yield from quantised_measures(path, unquantised, images(0))


MODELS: dict[str, Callable[[Path], Iterator[Measure | None]]] = {
    "minilm": minilm,
    "minilm-int8": minilm_int8,
    "cnn-qdq": partial(cnn, form="QDQ"),
    "cnn-qoperator": partial(cnn, form="QOperator"),
    "cnn-dynamic": partial(cnn, form="dynamic"),
    "lstm": lstm,
    "piper": piper,
    "whisper-encoder": whisper_encoder,
    "distilgpt2-dynamo": partial(distilgpt2, dynamo=True),
    "distilgpt2-torchscript": partial(distilgpt2, dynamo=False),
}


def passes(name: str, measures: Iterator[Measure]) -> bool:
    verdicts = []
    try:
        for what, value, limit in measures:
            verdicts.append(value <= limit)
            verdict = "ok" if verdicts[-1] else "FAILED"
            print(f"{name:23} {verdict:6} {what}: {value:.3g} (limit {limit:g})", flush=True)
    except relay2py.RelayError as error:
        print(f"{name:23} FAILED {error}", flush=True)
        return False
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", action="append", metavar="GLOB", help=", ".join(MODELS))
    parser.add_argument("--prepare", action="store_true", help="only download and export")
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("real-models"))
    args = parser.parse_args()
    names = [name for glob in args.only or ["*"] for name in fnmatch.filter(MODELS, glob)]
    if not names:
        parser.error(f"--only matches none of {', '.join(MODELS)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in names:
        steps = MODELS[name](args.folder)
        with warnings.catch_warnings(action="ignore"):  # The exporters have many.
            next(steps)
        failed |= not (args.prepare or passes(name, filter(None, steps)))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
