"""`relay2py debug`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.cli.options import takes_inputs, takes_model


@click.command("debug")
@takes_model
@takes_inputs
@click.option("--expect", multiple=True, metavar="REF.npz", help="Your own tensors, to compare.")
@click.option("--restart", is_flag=True, help="Go on from each of them, so errors do not pile up.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="As a share of a tensor's largest value; 1e-4 for float32 by default.",
)
@click.option("--repro", metavar="DIR", help="Write the smallest failing program, and a test.")
@click.option("--html", metavar="FILE", help="Write a page with the graph, coloured by error.")
def command(
    checked: Any,
    inputs: tuple[str, ...],
    random_inputs: bool,
    entry: str,
    expect: tuple[str, ...],
    restart: bool,
    tolerance: float | None,
    repro: str | None,
    html: str | None,
) -> None:
    """Find the first wrong number in MODEL. Exits with 1 if there is one."""
    from relay2py.base.files import write_text
    from relay2py.cli.arrays import read_arrays, read_case
    from relay2py.debug import write_repro
    from relay2py.debug.diagnosis import examine
    from relay2py.debug.page import diagnosis_page

    case = read_case(checked, inputs, random_inputs, entry)
    expected = read_arrays(expect) if expect else None
    diagnosis = examine(case, expected, restart=restart, tolerance=tolerance)
    click.echo(str(diagnosis))
    if repro and diagnosis.findings:
        click.echo(f"\nwrote {write_repro(diagnosis, repro)}: run pytest on it")
    if html:
        write_text(html, diagnosis_page(diagnosis))
    click.get_current_context().exit(1 if diagnosis.findings else 0)
