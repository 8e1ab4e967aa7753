"""Convolutions of any rank and layout: the choice of algorithm, and the depthwise one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tvm import tirx

from relay2py.kernels.schedules.arithmetic import Arithmetic, arithmetic_for
from relay2py.kernels.schedules.convolution import Convolution, Phases, is_channels_last
from relay2py.kernels.schedules.direct import Direct
from relay2py.kernels.schedules.windows import Fold, choose_windows
from relay2py.kernels.schedules.winograd import Winograd, winograd_options
from relay2py.kernels.site import Finish, Plan, Site, schedule
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr
from relay2py.ops.layouts import parse_layout
from relay2py.ops.loops import Buffer, Loops
from relay2py.ops.nn.conv import conv_geometry
from relay2py.ops.nn.conv_transpose import transposed_geometry
from relay2py.ops.positions import is_just


@schedule(
    "nn.conv1d",
    "nn.conv2d",
    "nn.conv3d",
    "nn.contrib_conv2d_NCHWc",
    "nn.contrib_depthwise_conv2d_NCHWc",
)
def convolution(site: Site) -> Plan | None:
    data, weight = site.inputs
    if (arithmetic := _arithmetic(site)) is None:
        return None
    conv = conv_geometry(_rank(site), kit.shape_of(data), kit.shape_of(weight), **site.attrs)
    problem = Convolution(
        conv, data, lambda *at: weight(*conv.weight_index(*at)), arithmetic, site.out.dtype
    )
    if _is_depthwise(site, problem):
        return _depthwise(site, replace(problem, arithmetic=Arithmetic(arithmetic.dtype)))
    options: list[Direct | Winograd] = [Direct(site, problem), *winograd_options(site, problem)]
    return site.choose("algorithm", sorted(options, key=lambda option: option.cycles())).plan()


@schedule("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def transposed_convolution(site: Site) -> Plan | None:
    data, weight = site.inputs
    if (arithmetic := _arithmetic(site)) is None:
        return None
    whole = transposed_geometry(_rank(site), kit.shape_of(data), kit.shape_of(weight), **site.attrs)
    weights = partial(whole.phase_weight, weight)
    return Direct(
        site, Phases(whole.phases, data, weights, arithmetic, site.out.dtype, whole)
    ).plan()


def _rank(site: Site) -> int:
    return len(parse_layout(site.attrs["data_layout"]).order) - 2


def _arithmetic(site: Site) -> Arithmetic | None:
    if any(is_just(extent, 0) for tensor in site.inputs for extent in kit.shape_of(tensor)):
        return None
    left, right = (str(tensor.dtype) for tensor in site.inputs)
    return arithmetic_for(site.cpu, left, right, arith.widened(site.out.dtype))


def _is_depthwise(site: Site, problem: Convolution) -> bool:
    """Whether each output reads one input channel, and too few share it to fill a vector."""
    conv = problem.conv
    narrow = isinstance(conv.out_channels, int) and conv.out_per_group < site.cpu.lanes
    return narrow and conv.groups > 1 and is_just(conv.in_per_group, 1)


def _depthwise(site: Site, problem: Convolution) -> Plan:
    conv, dtype = problem.conv, problem.arithmetic.dtype
    channels, repeats = conv.out_channels, conv.out_per_group
    windows = choose_windows(site, [conv.batch], conv.slides, channels, site.cpu.lanes)
    data = source = (
        problem.data if is_channels_last(conv.data_layout) else problem.channels_last(padded=False)
    )
    if repeats > 1:
        shape = [*kit.shape_of(source)[:-1], channels]
        data = kit.compute(shape, lambda *at: source(*at[:-1], at[-1] // repeats), "repeated")
    weights = kit.compute(
        [*conv.taps, channels],
        lambda *at: arith.cast(problem.weights(at[-1], kit.index(0), *at[:-1]), dtype),
        "packed",
    )

    fetch = (
        windows.prefetch
        and is_channels_last(conv.out_layout)
        and site.choose("prefetch results", [True, False])
    )

    def write(loops: Loops, finish: Finish, inputs: Buffer, packed: Buffer) -> None:
        def add(total: Expr, value: Expr, taps: Sequence[Expr], channel: Expr) -> Expr:
            return tirx.Add(tirx.Mul(arith.cast(value, dtype), packed[*taps, channel]), total)

        def store(place: Sequence[Expr], channel: Expr, total: Expr) -> None:
            problem.store(loops, finish, place, 0, channel, total)

        padding = kit.const(0, str(inputs.dtype))
        results = finish.streams if fetch else ()
        windows.write(loops, inputs, Fold(kit.const(0, dtype), padding, add, store), results)

    return Plan([data, weights], write)
