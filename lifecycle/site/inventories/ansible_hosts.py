"""Reads a host's address, login, type and BMC from its Ansible variables."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lifecycle.site.inventories.ansible import AnsibleInventory
from lifecycle.site.inventories.classification import ROLE_VARIABLES, SYSTEM_VARIABLES, texts_in
from lifecycle.site.inventories.device_types import type_of_role, type_of_system
from lifecycle.site.inventories.found import FoundInventory, Host, Variables
from lifecycle.site.inventories.ssh_arguments import read_arguments
from lifecycle.site.inventories.statuses import STATUS_VARIABLES, USE_VARIABLES, inactive_by_variables
from lifecycle.site.inventories.variables import GROUP_VARS, HOST_VARS, Unsafe, Vaulted

FileOf = Callable[[str, str, str], str | None]
"""Takes `group_vars` or `host_vars`, a group or host, and a variable, and returns the file that sets the variable.
With an empty variable it returns the encrypted file of that group or host."""

_LOGIN = {
    "user": ("ansible_ssh_user", "ansible_user"),
    "port": ("ansible_ssh_port", "ansible_port"),
    "key": ("ansible_ssh_private_key_file", "ansible_private_key_file"),
    "python": ("ansible_python_interpreter",),
}
_ADDRESS = ("ansible_ssh_host", "ansible_host")
_ARGUMENTS = ("ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args")
"""These are in the order in which Ansible passes them to ssh."""
_PASSWORDS = ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password", "ansible_httpapi_pass")
_SUDO_PASSWORDS = ("ansible_become_pass", "ansible_become_password", "ansible_sudo_pass")
CONNECTION_VARIABLES = frozenset(
    (*(name for names in _LOGIN.values() for name in names), *_ADDRESS, *_ARGUMENTS, "rack")
)
"""The variables that site.yaml replaces."""
_BMC = ("bmc", "ipmi", "idrac", "ilo", "redfish", "oob")
_BMC_ADDRESSES, _BMC_USERS, _BMC_PASSWORDS = (
    [f"{start}_{ending}" for start in _BMC for ending in endings]
    for endings in (("url", "address", "host", "ip"), ("user", "username"), ("password", "pass"))
)
DESCRIBING_VARIABLES = frozenset(
    (*ROLE_VARIABLES, *SYSTEM_VARIABLES, *STATUS_VARIABLES, *_BMC_ADDRESSES, *_BMC_USERS, "rack", "site")
) | {f"ansible_{name}" for name in ("connection", "network_os", "shell_type", "become_method", "become_user")}
"""The variables that are known to describe a host, or how to reach it."""
_OVER_SSH = ("ssh", "smart", "paramiko", "paramiko_ssh", "mitogen_ssh")
_ONE_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_ANY_HOSTS_VARIABLE = re.compile(
    r"""\{\{\s*(?:hostvars(?:\[['"]([\w.-]+)['"]\]|\.(\w+))(?:\.|\[['"]))?(\w+)(?:['"]\])?\s*\}\}"""
)
_LOGIN_SETTINGS = re.compile(r"(?m)^(remote_user|remote_port|private_key_file|ssh(?:_common|_extra)?_args)\s*[=:]")


def hosts_of(inventory: AnsibleInventory, folder: Path, file_of: FileOf) -> FoundInventory:
    """Returns the hosts and groups of an inventory. Relative paths are resolved from `folder`."""
    found = FoundInventory(children=dict(inventory.children))
    path_of = functools.cache(functools.partial(_key_path, folder))
    for name, groups in inventory.groups_of.items():
        reader = _HostReader(found, name, inventory)
        host = found.hosts[name] = Host(name, reader.first(*_ADDRESS), list(groups), reader.first("rack"))
        reader.read_login(host, path_of)
        reader.read_type(host)
        order = inventory.precedence.of(groups)
        reader.read_bmc(host, [(HOST_VARS, name), *((GROUP_VARS, group) for group in reversed(order))], file_of)
    if encrypted := inventory.files.encrypted:
        found.note("encrypted files are not opened, so logins and device types in them are not read", *encrypted)
    _note_unread_settings(found, folder.absolute())
    return found


def _key_path(folder: Path, key: str) -> str:
    if key.startswith("~"):
        return key
    # Ansible resolves it from its working directory, which is usually the inventory's folder or one above.
    places = [Path.cwd() / key, *(parent / key for parent in (folder, *folder.parents[:2]))]
    return os.path.abspath(next(filter(os.path.exists, places), folder / key))


def _note_unread_settings(found: FoundInventory, folder: Path) -> None:
    """Notes the logins that Ansible would take from ansible.cfg, or from variables beside a playbook."""
    for place in (folder, *folder.parents[:2]):
        if not os.access(config := place / "ansible.cfg", os.R_OK) or not config.is_file():
            continue
        if names := _LOGIN_SETTINGS.findall(config.read_text(errors="replace")):
            found.note(f"{config} is not read, and it sets {', '.join(names)}; see `ssh` in site.yaml")
        for unread in (place / kind for kind in (GROUP_VARS, HOST_VARS) if place != folder):
            if unread.is_dir():
                found.note(f"{unread} is not read, as it is not beside the inventory")


class _HostReader:
    """Reads the variables of one host."""

    def __init__(self, found: FoundInventory, host: str, inventory: AnsibleInventory) -> None:
        self._found, self._host, self._inventory = found, host, inventory
        self._variables: Variables = inventory.variables_of(host) | {"inventory_hostname": host}

    def first(self, *names: str) -> str | None:
        """Returns the first of these variables that is set and can be read. Notes any that cannot."""
        for name in names:
            if self._variables.get(name) in (None, ""):
                continue
            if (text := self._as_text(self._variables[name])) is not None:
                return text
            self._found.note(f"{name} is left out, as it is encrypted or only Ansible can evaluate it", self._host)
        return None

    def _as_text(self, value: Any, depth: int = 0) -> str | None:
        """Returns a value as text, or None if it needs Ansible. Only templates that name a variable are resolve in."""
        if isinstance(value, Vaulted | dict | list) or value is None or depth > 8:
            return None

        def resolve(template: re.Match[str]) -> str:
            host = template[1] or template[2]
            if host and host not in self._inventory.groups_of:
                return template[0]
            reader = _HostReader(self._found, host, self._inventory) if host else self
            inner = reader._as_text(reader._variables.get(template[3]), depth + 1)
            return template[0] if inner is None or len(inner) > 4096 else inner

        text = str(value)
        if not isinstance(value, Unsafe):
            # Each template is resolved once, however often it occurs.
            for whole, template in {match[0]: match for match in _ANY_HOSTS_VARIABLE.finditer(text)}.items():
                if (inner := resolve(template)) == whole:
                    return None
                text = text.replace(whole, inner)
        return None if re.search(r"\{[{%]", text) else text

    def read_login(self, host: Host, path_of: Callable[[str], str]) -> None:
        host.login = {key: value for key, names in _LOGIN.items() if (value := self.first(*names))}
        if host.login.get("python", "").startswith("auto"):
            del host.login["python"]
        first, *later = (self.first(name) or "" for name in _ARGUMENTS)
        read = read_arguments(first, host.login.get("user"), host.login.get("port"), *later)
        settings = dict(read.settings)
        if address := settings.pop("address", None):
            host.address = address.replace("%h", host.address or host.name)
        if (key := host.login.get("key")) and settings.setdefault("key", key) != key:
            self._found.note("these SSH options are not carried over: IdentityFile", self._host)
            settings["key"] = key
        host.login |= settings | {name: path_of(settings[name]) for name in ("key", "jump_key") if name in settings}
        for note in read.notes:
            self._found.note(note, self._host)
        host.has_password = any(map(self._variables.get, _PASSWORDS))
        if any(map(self._variables.get, _SUDO_PASSWORDS)):
            self._found.note("sudo is given no password; allow it without one", self._host)

    def read_type(self, host: Host) -> None:
        # These variables are free-form, so an unknown word does not rule out a server.
        known = {
            name: value if isinstance(value, list | dict) else self._as_text(value)
            for name in (*ROLE_VARIABLES, *SYSTEM_VARIABLES)
            if (value := self._variables.get(name))
        }
        roles, systems = texts_in(known, ROLE_VARIABLES), texts_in(known, SYSTEM_VARIABLES)
        host.roles, host.systems = list(filter(type_of_role, roles)), list(filter(type_of_system, systems))
        host.unknown_words = [word for word in (*roles, *systems) if word not in (*host.roles, *host.systems)]
        usage = {name: self._variables[name] for name in USE_VARIABLES if name in self._variables}
        host.why_inactive = inactive_by_variables(
            {name: self._as_text(value) or value for name, value in usage.items()}
        )
        if self._variables.get("ansible_network_os"):
            host.roles.append("network device")
            host.systems[:0] = filter(None, [(self.first("ansible_network_os") or "").rpartition(".")[2]])
        if self._variables.get("ansible_connection"):
            connection = (self.first("ansible_connection") or "not known").rpartition(".")[2]
            host.why_other = None if connection in _OVER_SSH else f"its ansible_connection is {connection}"
        if (shell := self.first("ansible_shell_type")) in ("powershell", "cmd"):
            host.why_other = f"its ansible_shell_type is {shell}"

    def read_bmc(self, host: Host, owners: list[tuple[str, str]], file_of: FileOf) -> None:
        if not (address := self.first(*_BMC_ADDRESSES)):
            return
        host.bmc = {"url": address} | ({"user": user} if (user := self.first(*_BMC_USERS)) else {})
        name = next((candidate for candidate in _BMC_PASSWORDS if candidate in self._variables), "")
        value = self._variables.get(name)
        if isinstance(value, str) and (other := _ONE_VARIABLE.fullmatch(value)):
            name, value = other[1], self._variables.get(other[1])
        if variable := re.fullmatch(r"\{\{\s*lookup\(\W*[\w.]*env\W+(\w+)\W*\)\s*\}\}", str(value)):
            host.bmc["password"] = f"env:{variable[1]}"
        elif name and (isinstance(value, Vaulted) or value is None):
            files = list(filter(None, (file_of(*owner, name if value else "") for owner in owners)))
            # With several encrypted files, we cannot tell which one has it.
            if len(files) == 1 or (files and value):
                host.bmc["password"] = f"ansible-vault:{files[0]}#{name}"
        elif value:
            host.bmc["literal"] = str(value)
