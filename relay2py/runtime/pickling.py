"""Sending a module's functions to another process.

A process that has the module already, as a forked child does, uses its own. Any other imports the
file, or runs the text of a live module.
"""

from __future__ import annotations

import copyreg
import importlib.util
import pickle
from collections import deque
from typing import Any

from relay2py.base.errors import RelayError
from relay2py.runtime.entry import Entry
from relay2py.runtime.live import load_source
from relay2py.runtime.program import Program, program_of
from relay2py.runtime.state import State, by_identity, file_identity
from relay2py.runtime.tensors import as_numpy, unpickled
from relay2py.runtime.values import rebuild

MAX_RECEIVED = 8

# A worker is handed the function with each task, and must not load the module for each.
_received: deque[State] = deque(maxlen=MAX_RECEIVED)
_tensor, _rebuild = unpickled, rebuild  # As pickles from version 0.1 name them.


def reduce_entry(entry: Entry) -> tuple[Any, ...]:
    program, name = entry.program, getattr(entry.unchecked, "__name__", "")
    namespace = program.namespace
    if getattr(namespace.get(name), "unchecked", None) is not entry.unchecked:
        raise pickle.PicklingError(f"{entry!r} is a closure; only a module's globals can be sent")
    if not program.identity:
        raise pickle.PicklingError(f"{entry!r} comes neither from a file nor from compile()")
    if "__source__" not in namespace:
        return _stored_entry, (program.identity, name, namespace["__name__"], program.path)
    assert isinstance(program, Program)
    weights = {key: as_numpy(tensor) for key, tensor in program.weights.items()}
    parts = (namespace["__source__"], namespace["__name__"], weights, program.importer.given)
    return _live_entry, (program.identity, name, parts)


def _stored_entry(identity: str, name: str, module_name: str, path: str) -> Any:
    if (program := by_identity.get(identity)) is None:
        if file_identity(path) != identity:
            return _unavailable(f"{path} has changed or gone since the sending process imported it")
        spec: Any = importlib.util.spec_from_file_location(module_name, path)
        module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except RelayError as error:
            return _unavailable(error.message)
        _received.append(program := by_identity[identity])
    return program.namespace[name]


def _unavailable(reason: str) -> Any:
    """A function that fails. An error in unpickling would kill a pool's worker instead."""

    def fail(*_: Any, **__: Any) -> None:
        raise RelayError(f"cannot load the module in this process: {reason}", code="run")

    return fail


def _live_entry(identity: str, name: str, parts: tuple[Any, ...]) -> Any:
    if (program := by_identity.get(identity)) is None:
        module = load_source(*parts, identity=identity)
        _received.append(program := program_of(module))
    return program.namespace[name]


copyreg.pickle(Entry, reduce_entry)
