"""Calls from older versions of TVM, rewritten as TVM 0.19 spells them."""

from relay2py.ir import graph

# Attributes that mean nothing on a CPU, or only steer a pass of TVM's.
_IGNORED = frozenset(
    {
        "attrs_type_key",
        "auto_scheduler_rewritten_layout",
        "meta_schedule_original_shape",
        "virtual_device",
        "src_virtual_device",
        "dst_virtual_device",
        "se_scope",
        "src_se_scope",
        "dst_se_scope",
    }
)


def is_ignored(op: str, attribute: str) -> bool:
    """Whether a reader may drop an attribute unread."""
    return attribute in _IGNORED or (op == "arange" and attribute in ("start", "stop", "step"))


def upgrade_call(call: graph.Call) -> graph.Expr:
    return call
