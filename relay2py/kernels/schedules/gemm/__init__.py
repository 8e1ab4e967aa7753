"""The blocked matrix product (GEMM) under dense layers, batched products and convolutions.

The result is cut into *strips* of rows and *panels* of columns. Where two cross is a *tile*, which
the micro-kernel sums in registers. A long reduction is cut into *chunks*. Independent products of
one shape, such as the matrices of a batch or the groups of a convolution, are *parts*.
"""
