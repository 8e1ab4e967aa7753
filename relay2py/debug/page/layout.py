"""Places for a graph's boxes and routes for its edges, by Sugiyama's layered method."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import fast_sugiyama

BOX_WIDTH = 220
COLUMN = BOX_WIDTH + 20
GAP = 24  # Between layers.

Point: TypeAlias = tuple[float, float]


@dataclass
class Layout:
    tops: dict[int, Point] = field(default_factory=dict)  # The middle of each box's upper side.
    # Each edge's ends, and the points where it leaves and enters each layer.
    routes: list[tuple[int, int, list[Point]]] = field(default_factory=list)
    width: float = COLUMN
    height: float = GAP


def lay_out(heights: Sequence[int], edges: Collection[tuple[int, int]]) -> Layout:
    """Parts that no edge joins stand one below the other, in the order of their nodes."""
    # The library numbers the bends of long edges from zero up, so our nodes go in as `~node`.
    links = [(~source, ~target) for source, target in edges]
    options: Any = {"vertex_spacing": COLUMN, "dummy_vertices": True, "dummy_size": 0.1}
    found: Any = fast_sugiyama.from_edges(links, **options) if links else []
    parts = [(dict(places), pieces) for places, _, _, pieces in found]
    joined = {node for edge in edges for node in edge}
    parts += [({~node: (0, 0)}, []) for node in range(len(heights)) if node not in joined]
    layout = Layout()
    for places, pieces in sorted(parts, key=lambda part: min(~n for n in part[0] if n < 0)):
        _place(layout, heights, places, pieces)
    return layout


def _place(
    layout: Layout, heights: Sequence[int], places: dict[int, Point], pieces: list[tuple[int, int]]
) -> None:
    """The library takes all boxes to be alike; here a layer is as tall as its tallest box."""
    tallest: dict[float, int] = defaultdict(int)
    for node, (_, layer) in places.items():
        tallest[layer] = max(tallest[layer], heights[~node] if node < 0 else 0)
    tops = {}
    for layer in sorted(tallest, reverse=True):
        tops[layer] = layout.height
        layout.height += tallest[layer] + GAP
    left = min(x for x, _ in places.values()) - COLUMN / 2
    layout.width = max(layout.width, max(x for x, _ in places.values()) - left + COLUMN / 2)
    layout.tops.update({~n: (x - left, tops[layer]) for n, (x, layer) in places.items() if n < 0})

    onward = {source: target for source, target in pieces if source >= 0}
    for source, target in [piece for piece in pieces if piece[0] < 0]:
        x, y = layout.tops[~source]
        points = [(x, y + heights[~source]), (x, y + tallest[places[source][1]])]
        while target >= 0:
            x, layer = places[target]
            points += [(x - left, tops[layer]), (x - left, tops[layer] + tallest[layer])]
            target = onward[target]
        layout.routes.append((~source, ~target, [*points, layout.tops[~target]]))
