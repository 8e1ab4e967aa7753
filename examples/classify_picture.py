"""Classify a picture with a pretrained ResNet-18 that is written with the builder.

Needs `pip install ".[examples]"`, and downloads 47 MB of weights from Hugging Face once.
"""

import argparse
import importlib
import json
import sys
from importlib import resources
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import relay2py
from relay2py import relay

OUT = Path(__file__).resolve().parent.parent / "generated" / "resnet18.py"
SIZE, CROP = 224, 0.95  # As the weights were evaluated.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def conv_norm(x, conv, norm, kernel, stride=1):
    """Variables are named as the checkpoint names its tensors, and take their shapes from them."""
    x = relay.nn.conv2d(x, relay.var(f"{conv}.weight"), strides=stride, padding=kernel // 2)
    statistics = ("weight", "bias", "running_mean", "running_var")
    return relay.nn.batch_norm(x, *[relay.var(f"{norm}.{name}") for name in statistics])[0]


def residual_block(x, name, stride):
    y = relay.nn.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1", 3, stride))
    y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", 3)
    if stride > 1:
        x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", 1, stride)
    return relay.nn.relu(y + x)


def resnet18():
    image = relay.var("image", shape=(1, 3, SIZE, SIZE))
    x = relay.nn.relu(conv_norm(image, "conv1", "bn1", 7, stride=2))
    x = relay.nn.max_pool2d(x, pool_size=3, strides=2, padding=1)
    for stage in (1, 2, 3, 4):
        x = residual_block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
        x = residual_block(x, f"layer{stage}.1", stride=1)
    x = relay.nn.batch_flatten(relay.nn.global_avg_pool2d(x))
    scores = relay.nn.dense(x, relay.var("fc.weight")) + relay.var("fc.bias")
    return relay.IRModule.from_expr(relay.nn.softmax(scores))


def read_picture(path):
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file).convert("RGB")
    centre = ImageOps.fit(picture, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    pixels = (np.asarray(centre) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None].astype("float32")


def sample_picture():
    return resources.files("skimage") / "data" / "chelsea.png"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, help="by default, scikit-image's cat")
    image = read_picture(parser.parse_args().picture or sample_picture())

    checkpoint = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights = {name: w for name, w in checkpoint.items() if "num_batches_tracked" not in name}
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))  # The same 1000 classes.
    labels = json.loads(config.read_text())["id2label"]

    path = relay2py.convert(resnet18(), OUT, params=weights)
    print(f"wrote {path}")
    sys.path.insert(0, str(path.parent))
    probabilities = importlib.import_module(path.stem).main(image).numpy()[0]
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
