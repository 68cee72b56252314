"""Builds an Ansible inventory from the site's devices and groups."""

from collections.abc import Callable
from typing import Any

from lifecycle.site.inventories.found import Variables
from lifecycle.site.model import Device, Node, Switch
from lifecycle.site.site import Site

_NETWORK_OS = {"eos": "arista.eos.eos", "nxos": "cisco.nxos.nxos"}


def all_devices(site: Site) -> dict[str, Device]:
    """Returns the nodes, the switches and the devices under `others`."""
    return site.devices | site.others


def own_groups(site: Site, device: Device) -> list[str]:
    """Returns a device's groups, without those that it is in only through a child group."""
    groups = set(device.groups)
    return [group for group in dict.fromkeys(device.groups) if groups.isdisjoint(site.child_groups.get(group, ()))]


def ansible_inventory(site: Site, login_of: Callable[[str], Variables]) -> dict[str, Any]:
    """Returns the inventory in Ansible's YAML structure. `login_of` returns a device's connection variables."""
    groups: dict[str, dict[str, Any]] = {group: {} for group in site.groups}
    for group, children in site.child_groups.items():
        groups[group] |= {"children": dict.fromkeys(children)} if children else {}
    hosts = {}
    for name, device in all_devices(site).items():
        hosts[name] = _description(device) | login_of(name) or None
        for group in own_groups(site, device):
            groups[group].setdefault("hosts", {})[name] = None
    nested = {child for children in site.child_groups.values() for child in children}
    top = {group: None for group in groups if group not in nested}
    return {"all": {"hosts": hosts, "children": top}} | {group: entry for group, entry in groups.items() if entry}


def _description(device: Device) -> Variables:
    known = {"ansible_host": device.address, "rack": device.rack}
    if isinstance(device, Node) and device.bmc:
        known |= {"bmc_url": device.bmc.url, "bmc_user": device.bmc.user}
    if isinstance(device, Switch):
        known |= {"device_role": device.role, "ansible_network_os": _NETWORK_OS.get(device.platform, device.platform)}
    return {name: value for name, value in known.items() if value}
