"""Reporting a bug in relay2py as that, and never as a fault in the user's program."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from relay2py import ir
from relay2py.ir.verify import InvalidIR

# What the machine's limits and the user's warning filters raise, wherever the code happens to be.
NOT_BUGS = (MemoryError, RecursionError, OSError, Warning)

_HOW_TO_REPORT = (
    "this is a bug in relay2py, not in your program. Please report it to the maintainers with this"
    " message, the model, your options and the output of `relay2py --version`."
    " `--verify` (verify=True) finds the first pass that goes wrong"
)


def internal_error(message: str, origin: ir.Origin = ir.NOWHERE) -> ir.RelayError:
    return ir.RelayError(message, origin, code="internal", hint=_HOW_TO_REPORT)


def describe(error: Exception) -> str:
    """An exception and where it was raised, since the command prints no traceback."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"


@contextmanager
def reporting_bugs(name: str) -> Iterator[None]:
    """Turn a bug in the pass `name` into an internal error that names it."""
    try:
        yield
    except InvalidIR as error:
        message = f"the pass `{name}` left invalid IR: {error}"
        raise internal_error(message, error.origin or ir.NOWHERE) from error
    except ir.RelayError as error:
        if error.code == "internal":
            error.message = f"the pass `{name}` failed: {error.message}"
        raise
    except NOT_BUGS:
        raise
    except Exception as error:
        raise internal_error(f"the pass `{name}` failed: {describe(error)}") from error
