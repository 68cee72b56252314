"""Exports the site as an inventory for Ansible or Nornir. It resolves no secret."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.site.inventories.ansible import read_ansible
from lifecycle.site.inventories.ansible_export import all_devices, ansible_inventory, own_groups
from lifecycle.site.inventories.ansible_hosts import CONNECTION_VARIABLES
from lifecycle.site.inventories.found import Variables
from lifecycle.site.inventories.live import inventory_path
from lifecycle.site.inventories.secret_filter import SecretFilter, SecretVariables, is_left_out
from lifecycle.site.inventories.ssh_arguments import format_hop
from lifecycle.site.inventories.variables import GROUP_VARS, HOST_VARS, Precedence, VariableFiles, Vaulted, dump, merged
from lifecycle.site.inventory import INVENTORY
from lifecycle.site.model import Login, Node, Switch
from lifecycle.site.site import Site

HEADER = "# Written by `lifecycle export`, which overwrites it.\n"


@dataclass(frozen=True)
class Exported:
    """An inventory, and a description of each thing that was left out of it."""

    inventory: dict[str, Any]
    left_out: list[str]


class _Exporter:
    def __init__(self, site: Site, keep: Sequence[str]) -> None:
        self.site, files = site, VariableFiles(site.root / INVENTORY)
        self.variables, encrypted = files.by_owner, list(files.encrypted)
        secret_filter = SecretFilter(keep, SecretVariables())
        if site.ansible.inventory:
            live = read_ansible(inventory_path(site.root, site.ansible.inventory))
            encrypted += live.files.encrypted
            for kind, by_owner in ((GROUP_VARS, live.group_vars), (HOST_VARS, live.host_vars)):
                for owner, linked in by_owner.items():
                    kept = {name: value for name, value in linked.items() if name not in CONNECTION_VARIABLES}
                    self.variables[kind][owner] = secret_filter.apply(kept) | self.variables[kind].get(owner, {})
        secret_filter.refuse_unused_patterns()
        everything = (variables for by_owner in self.variables.values() for variables in by_owner.values())
        withheld = sorted(
            {str(name) for variables in everything for name, value in variables.items() if is_left_out(value)}
        )
        self.left_out = [f"{name}, which is encrypted" for name in encrypted]
        self.left_out += [
            f"a secret, which is now read from the variable {name}" for name in secret_filter.from_environment
        ]
        if withheld:
            command = "export" if site.ansible.inventory else "import"
            self.left_out.append(f"{', '.join(withheld)}, which may hold secrets; see `{command} --keep-var NAME`")
        if any(self.login(name).jump_key for name in all_devices(site)):
            self.left_out.append("the keys of jump hosts; name them in your SSH config")

    def login(self, name: str) -> Login:
        """Returns a device's SSH settings, with the site's defaults filled in."""
        device = all_devices(self.site)[name]
        own = device.ssh.model_dump(exclude_none=True)
        if isinstance(device, Switch) and device.api:
            return Login(user=device.api.user)
        return self.site.ssh.model_copy(update=own) if name in self.site.devices else device.ssh

    def path(self, name: str) -> str:
        return name if name.startswith("~") else os.path.normpath(self.site.root / name)

    def jump(self, name: str) -> str | None:
        """Returns a device's ProxyJump value. A hop that is a device is spelt out, since ssh does not know the site."""
        hops = (self.login(name).jump or "none").split(",")
        expanded = []
        for hop in hops[: hops.index(name)] if name in hops else hops:
            if device := self.site.devices.get(hop):
                login = self.login(hop)
                hop = format_hop(login.user, device.address or hop, login.port)
            expanded.append(hop)
        return ",".join(expanded) if expanded not in ([], ["none"]) else None

    def ansible_login(self, name: str) -> Variables:
        site, login = self.site, self.login(name)
        pins = self.path(site.ssh.known_hosts) if site.ssh.known_hosts else site.state_dir / "known_hosts"
        arguments = ["-F", self.path(site.ssh.config)] if site.ssh.config else []
        if site.ssh.known_hosts or os.path.exists(pins):
            arguments += ["-o", f'UserKnownHostsFile="{pins}" ~/.ssh/known_hosts']
        arguments = arguments if name in site.devices else []
        arguments += ["-o", f"ProxyJump={jump}"] if (jump := self.jump(name)) else []
        known = {
            "ansible_user": login.user,
            "ansible_port": login.port,
            "ansible_ssh_private_key_file": login.key and self.path(login.key),
            "ansible_ssh_common_args": shlex.join(arguments),
            "ansible_python_interpreter": login.python,
        }
        return {key: value for key, value in known.items() if value} | self.variables[HOST_VARS].get(name, {})


def for_ansible(site: Site, keep: Sequence[str] = ()) -> Exported:
    """Returns the site as Ansible's YAML inventory. `keep` has the patterns of --keep-var."""
    exporter = _Exporter(site, keep)
    inventory = ansible_inventory(site, exporter.ansible_login)
    for group, variables in exporter.variables[GROUP_VARS].items():
        if variables and group in ("all", *site.groups):
            inventory.setdefault(group, {})["vars"] = variables
    return Exported(inventory, exporter.left_out)


def for_nornir(site: Site, keep: Sequence[str] = ()) -> Exported:
    """Returns the site as Nornir's hosts, groups and defaults. `keep` has the patterns of --keep-var."""
    exporter, left_out = _Exporter(site, keep), dict[str, None]()
    of_groups, of_hosts = exporter.variables[GROUP_VARS], exporter.variables[HOST_VARS]
    precedence = Precedence(site.child_groups, of_groups)

    def plain(variables: Variables) -> Variables:
        """Returns the variables without YAML tags, which Nornir cannot read."""
        tagged = {name for name, value in variables.items() if "!vault" in dump(value) or isinstance(value, Vaulted)}
        left_out.update(dict.fromkeys(f"the variable {name}, which is encrypted" for name in sorted(tagged)))
        return {
            name: _untagged(value) for name, value in variables.items() if name not in tagged and not is_left_out(value)
        }

    hosts = {}
    for name, device in all_devices(site).items():
        login, data = exporter.login(name), {"rack": device.rack}
        if isinstance(device, Node) and device.bmc:
            data |= {"bmc_url": device.bmc.url, "bmc_user": device.bmc.user}
        platform = "linux" if name in site.nodes else None
        if isinstance(device, Switch):
            data["role"], platform = device.role, device.platform
        if exporter.jump(name):
            left_out["jump hosts, for which Nornir has no key"] = None
        # Inherited variables are written out, because Nornir ranks groups differently.
        variables = merged(of_groups, precedence.of(device.groups)[1:]) | of_hosts.get(name, {})
        host = {
            "hostname": device.address or name,
            "port": login.port,
            "username": login.user,
            "platform": platform,
            "groups": own_groups(site, device),
            "data": plain(variables) | {key: value for key, value in data.items() if value},
        }
        hosts[name] = {key: value for key, value in host.items() if value}
    groups = {
        group: {"groups": [parent for parent, children in site.child_groups.items() if group in children]}
        for group in site.groups
    }
    inventory = {"hosts": hosts, "groups": groups, "defaults": {"data": plain(of_groups.get("all", {}))}}
    return Exported(inventory, [*left_out, *exporter.left_out])


def _untagged(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _untagged(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    return str(value) if isinstance(value, str) else value


def write_export(texts: dict[Path, str]) -> None:
    """Writes the files. Raises LifecycleError, and writes none, if one would replace anything but an earlier export."""
    for path in texts:
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes().startswith(HEADER.encode())):
            raise LifecycleError(f"--out: {path} exists, and is not an earlier export. Nothing was written.")
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(path, text, 0o644)
