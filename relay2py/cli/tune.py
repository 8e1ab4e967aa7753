"""`relay2py tune`."""

from __future__ import annotations

from typing import Any

import click

from relay2py.cli.options import takes_inputs, takes_model
from relay2py.ir import RelayError

RPC_SAMPLE_MILLISECONDS = 20


@click.command("tune")
@takes_model
@takes_inputs
@click.option("--seconds", type=float, default=60, help="The time budget; 60 by default.")
@click.option("--trials", type=click.IntRange(1), help="The most candidates for each kernel.")
@click.option("--rpc-tracker", metavar="HOST:PORT", help="Time on the machines of this tracker.")
@click.option("--rpc-key", metavar="KEY", help="The key that those machines registered with.")
@click.option(
    "--rpc-timeout", type=click.IntRange(1), default=30, help="Seconds for one RPC session."
)
def command(
    checked: Any,
    inputs: tuple[str, ...],
    random_inputs: bool,
    entry: str,
    seconds: float,
    trials: int | None,
    rpc_tracker: str | None,
    rpc_key: str | None,
    rpc_timeout: int,
) -> None:
    """Search for faster kernels for MODEL. Later conversions and imports use them.

    Inputs that are not given are random.
    """
    from relay2py.cli.arrays import read_arrays
    from relay2py.tune.budget import require_extra, tune_case
    from relay2py.tune.workloads import case_for

    require_extra()
    runner = _rpc_runner(rpc_tracker, rpc_key, rpc_timeout) if rpc_tracker or rpc_key else None
    report = tune_case(case_for(checked, read_arrays(inputs), entry), seconds, runner, trials)
    click.echo(str(report))
    for folder in {row.record.parent for row in report.kernels if row.record}:
        click.echo(f"the records are in {folder}")


def _rpc_runner(tracker: str | None, key: str | None, timeout: int) -> Any:
    host, _, port = (tracker or "").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16 and key):
        message = "timing over RPC needs both --rpc-tracker HOST:PORT and --rpc-key KEY"
        raise RelayError(message, code="argument")
    from tvm import rpc
    from tvm.s_tir.meta_schedule.runner import EvaluatorConfig, RPCConfig, RPCRunner

    # A request for a key that no server has would wait for ever.
    try:
        servers = rpc.connect_tracker(host, int(port)).summary()["server_info"]
    except (OSError, RuntimeError) as error:
        message = f"cannot reach an RPC tracker at {tracker}: {error}"
        raise RelayError(message, code="argument") from None
    keys = [server["key"].partition(":")[2] for server in servers]
    if key not in keys:
        hint = f"its keys are {', '.join(sorted(set(keys)))}" if keys else ""
        message = f"the tracker at {tracker} has no server with the key {key}"
        raise RelayError(message, code="argument", hint=hint)
    return RPCRunner(
        RPCConfig(host, int(port), key, session_timeout_sec=timeout),
        EvaluatorConfig(min_repeat_ms=RPC_SAMPLE_MILLISECONDS),
        max_workers=keys.count(key),
    )
