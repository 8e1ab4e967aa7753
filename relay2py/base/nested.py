"""Values in nested tuples."""

from typing import Any


def flatten(value: Any) -> list[Any]:
    """What is neither a tuple nor a list, from left to right."""
    if isinstance(value, tuple | list):
        return [leaf for field in value for leaf in flatten(field)]
    return [value]
