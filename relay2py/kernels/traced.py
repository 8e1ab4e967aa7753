"""Kernels whose loops come from a MetaSchedule trace, and not from `lower`.

`te.create_prim_func` runs TVM's simplifier, knows nothing of faults, and takes every argument to
be aligned. So only kernels that keep their meaning come this way, with their arguments declared
again, and the scheduled function then takes the same passes as any other kernel.
"""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from relay2py import ir
from relay2py.base.dtypes import itemsize
from relay2py.kernels.dataflow import Dataflow
from relay2py.kernels.inline import Stage, is_load
from relay2py.kernels.lower import Lowered
from relay2py.kernels.shield import shield
from relay2py.kernels.stages import in_order, is_reduction
from relay2py.ops.kit import Expr, dtype_of
from relay2py.runtime.spec import Mode

# TVM inlines a stage once for each use, which is exponential in the length of a chain.
MAX_STAGES = 16
_FLOATS = ("float32", "float64")
_TO_LOOPS = (
    "LowerInitBlock",
    "PlanAndUpdateBufferAllocationLocation",
    "ConvertBlocksToOpaque",
    "CompactBufferAllocation",
    "LowerMatchBuffer",
    "LowerOpaqueBlock",
)
_BINARY = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max),
    *(tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE),
)
_MIRRORED = {"GT": "LT", "GE": "LE"}


class Unsuitable(Exception):
    """MetaSchedule must leave a kernel alone. The message says why."""


def workload(kernel: ir.Function, mode: Mode) -> Any:
    """The IRModule that MetaSchedule searches, and that its traces apply to."""
    flow = Dataflow(kernel, mode, cpu=None)
    stages = _computed_stages(flow)
    function = te.create_prim_func([*flow.inputs, *flow.outputs])
    written = [expr for stage in stages for expr in _expressions(stage.op)]
    if _float_operations(written) != _float_operations([function.body]):
        raise Unsuitable("TVM's simplifier would rewrite its arithmetic")
    relaxed = {
        p: tirx.decl_buffer(
            p.shape, p.dtype, p.name, data_alignment=itemsize(str(p.dtype)), layout=p.layout
        )
        for p in function.params
    }
    function = tvm_ffi.structural_map(function, (tvm.ir.Var, lambda var: relaxed.get(var, var)))
    return tvm.IRModule({"main": shield(function)})


def _computed_stages(flow: Dataflow) -> list[Stage]:
    if flow.faults:
        raise Unsuitable("it checks its data as it runs")
    if flow.symbols:
        raise Unsuitable("MetaSchedule needs static shapes")
    inputs, outputs = ([Stage.of(t) for t in side] for side in (flow.inputs, flow.outputs))
    every = in_order(outputs, lambda stage: [Stage.of(t) for t in stage.op.input_tensors])
    computed = [stage for stage in every if stage not in inputs]
    if any(stage.type.dtype not in _FLOATS for stage in every):
        raise Unsuitable("it has types other than float32 and float64")
    if not all(isinstance(s.op, te.ComputeOp) and s.op.num_outputs == 1 for s in computed):
        raise Unsuitable("it is not made of plain loops")
    if len({*inputs, *outputs}) < len(inputs) + len(outputs) or any(
        s.type.size == 0 for s in every
    ):
        raise Unsuitable("it has an empty or repeated tensor")
    if len(computed) > MAX_STAGES:
        raise Unsuitable(f"it has more than {MAX_STAGES} stages")
    return computed


def _expressions(op: Any) -> list[Expr]:
    (body,) = op.body
    return [*body.source, *body.combiner.result] if is_reduction(op) else [body]


def _float_operations(nodes: list[Any]) -> Counter[str]:
    """How often each operator occurs. A rewrite that changes a value shows in these counts."""
    counts: Counter[str] = Counter()

    def count(node: Expr) -> Expr:
        if dtype_of(node.a) in _FLOATS:
            counts[_MIRRORED.get(type(node).__name__, type(node).__name__)] += 1
        return node

    def skip_tensor(call: Expr) -> Expr:
        return tirx.const(0, dtype_of(call)) if is_load(call) else call

    for node in nodes:
        own = tvm_ffi.structural_map(node, (tvm.ir.Call, skip_tensor), order="pre")
        tvm_ffi.structural_map(own, (_BINARY, count))
    return counts


def trace_text(trace: Any) -> str:
    return json.dumps(trace.as_json(), default=lambda number: number.value)


def lower_trace(kernel: ir.Function, mode: Mode, trace: str) -> Lowered:
    schedule = s_tir.Schedule(workload(kernel, mode))
    s_tir.schedule.Trace.apply_json_to_schedule(json.loads(trace), schedule)
    module = schedule.mod
    for name in _TO_LOOPS:
        module = getattr(s_tir.transform, name)()(module)
    return Lowered({"run": module["main"]}, {})
