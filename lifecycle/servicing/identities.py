"""Reads devices' host keys and certificates, from the machine that reaches each device."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lifecycle.access import trust
from lifecycle.access.trust import HOST_KEY, JUMP_HOST_KEY, Identity, TrustStatus
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment


def identities(workspace: Workspace, targets: Sequence[str]) -> Iterator[list[Identity]]:
    """Yields jump hosts before what lies behind them, so that the caller can pin each round before the next."""
    remote = [name for name in targets if name in workspace.zones.zone_of]
    local = [name for name in targets if name not in workspace.zones.zone_of]
    of_devices: list[Identity] = []
    for found in trust.identities(workspace.site, workspace.connections.ssh, local) if local else ():
        if found and found[0].kind == JUMP_HOST_KEY:
            yield found
        else:
            of_devices += found
    for number in itertools.count():
        if not remote:
            break
        answers = workspace.env.call_in_zones(_read_round, remote, number, lost=str)
        found = [
            Identity(name, HOST_KEY, TrustStatus.UNKNOWN, answer) if isinstance(answer, str) else answer
            for name, answer in answers.items()
        ]
        found = [trust.with_pin(identity, workspace.connections.ssh.pins) for identity in found]
        if jumps := [identity for identity in found if identity.kind == JUMP_HOST_KEY]:
            yield jumps
        of_devices += [identity for identity in found if identity.kind != JUMP_HOST_KEY]
        settled = {identity.target for identity in of_devices}
        remote = [name for name in remote if name not in settled]
    yield of_devices


def _read_round(env: ZoneEnvironment, targets: Sequence[str], number: int) -> dict[str, Identity | str]:
    env.connections.ssh.pins.forget()
    rounds = trust.identities(env.site, env.connections.ssh, targets)
    found = next(itertools.islice(rounds, number, None), None)
    if not found:
        return dict.fromkeys(targets, "it has no host key or certificate to show")
    return {f"{identity.kind} of {identity.target}": replace(identity, pin=None) for identity in found}
