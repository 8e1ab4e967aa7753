"""The options that subcommands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from relay2py.ir import RelayError

_MODEL_OPTIONS = [
    click.argument("model"),
    click.option(
        "--params", metavar="FILE", help="Weights: safetensors, npz, .params, tensor cache."
    ),
    click.option(
        "-O", "opt_level", type=click.IntRange(0, 2), default=2, help="Level; 2 by default."
    ),
    click.option(
        "--target", metavar="CPU", help="Such as x86-64-v3. By default, whichever runs it."
    ),
    click.option(
        "--precision",
        type=click.Choice(["float32", "exact", "bfloat16"]),
        default="float32",
        help="exact allows neither Winograd nor vector maths.",
    ),
    click.option("--module", type=int, metavar="N", help="Which module of a log to take, from 1."),
    click.option("--bind", multiple=True, metavar="NAME=KEY", help="Bind a parameter to a tensor."),
    click.option(
        "--pyfuncs", multiple=True, metavar="FILE.py", help="Run it, and use its @pyfunc functions."
    ),
    click.option(
        "--missing-constants",
        type=click.Choice(["error", "inputs", "random"]),
        default="error",
        help="What to do with constants whose data the file lacks.",
    ),
    click.option(
        "--seed", type=click.IntRange(0), default=0, help="For random constants and inputs."
    ),
    click.option("--qnn-rounding", type=click.Choice(["UPWARD", "TONEAREST"]), default="UPWARD"),
    click.option(
        "--qnn-compute-dtype", type=click.Choice(["int64", "float32", "float64"]), default="int64"
    ),
    click.option("--verify", is_flag=True, help="Check the IR after every pass."),
]

_INPUT_OPTIONS = [
    click.option(
        "--inputs",
        multiple=True,
        metavar="X.npz | NAME=X.npy",
        help="Arrays by parameter name; a tuple's fields add .0, .1.",
    ),
    click.option("--random-inputs", is_flag=True, help="Seeded values for inputs not given."),
    click.option("--entry", default="main", metavar="NAME", help="The function to run."),
]


def _decorated(function: Any, decorators: list[Any]) -> Any:
    return functools.reduce(lambda inner, wrap: wrap(inner), reversed(decorators), function)


def takes_model(command: Callable[..., Any]) -> Any:
    """Adds MODEL and the options for reading it. The command gets a `driver.Checked` first."""

    @functools.wraps(command)
    def read_first(model: str, params: str | None, bind: tuple[str, ...], **given: Any) -> Any:
        from relay2py import driver

        chosen = {k: given.pop(k) for k in driver.Options.__dataclass_fields__ if k in given}
        for pair in bind:
            if "=" not in pair:
                raise RelayError(f"--bind takes NAME=KEY, not {pair}", code="argument")
        options = driver.Options(bind=dict(pair.split("=", 1) for pair in bind), **chosen)
        return command(driver.read(model, params, options), **given)

    return _decorated(read_first, _MODEL_OPTIONS)


def takes_inputs(command: Callable[..., Any]) -> Any:
    """Adds `inputs`, `random_inputs` and `entry`, for `arrays.read_case`."""
    return _decorated(command, _INPUT_OPTIONS)
