"""Logs in to nodes, BMCs and switches, in the same way as every other command."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lifecycle.access.bmc import UnresponsiveError
from lifecycle.access.power import power_state
from lifecycle.access.programs import Program
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import TargetError
from lifecycle.node.doctor import describe_node
from lifecycle.owners.tasks import PYTHON_FOR_MODULES
from lifecycle.sdk.diagnosis import SSH, Diagnosis
from lifecycle.site.diagnostics import ProblemError

_BMC, _SWITCH = "bmc", "switch"
# munge refuses credentials from 300 s on.
_MOST_SKEW_SECONDS = 60


@dataclass(frozen=True)
class Login:
    """What a node answered after a successful login."""

    python: list[int]
    is_root: bool
    skew: float
    """The node's clock differs from ours by at least this many seconds."""


def log_in_to_nodes(workspace: Workspace, nodes: Sequence[str]) -> dict[str, Login | TargetError]:
    program = Program.of(describe_node)

    async def log_in(node: str) -> Login:
        sent = time.time()
        answer = await workspace.connections.ssh.answer_of(node, program, None)
        return Login(answer["python"], answer["is_root"], max(0, sent - answer["time"], answer["time"] - time.time()))

    return workspace.connections.ssh.each(nodes, log_in)


def judge_login(workspace: Workspace, node: str, login: Login | TargetError, power: str | None) -> Iterator[Diagnosis]:
    """Yields the findings for one node. `power` is its power state, if its BMC gave one."""
    if isinstance(login, TargetError):
        if power == "Off":
            yield Diagnosis.problem(SSH, node, "it is powered off", "Switch it on, or `lifecycle hold` it.")
        else:
            remedy = "Check its `address`, the route to it, and that sshd runs; `ssh` itself must get in."
            yield Diagnosis.of_error(SSH, node, login, remedy)
        return
    user, python = workspace.connections.ssh.endpoints.of(node).user, ".".join(map(str, login.python))
    yield Diagnosis.ok(SSH, node, f"{user} logs in, and runs Python {python}")
    if not login.is_root:
        detail = "commands do not run as root, so many resources cannot be read or changed"
        yield Diagnosis.note("rights", node, detail, "Remove `sudo: false` under `ssh`, and allow sudo.")
    if login.python < PYTHON_FOR_MODULES:
        detail = f"Python {python} is too old for Ansible's modules, which groups and your own playbooks use"
        remedy = "Install {}.{} or later, and name it as `python` under `ssh`.".format(*PYTHON_FOR_MODULES)
        yield Diagnosis.note("python", node, detail, remedy)
    if login.skew > _MOST_SKEW_SECONDS:
        detail = f"its clock and this machine's are {login.skew / 60:.0f} min apart"
        yield Diagnosis.note("clock", node, detail, "Give both a time server. From 5 min on, Slurm's logins fail.")


def check_bmcs(workspace: Workspace, nodes: Sequence[str]) -> tuple[list[Diagnosis], dict[str, str | None]]:
    """Returns a finding for each BMC, and the power state of each node whose BMC accepts the login."""
    with_bmc = [node for node in nodes if workspace.site.nodes[node].bmc]
    answers = workspace.env.call_in_zones(_log_in_to_bmcs, with_bmc, lost=str)
    found, power = [], dict[str, str | None]()
    for node in with_bmc:
        if isinstance(answer := answers[node], str):
            found.append(Diagnosis.problem(_BMC, node, answer, "Fix its zone's worker."))
        else:
            found.append(answer[0])
            power |= answer[1]
    return found, power


def _log_in_to_bmcs(
    env: ZoneEnvironment, nodes: Sequence[str]
) -> dict[str, tuple[Diagnosis, dict[str, str | None]] | str]:
    found: dict[str, Diagnosis] = {}
    bmcs = {node: bmc for node in nodes if (bmc := env.site.nodes[node].bmc)}
    for node, bmc in bmcs.items():
        try:
            env.references.data(bmc.password)
        except ProblemError as error:
            found[node] = Diagnosis.problem(_BMC, node, f"no password: {error.cause}", error.suggestion)
    states = env.connections.bmcs.each(
        [node for node in bmcs if node not in found], lambda _, redfish: power_state(redfish)
    )
    for node, state in states.items():
        if isinstance(state, TargetError):
            remedy = (
                "Check its `url` and the route to it, and that Redfish is switched on."
                if isinstance(state, UnresponsiveError)
                else "Check `url`, `user` and `password` under `bmc`. Many BMCs lock an account after a few refusals. "
                "One that takes no sessions needs `auth: basic`."
            )
            found[node] = Diagnosis.of_error(_BMC, node, str(state).removeprefix("BMC: "), remedy)
        else:
            found[node] = Diagnosis.ok(_BMC, node, f"{bmcs[node].user} logs in; the power is {state or 'not given'}")
    power = {node: {node: state} for node, state in states.items() if not isinstance(state, TargetError)}
    return {node: (found[node], power.get(node, {})) for node in bmcs}


def check_switches(workspace: Workspace, switches: Sequence[str]) -> list[Diagnosis]:
    """Returns a finding for each switch. It reads their facts, since only a stage knows how to talk to them."""
    readers = (stage.code.facts for stage in workspace.catalog.values() if stage.manifest.scope == "switch")
    return [
        _judge_switch(name, workspace.site.switches[name].platform, facts, reason)
        for read in readers
        if read and switches
        for name, (facts, reason) in read(workspace.env, switches).items()
    ]


def _judge_switch(name: str, platform: str, facts: Mapping[str, Any], reason: str | None) -> Diagnosis:
    from lifecycle.stages.fabric.platforms import has_driver

    if not reason:
        return Diagnosis.ok(_SWITCH, name, "it accepts the login, and its state can be read")
    if not has_driver(platform):
        return Diagnosis.note(_SWITCH, name, reason, "Correct its `platform`, or move it to `others` in site.yaml.")
    if all(value is None for value in facts.values()):
        return Diagnosis.of_error(_SWITCH, name, reason, "Check its `address` and `platform`, and the route to it.")
    detail = f"it accepts the login, but not all can be read: {reason}"
    return Diagnosis.note(_SWITCH, name, detail, "Switch that on, unless the first apply to the switch will.")
