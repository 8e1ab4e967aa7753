"""A TVMScript module with a Relax function, a kernel of its own and a Python function."""

import torch
from tvm.relax import BasePyModule
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T


@I.ir_module
class Mixed(BasePyModule):
    @T.prim_func(s_tir=True)
    def cube(data: T.handle, result: T.handle):
        n = T.int64()
        x = T.match_buffer(data, (n, 4), "float32")
        y = T.match_buffer(result, (n, 4), "float32")
        for i, j in T.grid(n, 4):
            with T.sblock("cube"):
                row, column = T.axis.remap("SS", [i, j])
                y[row, column] = x[row, column] * x[row, column] * x[row, column]

    @I.pyfunc
    def running_max(self, x):
        return torch.cummax(x, dim=1).values

    @R.function(pure=False)
    def main(x: R.Tensor(("n", 3), "float32"), weight: R.Tensor((3, 4), "float32")):
        n = T.int64()
        hidden = R.nn.relu(R.matmul(x, weight))
        cubed = R.call_tir(Mixed.cube, (hidden,), out_ty=R.Tensor((n, 4), "float32"))
        peaks = R.call_py_func("running_max", cubed, out_ty=R.Tensor((n, 4), "float32"))
        return R.nn.softmax(peaks)
