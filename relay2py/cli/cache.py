"""`relay2py cache`."""

from __future__ import annotations

from pathlib import Path

import click

from relay2py.ir import RelayError


@click.group("cache", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Show, clear or fill the cache of compiled kernels."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@command.command()
def show() -> None:
    """Say where the cache is, and what it holds."""
    from relay2py.runtime.jit import cache, kernels

    found = cache.entries()
    size = sum(entry.st_size for entry in found.values())
    click.echo(f"folder:  {cache.folder()}")
    click.echo(f"kernels: {sum(path.suffix == kernels.SUFFIX for path in found)}")
    click.echo(f"size:    {size / 2**20:.1f} MB of {cache.max_bytes() / 2**20:g} MB")


@command.command()
def clear() -> None:
    """Remove every compiled kernel. Tuning records stay."""
    from relay2py.runtime.jit import cache, kernels

    try:
        count = sum(path.suffix == kernels.SUFFIX for path in cache.clear())
        click.echo(f"removed {count} kernels from {cache.folder()}")
    except OSError as error:
        raise RelayError(f"cannot clear {cache.folder()}: {error.strerror}", code="cache") from None


@command.command()
@click.argument("module", type=click.Path(path_type=Path))
@click.option("--target", metavar="CPU", help="Such as x86-64-v3. By default, this machine's.")
def warm(module: Path, target: str | None) -> None:
    """Compile the kernels of MODULE, a generated .py, into the folder RELAY2PY_CACHE_DIR."""
    from relay2py.kernels.target import describe_named, target_name
    from relay2py.runtime import manifest
    from relay2py.runtime.jit import cache, kernels, native, targets
    from relay2py.runtime.spec import Mode

    found = manifest.read(module)
    name, own_target = target_name(target), found.settings.mode.target
    for chosen in (name, own_target):
        Mode(0, chosen).require_cpu("cache warm", "export writes a wheel with kernels for GPUs")
    if name and own_target and describe_named(name) != describe_named(own_target):
        message = f"{module} was converted for {own_target}, and would not use kernels for {name}"
        raise RelayError(message, code="target", hint="convert it without --target")
    name = targets.chosen(own_target or name)
    cpu = targets.resolve(name)
    keys = [kernels.key_of(spec, cpu) for spec in kernels.fetch(found.kernels, cpu)]
    native.fetch_core(cpu.architecture)
    others = [native.key_of(cpu.architecture), targets.key_of(name), targets.offer(cpu)]
    if any(cache.read(key) is None for key in (*keys, *others)):
        lost = sum(cache.read(key) is None for key in keys)
        message = f"{cache.folder()} could not take {lost or 'all'} of the {len(keys)} kernels"
        hint = "it must be writable and have room, also within RELAY2PY_CACHE_MB"
        raise RelayError(message, code="cache", hint=hint)
    try:
        if cache.is_named():
            cache.publish([*keys, *others])
    except OSError as error:
        message = f"cannot let other users read {cache.folder()}: {error.strerror}"
        raise RelayError(message, code="cache") from None
    click.echo(f"{len(keys)} kernels for {cpu.model} are in {cache.folder()}")
