"""Turns an inventory that was read into a site's files, and validates them before it writes any."""

import fnmatch
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lifecycle.adoption import cabling
from lifecycle.adoption.new_files import Files, write_new
from lifecycle.adoption.site_text import imported_site, linked_site
from lifecycle.adoption.variable_files import variable_files
from lifecycle.compile.catalog import installed_stages, open_site
from lifecycle.compile.site import validate_offline
from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.paths import memory_dir
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.inventories.classification import classify
from lifecycle.site.inventories.found import FoundInventory
from lifecycle.site.inventories.site_entries import EntryBuilder
from lifecycle.site.inventories.variables import Precedence
from lifecycle.site.inventory import INVENTORY, files_named
from lifecycle.site.site import Site

_SITE_FILE = f"{INVENTORY}/site.yaml"


@dataclass(frozen=True)
class Imported:
    """The result of an import: the site, the files that were written, and the notes for the user."""

    site: Site
    written: list[str]
    notes: dict[str, list[str]]


def import_found(
    root: Path, name: str, found: FoundInventory, nodes: Sequence[str] = (), keep: Sequence[str] = ()
) -> Imported:
    """Writes a new site, or adds only cables to an existing one. `nodes` and `keep` are --node and --keep-var."""
    if not (found.hosts or found.children or found.cables):
        raise LifecycleError("; ".join(["there is no host, group or cable to import", *found.notes]))
    existing = open_site(root) if files_named(root, "site") and not (found.hosts or found.children) else None
    cabling.add_cabled_devices(found, existing.devices if existing else None)
    classify(found, _matching(found, nodes))
    builder, completed = EntryBuilder(found), Files()
    if existing:
        files, base = Files(), {_SITE_FILE: _devices_only(existing)}
    else:
        entries = builder.entries()
        base = {_SITE_FILE: imported_site(name, entries, builder.children()).encode()}
        variables, completed = variable_files(root, found, builder, keep)
        files = base | variables
        if entries["others"]:
            found.note("if a device under `others` is a server, import into a new folder with --node NAME")
    site = _validated(base)
    if cables := [(_renamed_end(builder, near), _renamed_end(builder, far)) for near, far in found.cables]:
        roles = dict.fromkeys(site.nodes, "node") | {device: switch.role for device, switch in site.switches.items()}
        fabric, why = cabling.fabric_files(cables, roles), "none joins a node to a leaf"
        try:
            _validated(base | fabric)
        except SiteError as error:
            fabric, why = {}, f"they do not form a leaf-spine fabric ({error.diagnostics[0].cause})"
        if cabling.OTHER_CABLES in fabric:
            rest = "cables for management, or that join no leaf to a node or a spine,"
            found.note(f"{rest} are in {cabling.OTHER_CABLES}, which no stage reads")
        files |= fabric or cabling.plain_list(found, cables, why)
    for device_name, device in site.reached.items():
        for key in (device.ssh.key or site.ssh.key, device.ssh.jump_key or site.ssh.jump_key):
            if key and not os.path.exists(os.path.expanduser(key)):
                found.note(f"its key {key} is not on this machine", device_name)
    written = write_new(root, files)
    for path, data in completed.items():
        write_durably(root / path, data, (root / path).stat().st_mode & 0o777)
    return Imported(site, [*written, *completed], found.notes)


def _matching(found: FoundInventory, patterns: Sequence[str]) -> set[str]:
    """Returns the hosts that a pattern matches by name, group or role."""
    precedence, chosen = Precedence(found.children, {}), set[str]()
    for pattern in patterns:
        hosts = found.hosts.values()
        hits = {
            host.name
            for host in hosts
            if fnmatch.filter((host.name, *host.roles, *precedence.of(host.groups)), pattern)
        }
        if not hits:
            raise LifecycleError(f"--node: {pattern!r} matches no device's name, group or role")
        chosen |= hits
    return chosen


def link_to(root: Path, name: str, inventory: Path) -> Imported:
    """Writes a site.yaml that reads its devices from an Ansible inventory at every command."""
    site = _validated({_SITE_FILE: linked_site(name, str(inventory.absolute())).encode()})
    text = linked_site(name, os.path.relpath(inventory.resolve(), root.resolve()))
    advice = "if a device under `others` is a server, list it under `nodes` in site.yaml"
    notes: dict[str, list[str]] = site.inventory_notes | ({advice: []} if site.others else {})
    return Imported(site, write_new(root, {_SITE_FILE: text.encode()}), notes)


def _renamed_end(builder: EntryBuilder, end: tuple[str, str]) -> tuple[str, str]:
    return builder.hosts.get(end[0], end[0]), end[1]


def _devices_only(site: Site) -> bytes:
    switches = {name: switch.model_dump(include={"role", "platform"}) for name, switch in site.switches.items()}
    return imported_site(site.name, {"nodes": {name: {} for name in site.nodes}, "switches": switches}, {}).encode()


def _validated(files: Files) -> Site:
    """Returns the site that these files form. Raises SiteError if it is not valid."""
    folder = Path(tempfile.mkdtemp(dir=memory_dir()))
    try:
        write_new(folder, files)
        site = open_site(folder)
        validate_offline(site, installed_stages())
        return site
    finally:
        shutil.rmtree(folder)
