"""Declares the fabric's checks, and says which of them apply to a site."""

from collections.abc import Callable
from typing import Any

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import Check, CheckScope, Finding
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.site import Site
from lifecycle.stages.fabric.platforms import platform_named

_Obstacle = Callable[[Site], str | None]


def _on_ethernet(site: Site) -> str | None:
    return "the fabric is InfiniBand" if any(switch.is_infiniband for switch in site.switches.values()) else None


def _with_routing(site: Site) -> str | None:
    return None if "routing" in site.configs["fabric"].manage else "routing is not handed over"


def _with_addresses(site: Site) -> str | None:
    return None if site.configs["fabric"].has_addresses else "neither ports nor routing are handed over"


def _with_cabling(site: Site) -> str | None:
    fabric = site.configs["fabric"]
    return None if fabric.nodes or fabric.cabling else "fabric.yaml has neither `nodes` nor `cabling`"


def _with_pfc(site: Site) -> str | None:
    fabric = site.configs["fabric"]
    try:
        if not any(platform_named(switch.platform).has_pfc for switch in site.switches.values()):
            return "no switch of the site has PFC"
    except ProblemError:  # The stage reports it.
        return None
    is_wanted = fabric.roce or "max_pauses" in fabric.checks.model_fields_set
    return None if is_wanted else "fabric.yaml has neither `roce` nor `checks.max_pauses`"


def _with_nccl(site: Site) -> str | None:
    return None if site.configs["fabric"].checks.nccl else "fabric.yaml has no `checks.nccl`"


def _check(name: str, *needs: _Obstacle, **options: Any) -> Check:
    """Returns a check. Each of `needs` returns why the check does not apply to a site, or None."""

    def obstacle(site: Site) -> str | None:
        if name in site.configs["fabric"].checks.skip:
            return "`checks.skip` in fabric.yaml names it"
        return next(filter(None, (need(site) for need in needs)), None)

    def run(env: Environment, scope: CheckScope) -> list[Finding]:
        from lifecycle.stages.fabric.checks.run import run_check  # Offline commands start faster without it.

        return run_check(name, env, scope)

    return Check(name, run, obstacle=obstacle, **options)


def _nccl_seconds(site: Site) -> float:
    return float(site.configs["fabric"].checks.nccl.timeout + 15)


def _counter_seconds(site: Site) -> float:
    """Returns the longest that a counter check takes: two windows if a counter was reset, plus the reads."""
    return float(2 * site.configs["fabric"].checks.window + 30)


_NODES = ("bootstrap",)
# Those that wait for convergence come first, so that the others judge the fabric at rest.
CHECKS = (
    _check("bgp", _on_ethernet, gate=True),
    _check("ecmp", _on_ethernet, _with_routing, gate=True),
    _check("reach", _on_ethernet, _with_routing, gate=True),
    _check("cabling", _with_cabling, affected_by=_NODES),
    _check("rails", _on_ethernet, _with_addresses, affected_by=_NODES),
    _check("speed", _with_cabling),
    _check("mtu", _on_ethernet, _with_cabling, affected_by=_NODES),
    _check("errors", _on_ethernet, longest_seconds=_counter_seconds),
    _check("pfc", _on_ethernet, _with_pfc, longest_seconds=_counter_seconds),
    _check("nccl", _with_nccl, only_as_gate=True, longest_seconds=_nccl_seconds),
)


def report_unknown_names(site: Site) -> None:
    """Reports names under `checks` that are not devices of the site, or that stand for two."""
    settings, source = site.configs["fabric"].checks, site.sources["fabric"]
    if not site.is_complete:
        return
    named: dict[str, str] = {}
    for device, aliases in settings.aliases.items():
        path = ["checks", "aliases", device]
        if device not in site.devices:
            source.report(path, f"{device!r} is not a device of this site", suggest(device, site.devices))
        for alias in aliases:
            if (first := named.setdefault(alias.lower(), device)) != device:
                source.report(path, f"{alias!r} already stands for {first}", "Give it to one device.")
    if settings.nccl and (node := settings.nccl.node) not in site.nodes:
        source.report(["checks", "nccl", "node"], f"{node!r} is not a node of this site", suggest(node, site.nodes))
