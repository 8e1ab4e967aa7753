"""Sending a module's functions, tensors and constructor values to another process.

A module has an identity that holds across processes. A process that has the module already, as a
forked child does, uses its own; any other imports the file, or runs the text of a live module.
"""

from __future__ import annotations

import copyreg
import hashlib
import importlib.util
import pickle
import weakref
from collections import deque
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tvm

from relay2py.base.errors import RelayError
from relay2py.base.version import SIGNATURE
from relay2py.runtime.buffers import Tensor
from relay2py.runtime.tensors import as_numpy, copy, from_numpy
from relay2py.runtime.values import Data

if TYPE_CHECKING:
    from relay2py.runtime.entry import Entry
    from relay2py.runtime.program import Program

MAX_RECEIVED = 8

programs: weakref.WeakSet[Program] = weakref.WeakSet()
_by_identity: weakref.WeakValueDictionary[str, Program] = weakref.WeakValueDictionary()
# A worker is handed the function with each task, and must not load the module for each.
_received: deque[Program] = deque(maxlen=MAX_RECEIVED)


def identify(program: Program) -> str:
    """Note a new program. Its identity is empty if no other process could make it again."""
    programs.add(program)
    identity = program.namespace.get("__identity__") or _digest(program.namespace.get("__file__"))
    if identity:
        _by_identity[identity] = program
    return identity


def _digest(path: str | None) -> str:
    try:
        text = Path(path or "").read_bytes()
    except OSError:
        return ""
    return hashlib.sha256(text).hexdigest() if SIGNATURE.encode() in text else ""


def reduce_entry(entry: Entry) -> tuple[Any, ...]:
    program, name = entry.program, getattr(entry.unchecked, "__name__", "")
    namespace = program.namespace
    if getattr(namespace.get(name), "unchecked", None) is not entry.unchecked:
        raise pickle.PicklingError(f"{entry!r} is a closure; only a module's globals can be sent")
    if not program.identity:
        raise pickle.PicklingError(f"{entry!r} comes neither from a file nor from compile()")
    if "__source__" not in namespace:
        return _stored_entry, (program.identity, name, namespace["__name__"], program.path)
    weights = {key: as_numpy(tensor) for key, tensor in program.weights.items()}
    parts = (namespace["__source__"], namespace["__name__"], weights, program.importer.given)
    return _live_entry, (program.identity, name, parts)


def _stored_entry(identity: str, name: str, module_name: str, path: str) -> Any:
    if (program := _by_identity.get(identity)) is None:
        if _digest(path) != identity:
            return _unavailable(f"{path} has changed or gone since the sending process imported it")
        spec: Any = importlib.util.spec_from_file_location(module_name, path)
        module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except RelayError as error:
            return _unavailable(error.message)
        _received.append(program := _by_identity[identity])
    return program.namespace[name]


def _unavailable(reason: str) -> Any:
    """A function that fails. An error in unpickling would kill a pool's worker instead."""

    def fail(*_: Any, **__: Any) -> None:
        raise RelayError(f"cannot load the module in this process: {reason}", code="run")

    return fail


def _live_entry(identity: str, name: str, parts: tuple[Any, ...]) -> Any:
    from relay2py.runtime.live import load_source

    if (program := _by_identity.get(identity)) is None:
        module = load_source(*parts, identity=identity)
        _received.append(program := module.__relay2py__)
    return program.namespace[name]


def _reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    return _tensor, (as_numpy(tensor),)


def _tensor(array: np.ndarray) -> Tensor:
    return copy(from_numpy(array))  # The copy is aligned as TVM's own kernels need.


# TVM's own way gives a tensor whose first use kills the process.
copyreg.pickle(tvm.runtime.Tensor, _reduce_tensor)


def reduce_data(root: Data) -> tuple[Any, ...]:
    """As a flat list, fields first, since pickle would recurse along a long Relay list."""
    rows: list[tuple[Any, Any]] = []
    row_of: dict[int, int] = {}
    kinds: dict[type, Any] = {tuple: tuple}
    pending: list[Any] = [root]
    while pending:
        value = pending[-1]
        fields = value.fields if isinstance(value, Data) else value if type(value) is tuple else ()
        if waiting := [field for field in fields if id(field) not in row_of]:
            pending += waiting
        elif id(pending.pop()) not in row_of:
            row_of[id(value)] = len(rows)
            if isinstance(value, Data) and type(value) not in kinds:
                kinds[type(value)] = _describe(type(value))
            kind = kinds.get(type(value))
            rows.append((kind, [row_of[id(field)] for field in fields] if kind else value))
    return _rebuild, (rows,)


def _describe(constructor: type[Data]) -> tuple[str, str, int]:
    name = constructor.__name__
    homes = (p.identity for p in list(programs) if p.namespace.get(name) is constructor)
    return next(homes, getattr(constructor, "home", "")), name, constructor.tag


def _rebuild(rows: list[tuple[Any, Any]]) -> Data:
    values: list[Any] = []
    for kind, content in rows:
        if kind is None:
            values.append(content)
        else:
            fields = tuple([values[row] for row in content])
            values.append(fields if kind is tuple else _constructor(*kind)(*fields))
    return values[-1]


def _constructor(identity: str, name: str, tag: int) -> type[Data]:
    program = _by_identity.get(identity)
    return program.namespace[name] if program else _stray_constructor(identity, name, tag)


@cache
def _stray_constructor(identity: str, name: str, tag: int) -> type[Data]:
    """For a value that arrives without its module. Functions take constructors by name."""
    return type(name, (Data,), {"tag": tag, "home": identity})
