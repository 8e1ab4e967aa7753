"""`relay2py run`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.cli.options import takes_inputs, takes_model

MAX_SHOWN = 20


@click.command("run")
@takes_model
@takes_inputs
@click.option("-o", "--out", metavar="Y.npz", help="Store the results, as out0, out1...")
def command(
    checked: Any, inputs: tuple[str, ...], random_inputs: bool, entry: str, out: str | None
) -> None:
    """Run MODEL once, and show or store its results."""
    import numpy as np

    from relay2py import driver
    from relay2py.cli import arrays

    name = arrays.entry_function(checked.module, entry)
    args = arrays.arguments(
        checked.module.functions[name], inputs, random_inputs, checked.options.seed
    )
    module, _ = driver.build(checked)
    results = arrays.named_results(getattr(module, name)(*args))
    if out:
        arrays.write_npz(out, results)
    for key, array in list(results.items())[:MAX_SHOWN]:
        values = np.array2string(array.ravel(), threshold=8, max_line_width=200)
        click.echo(f"{key}: {array.dtype.name}{list(array.shape)} {values}")
    if len(results) > MAX_SHOWN:
        click.echo(f"and {len(results) - MAX_SHOWN} more")
