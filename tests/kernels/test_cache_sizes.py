"""What the schedules make of the sizes of a CPU's caches."""

import math
from dataclasses import replace

import pytest

import relay2py
from relay2py.check import type_kernel
from relay2py.kernels.dataflow import Dataflow
from relay2py.kernels.site import Choices
from relay2py.runtime.jit import targets
from relay2py.runtime.spec import Mode

KB = 1024
LAYOUTS = 'data_layout="NHWC", kernel_layout="HWIO", padding=[1, 1]'
DENSE = ("nn.dense(%x, %w)", (4096, 384), (1536, 384))
WINOGRAD = (f"nn.conv2d(%x, %w, {LAYOUTS})", (1, 112, 112, 64), (3, 3, 64, 64))
STRIDED = (f"nn.conv2d(%x, %w, {LAYOUTS}, strides=[2, 2])", (1, 112, 112, 256), (3, 3, 256, 64))
DEPTHWISE = (f"nn.conv2d(%x, %w, {LAYOUTS}, groups=96)", (1, 56, 56, 96), (3, 3, 1, 96))


def choices(case, picked=None, **sizes):
    call, *shapes = case
    params = ", ".join(f"%{n}: Tensor[{shape}, float32]" for n, shape in zip("xw", shapes))
    module = relay2py.parse(f"fn ({params}, Primitive=1, Packed=[1]) {{ {call} }}")
    cpu = replace(targets.resolve("x86-64-v4@x86_64-linux-gnu"), **sizes)
    return Dataflow(
        type_kernel(module.functions["main"]), Mode(2), cpu, Choices(picked or {})
    ).choices


@pytest.mark.parametrize("l2_bytes", [128 * KB, 256 * KB, 512 * KB])
def test_a_block_of_rows_fills_half_of_l2(l2_bytes):
    taken = choices(DENSE, l2_bytes=l2_bytes).taken
    strip_bytes = int(taken["0.tile"].partition("x")[0]) * int(taken["0.depth"]) * 4
    assert int(taken["0.strips"]) == l2_bytes // 2 // strip_bytes


def test_a_threads_winograd_batch_fits_in_l2():
    def largest_batch_bytes(l2_bytes):
        offered = choices(WINOGRAD, l2_bytes=l2_bytes).offered["0.algorithm"]
        best = next(name for name in offered if name.startswith("winograd 4") and "each" in name)
        return int(best.split()[2]) * 6 * 6 * (64 + 64) * 4

    assert largest_batch_bytes(128 * KB) <= 128 * KB < largest_batch_bytes(2048 * KB) <= 2048 * KB


def test_a_smaller_cache_prefetches_sooner_and_a_larger_one_no_later():
    small = (STRIDED[0], (1, 56, 56, 256), STRIDED[2])
    result_bytes = 28 * 28 * 64 * 4
    for l2_bytes, expected in [(result_bytes - 1, "True"), (result_bytes, None)]:
        assert choices(small, l2_bytes=l2_bytes).taken.get("0.prefetch results") == expected
    assert choices(STRIDED, l2_bytes=2048 * KB).taken["0.prefetch results"] == "True"
    dense = ("nn.dense(%x, %w)", (64, 50), (100, 50))
    weight_bytes = math.prod(dense[2]) * 4
    for l1_bytes, expected in [(weight_bytes - 1, "True"), (weight_bytes, None)]:
        assert choices(dense, l1_bytes=l1_bytes).taken.get("0.prefetch") == expected


@pytest.mark.parametrize("l2_bytes", [256 * KB, 2048 * KB])
@pytest.mark.parametrize("case", [DENSE, WINOGRAD, STRIDED, DEPTHWISE])
def test_a_record_made_with_the_assumed_sizes_still_applies(case, l2_bytes):
    for key, names in choices(case).offered.items():
        for name in names:
            recorded = choices(case, {key: name}).taken
            replayed = choices(case, recorded, l1_bytes=48 * KB, l2_bytes=l2_bytes).taken
            assert recorded.items() <= replayed.items()
