"""Runs one of the fabric's checks by name."""

import logging

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict
from lifecycle.stages.fabric.checks import cabling, counters, ecmp, mtu, nccl, pings, sessions, speed

log = logging.getLogger(__name__)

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
    """Returns the check's findings, and logs them."""
    findings = _FUNCTIONS[name](env, scope)
    for finding in findings:
        level = logging.INFO if finding.verdict is Verdict.PASSED else logging.WARNING
        log.log(level, "%s: check %s -> %s: %s", finding.target, name, finding.verdict, finding.detail)
    return findings
