"""Runs one of the fabric's checks by name."""

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.fabric.checks import cabling, counters, ecmp, mtu, nccl, pings, sessions, speed

_FUNCTIONS = {
    "bgp": sessions.bgp,
    "ecmp": ecmp.ecmp,
    "reach": pings.reach,
    "cabling": cabling.cabling,
    "rails": pings.rails,
    "speed": speed.speed,
    "mtu": mtu.mtu,
    "errors": counters.errors,
    "pfc": counters.pauses,
    "nccl": nccl.nccl,
}


def run_check(name: str, env: Environment, scope: CheckScope) -> list[Finding]:
    return _FUNCTIONS[name](env, scope)
