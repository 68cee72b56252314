"""Reports, offline, the parts of the intent that the site's switches cannot apply."""

from dataclasses import replace

from lifecycle.names import count_of, expand, fold
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.site import Site
from lifecycle.stages.fabric.intent import SwitchIntent
from lifecycle.stages.fabric.intents import switch_intents
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.problems import FabricError

_MOST_REASONS = 20


def accepted_intents(site: Site) -> dict[str, SwitchIntent]:
    """Returns each switch's intent. If any is refused, it reports why and returns none."""
    source = site.sources["fabric"]
    if not _platforms_exist(site):
        return {}
    known = len(source.diagnostics)
    if not _keys_take_effect(site):
        return {}
    _check_roce(site)
    try:
        intents = switch_intents(site)
    except FabricError as error:
        source.diagnostics += error.diagnostics
        return {}
    refused: dict[tuple[str, str], list[str]] = {}
    for switch, intent in intents.items():
        platform = site.switches[switch].platform
        for reason in platform_named(platform).refusals(intent):
            refused.setdefault((platform, reason), []).append(switch)
    for (platform, reason), switches in list(refused.items())[:_MOST_REASONS]:
        cause = f"{fold(switches)} ({platform}) cannot apply this: {reason}"
        path = _key_that_causes(site, intents[switches[0]], reason)
        source.report(path, cause, "Change the intent, or leave that part out of `manage`.")
    if (more := len(refused) - _MOST_REASONS) > 0:
        source.report([], f"the switches have {count_of(more, 'more reason')} to refuse this", "Fix the others first.")
    return intents if len(source.diagnostics) == known else {}


def _key_that_causes(site: Site, intent: SwitchIntent, reason: str) -> list[str]:
    """Returns the path of the key in fabric.yaml that causes the reason: without it, the platform accepts."""
    platform = platform_named(site.switches[intent.name].platform)
    without = {
        "lines": replace(intent, lines=()),
        "tenants": replace(intent, acls=()),
        "roce": replace(intent, lossless=None),
    }
    return [key for key, rest in without.items() if reason not in platform.refusals(rest)][:1]


def _keys_take_effect(site: Site) -> bool:
    """Reports keys that no switch would get, such as tenants without ACLs. Returns whether there are none."""
    source, fabric = site.sources["fabric"], site.configs["fabric"]
    known = len(source.diagnostics)
    infiniband = [name for name, switch in site.switches.items() if switch.is_infiniband]
    if infiniband and (others := site.switches.keys() - infiniband):
        cause = f"{fold(infiniband)} is InfiniBand and {fold(others)} is not, and a site has one fabric"
        source.report([], cause, "Keep the switches of the nodes' rails, and leave the others out of site.yaml.")
    elif infiniband:
        for key in fabric.ethernet_keys:
            source.report([key], f"`{key}` is for Ethernet, and the site's switches are InfiniBand", "Remove it.")
    else:
        for key, part in (("tenants", "acls"), ("lines", "lines")):
            if getattr(fabric, key) and part not in fabric.manage:
                source.report([key], f"no switch would get these, as `manage` lacks {part}", "Add it, or remove these.")
        if set(fabric.manage) == {"qos"} and not fabric.roce:
            source.report(["manage"], "only QoS is handed over, and there is no `roce`", "State what to set under it.")
    return len(source.diagnostics) == known


def lossy_notes(site: Site) -> list[str]:
    """Returns a note if the site has accepted that RoCE is not lossless on some switches."""
    if not (lossy := lossy_switches(site)):
        return []
    return [f"RoCE is not lossless on {fold(lossy)}: {_platforms_of(site, lossy)} has no PFC."]


def _platforms_of(site: Site, switches: list[str]) -> str:
    return " and ".join(sorted({site.switches[name].platform for name in switches}))


def lossy_switches(site: Site) -> list[str]:
    """Returns the switches that must carry RoCE but have no PFC."""
    fabric: FabricFile = site.configs["fabric"]
    if not fabric.roce or "qos" not in fabric.manage:
        return []
    return [name for name, switch in site.switches.items() if not platform_named(switch.platform).has_pfc]


def _platforms_exist(site: Site) -> bool:
    """Reports each platform that is unknown or cannot be loaded. Returns whether there is none."""
    source, exist = site.sources["site"], True
    for name, switch in {entry.platform: name for name, entry in site.switches.items()}.items():
        try:
            platform_named(name)
        except ProblemError as error:
            entry = next(pattern for pattern in source.data["switches"] if _declares(pattern, switch))
            source.report(["switches", entry, "platform"], error.cause, error.suggestion)
            exist = False
    return exist


def _declares(pattern: str, switch: str) -> bool:
    try:
        return switch in expand(pattern)
    except ValueError:
        return False


def _check_roce(site: Site) -> None:
    source, roce = site.sources["fabric"], site.configs["fabric"].roce
    if not roce:
        return
    if (lossy := lossy_switches(site)) and not roce.accept_lossy:
        source.report(
            ["roce"],
            f"{_platforms_of(site, lossy)} has no PFC, so RoCE cannot be lossless on {fold(lossy)}",
            "Remove `roce`, or write `roce: {accept_lossy: true}` to set only the NICs and the other switches.",
        )
    keys = {key for switch in site.switches.values() for key in platform_named(switch.platform).policy_names}
    for key in roce.names.keys() - keys:
        source.report(["roce", "names", key], f"the site's switches have no QoS object {key!r}", suggest(key, keys))
