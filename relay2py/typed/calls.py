"""Applying an operator's type rule, and turning its refusals into diagnostics."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from relay2py import ir
from relay2py.ir.dims import NeedsStatic
from relay2py.ir.limits import check_tensor_size
from relay2py.ir.types import tensors
from relay2py.ops import OPS, Op, OpTypeError
from relay2py.ops.table import require
from relay2py.typed.bugs import NOT_BUGS, describe, internal_error


def require_inputs(op: Op, types: Sequence[ir.Type]) -> None:
    """The number of inputs, and that each is a tensor or a tuple of them as the rule wants."""
    require_count(op, len(types))
    for position, (param, type_) in enumerate(zip(op.inputs, types)):
        wanted = getattr(param.annotation, "__name__", str(param.annotation))
        if "|" in wanted and "TupleType" in wanted:  # An annotation, which takes any value.
            fits = True
        elif wanted == "TupleType":
            fields = type_.fields if isinstance(type_, ir.TupleType) else [None]
            fits = all(isinstance(field, ir.TensorType) for field in fields)
        else:
            fits = isinstance(type_, ir.TensorType)
        if not fits:
            kind = "a tuple of tensors" if wanted == "TupleType" else "a tensor"
            raise OpTypeError(f"{param.name} must be {kind}", arg=position)


def require_count(op: Op, count: int) -> None:
    needed = sum(param.default is param.empty for param in op.inputs)
    if not needed <= count <= len(op.inputs):
        names = ", ".join(param.name for param in op.inputs)
        raise OpTypeError(f"it takes {len(op.inputs)} inputs ({names}), but got {count}")


def result_type(op: Op, types: tuple[ir.Type, ...], attrs: ir.Attrs) -> ir.Type:
    """`attrs` are normalised. What cannot be decided goes to the current `deferring`."""
    values = tuple(attrs.items())
    static = all(tensor.is_static for type_ in types for tensor in tensors(type_))
    if static and not ir.dims.factors(values):
        return _static_result_type(op.name, types, values)
    return _result_type(op.name, types, values)


def _result_type(
    name: str, types: tuple[ir.Type, ...], attrs: tuple[tuple[str, object], ...]
) -> ir.Type:
    op = OPS[name]
    assert op.type_rule is not None
    result = op.type_rule(*types, **op.with_defaults(dict(attrs)))
    for tensor in tensors(result):
        if not tensor.dtype:
            raise OpTypeError("it needs a dtype")
        for extent in tensor.shape:
            require(extent >= 0, f"the result would have the shape {tensor.shape}")
        check_tensor_size(tensor.shape, tensor.dtype, ir.NOWHERE)
    return result


_static_result_type = lru_cache(maxsize=4096)(_result_type)


@contextmanager
def blaming(op: str, types: Sequence[ir.Type], origin: ir.Origin) -> Iterator[None]:
    """Report a rule's refusal at the user's call of `op`. Any other exception is our bug."""
    name = origin.op or op
    try:
        yield
    except OpTypeError as error:
        note = ""
        if error.arg is not None and error.arg < min(len(origin.args), len(types)):
            place = origin.args[error.arg]
            if place.line == origin.line:
                origin = replace(origin, column=place.column, width=place.width)
                note = f"this is {types[error.arg]}"
        if not note and types:
            note = "given " + ", ".join(map(str, types[:4])) + ", ..." * (len(types) > 4)
        raise ir.RelayError(
            f"{name}: {error}", origin, code="op-type", note=note, hint=error.hint
        ) from None
    except ir.RelayError as error:
        if not error.is_placed:
            error.origin = origin
        raise
    except NeedsStatic:
        given = ", ".join(map(str, types))
        message = f"{name}: it needs a static dimension where one of its inputs ({given}) has `?`"
        raise ir.RelayError(message, origin, code="op-type") from None
    except NOT_BUGS:
        raise
    except Exception as error:
        given = ", ".join(map(str, types))
        message = f"a rule of {op}, given ({given}), raised {describe(error)}"
        raise internal_error(message, origin) from error
