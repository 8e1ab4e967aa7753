"""Choosing the tile of a matrix product, and how many blocks share its depth, from its shape.

The costs are in microseconds, fitted to the times of every tile on 50 shapes on an H200.
"""

from __future__ import annotations

import math
from typing import NamedTuple

PROCESSORS = 132  # Streaming multiprocessors. A smaller GPU runs more rounds of blocks.
RESIDENT_BLOCKS = 2  # On each, so that one multiplies while the other waits for memory.
MAX_PARTS = 32

PRODUCTS_PER_MICROSECOND = {False: 110_000, True: 840_000}  # Of a processor, by tensor cores.
LOADS_PER_MICROSECOND = 44_000  # What bounds tensor cores. Plain arithmetic hides it.
RESULTS_PER_MICROSECOND = 10_000
PARTS_PER_MICROSECOND = 2_000_000  # That the whole GPU adds up, in a second launch.
WAIT, LAUNCH = 0.2, 1.1  # For a panel to arrive, and for that second launch.


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int  # Of the panels that a block loads at a time.
    slices: int  # Groups of threads, each of which takes its share of that depth.


SMALL, MEDIUM = Tile(32, 32, 64, 4), Tile(64, 64, 64, 1)
TILES = (SMALL, Tile(64, 64, 32, 1), MEDIUM, Tile(128, 64, 32, 1))
WIDE_ELEMENTS = Tile(32, 32, 32, 4)  # The one that fits in shared memory at 8 bytes each.


class Shape(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


def microseconds(shape: Shape, tile: Tile, parts: int, *, tensor_cores: bool) -> float:
    blocks = shape.batch * -(-shape.rows // tile.rows) * -(-shape.columns // tile.columns) * parts
    rounds, steps = math.ceil(blocks / PROCESSORS), math.ceil(shape.depth / tile.depth / parts)
    area = tile.rows * tile.columns
    step = area * tile.depth / PRODUCTS_PER_MICROSECOND[tensor_cores]
    step += (tile.rows + tile.columns) * tile.depth / LOADS_PER_MICROSECOND * tensor_cores
    working = rounds * (steps * step + area / RESULTS_PER_MICROSECOND)
    waiting = math.ceil(rounds / RESIDENT_BLOCKS) * steps * WAIT
    return working + waiting + (LAUNCH + blocks * area / PARTS_PER_MICROSECOND) * (parts > 1)


def choose_tile(shape: Shape, itemsize: int, *, tensor_cores: bool) -> tuple[Tile, int]:
    options = [
        (tile, parts)
        for tile in (TILES if itemsize <= 4 else [WIDE_ELEMENTS])
        for parts in range(1, min(MAX_PARTS, math.ceil(shape.depth / tile.depth)) + 1)
    ]
    return min(options, key=lambda option: microseconds(shape, *option, tensor_cores=tensor_cores))
