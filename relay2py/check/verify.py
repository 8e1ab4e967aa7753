"""The IR verifier, with each call held against its operator's entry."""

from __future__ import annotations

from functools import partial

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.check.infer import call_type
from relay2py.ir.dims import NeedsStatic
from relay2py.ir.verify import Form, InvalidIR, verify
from relay2py.ops import OPS, OpTypeError
from relay2py.ops.table import deferring
from relay2py.typed.calls import require_inputs, result_type


def verify_module(module: ir.Module, form: Form) -> None:
    """Raise InvalidIR unless the module keeps every invariant of `form`."""
    with deep_recursion(), deferring(None):
        verify(module, form, partial(_type_call, form))


def _type_call(form: Form, call: ir.Call, types: tuple[ir.Type, ...]) -> ir.Type:
    op = OPS.get(call.op)
    if op is None or op.refusal:
        raise InvalidIR(f"{call.op} is not a supported operator")
    if form >= Form.SHAPED and op.compute is None:
        raise InvalidIR(f"{call.op} has no compute, and was not expanded")
    try:
        # Equal calls must print alike, as a kernel's text gives its name.
        if list(op.normalise(call.attrs).items()) != list(call.attrs.items()):
            raise InvalidIR(f"the attributes of {call.op} are not normalised: {dict(call.attrs)}")
        if form is Form.CHECKED:
            return call_type(call, types)
        require_inputs(op, types)
        return result_type(op, types, call.attrs)
    except (OpTypeError, NeedsStatic) as error:
        given = ", ".join(map(str, types))
        raise InvalidIR(f"{call.op} refuses its inputs ({given}): {error}") from error
