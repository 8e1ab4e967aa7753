import json
import pickle
import struct
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from relay2py import RelayError
from relay2py.weights import (
    cache,
    digest,
    open_cache,
    params_from_bytes,
    params_to_bytes,
    read_weights,
    release_pages,
    write_cache,
)

TENSORS = {
    "conv.weight": np.arange(24, dtype="float32").reshape(2, 3, 4),
    "odd": np.array([1, -2, 3], "int8"),
    "mask": np.array([True, False]),
    "half": np.array([0.5, 3.0], ml_dtypes.bfloat16),
    "scalar": np.array(7, "int64"),
    "empty": np.zeros((0, 3), "float16"),
}


def assert_same(found, expected=TENSORS):
    def describe(tensors):
        return {name: (t.dtype, t.shape, t.tobytes()) for name, t in tensors.items()}

    assert describe(found) == describe(expected)


def save_npz(path):
    with path.open("wb") as file:
        np.savez_compressed(file, **TENSORS)


@pytest.mark.parametrize(
    "save",
    [
        save_npz,
        lambda path: save_file(TENSORS, path, metadata={"format": "np"}),
        lambda path: path.write_bytes(params_to_bytes(TENSORS)),
        lambda path: write_cache(path, TENSORS, 1),
    ],
)
def test_formats_are_told_by_content(tmp_path, save):
    save(tmp_path / "weights.bin")
    assert_same(read_weights(tmp_path / "weights.bin"))


def test_params_are_laid_out_as_tvm_writes_them():
    data = struct.pack("<QQQQ1sQ", 0xF7E58D4F05049CB7, 0, 1, 1, b"w", 1)
    data += struct.pack("<QQiiiBBHqq2f", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, 2, 8, 1.5, -2)
    expected = {"w": np.array([1.5, -2], "float32")}
    assert_same(params_from_bytes(data), expected)
    assert params_to_bytes(expected) == data


def test_tvm_reads_our_cache_and_we_read_its(tmp_path):
    import tvm
    from tvm.contrib import tvmjs

    write_cache(tmp_path / "ours", TENSORS, 3)
    loaded, metadata = tvmjs.load_tensor_cache(str(tmp_path / "ours"), tvm.cpu())
    assert_same({name: tensor.numpy() for name, tensor in loaded.items()})
    assert metadata["format_version"] == 3
    exact = {name: TENSORS[name] for name in ("conv.weight", "odd")}  # Whole numbers to 23.
    for encoding in ("raw", "f32-to-bf16"):
        folder = tmp_path / encoding
        tvmjs.dump_tensor_cache(exact, str(folder), encode_format=encoding, show_progress=False)
        assert_same(read_weights(folder / "tensor-cache.json"), exact)
        (folder / "tensor-cache.json").rename(folder / "ndarray-cache.json")
        assert_same(read_weights(folder), exact)


def test_a_cache_is_aligned_writable_and_the_same_every_time(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SHARD_BYTES", 64)
    write_cache(tmp_path / "a", TENSORS, 2)
    write_cache(tmp_path / "b", dict(reversed(TENSORS.items())), 2)
    files = [{f.name: f.read_bytes() for f in (tmp_path / name).iterdir()} for name in "ab"]
    assert files[0] == files[1] and len(files[0]) > 2
    tensors, version = open_cache(tmp_path / "a")
    assert version == 2
    assert all(t.ctypes.data % 64 == 0 for t in tensors.values() if t.size)
    tensors["odd"][0] = 9
    assert_same(open_cache(tmp_path / "a")[0])


def test_released_pages_are_read_again_and_neighbours_are_left_alone(tmp_path):
    write_cache(tmp_path, {name: np.ones(50_001, "float32") for name in "abc"}, 1)
    tensors, _ = open_cache(tmp_path)
    for tensor in tensors.values():
        tensor[:] = 2
    release_pages(tensors["b"])
    assert (tensors["a"] == 2).all() and (tensors["c"] == 2).all()
    if sys.platform == "linux":
        assert tensors["b"][25_000] == 1


def test_any_changed_byte_of_a_cache_is_noticed(tmp_path):
    tensors = {name: TENSORS[name] for name in ("odd", "scalar")}
    write_cache(tmp_path, tensors, 1)
    for path in list(tmp_path.iterdir()):
        intact = path.read_bytes()
        for index in range(len(intact.removesuffix(b"\n"))):
            if intact[:index].endswith(b'"format_version": '):
                continue  # The caller judges the version.
            path.write_bytes(intact[:index] + bytes([intact[index] ^ 1]) + intact[index + 1 :])
            with pytest.raises(RelayError):
                open_cache(tmp_path)
        path.unlink()
        with pytest.raises(RelayError):
            open_cache(tmp_path)
        path.write_bytes(intact)


@pytest.mark.parametrize("spelling", ["../outside.bin", "..\\outside.bin", "absolute", "link"])
def test_a_shard_cannot_lie_outside_its_folder(tmp_path, spelling):
    folder, outside = tmp_path / "cache", tmp_path / "outside.bin"
    write_cache(folder, TENSORS, 1)
    (folder / "params_shard_0.bin").rename(outside)
    (folder / "link").symlink_to(outside)
    manifest = json.loads((folder / "tensor-cache.json").read_text())
    manifest["records"][0]["dataPath"] = str(outside) if spelling == "absolute" else spelling
    (folder / "tensor-cache.json").write_text(json.dumps(manifest))
    with pytest.raises(RelayError, match="outside"):
        read_weights(folder)


def test_the_digest_covers_names_types_and_bytes():
    base = np.arange(4, dtype="int32")
    variants = [base, base + 1, base.reshape(2, 2), base.view("float32")]
    digests = {digest({"w": tensor}) for tensor in variants} | {digest({"v": base})}
    assert len(digests) == 5
    assert digest({"w": base[::-1]}) == digest({"w": base[::-1].astype(">i4")})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (pickle.dumps({}), "pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"def @main() { 1 }", "not a file of weights"),
        (params_to_bytes(TENSORS)[:-60], "ends"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, data, cause):
    (tmp_path / "w").write_bytes(data)
    with pytest.raises(RelayError, match=f": error.*{cause}"):
        read_weights(tmp_path / "w")


def test_an_object_array_is_not_unpickled(tmp_path):
    np.savez(tmp_path / "w.npz", bad=np.array([{}]), good=np.ones(1))
    weights = read_weights(tmp_path / "w.npz")
    assert weights["good"] == 1
    with pytest.raises(RelayError, match=r"bad: .*Object arrays"):
        weights["bad"]


def test_the_cache_imports_nothing_heavy():
    code = "import sys, relay2py.weights.cache; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tvm", "ml_dtypes", "relay2py.readers"} & set(loaded)
