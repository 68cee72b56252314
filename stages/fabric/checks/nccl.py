"""Runs nccl-tests across the fabric, as a gate."""

from lifecycle.errors import TargetError
from lifecycle.names import fold
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict
from lifecycle.stages.fabric.checks.view import FabricView
from lifecycle.stages.fabric.checks_model import NcclRun
from lifecycle.stages.hardware.acceptance.nccl import Bandwidth, read_bandwidth
from lifecycle.stages.hardware.in_band.output import Output

_SECONDS_TO_END = 5
_TIMED_OUT = (124, 137)


def nccl(env: Environment, scope: CheckScope) -> list[Finding]:
    """Runs the test once, and gives all targets its verdict."""
    view = FabricView(env, scope)
    assert view.settings.nccl
    spines = [name for name in view.targets if name in view.topology.spines]
    leaves = {*view.targets, *(link.b.device for spine in spines for link in view.trunks(spine))}
    below = {link.b.device for link in view.topology.links if link.rail is not None and link.a.device in leaves}
    variables = {"LIFECYCLE_TARGETS": " ".join(view.targets), "LIFECYCLE_NODESET": fold(below & view.linked)}
    verdict, detail = _run(env, view.settings.nccl, variables)
    return [Finding(name, verdict, f"the NCCL run {detail}") for name in view.targets]


def _run(env: Environment, run: NcclRun, variables: dict[str, str]) -> tuple[Verdict, str]:
    argv = ["env", *(f"{name}={value}" for name, value in variables.items())]
    argv += ["timeout", "-k", str(_SECONDS_TO_END), f"{run.timeout:g}", "sh", "-c", run.command]
    try:
        done = env.connections.ssh.run(run.node, argv, timeout=run.timeout + 2 * _SECONDS_TO_END)
    except TargetError as error:
        return Verdict.UNKNOWN, f"has no result from {run.node}: {error}"
    if done.status in _TIMED_OUT:
        return Verdict.FAILED, f"was killed, or did not finish within {run.timeout:g} s"
    found = read_bandwidth(Output(done.status, done.stdout, done.stderr))
    if not isinstance(found, Bandwidth):
        return found
    if found.gb_per_second < run.min_bus_bandwidth:
        return Verdict.FAILED, f"had {found}, below the minimum of {run.min_bus_bandwidth:g} GB/s"
    return Verdict.PASSED, f"had {found}"
