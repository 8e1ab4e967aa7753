"""`relay2py inspect`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.cli.options import takes_model_or_module


@click.command("inspect")
@takes_model_or_module
@click.option("--stage", metavar="PASS", help="Print the program after checked, fuse, any pass.")
@click.option("--kernel", metavar="NAME", help="Print a kernel, by its name or a value such as %7.")
@click.option(
    "--form",
    type=click.Choice(["relay", "tir", "scheduled", "llvm", "asm"]),
    help="How to print the kernel; relay by default.",
)
@click.option("--html", metavar="FILE", help="Write a page with the graph and the code.")
def command(
    model: Any, stage: str | None, kernel: str | None, form: str | None, html: str | None
) -> None:
    """Show MODEL's signature, operators and kernels, without running it."""
    from relay2py.base.files import write_text
    from relay2py.debug import listings
    from relay2py.debug.page import inspection_page
    from relay2py.harness.stored import Stored, needs_model

    if form and not kernel:
        raise click.UsageError("--form needs --kernel")
    if isinstance(model, Stored):
        if stage or html:
            raise needs_model("--stage" if stage else "--html", model)
        overview, find_kernel = listings.stored_overview, listings.find_stored_kernel
    else:
        overview, find_kernel = listings.overview, listings.find_kernel  # type: ignore[assignment]
    if stage:
        click.echo(listings.stage_text(model, stage).rstrip())
    if kernel:
        click.echo(listings.kernel_text(find_kernel(model, kernel), form or "relay").rstrip())
    if not (stage or kernel):
        click.echo(overview(model))
    if html:
        write_text(html, inspection_page(model))
