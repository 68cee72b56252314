"""Turns documents into requests for the agent, and the agent's readings into observations and snapshots."""

import re
from dataclasses import replace
from typing import Any

from lifecycle.node.frr.actions import DIVERSION, Change, edited, kernel_commands
from lifecycle.node.frr.config import (
    BGP,
    PRINTED_ONLY_IF_FILLED,
    all_lines,
    identity,
    masked,
    nested,
    parse_config,
    section_key,
    unindented,
)
from lifecycle.sdk.document import Address, Document, Fields, Resource, describe
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric.blank import is_in_service
from lifecycle.stages.fabric.frr.acls import acl_resource
from lifecycle.stages.fabric.frr.sections import line_resource, secret_fields, section_resource

Reading = dict[str, Any]
_KERNEL_KINDS = ("ports", "sysctl")
_FORWARDING = ("sysctl", "net.ipv4.ip_forward")
# `write memory` saves it on a switch that does not forward yet. FRR then turns forwarding off whenever it starts.
_NO_FORWARDING = "no ip forwarding"
# Lines that cannot be removed: FRR rejects their `no`, prints that as a setting, or does not print the line itself.
_IRREVERSIBLE = re.compile(
    r"agentx|(no )?multicast|(no )?service (cpu|wall)time-warning.*|log (immediate-mode|filter-text .*)"
)


def as_change(document: Document) -> Change:
    """Returns the document in the form that the agent takes."""
    change: Change = {"config": {}, "ports": {}, "sysctl": {}, "acls": {}, "lines": [], "unsaved": []}
    for (kind, key), resource in document.items():
        if kind == "lines":
            change[kind] += [resource.payload, *resource.payload.get("under", ())]
        else:
            part = {"config": "lines", "acls": "table"}.get(kind)
            change[kind][key] = resource.payload[part] if part else resource.fields
        if resource.payload.get("unsaved"):
            change["unsaved"].append(describe((kind, key)))
    in_sections = any(resource.payload.get("own_lines") for resource in document.values())
    change["only_saved"] = _saved_forwarding(document.get(_FORWARDING))
    return change | {"has_own_lines": in_sections or any(single["line"] for single in change["lines"])}


def config_lines(change: Change) -> list[str]:
    """Returns all config lines in a request to the agent."""
    sections = [*change.get("config", {}).values(), *(single["line"] for single in change.get("lines", ()))]
    return [line for section in sections for line in section or ()]


def _saved_forwarding(wanted: Resource | None) -> dict[str, list[str] | None]:
    """Returns what has to come or go in frr.conf for that sysctl, as `with_sections` takes it."""
    if wanted and wanted.payload.get("saved_as_off"):
        return {_NO_FORWARDING: [_NO_FORWARDING]}
    return {_NO_FORWARDING: None} if wanted and wanted.fields == {"value": "1"} else {}


def observation_of(wanted: Document, reading: Reading, *, saved_too: bool) -> Observation:
    """Returns the running state.

    A resource gets the field `saved` if a reboot would bring neither that state nor the wanted one.
    """
    running, saved = _running(wanted, reading), _found(wanted, reading["saved"], reading["saved_acls"])
    state: dict[Address, Fields | None] = {}
    for address, resource in wanted.items():
        now = state[address] = running[address].fields
        if address in saved:
            is_faulty = saved[address].fields not in (now, resource.fields) and not resource.payload.get("unsaved")
        else:
            is_faulty = now == resource.fields and not (resource.payload.get("unsaved") or _is_saved(address, reading))
        if address == _FORWARDING and now == resource.fields and _NO_FORWARDING in reading["saved"]:
            is_faulty |= _saved_forwarding(resource) == {_NO_FORWARDING: None}
        if saved_too and is_faulty and (now or now == resource.fields):
            state[address] = {**(now or {}), "saved": "differs from the running state"}
    return Observation(
        state,
        hidden={address: secret for address, fields in state.items() if (secret := secret_fields(fields))},
        in_service=is_in_service(_config_with_kernel_settings(reading)),
    )


def listing_of(ours: Document, config: str) -> list[tuple[str, str]]:
    """Returns what `Driver.list_config` does. `ours` is written into the config, and so reads the same at any time."""
    sections = parse_config(edited(config, as_change(ours), parse_config(config)))
    # zebra prints the kernel's setting as a line of its own.
    forwarding = ("ip forwarding", _NO_FORWARDING) if _FORWARDING in ours else ()
    return [
        (" > ".join(identity(line)), " > ".join((section_key(line[0]), *line[1:])))
        for key, section in sections.items()
        if key not in (DIVERSION, *forwarding)
        for line in nested(section)
        if not line[-1].startswith(PRINTED_ONLY_IF_FILLED)
    ]


def _config_with_kernel_settings(reading: Reading) -> dict[str, list[str]]:
    """Returns the config, with the ports' settings in the kernel.

    The port of the default route is left out, as it counts as the management port.
    """
    config = {key: [line.strip() for line in lines[1:]] for key, lines in reading["running"].items()}
    management = [route.get("dev") for route in reading["default_routes"][:1]]
    for port in reading["in_kernel"].keys() - management:
        config.setdefault(f"interface {port}", []).extend(reading["in_kernel"][port])
    return config


def snapshot_of(wanted: Document, reading: Reading) -> Snapshot:
    """Returns the wanted resources as the switch has them, and the reasons why some cannot be changed."""
    snapshot = Snapshot()
    for address, found in _running(wanted, reading).items():
        if why := _refusal(address, wanted[address], reading):
            snapshot.refused[address] = why
        elif address[0] in _KERNEL_KINDS:
            saved_as_off = address == _FORWARDING and _NO_FORWARDING in reading["saved"]
            payload = {"unsaved": not _is_saved(address, reading), "saved_as_off": saved_as_off}
            snapshot.resources[address] = replace(found, payload=payload)
        else:
            snapshot.resources[address] = found
            _mark_irreversible(snapshot, address, wanted[address])
    return snapshot


def _mark_irreversible(snapshot: Snapshot, address: Address, wanted: Resource) -> None:
    """Marks a change as irreversible or refused if it has a line that FRR cannot remove."""
    new, old = ({*_written(resource)} for resource in (wanted, snapshot.resources[address]))
    for line in filter(_IRREVERSIBLE.fullmatch, sorted(new ^ old)):
        # A section is restored as a whole, so one such line would keep all its other lines from being rolled back.
        reasons = snapshot.irreversible if line in new and address[0] == "lines" else snapshot.refused
        reasons[address] = f"`{line}` can only be removed by editing frr.conf by hand and restarting FRR"


def _written(resource: Resource) -> list[str]:
    return [line.strip() for line in resource.payload.get("lines") or resource.payload.get("line") or ()]


def _running(wanted: Document, reading: Reading) -> Document:
    kernel = {(kind, key): Resource(reading[kind].get(key)) for kind, key in wanted if kind in _KERNEL_KINDS}
    return kernel | _found(wanted, reading["running"], reading["acls"])


def _found(wanted: Document, sections: dict[str, list[str]], tables: dict[str, str | None]) -> Document:
    lines, found = all_lines(sections), {}
    for (kind, key), resource in wanted.items():
        if kind == "config":
            section = sections.get(key, [])
            # With some daemons, FRR goes on printing the header of an interface that has lost all its lines.
            if key.startswith(PRINTED_ONLY_IF_FILLED) and not section[1:]:
                section = [key] if resource.fields == {} else []
            found[kind, key] = section_resource(section)
        elif kind == "acls":
            found[kind, key] = acl_resource(tables.get(key))
        elif kind == "lines":
            name = tuple(resource.payload["identity"])
            # Removing a line takes those under it along.
            is_whole = name in lines and (not resource.fields or "under" in resource.payload)
            under = [line for at, line in lines.items() if at[: len(name)] == name != at] if is_whole else []
            found[kind, key] = line_resource(name, lines.get(name), under)
    return found


def _is_saved(address: Address, reading: Reading) -> bool:
    kind, key = address
    commands = kernel_commands({"ports": {}, "sysctl": {}, kind: {key: reading[kind][key]}})
    return bool(commands.items() <= reading["at_boot"].items())


def _refusal(address: Address, wanted: Resource, reading: Reading) -> str | None:
    """Returns why the switch cannot take the resource, or None if it can."""
    kind, key = address
    written = _written(wanted)
    if kind in ("config", "lines") and (loose := unindented(reading["saved"])):
        return f"`{loose[0]}` is not indented in /etc/frr/frr.conf; indent it, or save with `vtysh -c write`"
    if key == BGP and not reading["bgpd"]:
        return "bgpd is not running; set bgpd=yes in /etc/frr/daemons and restart FRR"
    if key == BGP and "frr defaults datacenter" not in reading["running"]:
        return "FRR must run with `frr defaults datacenter`; set that in frr.conf and restart it"
    if kind == "lines" and BGP in written and BGP not in reading["running"]:
        return "the switch runs no BGP, and its routing is not handed over"
    if kind == "acls" and not reading["nft"]:
        return "ACLs need nftables, which the switch lacks"
    if kind == "ports" and key not in reading[kind]:
        return "the switch has no such port"
    if unknown := [masked(line) for line in written if line in reading["unknown_lines"]]:
        return f"FRR does not know the line `{unknown[0]}`"
    return None
