"""`relay2py cache`."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

import click

from relay2py.base.version import require_format
from relay2py.ir import RelayError
from relay2py.kernels.spec import KernelSpec


@click.group("cache", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Show, clear or fill the cache of compiled kernels."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@command.command()
def show() -> None:
    """Say where the cache is, and what it holds."""
    from relay2py.kernels import cache

    found = cache.entries()
    size = sum(entry.st_size for entry in found.values())
    click.echo(f"folder:  {cache.folder()}")
    click.echo(f"kernels: {sum(path.suffix == cache.SUFFIX for path in found)}")
    click.echo(f"size:    {size / 2**20:.1f} MB of {cache.max_bytes() / 2**20:g} MB")


@command.command()
def clear() -> None:
    """Remove every compiled kernel. Tuning records stay."""
    from relay2py.kernels import cache

    try:
        click.echo(f"removed {cache.clear()} kernels from {cache.folder()}")
    except OSError as error:
        raise RelayError(f"cannot clear {cache.folder()}: {error.strerror}", code="cache") from None


@command.command()
@click.argument("module", type=click.Path(path_type=Path))
@click.option("--target", metavar="CPU", help="Such as x86-64-v3. By default, this machine's.")
def warm(module: Path, target: str | None) -> None:
    """Compile the kernels of MODULE, a generated .py, into the folder RELAY2PY_CACHE_DIR."""
    from relay2py.kernels import cache, jit
    from relay2py.kernels.target import resolve, target_name

    specs, own_target = read_kernels(module)
    name = target_name(target)
    if name and own_target and resolve(name) != resolve(own_target):
        message = f"{module} was converted for {own_target}, and would not use kernels for {name}"
        raise RelayError(message, code="target", hint="convert it without --target")
    cpu = resolve(own_target or name)
    keys = [cache.key_of(spec, cpu) for spec, _ in jit.fetch(specs, cpu)]
    if lost := sum(cache.read(key) is None for key in keys):
        message = f"{cache.folder()} could not take {lost} of the {len(keys)} kernels"
        hint = "it must be writable and have room, also within RELAY2PY_CACHE_MB"
        raise RelayError(message, code="cache", hint=hint)
    try:
        cache.publish(keys if cache.is_named() else [])
    except OSError as error:
        message = f"cannot let other users read {cache.folder()}: {error.strerror}"
        raise RelayError(message, code="cache") from None
    click.echo(f"{len(keys)} kernels for {cpu.model} are in {cache.folder()}")
    if name and not own_target:
        click.echo(f"to use them, set RELAY2PY_CPU={name} where the module runs")


def read_kernels(module: Path) -> tuple[list[KernelSpec], str]:
    """The kernels and the target of a generated module, from its text: it is not imported."""
    try:
        calls = [getattr(node, "value", None) for node in ast.parse(module.read_bytes()).body]
        (program,) = _calls_of("Program", calls)
        settings = {str(word.arg): ast.literal_eval(word.value) for word in program.keywords}
        require_format(settings["format"], str(module))
        texts = [map(ast.literal_eval, call.args) for call in _calls_of("kernel", calls)]
        specs = [KernelSpec(name, text, settings["level"]) for name, text in texts]
    except OSError as error:
        raise RelayError(f"cannot read {module}: {error.strerror}", code="file") from None
    except (SyntaxError, ValueError, KeyError, TypeError):
        hint = "pass the .py file that relay2py convert wrote"
        message = f"{module} is not a module that relay2py generated"
        raise RelayError(message, code="argument", hint=hint) from None
    return specs, settings.get("target", "")


def _calls_of(method: str, nodes: list[Any]) -> list[ast.Call]:
    return [n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "attr", "") == method]
