"""JSON from users' files, where any part may be missing or of the wrong kind."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relay2py.base.errors import RelayError
from relay2py.base.places import UNPLACED, Place


@contextmanager
def damage_reported(what: str, origin: Place = UNPLACED) -> Iterator[None]:
    """Report a missing or misshapen part of decoded JSON as damage to `what`."""
    try:
        yield
    except RelayError as error:
        if not error.is_placed:
            error.origin = origin
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, TypeError | AttributeError):
            cause = "a value is null, or is not of the kind that belongs there"
        raise RelayError(f"{what} is damaged: {cause:.200}", origin, code="damaged") from error


def load_json(text: str, what: str, origin: Place = UNPLACED) -> Any:
    """The first JSON value in `text`, which starts at `origin`. A log may go on after it."""
    try:
        start = len(text) - len(text.lstrip())
        return json.JSONDecoder(strict=False).raw_decode(text, start)[0]
    except json.JSONDecodeError as error:
        if origin.source:
            origin = Place(origin.source, (origin.line or 1) + error.lineno - 1, error.colno)
        hint = "the file may be cut short" if error.pos >= len(text.rstrip()) else ""
        message = f"{what} is not valid JSON: {error.msg}"
        raise RelayError(message, origin, code="damaged", hint=hint) from None
    except (RecursionError, ValueError):
        message = f"{what} is nested too deeply, or has a number that is too long"
        raise RelayError(message, origin, code="limit") from None
