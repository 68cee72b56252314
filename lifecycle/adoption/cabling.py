"""Writes imported cables: as the fabric's cabling if they form a leaf-spine fabric, and else as a plain list."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from lifecycle.adoption.new_files import Files
from lifecycle.adoption.site_text import one_line
from lifecycle.names import count_of
from lifecycle.site.inventories.device_types import is_management_port
from lifecycle.site.inventories.found import Cable, FoundInventory, Host
from lifecycle.site.inventory import INVENTORY

FABRIC_FILE, CABLING_FILE, OTHER_CABLES = (
    f"{INVENTORY}/{name}" for name in ("fabric.yaml", "cabling.csv", "cables.csv")
)


def add_cabled_devices(found: FoundInventory, known: Collection[str] | None) -> None:
    """Spells each cable's ends like the devices, and drops repeated cables.

    `known` has the names in an existing site. If there is no list of devices at all, the cables define them.
    """
    names = {name.lower(): name for name in known or found.hosts}
    has_a_list = bool(names)

    def end(device: str, port: str) -> tuple[str, str]:
        name = names.get(device.lower()) or names.get(device.lower().partition(".")[0])
        if not name:
            name = names[device.lower()] = device
            if has_a_list:
                found.note("at the end of a cable, and not among the devices", device)
            else:
                found.hosts[name] = Host(name, is_only_cabled=True)
                found.note("known only from its cables, so it has no address", name)
        if name in found.hosts:
            found.hosts[name].roles += found.cabled_roles.pop(device, ())
        return name, port

    cables = [(end(*near), end(*far)) for near, far in found.cables]
    found.cables = list({frozenset(cable): cable for cable in reversed(cables)}.values())[::-1]


def fabric_files(cables: Sequence[Cable], roles: Mapping[str, str]) -> Files:
    """Returns the fabric's files, or none if no cable joins a leaf to a node.

    `roles` has `node`, `leaf` or `spine` for each device.
    """
    in_fabric = [
        cable for cable in cables if {roles.get(end[0]) for end in cable} in ({"leaf", "node"}, {"leaf", "spine"})
    ]
    in_fabric = [cable for cable in in_fabric if not any(is_management_port(port) for _, port in cable)]
    ports = {port for cable in in_fabric for device, port in cable if roles[device] == "node"}
    if not ports:
        return {}
    rails = sorted(ports, key=lambda port: re.sub(r"\d+", lambda number: number[0].zfill(9), port))
    fabric = (
        f"cabling: {CABLING_FILE}\nports: {one_line({'nodes': rails})}\n\n"
        "# While `manage` is empty, `lifecycle verify` checks the cables and nothing is configured.\nmanage: []\n"
    )
    chosen = set(in_fabric)
    rest = [cable for cable in cables if cable not in chosen]
    return {FABRIC_FILE: fabric.encode(), CABLING_FILE: _csv(in_fabric)} | ({OTHER_CABLES: _csv(rest)} if rest else {})


def plain_list(found: FoundInventory, cables: Sequence[Cable], why: str) -> Files:
    """Returns a file that lists the cables, and notes why no stage uses it."""
    found.note(f"{count_of(len(cables), 'cable')} kept in {OTHER_CABLES}, which no stage reads: {why}")
    return {OTHER_CABLES: _csv(cables)}


def _csv(cables: Iterable[Cable]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("a_device", "a_port", "b_device", "b_port"))
    # The quote keeps a spreadsheet from running a cell as a formula.
    writer.writerows([re.sub(r"^(?=[=+@\t\r-])", "'", cell) for end in cable for cell in end] for cable in cables)
    return text.getvalue().encode()
