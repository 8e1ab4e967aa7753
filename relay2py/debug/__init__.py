"""Looking inside a program as it runs: values, faults and time. See docs/debugging.md."""

import importlib
from typing import TYPE_CHECKING, Any

from relay2py.harness.instrument import Instrument, KernelCall

if TYPE_CHECKING:
    from relay2py.debug.diagnosis import diagnose
    from relay2py.debug.profiler import profile
    from relay2py.debug.repro import write_repro
    from relay2py.harness.values import saved_values

# Imported on first use, so that an instrument on a stored module does not load the compiler.
_HOMES = {
    "diagnose": "debug.diagnosis",
    "profile": "debug.profiler",
    "saved_values": "harness.values",
    "write_repro": "debug.repro",
}

__all__ = ["Instrument", "KernelCall", "diagnose", "profile", "saved_values", "write_repro"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"relay2py.{_HOMES[name]}"), name)
