"""`relay2py convert`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.base.pyfuncs import run_file
from relay2py.cli.options import takes_model

MAX_LISTED = 12


@click.command("convert")
@takes_model
@click.option("-o", "--out", required=True, metavar="FILE.py", help="Weights go beside it.")
@click.option("--force", is_flag=True, help="Replace a file that relay2py did not generate.")
@click.option("--check", is_flag=True, help="Compare the module with ONNX Runtime or PyTorch.")
@click.option(
    "--inputs", multiple=True, metavar="X.npz | NAME=X.npy", help="For --check; random by default."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="For --check: the error allowed, as a share of a result's largest value.",
)
def command(
    checked: Any,
    out: str,
    force: bool,
    check: bool,
    inputs: tuple[str, ...],
    tolerance: float | None,
) -> None:
    """Write MODEL as an importable Python module. MODEL may be - for standard input."""
    from relay2py import driver

    if check:
        from relay2py.cli.arrays import read_arrays
        from relay2py.debug.agreement import Agreement

        agreement = Agreement(checked, read_arrays(inputs), tolerance)
    elif inputs or tolerance is not None:
        raise click.UsageError("--inputs and --tolerance are for --check")
    path = driver.write(checked, out, force=force)
    click.echo(f"wrote {path}")
    functions = checked.module.functions
    for name in ["main"] if "main" in functions else list(functions)[:MAX_LISTED]:
        params = [f"{param.name}: {param.type}" for param in functions[name].params]
        listed = (
            ", ".join(params) if len(params) < 4 else "".join(f"\n  {p}," for p in params) + "\n"
        )
        click.echo(f"{name}({listed}) -> {functions[name].result}")
    if check:
        verdict = agreement.judge(run_file(path))
        click.echo(verdict.text, err=not verdict.agrees)
        click.get_current_context().exit(0 if verdict.agrees else 1)
