"""Takes a site's devices from a linked Ansible inventory, which is read again at every command."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lifecycle.site.devices import Devices, expand_devices
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.files import Stamp, stamp_of
from lifecycle.site.inventories.ansible import AnsibleInventory, read_ansible
from lifecycle.site.inventories.ansible_hosts import hosts_of
from lifecycle.site.inventories.classification import classify
from lifecycle.site.inventories.found import FoundInventory
from lifecycle.site.inventories.site_entries import EntryBuilder
from lifecycle.site.model import Device, SiteFile
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import Source


def inventory_path(root: Path, stated: str) -> Path:
    return root / os.path.expanduser(stated)


def _read_in_place(path: Path, nodes: Collection[str] = ()) -> tuple[AnsibleInventory, FoundInventory]:
    """Reads and classifies the inventory at `path`. Vault references point to its own files."""
    inventory = read_ansible(path)

    def file_of(*key: str) -> str | None:
        file = inventory.files.files.get((key[0], key[1], key[2]))
        return str(file.absolute()) if file else None

    classify(found := hosts_of(inventory, path if path.is_dir() else path.parent, file_of), nodes)
    return inventory, found


def with_live_inventory(
    root: Path, declared: SiteFile, own: Devices, source: Source
) -> tuple[Devices, dict[Path, Stamp], dict[str, list[str]]]:
    """Returns the devices, the files that were read, and the notes. site.yaml overrides the inventory key by key."""
    name = str(declared.ansible.inventory)
    try:
        inventory, found = _read_in_place(inventory_path(root, name), own.nodes)
    except SiteError as error:
        source.diagnostics += error.diagnostics
        return own._replace(is_complete=False), {}, {}
    builder = EntryBuilder(found)
    generated = Source(name, {"name": "live", "ansible": {"inventory": name}, "groups": builder.children()})
    generated.data |= builder.entries()
    model = validate_source(generated, SiteFile)
    live = expand_devices(model, generated) if model else Devices({}, {}, {}, {}, False)
    source.diagnostics += generated.diagnostics

    stated: dict[str, Device] = {**own.nodes, **own.switches, **own.others}
    known: dict[str, Device] = {**live.nodes, **live.switches, **live.others}
    sections: list[Any] = []
    for section in ("nodes", "switches", "others"):
        from_ansible, from_site = getattr(live, section), getattr(own, section)
        kept = {host: device for host, device in from_ansible.items() if host not in stated or host in from_site}
        sections.append(kept | {host: _merge_device(known.get(host), device) for host, device in from_site.items()})
    groups = dict.fromkeys((*live.children, *own.children))
    children = {group: [*live.children.get(group, ()), *own.children.get(group, ())] for group in groups}
    devices = Devices(sections[0], sections[1], sections[2], children, own.is_complete and live.is_complete)
    classified_in_site = own.switches.keys() | own.others.keys()
    notes = {
        text: rest
        for text, names in found.notes.items()
        if (rest := [host for host in names if host not in classified_in_site]) or not names
    }
    return devices, {path: stamp_of(path) for path in inventory.paths}, notes


def _merge_device(live: Device | None, stated: Device) -> Device:
    """Returns the device from site.yaml, with the inventory's values for the keys that it does not set."""
    if live is None:
        return stated
    shared = (live.model_fields_set & type(stated).model_fields.keys()) - stated.model_fields_set
    login = live.ssh.model_copy(update=stated.ssh.model_dump(exclude_unset=True))
    both = {"groups": [*live.groups, *stated.groups], "ssh": login}
    return stated.model_copy(update={key: getattr(live, key) for key in shared} | both)
