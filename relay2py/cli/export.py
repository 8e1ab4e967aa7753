"""`relay2py export`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.cli.options import given_options, model_options


@click.command("export")
@model_options(without="--target")
@click.option("-o", "--out", required=True, metavar="FOLDER", help="Where the wheel goes.")
@click.option("--name", help="To install and import it by. By default, the model's.")
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME",
    help="Such as aarch64, znver4 or cuda; can be repeated. AVX2 and AVX-512 by default.",
)
@click.option("--version", default="0.1.0", help="The wheel's; 0.1.0 by default.")
@click.option("--licence", "licences", multiple=True, metavar="FILE", help="The model's own.")
def command(model: str, out: str, **values: Any) -> None:
    """Write MODEL, or a generated module, as a wheel that needs no compiler."""
    from relay2py.shipping import export

    options = given_options(values)
    wheel = export(model, out, **values, **options)
    click.echo(f"wrote {wheel} ({wheel.stat().st_size / 1e6:.1f} MB)")
