"""Recipes for the operators that move elements, and for arithmetic on shapes."""

from onnx import helper

from .graphs import NUMBERS, element_type, need
from .recipes import RANKED, SINGLE, recipe, with_axes, within


@recipe
def rearrange(g):
    x = g.take(ranks=RANKED)
    op = g.pick("Transpose", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Tile", "Expand")
    if op == "Transpose":
        g.add(op, x, exact=True, **g.maybe(perm=g.random.sample(range(x.rank), x.rank)))
    elif op == "Flatten":
        g.add(op, x, exact=True, axis=g.pick(x.rank, g.axis(x.rank)))
    elif op == "Reshape":
        g.add(op, x, g.given(g.pick([-1], [0, -1], [-1, 2], [1, -1, 1], [0, 0, -1])), exact=True)
    elif op == "Squeeze":
        ones = [axis for axis, n in enumerate(x.shape) if n == 1]
        need(ones)
        with_axes(g, op, x, [g.pick(*ones)], 13, exact=True)
    elif op == "Unsqueeze":
        with_axes(g, op, x, g.axes(x.rank + 1)[:2], 13, exact=True)
    elif op == "Tile":
        g.add(op, x, g.given(g.ints(x.rank, 1, 2)), exact=True)
    else:
        shape = [g.between(1, 3) if n == 1 else g.pick(1, n or 1) for n in (1, *x.shape)]
        g.add(op, x, g.given(shape[g.between(0, 1) :]), exact=True)


@recipe
def blocks(g):
    x, op = g.take(SINGLE, (4,)), g.pick("DepthToSpace", "SpaceToDepth", "Trilu")
    if op == "Trilu":
        g.add(op, x, g.pick(None, g.given(g.between(-2, 2))), exact=True, **g.maybe(upper=0))
        return
    x = g.add("Tile", x, g.constant([1, 4, 1, 1] if op[0] == "D" else [1, 1, 2, 2]), exact=True)
    g.add(op, x, blocksize=2, exact=True, **g.maybe(mode="CRD") if op[0] == "D" else {})


@recipe
def slices(g):
    x = g.take(ranks=RANKED)
    axes = g.axes(x.rank)[:2]
    steps = [g.pick(1, 1, 2, -1, -2) if g.opset >= 10 else 1 for _ in axes]
    lows = [g.pick(0, 1, -3, -100, -(2**63)) for _ in axes]
    highs = [g.pick(-1, 2, 4, 100) if step < 0 else g.pick(-1, 2, 2**63 - 1) for step in steps]
    starts, ends = zip(*[pair[:: 1 if s > 0 else -1] for *pair, s in zip(lows, highs, steps)])
    if g.opset < 10:
        g.add("Slice", x, starts=starts, ends=ends, axes=axes, exact=True)
    else:
        g.add(
            "Slice", x, *map(g.given, (starts, ends)), *map(g.constant, (axes, steps)), exact=True
        )


@recipe
def join_or_split(g):
    x = g.take(ranks=RANKED)
    axis = g.axis(x.rank)
    extent = x.shape[axis]
    if g.pick(True, False):
        g.add(
            "Concat", x, g.like(x, broadcast=False), *[x] * g.between(0, 1), axis=axis, exact=True
        )
    elif extent and extent > 1 and g.pick(True, False):
        sizes = [first := g.between(1, extent - 1), extent - first]
        operands, split = ([], {"split": sizes}) if g.opset < 13 else ([g.constant(sizes)], {})
        g.add("Split", x, *operands, axis=axis, outputs=2, exact=True, **split)
    else:
        count = {"num_outputs": 2} if g.opset >= 18 else {}
        g.add("Split", x, axis=axis, outputs=2, exact=True, **count)


@recipe
def pad(g):
    x, mode = g.take(NUMBERS, RANKED), g.pick("constant", "constant", "reflect", "edge", "wrap")
    need(mode != "wrap" or g.opset >= 19)
    least = -1 if mode == "constant" else 0
    pads = [g.between(least, min(2, x.least(axis) - 1)) for axis in [*range(x.rank)] * 2]
    if g.opset < 11:
        g.add("Pad", x, pads=pads, mode=mode, exact=True, **g.maybe(value=1.5))
    else:
        g.add("Pad", x, g.given(pads), g.pick(None, g.given(2, x.dtype)), mode=mode, exact=True)


@recipe
def index(g):
    x = g.take(ranks=RANKED)
    axis, op = g.axis(x.rank), g.pick("Gather", "GatherElements", "GatherND", "ScatterElements")
    extent = x.least(0 if op == "GatherND" else axis)
    shape = [g.between(1, x.least(each)) for each in range(x.rank)]
    if op == "ScatterElements":
        shape[axis] = 1  # So that no element is written twice.
    elif op != "GatherElements":
        shape = g.ints(g.between(0, 2), 1, 3) + [1] * (op == "GatherND")
    at = g.rng.integers(-extent * (g.opset >= 11), extent, shape)
    indices = g.given(at, "int64" if op == "GatherND" else g.pick("int64", "int32"))
    if op == "ScatterElements":
        how = g.maybe(reduction=g.pick("add", "mul", "max", "min")) if x.dtype != "bool" else {}
        g.add(op, x, indices, g.weight(shape, x.dtype), axis=axis, **how)
    elif op == "GatherND" and g.pick(True, False):
        row = g.given([[g.between(0, extent - 1)]])
        g.add("ScatterND", x, row, g.weight([1, *x.shape[1:]], x.dtype), exact=True)
    else:
        g.add(op, x, indices, exact=True, **{} if op == "GatherND" else {"axis": axis})


@recipe
def shape_arithmetic(g):
    x = g.take(ranks=RANKED)
    shape = g.add("Shape", x)
    extent = g.add("Gather", shape, g.constant(g.axis(x.rank)))
    use = g.pick("Range", "ConstantOfShape", "Reshape", "Expand", "Cast", "Size")
    if use == "Range":
        g.add(use, g.constant(0), g.add("Mul", extent, extent), g.constant(g.between(1, 3)))
    elif use == "ConstantOfShape":
        g.add(use, shape, **g.maybe(value=helper.make_tensor("", element_type("int32"), [1], [3])))
    elif use == "Reshape":
        first = with_axes(g, "Unsqueeze", extent, [0], 13)
        g.add(use, x, g.add("Concat", first, g.constant([-1]), axis=0), exact=True)
    elif use == "Expand":
        g.add(use, g.like(x), shape, exact=True)
    elif use == "Cast":
        g.add("Sqrt", g.add(use, extent, to=element_type("float32")))
    else:
        g.add("Div", g.add(use, x), extent)


@recipe
def sized_by_data(g):
    x, op = g.take(ranks=RANKED, exact=True), g.pick("NonZero", "Compress", "OneHot")
    if op == "NonZero":
        g.add(op, x)
    elif op == "Compress":
        axis = g.axis(x.rank)
        g.add(op, x, g.given(g.data([x.least(axis)], "bool"), "bool"), axis=axis, exact=True)
    else:
        need(x.dtype == "int64" and (g.opset >= 11 or within(x, 0, 99)))
        g.add(op, x, g.constant(4), g.constant([-1, 2], "float32"), axis=g.axis(x.rank + 1))
