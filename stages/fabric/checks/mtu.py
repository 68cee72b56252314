"""Checks the MTU at both ends of every cable."""

from collections.abc import Iterator, Mapping

from lifecycle.errors import TargetError
from lifecycle.names import count_of, fold
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict
from lifecycle.stages.fabric.checks.faults import Fault, findings_from, unread
from lifecycle.stages.fabric.checks.identify import Plug, plug_of
from lifecycle.stages.fabric.checks.nics import nic_named
from lifecycle.stages.fabric.checks.view import FabricView, readable
from lifecycle.stages.fabric.intent import Link


def mtu(env: Environment, scope: CheckScope) -> list[Finding]:
    """Fails a switch if a cable has the wrong MTU at either end."""
    view = FabricView(env, scope)
    links = [link for link in view.links if link.a.device in view.linked and link.b.device in view.linked]
    switches = (end.device for link in links for end in (link.a, link.b) if end.device in view.site.switches)
    ports, nics = view.ports([*view.targets, *switches]), view.nics(view.nodes)
    sizes = {
        Plug(name, port): state.mtu
        for name, reading in readable(ports).items()
        for port, state in reading.states.items()
    } | {
        plug_of(link.a): nic.mtu
        for node, node_nics in readable(nics).items()
        for link in view.topology.links_of(node)
        if (nic := nic_named(node_nics, link.a.port))
    }
    errors = {name: reading for name, reading in {**ports, **nics}.items() if isinstance(reading, TargetError)}

    def summary(switch: str) -> str:
        planned = view.topology.links_of(switch)
        absent = {link.b.device for link in planned if link.b.device not in view.linked}
        judged = sum(link.b.device not in absent for link in planned)
        return f"right at both ends of {count_of(judged, 'cable')}" + (
            f"; {fold(absent)} is not expected yet" if absent else ""
        )

    wrong = (fault for link in links for fault in _faults(view, link, sizes, errors))
    return view.mark_partial(
        findings_from(view.targets, [*unread(ports), *_unread_ends(view, errors), *wrong], summary)
    )


def _unread_ends(view: FabricView, errors: Mapping[str, TargetError]) -> Iterator[Fault]:
    targets = set(view.targets)
    for switch in view.targets:
        far_ends = [link.b.device for link in view.topology.links_of(switch)]
        if silent := [name for name in far_ends if name in errors]:
            why = "" if silent[0] in targets else f" ({silent[0]}: {errors[silent[0]]})"
            yield Fault(f"the far end cannot be read on {fold(silent)}{why}", [switch], Verdict.UNKNOWN)


def _faults(
    view: FabricView, link: Link, sizes: Mapping[Plug, int | None], errors: Mapping[str, TargetError]
) -> Iterator[Fault]:
    near, far = plug_of(link.a), plug_of(link.b)
    devices = [near.device, far.device]
    is_ours = "ports" in view.fabric.manage
    wanted = view.fabric.mtu if is_ours or "mtu" in view.fabric.model_fields_set else None
    wrong, known = [], {}
    for end, other in ((near, far), (far, near)):
        if end.device in errors:
            continue
        if end not in sizes:
            yield Fault(f"{end.device} has no port {end.port}, for {other}", devices)
        elif (size := sizes[end]) is None:
            yield Fault(f"{end} reports no MTU", devices, Verdict.UNKNOWN)
        else:
            known[end] = size
            # A switch whose ports we do not manage may have a larger MTU.
            if wanted and (size != wanted if is_ours or end.device in view.site.nodes else size < wanted):
                wrong.append(end)
    if wrong:
        found = " and ".join(f"{end} has MTU {size}" for end, size in known.items() if end in wrong)
        rest = "".join(f" ({end} has {size})" for end, size in known.items() if end not in wrong)
        yield Fault(f"{found}, and should have {wanted}{rest}", devices)
    elif len(known) == 2 and (known[far] != known[near] if link.rail is None else known[far] > known[near]):
        yield Fault(f"{far} has MTU {known[far]}, and {near} at the other end has {known[near]}", devices)
