"""The options that subcommands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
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
        "--target",
        metavar="NAME",
        help="Such as x86-64-v3 or cuda. By default, whichever CPU runs it.",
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
        "--shape", multiple=True, metavar="NAME=1x3x?x?", help="Fix the extents of an input."
    ),
    click.option("--dim", multiple=True, metavar="NAME=N", help="Fix a dimension that has a name."),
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

_PAIRS = {"bind": "NAME=KEY", "shape": "NAME=1x3x224x224", "dim": "NAME=N"}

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


def _flags(decorator: Any) -> list[click.Parameter]:
    return decorator(lambda: None).__click_params__


def model_options(*, without: str = "") -> Callable[[Any], Any]:
    """Adds MODEL, and the options for reading it."""
    kept = [option for option in _MODEL_OPTIONS if without not in _flags(option)[0].opts]
    return lambda command: _decorated(command, kept)


def given_options(values: dict[str, Any]) -> dict[str, Any]:
    """Take the options for reading MODEL out of `values`, and give those that the user typed."""
    context = click.get_current_context()
    names = [str(_flags(option)[0].name) for option in _MODEL_OPTIONS]
    taken = {name: values.pop(name) for name in names if name in values}
    typed = click.core.ParameterSource.COMMANDLINE
    given = {k: value for k, value in taken.items() if context.get_parameter_source(k) is typed}
    for flag in given.keys() & _PAIRS:
        for pair in given[flag]:
            if "=" not in pair:
                raise RelayError(f"--{flag} takes {_PAIRS[flag]}, not {pair}", code="argument")
        given[flag] = dict(pair.split("=", 1) for pair in given[flag])
    return given


def takes_model(command: Callable[..., Any], *, or_module: bool = False) -> Any:
    """The command gets a `driver.Checked` first; or, `or_module`, perhaps a `Stored`."""

    @functools.wraps(command)
    def read_first(model: str, **values: Any) -> Any:
        from relay2py import driver
        from relay2py.harness.stored import Stored, needs_model
        from relay2py.runtime import manifest

        options = given_options(values)
        if not manifest.is_module(model):
            params = options.pop("params", None)
            return command(driver.read(model, params, driver.Options(**options)), **values)
        stored = Stored(Path(model), manifest.read(Path(model)), options.pop("seed", 0))
        if not or_module:
            raise needs_model(str(click.get_current_context().info_name), stored)
        if options:
            flag = next(iter(options)).replace("opt_level", "O").replace("_", "-")
            raise needs_model("-" * min(len(flag), 2) + flag, stored)
        return command(stored, **values)

    return model_options()(read_first)


takes_model_or_module = functools.partial(takes_model, or_module=True)


def takes_inputs(command: Callable[..., Any]) -> Any:
    """Adds `inputs`, `random_inputs` and `entry`, for `arrays.read_case`."""
    return _decorated(command, _INPUT_OPTIONS)
