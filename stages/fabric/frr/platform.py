"""Turns a switch's intent into FRR's configuration."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from lifecycle.node.frr.acl import replacing_tables
from lifecycle.node.frr.actions import BOOT_SCRIPT, acl_file, boot_commands
from lifecycle.node.frr.config import BGP, Line, identity, indented, nested, with_lines, with_sections
from lifecycle.sdk.document import Disruption, Document, Fields, Resource
from lifecycle.stages.fabric.driver import Driver, Platform
from lifecycle.stages.fabric.frr.acls import acl_resource, acl_table
from lifecycle.stages.fabric.frr.own_lines import own_lines, refused_lines
from lifecycle.stages.fabric.frr.readings import as_change
from lifecycle.stages.fabric.frr.sections import (
    interface_section,
    line_key,
    line_resource,
    section_fields,
    section_resource,
)
from lifecycle.stages.fabric.intent import Link, Routing, SwitchIntent

if TYPE_CHECKING:
    from nornir.core.task import Task

# The second makes ECMP hash on ports too, so that the flows between two nodes spread over the spines.
_KERNEL = {"net.ipv4.ip_forward": "1", "net.ipv4.fib_multipath_hash_policy": "1"}
# A node's network comes and goes with its port's address, which drains that node alone.
_UPDATABLE_IN_PLACE = ("description", "saved", "ipv4 unicast: network *", "neighbor * description *")
_HARMLESS_LINES = ("description ", "log ", "banner ")
_PORT = re.compile(r"\w[\w.-]{0,14}", re.ASCII)
_TABLE = re.compile(r"[\w.-]{1,200}", re.ASCII)


class FrrPlatform(Platform):
    is_unnumbered = True
    has_pfc = False

    def port_name(self, number: int) -> str:
        return f"swp{number}"

    def refusals(self, intent: SwitchIntent) -> list[str]:
        found = list(refused_lines(intent.lines, intent.routing.asn if intent.routing else None))
        if intent.lossless:
            found.append("FRR has no PFC or ECN queues, so it cannot make RoCE lossless")
        for near, far, _ in intent.links:
            if not _PORT.fullmatch(near.port):
                found.append(f"{near.port!r} cannot be the name of a port on Linux")
            if not far.port.isprintable():
                found.append(f"{far.port!r} cannot be part of a port's description")
        bad_names = (acl.name for acl in intent.acls if not _TABLE.fullmatch(acl.name))
        return [*found, *(f"{name!r} cannot be part of the name of a table of nftables" for name in bad_names)]

    def document(self, intent: SwitchIntent) -> Document:
        return _document(intent)

    def render(self, intent: SwitchIntent) -> str:
        """Returns an frr.conf. The settings that FRR leaves to the kernel follow in comments."""
        change = as_change(_document(intent))
        config = with_sections("frr defaults datacenter" if intent.routing else "", change["config"])
        if change["lines"]:
            config = with_lines(
                config, {tuple(single["identity"]): tuple(single["line"]) for single in change["lines"]}
            )
        files = {acl_file(name): replacing_tables({name: table}) for name, table in change["acls"].items()}
        files[BOOT_SCRIPT] = "\n".join(boot_commands(change).values())
        return config + "".join(
            f"!\n! {path}\n{textwrap.indent(text.rstrip(), '!   ')}\n" for path, text in files.items() if text
        )

    def connect(self, task: "Task") -> Driver:
        from lifecycle.stages.fabric.frr.driver import FrrDriver

        return FrrDriver(task)


PLATFORM = FrrPlatform()


def _document(intent: SwitchIntent) -> Document:
    behind = intent.behind
    disruption = Disruption.DRAIN if behind else Disruption.RESTART

    def resource(fields: Fields, lines: list[str] | None = None, drains_nodes: tuple[str, ...] = behind) -> Resource:
        payload = {"lines": lines} if lines else {}
        return Resource(
            fields, payload, disruption=disruption, updatable_in_place=_UPDATABLE_IN_PLACE, drains_nodes=drains_nodes
        )

    document = {("acls", acl.name): acl_resource(acl_table(acl)) for acl in intent.acls}
    sections: Document = {}
    if router := intent.routing:
        document |= {("sysctl", key): resource({"value": value}) for key, value in _KERNEL.items()}
        loopback = ["interface lo", f" ip address {router.loopback}/32"]
        sections["config", loopback[0]] = resource(section_fields(loopback), loopback)
    for near, far, rail in intent.links if intent.mtu else ():
        drains_nodes = behind if rail is None else (far.device,)
        fields, lines = interface_section(near.port, f"{far.device} {far.port}", near.ip and near.address)
        document["ports", near.port] = _port(intent.mtu, disruption, drains_nodes)
        sections["config", lines[0]] = resource(fields, lines, drains_nodes)
    if router:
        bgp = _bgp(router, intent.links)
        sections["config", BGP] = resource(section_fields(bgp), bgp)
    for line in own_lines(intent.lines):
        if ours := sections.get(("config", line[0])):
            sections["config", line[0]] = _with_line(ours, line)
        else:
            sections["lines", line_key(line)] = replace(
                line_resource(identity(line), line),
                disruption=Disruption.HARMLESS if line[-1].startswith(_HARMLESS_LINES) else disruption,
                updatable_in_place=_UPDATABLE_IN_PLACE,
                drains_nodes=behind,
            )
    return document | sections


def _bgp(router: Routing, links: Sequence[Link]) -> list[str]:
    """Returns the BGP section as FRR prints it back: without defaults, and in its own spelling."""
    peers = (far.ip or f"{near.port} interface" for near, far, rail in links if rail is None)
    return [
        f"{BGP} {router.asn}",
        f" bgp router-id {router.loopback}",
        " bgp bestpath as-path multipath-relax",
        " neighbor fabric peer-group",
        " neighbor fabric remote-as external",
        *(f" neighbor {peer} peer-group fabric" for peer in peers),
        " address-family ipv4 unicast",
        f"  network {router.loopback}/32",
        *(f"  network {near.address}" for near, _, rail in links if near.ip and rail is not None),
        " exit-address-family",
    ]


def _with_line(section: Resource, line: Line) -> Resource:
    """Returns our section with one of the site's own lines added. The site's description replaces ours."""
    header, *body = nested(section.payload["lines"])
    if line[-1].startswith("description "):
        body = [existing for existing in body if not existing[-1].startswith("description ")]
    merged = section_resource(indented([header, *body, (*header, *line[1:])]))
    return replace(section, fields=merged.fields, payload=merged.payload | {"own_lines": True}, hidden=merged.hidden)


@lru_cache(maxsize=256)
def _port(mtu: int, disruption: Disruption, drains_nodes: tuple[str, ...]) -> Resource:
    return Resource(
        {"mtu": mtu, "state": "up"},
        disruption=disruption,
        updatable_in_place=_UPDATABLE_IN_PLACE,
        drains_nodes=drains_nodes,
    )
