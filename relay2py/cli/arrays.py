"""A function's arguments from files of arrays, and its results as named arrays."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.passes.absent import random_value
from relay2py.runtime import Data, Ref
from relay2py.runtime.tensors import as_numpy
from relay2py.weights import read_weights


def entry_function(module: ir.Module, entry: str) -> str:
    """The global that `entry` names, by its own name or its `global_symbol`."""
    entry = entry.removeprefix("@")
    symbols = {str(f.attrs.get("global_symbol")): name for name, f in module.functions.items()}
    if entry not in module.functions and entry not in symbols:
        hint = ir.nearest(entry, module.functions) or f"--entry takes {', '.join(module.functions)}"
        raise ir.RelayError(f"the program has no function @{entry}", code="argument", hint=hint)
    return entry if entry in module.functions else symbols[entry]


def read_arrays(sources: Sequence[str]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for source in sources:
        name, _, path = source.partition("=")
        if not path or Path(source).exists():
            if _is_npy(source):
                message = f"{source} holds one array, and no name for it"
                raise ir.RelayError(message, code="argument", hint=f"pass NAME={source}")
            arrays.update(read_weights(Path(source)))
            continue
        try:
            if not _is_npy(path):
                Path(path).stat()
                raise ValueError("it is not a .npy file")
            arrays[name] = np.load(path, allow_pickle=False)
        except (OSError, ValueError, EOFError, MemoryError) as error:
            raise ir.RelayError(f"cannot read {path}: {error}", code="argument") from None
    return {name.removeprefix("%"): array for name, array in arrays.items()}


def _is_npy(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(6) == b"\x93NUMPY"
    except OSError:
        return False


def arguments(function: ir.Function, sources: Sequence[str], random: bool, seed: int) -> list[Any]:
    arrays, rng = read_arrays(sources), np.random.default_rng(seed)
    used, missing = set(), []

    def value(name: str, type_: ir.Type) -> Any:
        if isinstance(type_, ir.TupleType):
            return tuple(value(f"{name}.{i}", field) for i, field in enumerate(type_.fields))
        # TVM's printer puts a `v` before a name that does not start with a letter.
        unprefixed = name[1:] if name[:1] == "v" and not name[1:2].isalpha() else name
        for key in (name, unprefixed):
            if key in arrays:
                used.add(key)
                return arrays[key]
        missing.append(name)
        return random_value(type_, rng) if random else None

    values = [value(param.name, param.type) for param in function.params]
    unused = ", ".join([name for name in arrays if name not in used][:8])
    if missing and not random:
        listed = ", ".join(missing[:8]) + f" and {len(missing) - 8} more" * (len(missing) > 8)
        hint = (
            f"the inputs have {unused}" if unused else "pass --inputs, --params or --random-inputs"
        )
        raise ir.RelayError(f"no input is given for {listed}", code="argument", hint=hint)
    if unused:
        ir.warn(f"no parameter takes the inputs {unused}", kind="note")
    return values


def named_arrays(name: str, value: Any) -> dict[str, np.ndarray]:
    """The tensors inside a value. The fields of tuples and constructors add `.0`, `.1`."""
    arrays, pending = {}, [(name, value)]
    while pending:
        name, value = pending.pop()
        if len(name) > 60_000:
            raise ir.RelayError("the result nests too deeply to name its arrays", code="output")
        if isinstance(value, Data):
            arrays[f"{name}.tag"], value = np.array(value.tag), value.fields
        if isinstance(value, tuple):
            pending += reversed([(f"{name}.{i}", field) for i, field in enumerate(value)])
        elif isinstance(value, Ref):
            pending.append((f"{name}.value", value.value))
        elif callable(value):
            ir.warn(f"{name} is a function, which no file can hold", kind="note")
        else:
            arrays[name] = value if isinstance(value, np.ndarray) else as_numpy(value)
    return arrays


def named_results(result: Any) -> dict[str, np.ndarray]:
    fields = result if isinstance(result, tuple) else (result,)
    return {
        k: v for i, field in enumerate(fields) for k, v in named_arrays(f"out{i}", field).items()
    }


def write_npz(path: str | Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Whole or not at all. bfloat16, which the format lacks, is stored as float32."""
    partial = Path(f"{path}.{os.getpid()}.partial")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    widened = array.astype("float32") if array.dtype.name == "bfloat16" else array
                    np.lib.format.write_array(file, widened, allow_pickle=False)
        partial.replace(path)
    except OSError as error:
        raise ir.RelayError(f"cannot write {path}: {error.strerror}", code="output") from None
    finally:
        if partial.exists():
            partial.unlink()
