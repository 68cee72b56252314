"""Host keys and certificates, as the machine that reaches each device sees them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lifecycle.access import trust
from lifecycle.access.trust import HOST_KEY, JUMP_HOST_KEY, Identity, TrustStatus
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment


def identities(workspace: Workspace, targets: Sequence[str]) -> Iterator[list[Identity]]:
    """Yields jump hosts before what lies behind them, so that the caller can pin each round before the next."""
    far = [name for name in targets if name in workspace.zones.zone_of]
    near = [name for name in targets if name not in workspace.zones.zone_of]
    own: list[Identity] = []
    for found in trust.identities(workspace.site, workspace.connections.ssh, near) if near else ():
        if found and found[0].kind == JUMP_HOST_KEY:
            yield found
        else:
            own += found
    for number in itertools.count():
        if not far:
            break
        answers = workspace.env.call_in_zones(_show_identities, far, number, lost=str)
        found = [
            Identity(name, HOST_KEY, TrustStatus.UNKNOWN, each) if isinstance(each, str) else each
            for name, each in answers.items()
        ]
        found = [trust.with_pin(each, workspace.connections.ssh.pins) for each in found]
        if jumps := [each for each in found if each.kind == JUMP_HOST_KEY]:
            yield jumps
        own += [each for each in found if each.kind != JUMP_HOST_KEY]
        settled = {each.target for each in own}
        far = [name for name in far if name not in settled]
    yield own


def _show_identities(env: ZoneEnvironment, targets: Sequence[str], number: int) -> dict[str, Identity | str]:
    env.connections.ssh.pins.forget()
    rounds = trust.identities(env.site, env.connections.ssh, targets)
    found = next(itertools.islice(rounds, number, None), None)
    if not found:
        return dict.fromkeys(targets, "it has no host key or certificate to show")
    return {f"{each.kind} of {each.target}": replace(each, pin=None) for each in found}
