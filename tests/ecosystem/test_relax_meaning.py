"""Where Relax's operators differ from Relay's of the same name, TVM's Relax VM decides."""

import pytest
import tvm
from support import assert_close, random, to_numpy
from tvm import relax, te

import relay2py


def agree(calls, declared, *shapes):
    """`calls` makes several results of one input, so that each side compiles once."""
    extents = [te.var(n, "int64") if isinstance(n, str) else n for n in declared]
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(extents, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output([builder.emit(call) for call in calls(x)])
    ours = relay2py.compile(builder.get())
    theirs = relax.VirtualMachine(relax.build(builder.get(), "llvm"), tvm.cpu())
    for shape in shapes or [declared]:
        data = random(*shape)
        expected = tuple(tensor.numpy() for tensor in theirs["main"](tvm.runtime.tensor(data)))
        assert_close(to_numpy(ours.main(data)), expected)


@pytest.mark.parametrize(
    ("declared", "size"),
    [((1, 2, 3, 4), (9, 8)), ((1, 2, 3, 4), (12, 7)), ((1, 2, "h", 4), (6, 8))],
)
def test_nearest_resize_by_a_whole_factor_keeps_its_rounding(declared, size):
    def calls(x):
        floor = ["floor"] * ("h" not in declared)  # TVM cannot build that for an open extent.
        for rounding in ("round", "round_prefer_floor", "round_prefer_ceil", "ceil", *floor):
            yield relax.op.image.resize2d(
                x,
                size,
                method="nearest_neighbor",
                coordinate_transformation_mode="asymmetric",
                rounding_method=rounding,
            )

    agree(calls, declared, (1, 2, 3, 4))


@pytest.mark.parametrize("declared", [(1, 2, 5, 6), (1, 2, "h", 6)])
def test_ceil_mode_drops_a_window_that_starts_past_the_input(declared):
    def calls(x):
        for size, stride, padding in [(2, 2, 1), (1, 3, 0), (3, 2, 1)]:
            window = {"pool_size": size, "strides": stride, "padding": padding, "ceil_mode": True}
            yield relax.op.nn.max_pool2d(x, **window)
            yield relax.op.nn.avg_pool2d(x, **window, count_include_pad=stride == 2)

    agree(calls, declared, (1, 2, 5, 6), *[(1, 2, 4, 6)] * ("h" in declared))


def test_ceil_mode_in_other_ranks_and_layouts():
    window = {"pool_size": 2, "strides": 3, "padding": 1, "ceil_mode": True}

    def calls(x):
        yield relax.op.nn.max_pool3d(x, **window, layout="NDHWC")
        yield relax.op.nn.avg_pool1d(relax.op.reshape(x, (1, 24, 5)), **window)

    agree(calls, (1, 5, 3, 4, 2))
