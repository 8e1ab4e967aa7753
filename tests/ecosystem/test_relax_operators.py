"""Each Relax operator that has a rule, against TVM's own legalisation and virtual machine."""

import numpy as np
import pytest
import tvm
from support import assert_close, random, to_numpy
from tvm import relax, tirx
from tvm.relax import op
from tvm.relax.op import image, nn

import relay2py


def c(*shape, dtype="float32", below=None):
    values = random(*shape, dtype="int64" if below else dtype, seed=1)
    return relax.const(values % below if below else values, "int64" if below else dtype)


def halves(x):
    return op.floor(x * relax.const(8.0)) * relax.const(0.5)


def rows(x):
    return x.ty.shape[0]


# Every function takes one tensor of shape (n, 4, 6, 6), where n is 2 or symbolic.
GROUPS = {
    "pointwise": lambda x: [
        op.round(halves(x)),
        op.mod(halves(x), relax.const(1.5)),
        op.floor_mod(op.astype(halves(x), "int32"), relax.const(3)),
        op.clip(x, -0.5, 1),
        op.where(op.logical_not(op.less(x, c(6))), op.square(x), op.log_add_exp(x, c(6))),
        *[f(x) for f in (nn.gelu, nn.gelu_tanh, nn.silu, nn.selu, nn.softplus, nn.leakyrelu)],
        nn.prelu(x, c(4), axis=1),
        op.quantize(halves(x), relax.const([1, 0.01, 2, 4], "float32"), c(4, dtype="int8"), 1),
        op.dequantize(op.astype(halves(x), "int8"), relax.const(0.5), relax.const(3, "int8")),
    ],
    "reductions": lambda x: [
        op.mean(x, [2, 3]),
        op.mean(x, [-1], keepdims=True),
        op.sum(x),
        op.std(x, [1]),
        op.argmax(x, 1),
        op.argmin(x),
        op.cumsum(x, 2, exclusive=True),
        op.sort(x, 1, descending=True),
        op.argsort(x, 2),
        op.topk(x, 2, largest=False)[1],
        op.bucketize(x, relax.const([-1, 0, 1], "float32")),
    ],
    "products": lambda x: [
        op.matmul(x, c(6, 3)),
        op.matmul(x, c(6)),
        op.matmul(c(6), x),
        op.matmul(x, op.permute_dims(x, [0, 1, 3, 2])),
        op.matmul(c(4, 5, 6), x),
        op.matmul(op.sum(x, [0, 1]), op.max(x, [0, 1])),
        op.einsum([x, x], "abcd,abed->ce"),
        op.outer(op.sum(x, [0, 1, 2]), c(3)),
    ],
    "movement": lambda x: [
        op.reshape(x, [rows(x) * 2, 72]),
        op.flatten(x),
        op.squeeze(op.expand_dims(x, [0, -1]), [0, 2]),
        op.broadcast_to(c(6), [rows(x), 6]),
        op.concat([x, x], 0),
        op.stack([x, x], 2),
        op.split(x, 4, 2)[1],
        op.split(x, [1, 3], 1)[2],
        op.strided_slice(x, [0, 3], [0, 5], [rows(x) - 1, 0], [1, -2]),
        op.repeat(x, 2, 1),
        op.tile(x, [2, 1]),
        op.flip(x, 2),
        op.tril(x, 1),
        *[nn.pad(x, [0, 0, 0, 0, 1, 2, 2, 0], mode, 3.0) for mode in ("constant", "reflect")],
        *[nn.pad(x, [0, 0, 0, 0, 1, 2, 2, 0], mode) for mode in ("replicate", "circular")],
    ],
    "indexing": lambda x: [
        op.take(x, c(2, 3, below=4), 1),
        op.take(x, relax.const([-1, 7]), 2, mode="wrap"),
        op.gather_elements(op.sum(x, [0, 1]), c(6, 2, below=6), 1),
        op.gather_nd(x, c(3, 2, below=2)),
        op.scatter_nd(op.sum(x, [0]), c(3, 2, below=4), c(3, 6), "add"),
        op.scatter_elements(op.sum(x, [0, 1]), c(6, 2, below=6), c(6, 2), 1, "add"),
        op.index_tensor(x, [c(3, below=2), c(3, below=4)]),
        op.slice_scatter(op.sum(x, [0]), c(4, 2, 6), 1, 5, 2, axis=1),
        op.one_hot(op.argmax(x, 1), tirx.const(2, "float32"), tirx.const(0, "float32"), 4),
    ],
    "creation": lambda x: [
        op.zeros_like(x, "int32"),
        op.ones([rows(x), 2], "float32"),
        op.full([2], relax.const(3), "float32"),
        op.arange(1, rows(x) * 3, 2),
        op.eye(rows(x), 3, 1),
        op.shape_to_tensor(op.shape_of(x)),
    ],
    "windows": lambda x: [
        nn.conv2d(x, c(6, 2, 3, 3), strides=2, padding=(1, 0), groups=2),
        nn.conv2d_transpose(x, c(4, 3, 3, 3), strides=2, padding=1, output_padding=1),
        nn.conv1d(op.sum(x, [3]), c(2, 4, 3), dilation=2),
        nn.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        nn.avg_pool2d(x, 3, 2, 1),
        nn.adaptive_avg_pool2d(x, (4, 2)),
        image.resize2d(x, (9, 4)),
        image.resize2d(x, (12, 9), method="cubic"),
        *[
            image.resize2d(x, (12, 4), None, "NCHW", "nearest_neighbor", mode, rounding)
            for mode in ("asymmetric", "half_pixel")
            for rounding in ("round", "floor", "round_prefer_floor")
        ],
    ],
    "norms": lambda x: [
        nn.batch_norm(x, c(4), c(4), c(4), op.abs(c(4)), 1, training=False)[0],
        *[nn.batch_norm(x, c(4), c(4), c(4), op.abs(c(4)), 1, training=True)[i] for i in (0, 2)],
        nn.layer_norm(x, c(6), c(6), [-1]),
        nn.layer_norm(x, c(4, 6, 6), c(4, 6, 6), [1, 2, 3]),
        nn.group_norm(x, c(4), c(4), 2, 1, [2, 3]),
        nn.instance_norm(x, c(4), c(4), 1, [2, 3]),
        nn.rms_norm(x, c(6), [-1]),
        nn.log_softmax(x, 1),
    ],
    "attention": lambda x: [
        nn.attention(x, op.sin(x), op.cos(x)),
        nn.attention(x, op.sin(x), op.cos(x), c(1, 6, 4, 4), tirx.const(0.3, "float32")),
        nn.attention(x, *[op.concat([x, op.sin(x)], 1)] * 2, causal_mask="BottomRight"),
        nn.attention(x, x, x, causal_mask="TopLeft"),
    ],
}

ALSO_SYMBOLIC = ("products", "movement", "creation")


def relax_module(make, batch):
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType([batch, 4, 6, 6], "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(relax.Tuple([builder.emit(call) for call in make(x)]))
    return builder.get()


def on_tvm(module, x):
    with tvm.target.Target("llvm"):
        module = relax.backend.DispatchSortScan()(module)
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return [result.numpy() for result in machine["main"](tvm.runtime.tensor(x))]


@pytest.mark.parametrize("group", GROUPS)
def test_results_match_tvm(group):
    x = random(2, 4, 6, 6)
    expected = on_tvm(relax_module(GROUPS[group], 2), x)
    for batch in (2, tirx.Var("n", "int64")) if group in ALSO_SYMBOLIC else (2,):
        module = relay2py.compile(relax_module(GROUPS[group], batch))
        assert "opaque" not in module.__source__
        assert_close(to_numpy(module.main(x)), tuple(expected), 2e-5)


def test_operators_that_tvm_cannot_run():
    def calls(x):
        return [op.ewise_fma(x, x, x), nn.pixel_shuffle(x, 2), op.take(x, relax.const(-1), 0)]

    module = relax_module(calls, tirx.Var("n", "int64"))
    x = random(2, 4, 6, 6)
    shuffled = x.reshape(2, 2, 2, 6, 6).transpose(0, 3, 1, 4, 2).reshape(2, 1, 12, 12)
    assert_close(to_numpy(relay2py.compile(module).main(x)), (x * x + x, shuffled, x[-1]))


def test_attention_is_one_kernel():
    module = relax_module(lambda x: [nn.attention(x, x, x, causal_mask="TopLeft")], 2)
    assert "r2p.attention(" in relay2py.compile(module).__source__


def test_an_operator_with_no_rule_is_opaque(tmp_path):
    module = relax_module(lambda x: [op.exp(op.atan2(x, c(6)))], tirx.Var("n", "int64"))
    x = random(3, 4, 6, 6)
    expected = np.exp(np.arctan2(x, random(6, seed=1)))
    assert_close(to_numpy(relay2py.compile(module).main(x)), (expected,))
    with pytest.raises(relay2py.RelayError, match=r"cannot store relax\.atan2"):
        relay2py.convert(module, tmp_path / "model.py")
    assert not list(tmp_path.iterdir())


def test_an_operator_that_tvm_cannot_legalise_is_named():
    with pytest.raises(relay2py.RelayError, match=r"relax\.unique: .*no legalisation"):
        relay2py.compile(relax_module(lambda x: [op.unique(x)], 2))
