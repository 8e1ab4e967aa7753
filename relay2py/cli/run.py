"""`relay2py run`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.cli.options import takes_inputs, takes_model_or_module

MAX_SHOWN = 20


@click.command("run")
@takes_model_or_module
@takes_inputs
@click.option("--save", multiple=True, metavar="VALUE", help="Also give %7, a let or a span name.")
@click.option("--save-all", is_flag=True, help="Also give every value.")
@click.option("--save-regions", is_flag=True, help="Also give each region's inputs and outputs.")
@click.option("-o", "--out", metavar="Y.npz", help="Store the results, as out0, out1...")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["npz", "bin"]),
    default="npz",
    help="With bin, -o is a folder of raw files.",
)
def command(
    model: Any,
    inputs: tuple[str, ...],
    random_inputs: bool,
    entry: str,
    save: tuple[str, ...],
    save_all: bool,
    save_regions: bool,
    out: str | None,
    format_: str,
) -> None:
    """Run MODEL, or a generated module, once, and show or store its results."""
    import numpy as np

    from relay2py.cli.arrays import read_case, read_stored_case
    from relay2py.harness.arrays import array_of, named_results, write_npz, write_raw
    from relay2py.harness.stored import Stored, needs_model
    from relay2py.harness.values import run_saving

    if format_ == "bin" and not out:
        raise click.UsageError("--format bin needs a folder: pass -o")
    if not isinstance(model, Stored):
        case = read_case(model, inputs, random_inputs, entry)
        results = run_saving(case, save, everything=save_all, regions=save_regions)
    elif save or save_all or save_regions:
        raise needs_model("saving values", model)
    else:
        result = read_stored_case(model, inputs, random_inputs, entry).run()
        results = {key: array_of(tensor) for key, tensor in named_results(result).items()}
    if out:
        (write_raw if format_ == "bin" else write_npz)(out, results)
    for key, array in list(results.items())[:MAX_SHOWN]:
        values = np.array2string(array.ravel(), threshold=8, max_line_width=200)
        click.echo(f"{key}: {array.dtype.name}{list(array.shape)} {values}")
    if len(results) > MAX_SHOWN:
        click.echo(f"and {len(results) - MAX_SHOWN} more")
