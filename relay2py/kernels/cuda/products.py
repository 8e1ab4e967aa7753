"""A contraction as a launch of the tiled product in include/product.cuh."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tvm import tirx

from relay2py.base.dtypes import itemsize
from relay2py.kernels.cuda import scalars, tiles
from relay2py.kernels.cuda.code import Value
from relay2py.kernels.cuda.contraction import Contraction, extents_of, length_of, probe_loads
from relay2py.kernels.cuda.elements import Index, for_elements, run_length
from relay2py.kernels.cuda.formulas import size_of, static, typical
from relay2py.kernels.cuda.function import RUN, Function, Memory
from relay2py.kernels.cuda.graph import Graph, is_elementwise, sources_of
from relay2py.kernels.cuda.integers import Integer, c_integer
from relay2py.kernels.cuda.reductions import Finish, of_parts, store_part, write_fold
from relay2py.kernels.cuda.routine import Launch, block_index, blocks_for
from relay2py.kernels.cuda.scalars import HELD, NARROW_FLOATS, STORED
from relay2py.kernels.cuda.teams import Fold
from relay2py.kernels.inline import Stage, loads_in, read_by
from relay2py.kernels.stages import MAX_INLINE_DEPTH, in_order
from relay2py.ops import kit
from relay2py.ops.kit import Extent

MIN_SIDE = 8  # A thinner product is bound by memory, and the general reduction reads it as fast.


@dataclass
class Packing:
    """The weights that a kernel may take in a form of its own, and those that it does."""

    allowed: set[Stage]
    packed: dict[Stage, tuple[Memory, list[Launch]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Operand:
    """A matrix with the depth as its second axis, and how threads best read it."""

    element: Callable[[Integer, Integer], Value]
    extents: tuple[Extent, Extent]
    deep: bool  # Whether neighbours in memory differ in depth, and not in row.

    def declare(self, function: Function, dtype: str) -> str:
        """Write the C++ function that loads a run of it, and give an `Operand` of tiles.cuh."""
        code, name = function.code, function.code.name("load")
        run = run_length(function, [self.extents[self.deep]])
        counts = [e // run if axis == self.deep else e for axis, e in enumerate(self.extents)]
        (first, row), (second, step) = map(code.parameter, function.extents(counts), "rk")
        with code.scope(f"auto {name} = [&]({first}, {second})", ";"):
            places = [
                (row, step * run + lane) if self.deep else (row * run + lane, step)
                for lane in range(run)
            ]
            values = [scalars.typed(scalars.cast(code, self.element(*at), dtype)) for at in places]
            code.line(f"return Run<{HELD[dtype]}, {run}>{{{{{', '.join(values)}}}}};")
        rows, depth = function.extents(self.extents)
        kind = c_integer(0, max(rows.high, depth.high) * 2)
        return f"operand<{str(self.deep).lower()}, {kind}>({name}, {rows}, {depth})"


def is_worth_tiles(product: Contraction) -> bool:
    sides = *product.sides, product.depth
    return all(typical(extents_of(side)) >= MIN_SIDE for side in sides)


def operand_dtype(product: Contraction, precision: str) -> str:
    """The dtype of the factors in shared memory. Tensor cores multiply the narrow floats."""
    dtype = product.stage.type.dtype
    sources = {kit.dtype_of(f.value if isinstance(f, tirx.Cast) else f) for f in product.factors}
    if dtype == "float32" and len(sources) == 1 and sources <= set(NARROW_FLOATS):
        return sources.pop()
    return "bfloat16" if (dtype, precision) == ("float32", "bfloat16") else dtype


def _is_deep(graph: Graph, product: Contraction, which: int) -> bool:
    loads, at = probe_loads(graph, product, which)
    along, across = (
        any(load.flat.stride(at[side[-1].axis]) == 1 for load in loads)
        for side in (product.depth, product.sides[which])
    )
    return along and (not across or typical([product.depth[-1].extent]) >= MIN_SIDE)


def _pack(
    graph: Graph, product: Contraction, which: int, dtype: str, packing: Packing
) -> Memory | None:
    """A factor as a dense matrix of `dtype`, if it comes from a weight that is not one yet."""
    needs = in_order([read_by(load)[0] for load in loads_in([product.factors[which]])], sources_of)
    sources = [stage for stage in needs if not is_elementwise(stage)]
    shape = tuple(length_of(s) for s in (product.batch, product.sides[which], product.depth))
    if len(sources) != 1 or sources[0] not in packing.allowed or sources[0] in packing.packed:
        return None
    if len(needs) > MAX_INLINE_DEPTH:
        return None
    (weight,) = sources
    extents = [extent for stage in needs for extent in stage.type.shape]
    if not all(isinstance(static(extent), int) for extent in (*shape, *extents)):
        return None
    is_dense = typical([product.depth[-1].extent]) % RUN == 0 and _is_deep(graph, product, which)
    if is_dense and itemsize(weight.type.dtype) <= itemsize(dtype):
        return None
    memory = Memory(shape, dtype)
    function = Function({}, lambda stage: graph.memory[weight] if stage == weight else None)

    def write(places: list[Index]) -> None:
        values = [product.element(function, which, at) for at in places]
        rounded = [scalars.cast(function.code, value, dtype) for value in values]
        function.store(memory, list(zip(places, rounded)))

    packing.packed[weight] = memory, for_elements("pack", function, shape, write)
    return memory


def write_product(
    graph: Graph, product: Contraction, finish: Finish, precision: str, packing: Packing
) -> list[Launch]:
    dtype = operand_dtype(product, precision)
    packed = [_pack(graph, product, which, dtype, packing) for which in (0, 1)]
    writer = _Writer(graph, product, dtype, packed)
    sides = product.batch, *product.sides, product.depth
    shape = tiles.Shape(*[typical(extents_of(side)) for side in sides])
    width = itemsize(product.stage.type.dtype)
    tile, parts = tiles.choose_tile(shape, width, tensor_cores=dtype in NARROW_FLOATS)
    if isinstance(blocks := size_of(writer.grid(tiles.MEDIUM)), int):
        return writer.launches(tile, parts, finish, 1)
    if width > 4:
        return writer.launches(tile, 1, finish, 1)
    # Once the host knows the extents, it picks the tile for typical ones or the one for large.
    is_large = kit.index(blocks) >= tiles.PROCESSORS
    return [
        *writer.launches(tile, parts, finish, kit.select(is_large, 0, 1)),
        *writer.launches(tiles.MEDIUM, 1, finish, kit.select(is_large, 1, 0)),
    ]


@dataclass(frozen=True)
class _Writer:
    graph: Graph
    product: Contraction
    dtype: str  # Of the factors in shared memory.
    packed: Sequence[Memory | None]

    def grid(self, tile: tiles.Tile) -> list[Extent]:
        rows, columns = map(length_of, self.product.sides)
        blocks = blocks_for(rows, tile.rows), blocks_for(columns, tile.columns)
        return [length_of(self.product.batch), *blocks]

    def launches(
        self, tile: tiles.Tile, parts: int, finish: Finish, wanted: Extent
    ) -> list[Launch]:
        """`wanted` is 1, or 0 for extents at which they are to be skipped."""
        product, function = self.product, self.graph.function()
        total = product.stage.type.dtype
        grid = [parts, *self.grid(tile)]
        blocks = size_of(grid)
        part, batch, row, column = function.code.unravel(
            block_index(function, blocks), function.extents(grid)
        )
        partial = Memory((parts * wanted, *product.stage.type.shape), total)
        left, right = (self._operand(function, w, batch).declare(function, total) for w in (0, 1))
        own_finish = finish if parts == 1 else store_part(partial, part)
        store, run = self._store(function, batch, own_finish)
        shape = ", ".join(map(str, tile))
        function.code.line(
            f"product<Tile<{STORED[self.dtype]}, {HELD[total]}, {shape}>, {parts}, {run}>("
            f"{left}, {right}, {store}, {row * tile.rows}, {column * tile.columns}, {part});"
        )
        launches = [Launch("product", function, blocks, resident=tiles.RESIDENT_BLOCKS)]
        if parts > 1:
            rest = of_parts(Fold.of(product.stage), partial, parts)
            launches += write_fold(self.graph, rest, finish)
        return [replace(launch, blocks=launch.blocks * wanted) for launch in launches]

    def _operand(self, function: Function, which: int, batch: Integer) -> Operand:
        product, packed = self.product, self.packed[which]
        extents = length_of(product.sides[which]), length_of(product.depth)
        if packed is not None:
            return Operand(lambda *at: function.load(packed, [batch, *at]), extents, deep=True)
        deep = _is_deep(self.graph, product, which)
        return Operand(lambda *at: product.element(function, which, [batch, *at]), extents, deep)

    def _store(self, function: Function, batch: Integer, finish: Finish) -> tuple[str, int]:
        product, code = self.product, function.code
        rows, columns = product.sides
        rank, dtype = product.stage.type.rank, product.stage.type.dtype
        name, run = code.name("store"), run_length(function, extents_of(columns))
        counts = function.extents([length_of(rows), length_of(columns) // run])
        (first, row), (second, column) = map(code.parameter, counts, "rc")
        head = f"auto {name} = [&]({first}, {second}, Run<{HELD[dtype]}, {run}> sums)"
        with code.scope(head, ";"):
            results = []
            for lane in range(run):
                flats = (product.batch, batch), (rows, row), (columns, column * run + lane)
                at = product.place(function, *flats)[:rank]
                results.append((at, [scalars.named(code, f"sums.at[{lane}]", dtype)]))
            finish(function, results)
        return name, run
