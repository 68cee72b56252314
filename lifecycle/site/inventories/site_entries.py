"""Turns found hosts into the entries of site.yaml. Whatever a site would refuse is fixed or left out, and noted."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError

from lifecycle.site.devices import host_of
from lifecycle.site.inventories.device_types import platform_in
from lifecycle.site.inventories.found import FoundInventory, Host
from lifecycle.site.inventories.secret_filter import SecretVariables
from lifecycle.site.model import Bmc, Login

Entries = dict[str, dict[str, dict[str, Any]]]
"""The entries of site.yaml, by section and device name."""


def valid_name(text: str) -> str:
    """Returns `text` with the characters replaced that a name in a site cannot have."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text.strip()).lstrip(".-")[:253] or "_"


def _without_login(bmc: dict[str, str]) -> dict[str, str]:
    """Moves a user and a password out of the URL, and drops a query, which may hold a token."""
    parts = re.fullmatch(r"(?s)(\w+://)?(?:([^:@]*)(?::(.*))?@)?([^?#]*?)(/?[?#].*)?", bmc.get("url", ""))
    if not parts:
        return {}
    login = {key: unquote(value) for key, value in (("user", parts[2]), ("literal", parts[3])) if value}
    return login | bmc | {"url": (parts[1] or "") + parts[4]}


def _section_of(host: Host) -> str:
    if host.role:
        return "switches"
    return "others" if host.why_other else "nodes"


def _bmc_url(address: str) -> str:
    if "://" in address:
        return address
    return f"https://[{address}]" if address.count(":") > 1 else f"https://{address}"


class EntryBuilder:
    """Builds the entries. `hosts` and `groups` map each name in the source to its name in the site."""

    def __init__(self, found: FoundInventory) -> None:
        self._found = found
        self.hosts = self._renamed(found.hosts, {"all"}, "host")
        members = (group for host in found.hosts.values() for group in host.groups)
        groups = dict.fromkeys(
            (*found.children, *(child for children in found.children.values() for child in children), *members)
        )
        self.groups = self._renamed(groups, {"all", *self.hosts.values()}, "group")
        self._racks = self._renamed(
            dict.fromkeys(host.rack for host in found.hosts.values() if host.rack), set(), "rack"
        )
        self.secret_variables = SecretVariables()
        self._endpoints: set[object] = set()

    def _renamed(self, names: Iterable[str], taken: set[str], what: str) -> dict[str, str]:
        """Returns a valid and unique name for each of `names`."""
        new_names = {name: name for name in names if valid_name(name) == name and name not in taken}
        taken = taken | new_names.keys()
        for name in names:
            if name in new_names:
                continue
            new = valid_name(name)
            while new in taken:
                new += f"_{what}"
            taken.add(new_names.setdefault(name, new))
            self._found.note(f"the {what} {name[:80]!r} is named {new}, as its name is taken or not valid here")
        return new_names

    def children(self) -> dict[str, list[str]]:
        """Returns the `groups` section. A group without children is listed only if nothing else names it."""
        used = {group for host in self._found.hosts.values() for group in host.groups}
        used.update(*self._found.children.values())
        return {
            self.groups[group]: [self.groups[child] for child in children]
            for group, children in self._found.children.items()
            if children or group not in used
        }

    def entries(self) -> Entries:
        entries: Entries = {"nodes": {}, "switches": {}, "others": {}}
        for host in self._found.hosts.values():
            section, name = _section_of(host), self.hosts[host.name]
            entry = self._address(host, name)
            entry |= {"rack": self._racks[host.rack]} if host.rack else {}
            entry |= {"groups": list(dict.fromkeys(self.groups[group] for group in host.groups))} if host.groups else {}
            login = self._login(host, name)
            if section == "switches":
                entry |= self._switch(host, name, login)
            elif section == "others":
                self._found.note(f"listed under `others`, which nothing reaches, as {host.why_other}", name)
            elif bmc := self._bmc(host, name):
                entry["bmc"] = bmc
            if host.has_password and "api" not in entry and section != "others":
                self._found.note("the SSH password is not used; logins are by key, so install one", name)
            if section != "others" and self._is_taken(entry, login):
                self._found.note("has the address and port of another device, and is marked `shares_address`", name)
                entry["shares_address"] = True
            entries[section][name] = entry | ({"ssh": login} if login else {})
        return entries

    def _address(self, host: Host, name: str) -> dict[str, Any]:
        address = re.sub(r"/\d+$", "", host.address or "") or (host.name if name != host.name else None)
        if address and host_of(address) is None:
            self._found.note("its address is not valid, so it is reached by its name", name)
            return {}
        return {"address": address} if address and address != name else {}

    def _is_taken(self, entry: dict[str, Any], login: dict[str, Any]) -> bool:
        """Records the entry's address and port, and returns whether an earlier device has them too."""
        port = 443 if "api" in entry else login.get("port", 22)
        endpoint = host_of(entry.get("address", "")), port, login.get("jump")
        is_taken = "address" in entry and endpoint in self._endpoints
        self._endpoints.add(endpoint)
        return is_taken

    def _login(self, host: Host, name: str) -> dict[str, Any]:
        login = {}
        for key, value in host.login.items():
            try:
                login[key] = getattr(Login.model_validate({key: value}), key)
            except ValidationError:
                self._found.note(f"its SSH {key} is left out, as it is not valid", name)
        if "jump" not in login or login.get("jump_key") == login.get("key"):
            login.pop("jump_key", None)
        return login

    def _switch(self, host: Host, name: str, login: dict[str, Any]) -> dict[str, Any]:
        platform = platform_in(host.platform)
        if not platform:
            known = f"runs {host.platform}, for which there is no driver" if host.platform else "has no platform"
            self._found.note(f"the switch {known}; the fabric stage needs frr, nxos, eos or infiniband", name)
        entry: dict[str, Any] = {"role": host.role, "platform": platform or valid_name(host.platform or "unknown")}
        if platform in ("eos", "nxos"):
            password = self._reference("SWITCH_PASSWORD", "", name)
            if "user" not in login:
                self._found.note("its API's user is not given, and is set to admin", name)
            entry["api"] = {"user": login.pop("user", "admin"), "password": password}
            if login.get("port", 22) != 22:
                self._found.note("its port is used as the SSH port; if it is the API's port, move it to `api`", name)
        return entry

    def _bmc(self, host: Host, name: str) -> dict[str, str]:
        stated = _without_login(host.bmc)
        if not (address := re.sub(r"(?<=[\da-f:])/\d+$", "", stated.get("url", ""))):
            return {}
        url = _bmc_url(address)
        bmc = {"url": url, "user": stated.get("user", "admin"), "password": stated.get("password", "env:NONE")}
        try:
            endpoint = Bmc.model_validate(bmc).endpoint
        except ValueError:
            endpoint = ("", 0)
        if host_of(endpoint[0]) is None or ("bmc", endpoint) in self._endpoints:
            self._found.note("its BMC is left out, as the address is not valid or is another node's", name)
            return {}
        self._endpoints.add(("bmc", endpoint))
        if "user" not in stated:
            self._found.note("its BMC's user is not given, and is set to admin", name)
        if "password" not in stated:
            bmc["password"] = self._reference("BMC_PASSWORD", stated.get("literal", ""), name)
        elif file := re.fullmatch(r"(ansible-vault:inventory/(group|host)_vars/)([^/]+)(/.*)", bmc["password"]):
            names = self.groups if file[2] == "group" else self.hosts
            bmc["password"] = file[1] + names.get(file[3], file[3]) + file[4]
        return bmc

    def _reference(self, stem: str, literal: str, name: str) -> str:
        variable = self.secret_variables.name_for(stem, literal)
        self._found.note(f"its password is read from the variable {variable}; set that", name)
        return f"env:{variable}"
