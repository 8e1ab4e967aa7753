"""Do at conversion time what needs constants alone: `transpose(weight)` becomes a new weight.

Only operators that give the same bits on every machine are folded, and none whose result is much
larger than its inputs.
"""

from __future__ import annotations

import numpy as np

from relay2py import ir
from relay2py.ir import walk
from relay2py.ir.types import tensors
from relay2py.passes.rewrite import Rewriter, rewrite
from relay2py.typed.fold import fold_call

MAX_GROWTH = 65_536  # Elements by which a result may outgrow its inputs.


def fold_constants(module: ir.Module) -> ir.Module:
    return rewrite(module, _fold)


def _fold(_: Rewriter, call: ir.Call, type_: ir.Type) -> ir.Atom | None:
    operands = walk.operands(call)
    inputs = [atom for atom in operands if isinstance(atom, ir.Constant)]
    if len(inputs) < len(operands):
        return None
    if not all(tensor.is_static for tensor in tensors(type_)):
        return None
    size = sum(int(tensor.size) for tensor in tensors(type_))
    if size > sum(atom.data.size for atom in inputs) + MAX_GROWTH:
        return None
    result = fold_call(call, type_, lambda atom: atom.data)  # type: ignore[union-attr]
    named = max(inputs, key=lambda atom: atom.data.size if atom.name else -1, default=None)
    return None if result is None else _constants(result, named.name if named else "")


def _constants(value: np.ndarray | tuple, name: str) -> ir.Atom:
    if isinstance(value, tuple):
        return ir.Tuple(tuple(_constants(field, name) for field in value))
    return ir.Constant(value, name)
