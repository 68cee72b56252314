"""Finds a node's rails (the ports of its compute fabric) among its ports for storage and management."""

from collections.abc import Sequence
from dataclasses import dataclass

from lifecycle.stages.hardware.in_band.model import RdmaPorts
from lifecycle.stages.hardware.in_band.rdma import Port


@dataclass(frozen=True)
class Rails:
    """The ports that are taken to be a node's rails."""

    rule: RdmaPorts
    """The rule, completed with the rate and link layer of these ports."""
    active: int
    down: int
    """Ports of the same adapters that are not active. Some may be spare."""
    slow: int


def why_not_counted(port: Port, rule: RdmaPorts) -> str | None:
    """Returns why the port does not meet the rule, or None if it does."""
    if not port.is_active:
        return f"is {port.state or 'in no known state'}"
    if rule.link_layer and rule.link_layer != (port.link_layer or "").lower():
        return f"is {port.link_layer or 'of no known link layer'}"
    if rule.rate and (port.rate or 0) < rule.rate:
        return f"has {port.rate:g} Gb/s" if port.rate else "has no known rate"
    return None


def count_meeting(ports: Sequence[Port], rule: RdmaPorts) -> int:
    return sum(why_not_counted(port, rule) is None for port in ports)


def find_rails(ports: Sequence[Port], rule: RdmaPorts) -> Rails | None:
    """Returns the fastest kind of port that makes up most of the count, or else the most common kind.

    A port that is down reports no real rate, so it is counted with the linked ports of the same adapter type.
    """
    kinds: dict[tuple[float, str], list[Port]] = {}
    for port in ports:
        layer = (port.link_layer or "").lower()
        is_allowed = rule.link_layer in (None, layer) and (port.rate or 0) >= (rule.rate or 0)
        if port.has_link and port.rate and layer in ("infiniband", "ethernet") and is_allowed:
            kinds.setdefault((rule.rate or port.rate, layer), []).append(port)
    ranked = {}
    for (rate, layer), linked in kinds.items():
        adapters = {(port.adapter_type, port.link_layer) for port in linked}
        alike = [port for port in ports if (port.adapter_type, port.link_layer) in adapters]
        exact = rule.model_copy(update={"rate": rate, "link_layer": layer})
        down = sum(not port.is_active for port in alike)
        slow = sum(port.is_active and (port.rate or 0) < rate for port in alike)
        fitted = len(linked) + sum(not port.has_link for port in alike)
        is_most = 2 * fitted > rule.count
        rank = (is_most, rate if is_most else fitted, layer == "infiniband", fitted, rate)
        ranked[rank] = Rails(exact, count_meeting(ports, exact), down, slow)
    return ranked[max(ranked)] if ranked else None


def completed(rule: RdmaPorts, ports: Sequence[Port], gpus: int) -> RdmaPorts:
    """Fills in the rails' rate and link layer where the rule has none, so that no other port can count as a rail."""
    rails = find_rails(ports, rule)
    # If each GPU has its rail, a higher count must be meant to include the other ports.
    if rails is None or (rule.count > gpus == rails.active and not rails.down):
        return rule
    return rails.rule


def down_and_maybe_rails(ports: Sequence[Port], rule: RdmaPorts) -> list[Port]:
    """Returns ports without a link that could be the rails, in place of those that `find_rails` takes for them.

    The node itself cannot tell such ports from spare ones that have no cable.
    """
    if not rule.count or not (rails := find_rails(ports, rule)):
        return []
    by_adapter: dict[tuple[str | None, str], list[Port]] = {}
    for port in ports:
        layer = (port.link_layer or "").lower()
        is_allowed = rule.link_layer in (None, layer) and port.top_rate >= (rule.rate or 0)
        may_be_faster = rule.rate is None and port.top_rate > (rails.rule.rate or 0)
        if not port.has_link and is_allowed and (may_be_faster or layer == "infiniband" != rails.rule.link_layer):
            by_adapter.setdefault((port.adapter_type, layer), []).append(port)
    return [port for alike in by_adapter.values() if 2 * len(alike) > rule.count for port in alike]


def learn_rails(ports: Sequence[Port], gpus: int) -> RdmaPorts | None:
    """Returns the rule for these ports. It also counts rails that seem to have failed, so that such a node fails."""
    # There is at least one rail for every two GPUs.
    rails = find_rails(ports, RdmaPorts(count=max(0, min(gpus, 8) - 1)))
    if rails is None or not rails.active:
        return None
    # Rails come in powers of two, or one for each GPU.
    whole = 1 << (rails.active - 1).bit_length()
    has_failed = rails.active != gpus and whole <= min(8, rails.active + rails.down + rails.slow)
    count = whole if has_failed else rails.active
    # With only a count, the check keeps reporting the doubt. These ports' rate and link layer would hide it.
    if count == rails.active and down_and_maybe_rails(ports, bare := RdmaPorts(count=count)):
        return bare
    return rails.rule.model_copy(update={"count": count})
