"""Attributes that several operators have in common, declared once."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from relay2py.ops.attributes import REQUIRED
from relay2py.ops.table import Rule


def with_attributes_of(template: Rule, *, before: str = "") -> Callable[[Rule], Rule]:
    """Declare that a rule's `**attrs` are the attributes of `template`.

    An attribute that the rule names itself replaces the template's. A new one goes `before` the
    attribute of that name, or else last: the order is that of the builder API's arguments.
    """

    def decorate(rule: Rule) -> Rule:
        own, shared = _attributes(rule), _attributes(template)
        names = list(shared)
        split = names.index(before) if before else len(names)
        names[split:split] = [name for name in own if name not in shared]
        attributes = [{**shared, **own}[name] for name in names]
        defaults = {p.name: p.default for p in attributes if p.default is not REQUIRED}
        every = inspect.signature(rule, eval_str=True).parameters.values()
        inputs = [p for p in every if p.kind is p.POSITIONAL_OR_KEYWORD]

        @functools.wraps(rule)
        def complete(*args: Any, **attrs: Any) -> Any:
            return rule(*args, **{**defaults, **attrs})

        complete.__signature__ = inspect.Signature([*inputs, *attributes])  # type: ignore[attr-defined]
        return complete

    return decorate


def _attributes(rule: Rule) -> dict[str, inspect.Parameter]:
    every = inspect.signature(rule, eval_str=True).parameters.values()
    return {p.name: p for p in every if p.kind is p.KEYWORD_ONLY}
