"""Reads a Nornir inventory through Nornir's own plugin."""

import tempfile
from pathlib import Path
from typing import Any

from lifecycle.adoption.unquoted_numbers import note_unquoted_numbers
from lifecycle.errors import LifecycleError
from lifecycle.paths import memory_dir
from lifecycle.site.inventories.classification import ROLE_VARIABLES, SYSTEM_VARIABLES, texts_in
from lifecycle.site.inventories.device_types import type_of_system
from lifecycle.site.inventories.found import FoundInventory, Host
from lifecycle.site.inventories.statuses import inactive_by_variables
from lifecycle.site.inventories.variables import Precedence, merged, text_in, yaml_in

_HOST_KEYS = {"hostname", "port", "username", "password", "platform", "groups", "data", "connection_options"}
_FILES = {"host_file": "hosts", "group_file": "groups", "defaults_file": "defaults"}


def is_nornir_inventory(data: Any) -> bool:
    """Returns whether `data` is Nornir's hosts.yaml, or its configuration."""
    if not isinstance(data, dict):
        return False
    entries = [entry for entry in data.values() if entry]
    return _is_config(data) or (
        bool(entries) and all(isinstance(entry, dict) and entry.keys() <= _HOST_KEYS for entry in entries)
    )


def _is_config(data: dict[str, Any]) -> bool:
    return isinstance(data.get("inventory"), dict) and bool(data["inventory"].keys() & {"plugin", "options"})


def file_named(folder: Path, stem: str) -> Path | None:
    """Returns the YAML file with this stem in `folder`, or None."""
    return next((path for ending in ("yaml", "yml") if (path := folder / f"{stem}.{ending}").is_file()), None)


def read_nornir(path: Path) -> FoundInventory:
    """Reads a SimpleInventory, given its folder, its hosts.yaml or Nornir's configuration."""
    inventory, found = _load(files := _files(path)), FoundInventory()
    note_unquoted_numbers(found, filter(None, files.values()))
    found.children = {name: [] for name in inventory.groups}
    for name, group in inventory.groups.items():
        for parent in group.groups:
            found.children[parent.name].append(name)
    owners = {"all": inventory.defaults, **inventory.groups}
    found.group_vars = {name: dict(owner.data) for name, owner in owners.items() if owner.data}
    precedence = Precedence(found.children, {})
    for name, source in inventory.hosts.items():
        data, name = source.extended_data(), str(name)
        host = found.hosts[name] = Host(
            name, source.hostname and str(source.hostname), [group.name for group in source.groups]
        )
        host.rack, host.has_password = data.get("rack") and str(data["rack"]), bool(source.password)
        host.login = {key: value for key, value in (("user", source.username), ("port", source.port)) if value}
        layers = (source, *source.extended_groups(), inventory.defaults)
        connections = dict.fromkeys(connection for layer in layers for connection in layer.connection_options)
        platforms = (
            source.platform,
            *(source.get_connection_parameters(connection).platform for connection in connections),
        )
        host.roles, host.why_inactive = texts_in(data, ROLE_VARIABLES), inactive_by_variables(data)
        host.systems = [*map(str, filter(None, platforms)), *filter(type_of_system, texts_in(data, SYSTEM_VARIABLES))]
        if where := data.get("bmc_url"):
            host.bmc = {"url": str(where)} | ({"user": str(data["bmc_user"])} if "bmc_user" in data else {})
        # The site's variables follow Ansible's precedence, and Nornir ranks a host's groups differently.
        inherited = merged(found.group_vars, precedence.of(host.groups))
        if own := {key: value for key, value in data.items() if key not in inherited or inherited[key] != value}:
            found.host_vars[name] = own
        if connections:
            found.note("only the platform is read from connection_options", name)
    return found


def _files(path: Path) -> dict[str, Path | None]:
    """Returns the inventory's files, by the names of SimpleInventory's options."""
    hosts = file_named(path, "hosts") if path.is_dir() else path
    if hosts is None:
        raise LifecycleError(f"{path} has no hosts.yaml")
    data = yaml_in(hosts, text_in(hosts))
    if not (isinstance(data, dict) and _is_config(data)):
        return {key: file_named(hosts.parent, stem) for key, stem in _FILES.items()} | {"host_file": hosts}
    if (plugin := data["inventory"].get("plugin", "SimpleInventory")) != "SimpleInventory":
        raise LifecycleError(f"{path} uses the plugin {plugin}; import what that reads, or a SimpleInventory")
    options = data["inventory"].get("options") or {}
    named = {key: path.parent / options.get(key, f"{stem}.yaml") for key, stem in _FILES.items()}
    return {key: file if file.exists() or key == "host_file" else None for key, file in named.items()}


def _load(files: dict[str, Path | None]) -> Any:
    """Loads UTF-8 copies of the files with Nornir, once they are known to be within our limits."""
    from nornir.plugins.inventory.simple import SimpleInventory
    from ruamel.yaml.error import YAMLError

    with tempfile.TemporaryDirectory(dir=memory_dir()) as folder:
        for key, path in files.items():
            if path:
                yaml_in(path, text := text_in(path))
                Path(folder, key).write_text(text, encoding="utf-8")
        try:
            return SimpleInventory(**{key: str(Path(folder, key)) for key in files}).load()
        except KeyError as error:
            cause = f"the group {error} is not in a groups.yaml beside it"
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            cause = f"line {mark.line + 1} repeats a key, or has a tag" if mark else "it is not valid YAML"
        except (AttributeError, TypeError, RecursionError):
            cause = "each host and group must be a mapping, with a list as `groups`"
    raise LifecycleError(f"Nornir cannot read {files['host_file']}: {cause}")
