"""The graph as SVG: a box for each kernel call, with a row for each of its operators."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import NamedTuple

from relay2py.debug.page.graph import Graph, Node
from relay2py.debug.page.layout import BOX_WIDTH, Point, lay_out

ROW = 15
MAX_ROWS = 12
MAX_LETTERS = 31


class Heat(NamedTuple):
    level: float  # From 0 to 1.
    text: str


def draw(graph: Graph, heats: Mapping[int, Heat]) -> str:
    """`heats` are by node."""
    heights = [ROW * (len(_rows(node)) + 2) + 6 for node in graph.nodes]
    layout = lay_out(heights, graph.edges)
    edges = [
        f'<path class="edge" data-ends="{source} {target}" d="{_path(points)}"/>'
        for source, target, points in layout.routes
    ]
    boxes = [
        _box(number, node, layout.tops[number], heights[number], heats.get(number))
        for number, node in enumerate(graph.nodes)
    ]
    width, height = f"{layout.width:.0f}", f"{layout.height:.0f}"
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return "\n".join([f"<svg {size}>", *edges, *boxes, "</svg>"])


def _path(points: list[Point]) -> str:
    """Straight down through layers, and curved between them."""
    steps = ["M{:.0f},{:.0f}".format(*points[0])]
    for (x0, y0), (x1, y1) in zip(points[1::2], points[2::2]):
        middle = f"{(y0 + y1) / 2:.0f}"
        steps.append(f"V{y0:.0f}C{x0:.0f},{middle} {x1:.0f},{middle} {x1:.0f},{y1:.0f}")
    return "".join(steps)


def _rows(node: Node) -> list[tuple[str, int | None]]:
    """The text and the Relay line of each operator."""
    origins = [o for o in node.origins if o.op != "field"] if node.site else []
    rows = [(f"{o.label} {o.op}" if "%" in o.label else o.op, o.line) for o in origins]
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS - 1 :] = [(f"and {len(rows) - MAX_ROWS + 1} more", None)]
    return rows


def _cut(text: str, letters: int = MAX_LETTERS) -> str:
    return escape(text if len(text) <= letters else text[: letters - 1] + "…")


def _box(number: int, node: Node, top: Point, height: int, heat: Heat | None) -> str:
    kind = "kernel" if node.site else "other"
    style = (
        f' style="fill:hsl({48 - 44 * heat.level:.0f} 95% {95 - 29 * heat.level:.0f}%)"'
        if heat
        else ""
    )
    note = heat.text if heat else ""
    title = _cut(node.title, MAX_LETTERS - len(note) - 1)
    parts = [
        f'<g class="node {kind}" data-node="{number}"',
        f' transform="translate({top[0] - BOX_WIDTH / 2:.0f},{top[1]:.0f})">',
        f"<title>{escape(node.title)}\n{escape(node.type)}</title>",
        f'<rect width="{BOX_WIDTH}" height="{height}" rx="5"{style}/>',
        f'<text class="title" x="7" y="{ROW}">{title}</text>',
        f'<text class="heat" x="{BOX_WIDTH - 7}" y="{ROW}">{escape(note)}</text>',
    ]
    for row, (text, line) in enumerate(_rows(node), 2):
        parts.append(f'<text x="14" y="{ROW * row}" data-line="{line or ""}">{_cut(text)}</text>')
    parts.append(f'<text class="type" x="7" y="{height - 6}">{_cut(node.type)}</text></g>')
    return "".join(parts)
