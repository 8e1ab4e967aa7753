"""`relay2py convert`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.cli.options import takes_model

MAX_LISTED = 12


@click.command("convert")
@takes_model
@click.option("-o", "--out", required=True, metavar="FILE.py", help="Weights go beside it.")
@click.option("--force", is_flag=True, help="Replace a file that relay2py did not generate.")
def command(checked: Any, out: str, force: bool) -> None:
    """Write MODEL as an importable Python module. MODEL may be - for standard input."""
    from relay2py import driver

    click.echo(f"wrote {driver.write(checked, out, force=force)}")
    functions = checked.module.functions
    for name in ["main"] if "main" in functions else list(functions)[:MAX_LISTED]:
        params = [f"{param.name}: {param.type}" for param in functions[name].params]
        listed = (
            ", ".join(params) if len(params) < 4 else "".join(f"\n  {p}," for p in params) + "\n"
        )
        click.echo(f"{name}({listed}) -> {functions[name].result}")
