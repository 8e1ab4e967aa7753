"""The passes of each level, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from relay2py import ir
from relay2py.check import refine_shapes
from relay2py.passes.attention import recognise_attention
from relay2py.passes.common import share_common_calls
from relay2py.passes.dead import drop_dead_bindings
from relay2py.passes.epilogues import hoist_epilogues
from relay2py.passes.fold_constants import fold_constants
from relay2py.passes.fold_scale import fold_scale
from relay2py.passes.fuse import fuse
from relay2py.passes.layout import channels_last
from relay2py.passes.norms import recognise_norms
from relay2py.passes.regions import lift_regions
from relay2py.passes.simplify import simplify

Pass = Callable[[ir.Module], ir.Module]

# A name for `inspect --stage`, the lowest level that runs the pass, and the pass.
PASSES: list[tuple[str, int, Pass]] = [
    ("regions", 0, lift_regions),
    ("shapes", 0, refine_shapes),
    ("dead", 0, drop_dead_bindings),
    ("fold", 2, fold_constants),
    ("scales", 2, fold_scale),
    ("layout", 2, channels_last),
    ("share", 2, share_common_calls),
    ("norms", 2, recognise_norms),
    ("simplify", 2, simplify),
    ("attention", 2, recognise_attention),
    ("epilogues", 2, hoist_epilogues),
    ("refold", 2, fold_constants),
]


def stages(module: ir.Module, level: int) -> Iterator[tuple[str, ir.Module]]:
    """Lower a checked module, giving its state after each pass. The last is ready to emit."""
    last: tuple[str, int, Pass] = ("fuse", 0, partial(fuse, level=level))
    for name, lowest, run in [*PASSES, last]:
        if level >= lowest:
            module = run(module)
            yield name, module
