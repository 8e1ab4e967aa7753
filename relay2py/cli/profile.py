"""`relay2py profile`."""

from __future__ import annotations

import json
from typing import Any

import click

from relay2py.cli.options import takes_inputs, takes_model_or_module


@click.command("profile")
@takes_model_or_module
@takes_inputs
@click.option("--runs", type=click.IntRange(1), default=10, help="To average; 10 by default.")
@click.option("--json", "json_path", metavar="FILE", help="Write the table as JSON; - prints it.")
@click.option("--trace", metavar="FILE", help="Write a Chrome trace, for Perfetto.")
@click.option("--html", metavar="FILE", help="Write a page with the graph, coloured by time.")
def command(
    model: Any,
    inputs: tuple[str, ...],
    random_inputs: bool,
    entry: str,
    runs: int,
    json_path: str | None,
    trace: str | None,
    html: str | None,
) -> None:
    """Time each kernel of MODEL, or of a generated module."""
    from relay2py.base.files import write_text
    from relay2py.cli.arrays import read_case, read_stored_case
    from relay2py.debug.page import profile_page
    from relay2py.debug.profiler import measure
    from relay2py.harness.stored import Stored, needs_model

    if html and isinstance(model, Stored):
        raise needs_model("--html", model)
    read = read_stored_case if isinstance(model, Stored) else read_case
    profile = measure(read(model, inputs, random_inputs, entry), runs)
    as_json = json.dumps(profile.to_json(), indent=1)
    click.echo(as_json if json_path == "-" else str(profile))
    if json_path and json_path != "-":
        write_text(json_path, as_json + "\n")
    if trace:
        write_text(trace, json.dumps(profile.to_chrome_trace()))
    if html:
        write_text(html, profile_page(profile))
