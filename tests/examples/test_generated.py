"""The committed modules in generated/ are current, clean and right."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_close, random

ROOT = Path(__file__).parents[2]
EXAMPLES, GENERATED = ROOT / "examples", ROOT / "generated"


def load(path):
    namespace = {"__file__": str(path), "__name__": path.stem}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    return namespace


def contents(folder):
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    kept = [path for path in files if not path.parts[0].startswith(("resnet18.", "__pycache__"))]
    return {path: (folder / path).read_bytes() for path in kept}


def softmax(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum()


def test_generated_is_current(tmp_path):
    runpy.run_path(str(EXAMPLES / "regenerate.py"))["regenerate"](tmp_path)
    assert contents(GENERATED) == contents(tmp_path), "run python examples/regenerate.py"


def test_generated_passes_ruff():
    subprocess.run([sys.executable, "-m", "ruff", "check", "generated"], cwd=ROOT, check=True)


def test_tiny_cnn():
    def conv(x, weight):
        windows = sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
        return np.einsum("yxcij,ocij->yxo", windows, weight)

    image, w = random(1, 3, 32, 32), dict(np.load(EXAMPLES / "tiny_cnn.npz"))
    x = conv(image[0].transpose(1, 2, 0), w["conv1_weight"])
    x = (x - w["norm_mean"]) / np.sqrt(w["norm_variance"] + 1e-5) * w["norm_gamma"] + w["norm_beta"]
    x = np.maximum(x, 0).reshape(16, 2, 16, 2, 8).max((1, 3))
    x = np.maximum(conv(x, w["conv2_weight"]) + w["conv2_bias"], 0).mean((0, 1))
    expected = softmax(w["dense_weight"] @ x + w["dense_bias"])[None]
    assert_close(load(GENERATED / "tiny_cnn.py")["main"](image).numpy(), expected, 1e-4)


def test_tree_model():
    model, weight = load(GENERATED / "tree_model.py"), random(4, 8)
    words = random(3, 1, 4)
    the, cat, sleeps = map(model["Word"], words)
    result = model["main"](model["Pair"](model["Pair"](the, cat), sleeps), weight)
    subject = np.tanh(np.hstack(words[:2]) @ weight.T)
    assert_close(result.numpy(), softmax(np.tanh(np.hstack([subject, words[2]]) @ weight.T)))


def test_growing_loop():
    prompt = rows = random(2, 4)
    for _ in range(5):
        rows = np.vstack([rows, np.tanh(rows[-1] + softmax(rows @ rows[-1]) @ rows)])
    assert_close(load(GENERATED / "growing_loop.py")["main"](prompt, 5).numpy(), rows)


def test_quantised_network():
    features, w = random(1, 16), load(EXAMPLES / "quantised_network.py")["weights"]()
    x = np.clip(np.round(features * 32), -128, 127).astype("int64")
    sums = x @ w["hidden_weight"].T + w["hidden_bias"]
    hidden = np.clip((sums + 256) // 512, 0, 255)  # From steps of 1/8192 to steps of 1/16.
    expected = (hidden @ w["output_weight"].T + w["output_bias"]) / 4096
    result = load(GENERATED / "quantised_network.py")["main"](features)
    np.testing.assert_array_equal(result.numpy(), expected.astype("float32"))
