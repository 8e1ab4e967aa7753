"""Remove pure bindings that nothing reads: `let %a = exp(%x); %x` becomes `%x`."""

from __future__ import annotations

from relay2py import ir
from relay2py.ir import walk


def drop_dead_bindings(module: ir.Module) -> ir.Module:
    return walk.map_bodies(module, without_dead_bindings)


def without_dead_bindings(block: ir.Block) -> ir.Block:
    live = set(walk.used_vars(block.result))
    kept: list[ir.Binding] = []
    # Backwards, so that a dead chain goes in one sweep.
    for binding in reversed(block.bindings):
        if not kept and isinstance(binding.value, ir.ReadDims) and binding.value.of_shape:
            continue  # Nothing follows to use its symbols, and it would hide a tail call.
        if binding.var in live or walk.has_effects(binding.value):
            value = walk.map_blocks(binding.value, without_dead_bindings)
            live.update(walk.used_vars(value))
            same = value is binding.value
            kept.append(binding if same else binding.with_value(value))
    return ir.Block(tuple(reversed(kept)), block.result)
