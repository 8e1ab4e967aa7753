"""Weights as people hold them. A file's format is told by its content."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from relay2py.base.documents import damage_reported, load_json
from relay2py.base.dtypes import numpy_dtype
from relay2py.base.errors import RelayError, warn
from relay2py.weights.cache import MANIFEST_NAMES, cache_entries
from relay2py.weights.memory import map_file, reading
from relay2py.weights.params import PARAMS_MAGIC, params_from_bytes
from relay2py.weights.tensor_bytes import view_tensor

Loaders: TypeAlias = dict[str, Callable[[], np.ndarray]]

MAX_HEADER_BYTES = 100_000_000  # The limit of the safetensors format, also used for manifests.
MAX_UNPACKED_BYTES = 1 << 34  # For the tensors of one compressed file.
LFS_POINTER = b"version https://git-lfs"
_FORMATS = "weights can be .safetensors, .npz, TVM's .params or a tensor cache"
_PICKLE_HINT = "load it where you trust it, and save its tensors with safetensors or numpy.savez"
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class WeightsFile(Mapping[str, np.ndarray]):
    """The tensors in a file. Each is loaded when asked for, and may be read-only."""

    def __init__(self, path: Path, loaders: Loaders) -> None:
        self.path = path
        self._loaders = loaders

    def __getitem__(self, name: str) -> np.ndarray:
        load = self._loaders[name]
        with reading(self.path):
            try:
                return load()
            except RelayError as error:
                raise RelayError(f"{name}: {error.message}", code=error.code) from None

    def __contains__(self, name: object) -> bool:
        return name in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


def read_weights(path: str | Path) -> Mapping[str, np.ndarray]:
    """The tensors of a .safetensors, .npz or .params file, or of a tensor cache."""
    path = Path(path)
    with reading(path):
        if path.is_dir():
            path = _find_manifest(path)
        return WeightsFile(path, _loaders(path, map_file(path)))


def weights_format(head: bytes) -> str:
    """The binary format of weights that a file starts like, or the empty string."""
    if head.startswith(PARAMS_MAGIC):
        return ".params"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if head.startswith(b"\x93NUMPY"):
        return ".npy"
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return ".safetensors"
    return "pickle" if head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05") else ""


def _find_manifest(folder: Path) -> Path:
    # A generated module keeps its cache one level down, under the digest.
    for pattern in (*MANIFEST_NAMES, f"*/{MANIFEST_NAMES[0]}"):
        found = list(folder.glob(pattern))
        if len(found) == 1:
            return found[0]
    raise RelayError(f"this folder has no {MANIFEST_NAMES[0]}", code="format", hint=_FORMATS)


def _loaders(path: Path, data: Any) -> Loaders:
    head = bytes(data[:64])
    match weights_format(head):
        case ".params":
            return {name: partial(np.asarray, t) for name, t in params_from_bytes(data).items()}
        case ".safetensors":
            return _safetensors(data)
        case "zip":
            return _npz(path)
        case "pickle":
            raise _pickle_refused()
        case ".npy":
            message = "a .npy file holds one tensor and no name for it"
            raise RelayError(message, code="format", hint="use numpy.savez(path, name=tensor)")
    if head.startswith(LFS_POINTER):
        message = "this is a Git LFS pointer, not the weights"
        raise RelayError(message, code="format", hint="run `git lfs pull`")
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and len(data) <= MAX_HEADER_BYTES:
        manifest = load_json(bytes(data).decode("utf-8-sig", errors="replace"), "the manifest")
        if "records" in manifest:
            return _original_only(dict(cache_entries(path, manifest)), manifest.get("metadata"))
    message = "this is not a file of weights" if head else "the file of weights is empty"
    raise RelayError(message, code="format", hint=_FORMATS)


def _original_only(loaders: Loaders, metadata: object) -> Loaders:
    """Of a generated module's weights, those that were folded are no longer the model's."""
    if not isinstance(metadata, dict) or "digest" not in metadata:
        return loaders
    hint = "pass the weights that the module was converted from"
    if not isinstance(derived := metadata.get("derived"), list):
        warn("these are a generated module's weights, which -O2 may have folded", hint=hint)
        return loaders

    def refuse() -> np.ndarray:
        message = f"convert folded other values into this weight, and would again; {hint}"
        raise RelayError(message, code="weights")

    return {name: refuse if name in derived else load for name, load in loaders.items()}


def _pickle_refused() -> RelayError:
    message = "this is a pickle, such as a PyTorch checkpoint, and reading one can run any code"
    return RelayError(message, code="format", hint=_PICKLE_HINT)


def _safetensors(data: Any) -> Loaders:
    """Read in place: the format's own library copies each tensor, and has no NumPy bfloat16."""
    what = "the safetensors header"
    (length,) = struct.unpack_from("<Q", data)
    start = 8 + length
    if length > MAX_HEADER_BYTES or start > len(data):
        raise RelayError(f"{what} is damaged, or the file is cut short", code="damaged")
    loaders: Loaders = {}
    with damage_reported(what):
        for name, entry in load_json(bytes(data[8:start]).decode(), what).items():
            if name == "__metadata__":
                continue
            begin, end = entry["data_offsets"]
            if begin < 0 or start + end > len(data):
                raise RelayError(f"the file is cut short: it lacks {name}", code="damaged")
            dtype = _SAFETENSORS_DTYPES.get(entry["dtype"], str(entry["dtype"]))
            shape = tuple(entry["shape"])
            loaders[name] = partial(view_tensor, data, start + begin, end - begin, shape, dtype)
    return loaders


def _npz(path: Path) -> Loaders:
    import zipfile  # Not at the top: generated modules import this package.

    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise RelayError(f"the .npz file is damaged: {error}", code="damaged") from None
    if any(member.filename.endswith(".pkl") for member in members):
        raise _pickle_refused()
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        message = f"the .npz file unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB"
        raise RelayError(message, code="limit", hint="a .safetensors file has no such limit")
    names = [member.filename for member in members if member.filename.endswith(".npy")]
    if members and not names:
        raise RelayError("this zip file holds no NumPy arrays", code="format", hint=_FORMATS)
    # Opening a zip file reads its whole directory, so the tensors share one.
    opened = zipfile.ZipFile(path)
    return {name.removesuffix(".npy"): partial(_npz_member, opened, name) for name in names}


def _npz_member(archive: Any, name: str) -> np.ndarray:
    try:
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            member.read(1)  # The checksum is verified at the end.
    except Exception as error:  # zipfile, its codecs and NumPy's header parser raise many kinds.
        raise RelayError(f"cannot read this array: {error}", code="damaged") from None
    if array.dtype == np.dtype("V2"):  # How NumPy saves bfloat16.
        return array.view(numpy_dtype("bfloat16"))
    return array.astype(numpy_dtype(array.dtype.name), copy=False)
