import bz2
import contextlib
import gzip
import io
import lzma
import pickle
import random
import re
import warnings
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save
from saved_models import BIAS, TEXT, list_json, model_json, tar_of

from relay2py import RelayError, ir, load, parse
from relay2py.ir import limits
from relay2py.ir.printer import print_module
from relay2py.ir.structure import structurally_equal
from relay2py.readers import archives
from relay2py.weights import params_to_bytes, read_weights, write_cache

PARAMS = params_to_bytes({"p0": BIAS})
LOG = f"Lancé à 12:00 €\n\x1b[32mINFO\x1b[0m compiling\n{TEXT}done\n"
MLF = {
    "./metadata.json": b"{}",
    "./src/._default.relay": b"\0\5",
    "./src/default.relay": TEXT.encode(),
    "./parameters/default.params": PARAMS,
}


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def npz():
    buffer = io.BytesIO()
    np.save(buffer, BIAS)
    return zip_of({"w.npy": buffer.getvalue()})


@pytest.fixture
def load_bytes(tmp_path):
    def read(data, **options):
        (tmp_path / "model").write_bytes(data)
        return load(tmp_path / "model", **options)

    return read


@pytest.mark.parametrize("text", [TEXT, LOG, model_json()], ids=["text", "log", "json"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(load_bytes, text, line_end):
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]:
        module = load_bytes(text.replace("\n", line_end).encode(encoding))
        assert structurally_equal(module, parse(TEXT)), encoding


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode("utf-16"))))
    assert structurally_equal(load("-"), parse(TEXT))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_text(load_bytes, compress):
    assert structurally_equal(load_bytes(compress(TEXT.encode())), parse(TEXT))


@pytest.mark.parametrize(
    "data",
    [
        tar_of(MLF),
        gzip.compress(tar_of(MLF)),
        zip_of(MLF),
        tar_of({"src/relay.txt": TEXT.encode(), "parameters/default.params": PARAMS}),
        tar_of(
            {"model.json": model_json().encode(), "model.params": PARAMS, "tuning_records": b""}
        ),
    ],
    ids=["mlf", "gzip", "zip", "old-mlf", "tvmc"],
)
def test_archives_bring_their_weights(load_bytes, tmp_path, data):
    module = load_bytes(data)
    assert structurally_equal(module, parse(TEXT))
    assert module.params["p0"].tolist() == [1.5, 2.5]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_one_of_an_archives_modules_is_picked(load_bytes):
    data = tar_of({**MLF, "src/other.relay": b"def @other() { 1 }"})
    with pytest.raises(RelayError, match=r"2 modules.*other\.relay.*--module"):
        load_bytes(data)
    module = load_bytes(data, module=2)
    assert (list(module.functions), module.params) == (["other"], {})


REFUSED = {
    "library": (b"\x7fELF" + bytes(99), "Relay source is needed"),
    "bytecode": (bytes.fromhex("1d1514422fde25d2"), "Relay source is needed"),
    "graph": (b'{"nodes": [], "arg_nodes": [], "heads": []}', "Relay source is needed"),
    "package": (tar_of({"mod.so": b"", "mod.params": PARAMS}), "Relay source is needed"),
    "params": (PARAMS, "holds weights"),
    "safetensors": (save({"w": BIAS}), "holds weights"),
    "npz": (npz(), "holds weights"),
    "manifest": (b'{"metadata": {}, "records": []}', "holds weights"),
    "pickle": (pickle.dumps([]), "pickle"),
    "torch": (zip_of({"model/data.pkl": b""}), "pickle"),
    "binary": (bytes(range(256)), "binary file"),
    "short-json": (model_json().encode()[:500], "not valid JSON"),
    "short-tar": (tar_of(MLF)[:2600], "cut short"),
    "deep-json": (b'{"root": ' + b"[" * 100_000, "nested too deeply"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_no_program_is_refused_with_the_cause(load_bytes, name):
    data, cause = REFUSED[name]
    with pytest.raises(RelayError) as caught:
        load_bytes(data)
    assert cause in caught.value.message


def test_a_missing_file_or_a_folder(tmp_path):
    with pytest.raises(RelayError, match=r"cannot read .*nothing"):
        load(tmp_path / "nothing")
    with pytest.raises(RelayError, match="is a folder"):
        load(tmp_path)


def test_sizes_are_limited(load_bytes, monkeypatch):
    monkeypatch.setattr(archives, "UNPACKED_BYTES", 1 << 20)
    for data in (gzip.compress(bytes(2 << 20)), zip_of({"a.relay": bytes(2 << 20)})):
        with pytest.raises(RelayError, match="unpacks to more than the limit"):
            load_bytes(data)
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10)
    with pytest.raises(RelayError, match="too large"):
        load_bytes(TEXT.encode())


def mutate(data, rng):
    start = rng.randrange(len(data))
    end, other = start + rng.choice([1, 1, 4, 30]), rng.randrange(len(data))
    numbers = list(re.finditer(rb"[0-9]+", data))
    if numbers and rng.random() < 0.5:  # In JSON, this rewires the graph and keeps the syntax.
        start, end = rng.choice(numbers).span()
        odd = [b"-1", b"9" * 30, b"0.5", b"null", b"[]", b"1e999"]
        new = rng.choice(odd) if rng.random() < 0.3 else b"%d" % rng.randrange(60)
        return data[:start] + new + data[end:]
    size = len(data[start:end])
    new = rng.choice([b"", rng.randbytes(size), b"\xff" * size, data[other : other + size], None])
    return data[:start] if new is None else data[:start] + new + data[end:]


def with_metadata():
    function = ir.Function((), ir.Block((), ir.Constant(BIAS)))
    return print_module(ir.Module({"main": function})).encode()


def read_all_weights(path):
    return [tensor.tobytes() for tensor in read_weights(path).values()]


def read_and_print(path):
    return print_module(load(path))


SAMPLES = {
    "log": (read_and_print, LOG.encode()),
    "utf-16": (read_and_print, TEXT.encode("utf-16")),
    "language": (read_and_print, print_module(parse(list_json())).encode()),
    "metadata": (read_and_print, with_metadata()),
    "json": (read_and_print, model_json().encode()),
    "language-json": (read_and_print, list_json().encode()),
    "tar": (read_and_print, tar_of(MLF)[:5120]),
    "tar.gz": (read_and_print, gzip.compress(tar_of(MLF), mtime=0)),
    "xz": (read_and_print, lzma.compress(TEXT.encode(), preset=0)),
    "zip": (read_and_print, zip_of(MLF)),
    "params": (read_all_weights, PARAMS),
    "safetensors": (read_all_weights, save({"w": BIAS})),
    "npz": (read_all_weights, npz()),
    "cache": (read_all_weights, None),
}
MUTATIONS = 200


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    read, intact = SAMPLES[name]
    write_cache(tmp_path, {"w": BIAS}, 1)
    intact = intact or (tmp_path / "tensor-cache.json").read_bytes()
    path, rng, survivors = tmp_path / "sample", random.Random(name), 0
    path.write_bytes(intact)
    assert read(path)
    for _ in range(MUTATIONS):
        path.unlink()
        path.write_bytes(mutate(intact, rng))
        with contextlib.suppress(RelayError), warnings.catch_warnings(action="ignore"):
            read(path)
            survivors += 1
    assert survivors < MUTATIONS
