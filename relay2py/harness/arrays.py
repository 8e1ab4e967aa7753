"""Between Relay's values and flat collections of named arrays."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi

from relay2py import ir
from relay2py.base.dtypes import numpy_dtype
from relay2py.base.files import write_text, writing
from relay2py.passes.absent import random_value
from relay2py.runtime import Data, Ref
from relay2py.runtime.tensors import as_numpy


def arguments(
    function: ir.Function, arrays: Mapping[str, Any], rng: np.random.Generator | None = None
) -> list[Any]:
    """An argument for each parameter: by its name, as `in0`, `in1`..., or else from `rng`."""
    arrays = {name.removeprefix("%"): array for name, array in arrays.items()}
    region = f"{function.attrs.get('global_symbol')}."
    used, missing = set(), []

    def value(names: list[str], type_: ir.Type) -> Any:
        for key in names:
            if key in arrays:
                used.add(key)
                return _narrowed(arrays[key], type_)
        if isinstance(type_, ir.TupleType):
            fields = enumerate(type_.fields)
            return tuple(value([f"{name}.{i}" for name in names], field) for i, field in fields)
        missing.append(names[0])
        return random_value(type_, rng) if rng else None

    values, own = [], {param.name for param in function.params}
    for position, param in enumerate(function.params):
        name = param.name
        # TVM's printer puts a `v` before a name that does not start with a letter.
        unprefixed = name[1:] if name[:1] == "v" and not name[1:2].isalpha() else name
        others = [unprefixed, f"{region}in{position}", f"in{position}"]
        values.append(value([name, *[key for key in others if key not in own]], param.type))
    # A file of saved values has results and other regions' inputs too.
    spare = [key for key in arrays if key not in used and not re.search(r"\bout\d|\.in\d", key)]
    unused = ", ".join(spare[:8])
    if missing and not rng:
        listed = ", ".join(missing[:8]) + f" and {len(missing) - 8} more" * (len(missing) > 8)
        hint = (
            f"the inputs have {unused}" if unused else "pass --inputs, --params or --random-inputs"
        )
        raise ir.RelayError(f"no input is given for {listed}", code="argument", hint=hint)
    if unused:
        ir.warn(f"no parameter takes the inputs {unused}", kind="note")
    return values


def _narrowed(array: Any, type_: ir.Type) -> Any:
    """An npz holds bfloat16 as float32."""
    wanted = getattr(type_, "dtype", "")
    if wanted == "bfloat16" and isinstance(array, np.ndarray) and array.dtype == np.float32:
        return array.astype(numpy_dtype(wanted))
    return array


def rebuilt(like: Any, new_leaves: Iterator[Any]) -> Any:
    """Tuples nested as those of `like`, around other leaves."""
    if isinstance(like, tuple):
        return tuple([rebuilt(field, new_leaves) for field in like])
    return next(new_leaves)


def array_of(tensor: Any) -> np.ndarray:
    if isinstance(tensor, np.ndarray):
        return tensor
    return as_numpy(tensor) if isinstance(tensor, tvm_ffi.Tensor) else tensor.numpy()  # On a GPU.


def named_tensors(name: str, value: Any) -> dict[str, Any]:
    """The tensors inside a value. The fields of tuples and constructors add `.0`, `.1`."""
    tensors, pending = {}, [(name, value)]
    while pending:
        name, value = pending.pop()
        if len(name) > 60_000:
            raise ir.RelayError("the result nests too deeply to name its arrays", code="output")
        if isinstance(value, Data):
            tensors[f"{name}.tag"], value = np.array(value.tag), value.fields
        if isinstance(value, tuple):
            pending += reversed([(f"{name}.{i}", field) for i, field in enumerate(value)])
        elif isinstance(value, Ref):
            pending.append((f"{name}.value", value.value))
        elif callable(value):
            ir.warn(f"{name} is a function, which no file can hold", kind="note")
        else:
            tensors[name] = value
    return tensors


def named_results(result: Any) -> dict[str, Any]:
    """The tensors of a function's result, as `out0`, `out1`..."""
    fields = result if isinstance(result, tuple) else (result,)
    return {
        k: v for i, field in enumerate(fields) for k, v in named_tensors(f"out{i}", field).items()
    }


def write_npz(path: str | Path, arrays: Mapping[str, np.ndarray]) -> None:
    """bfloat16, which the format lacks, is stored as float32."""
    with writing(path) as target, zipfile.ZipFile(target, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                widened = array.astype("float32") if array.dtype.name == "bfloat16" else array
                np.lib.format.write_array(file, widened, allow_pickle=False)


def write_raw(folder: str | Path, arrays: Mapping[str, np.ndarray]) -> None:
    """A `.bin` file of each array's bytes in C order, and `index.json` with their types."""
    index, taken = {}, set()
    for name, array in arrays.items():
        stem = re.sub(r"[^\w.#%-]|^\.", "_", name, flags=re.ASCII)[:200]
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        index[name] = {"file": f"{stem}.bin", "dtype": array.dtype.name, "shape": array.shape}
        with writing(Path(folder, f"{stem}.bin")) as file:
            file.write(array.tobytes())
    write_text(Path(folder, "index.json"), json.dumps(index, indent=1) + "\n")
