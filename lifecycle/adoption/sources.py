"""Detects the format of each source of `lifecycle import`, reads it, and merges them all."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lifecycle.adoption.nornir import file_named, is_nornir_inventory, read_nornir
from lifecycle.adoption.tables import read_table
from lifecycle.adoption.unquoted_numbers import note_unquoted_numbers
from lifecycle.errors import LifecycleError
from lifecycle.site.diagnostics import SiteError, suggest
from lifecycle.site.files import read_at_most
from lifecycle.site.inventories.ansible import read_ansible
from lifecycle.site.inventories.ansible_hosts import CONNECTION_VARIABLES, hosts_of
from lifecycle.site.inventories.found import FoundInventory, Host, Variables
from lifecycle.site.inventories.variables import GROUP_VARS, text_in, yaml_in
from lifecycle.site.inventory import INVENTORY
from lifecycle.site.tables import table_text
from lifecycle.site.yaml_source import MAX_FILE_BYTES

FORMATS = ("ansible", "nornir", "csv", "netbox")


@dataclass(frozen=True)
class NetBoxAccess:
    """The token and the filters for NetBox. The token is resolved only if a URL is read."""

    token: Callable[[], str | None]
    filters: dict[str, list[str]] = field(default_factory=dict)


def read_sources(sources: Sequence[str], stated: str | None, netbox: NetBoxAccess) -> FoundInventory:
    """Reads and merges files, folders and URLs. `stated` is --format; without it, each format is detected."""
    if stated not in (None, *FORMATS):
        raise LifecycleError(f"--format: there is no format {stated!r}. {suggest(str(stated), FORMATS)}")
    parts, pages = [], []
    for source in dict.fromkeys(sources):
        if is_url(source):
            from lifecycle.adoption.netbox import read_netbox

            parts.append(read_netbox(source, netbox.token(), netbox.filters))
        elif (form := stated or format_of(Path(source))) == "netbox":
            pages.append(_read_json(Path(source)))
        elif form == "csv":
            parts.append(read_table(Path(source), _read_text(Path(source))))
        else:
            parts.append((read_nornir if form == "nornir" else _read_ansible)(Path(source)))
    if pages:
        from lifecycle.adoption.netbox import read_pages

        parts.append(read_pages(pages))
    return _merge(parts)


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def format_of(path: Path) -> str:
    """Returns which of FORMATS a file or folder has."""
    if path.is_dir():
        hosts = file_named(path, "hosts")
        return "nornir" if hosts and format_of(hosts) == "nornir" else "ansible"
    ending = path.suffix.lower()
    if ending in (".xlsx", ".xls", ".ods"):
        raise LifecycleError(f"{path} is a spreadsheet; save it as CSV")
    if ending in (".csv", ".tsv"):
        return "csv"
    text = _read_text(path)
    if text.lstrip().startswith("{") and re.search(r'"results"\s*:\s*\[', text) and '"count"' in text:
        return "netbox"
    lines = [line for line in text.splitlines()[:200] if line.strip() and not line.lstrip().startswith(("#", ";"))]
    if (
        ending in (".txt", "")
        and lines
        and all(re.search(r"\w[,;\t]", line) and "=" not in line for line in lines[-3:])
    ):
        return "csv"
    try:
        return "nornir" if ending != ".ini" and is_nornir_inventory(yaml_in(path, text_in(path))) else "ansible"
    except SiteError:
        return "ansible"  # If it is broken YAML, reading it reports the error.


def _read_text(path: Path) -> str:
    try:
        raw = read_at_most(path, MAX_FILE_BYTES + 1)
    except OSError as error:
        raise LifecycleError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise LifecycleError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    if "\0" in (text := table_text(raw)):
        raise LifecycleError(f"{path} is not text; save it as CSV, INI or YAML")
    return text


def _read_json(path: Path) -> dict[str, object]:
    try:
        return dict(json.loads(_read_text(path)))
    except (ValueError, TypeError, RecursionError) as error:
        raise LifecycleError(f"{path} is not a page of NetBox's API: {error}") from None


def _read_ansible(path: Path) -> FoundInventory:
    inventory = read_ansible(path)
    encrypted = {
        name: data
        for name, data in inventory.files.encrypted.items()
        if name.split("/")[1] in ("all", *inventory.children, *inventory.groups_of)
    }

    def file_of(kind: str, owner: str, variable: str) -> str | None:
        if not variable:
            files = [name for name in encrypted if name.startswith(f"{kind}/{owner}/")]
            return f"{INVENTORY}/{files[0]}" if len(files) == 1 else None
        variables = (inventory.group_vars if kind == GROUP_VARS else inventory.host_vars).get(owner, {})
        return f"{INVENTORY}/{kind}/{owner}/vars.yaml" if variable in variables else None

    def without_connection(by_owner: dict[str, Variables]) -> dict[str, Variables]:
        return {
            owner: kept
            for owner, variables in by_owner.items()
            if (kept := {name: value for name, value in variables.items() if name not in CONNECTION_VARIABLES})
        }

    found = hosts_of(inventory, path if path.is_dir() else path.parent, file_of)
    found.group_vars = without_connection(inventory.group_vars)
    found.host_vars = without_connection(inventory.host_vars)
    found.encrypted = encrypted
    note_unquoted_numbers(found, inventory.paths)
    return found


def _merge(parts: Sequence[FoundInventory]) -> FoundInventory:
    """Merges several sources. Where they disagree, the first one wins and a note says so."""
    merged = FoundInventory()
    for part in parts:
        for name, host in part.hosts.items():
            if (first := merged.hosts.setdefault(name, host)) is not host:
                for difference in _merge_host(first, host):
                    merged.note(f"the sources differ in its {difference}, and the first one counts", name)
        for group, children in part.children.items():
            merged.children[group] = list(dict.fromkeys((*merged.children.get(group, ()), *children)))
        for ours, theirs in ((merged.group_vars, part.group_vars), (merged.host_vars, part.host_vars)):
            ours |= {owner: variables | ours.get(owner, {}) for owner, variables in theirs.items()}
        merged.encrypted = part.encrypted | merged.encrypted
        merged.cables += part.cables
        for name, roles in part.cabled_roles.items():
            merged.cabled_roles.setdefault(name, []).extend(roles)
        for text, names in part.notes.items():
            merged.note(text, *names)
    return merged


def _merge_host(first: Host, later: Host) -> list[str]:
    """Adds to `first` what only `later` has, and returns the fields in which they disagree."""
    differences = []
    for name, value in vars(later).items():
        own = getattr(first, name)
        if isinstance(value, list):
            own.extend(value)
        elif isinstance(value, dict):
            differences += [f"{name} {key}" for key in value if str(own.setdefault(key, value[key])) != str(value[key])]
        elif not own:
            setattr(first, name, value)
        elif value and value != own:
            differences.append(name)
    return differences
