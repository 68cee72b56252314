"""`lifecycle adopt`: turns what a good node has into entries of day2.yaml."""

import base64
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lifecycle.adoption.site_text import one_line
from lifecycle.adoption.yaml_editing import CannotEditError, set_yaml_value
from lifecycle.compile.catalog import open_site
from lifecycle.compile.site import validate_offline
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.files import write_durably
from lifecycle.kinds.registry import KINDS
from lifecycle.kinds.services.kind import service_resource
from lifecycle.owners.config_checks import NOT_IN_EFFECT
from lifecycle.owners.nodes import NodeOwner
from lifecycle.owners.probing import read_nodes
from lifecycle.sdk.diff import compare, list_differences
from lifecycle.sdk.document import Address, Resource, describe
from lifecycle.sdk.kind import Reading
from lifecycle.site.inventories.site_entries import valid_name
from lifecycle.site.inventory import INVENTORY
from lifecycle.site.selectors import selects_by_os
from lifecycle.stages.day2.model import KEYS
from lifecycle.stages.day2.stage import NAME

_NOT_ADOPTED = ("at_boot", NOT_IN_EFFECT)
_KEPT_KEYS = ("restart", "reload", "disruption", "revert_timer")
_SECRETS_DIR = "secrets"


@dataclass(frozen=True)
class Adopted:
    """A new entry of day2.yaml, and the selector under which it goes."""

    selector: str
    address: Address
    entry: Any
    before: Any
    """The entry that it replaces."""


@dataclass
class Adoption:
    """The planned change to the site's files. `source` is the path of day2.yaml."""

    source: str
    entries: list[Adopted] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """The new content of each file that changes, by its path in the site."""


def addresses_of(names: Mapping[str, Sequence[str]]) -> list[Address]:
    """Validates the names that were given for each kind, and returns them as addresses."""
    addresses = []
    for kind, key in ((kind, key) for kind, keys in names.items() for key in keys):
        try:
            addresses.append((kind, TypeAdapter(KEYS[kind].key).validate_python(key)))
        except ValidationError as error:
            problem = error.errors()[0]["ctx"]["error"]
            raise LifecycleError(f"{key}: {problem.cause}. {problem.suggestion}") from None
    if not addresses:
        raise LifecycleError("name what to adopt, with --file, --package, --sysctl or --service")
    return list(dict.fromkeys(addresses))


def plan_adoption(
    workspace: Workspace, node: str, addresses: Sequence[Address], selector: str | None, *, pinned: bool
) -> Adoption:
    """Reads the resources from `node`, and returns the changes that declare them. It writes nothing.

    Without `selector`, each goes under the most specific selector that already declares it for the node, or `all`.
    """
    site = workspace.site
    adoption = Adoption(site.sources[NAME].name if NAME in site.sources else f"{INVENTORY}/{NAME}.yaml")
    declared = (site.sources[NAME].data if NAME in site.sources else None) or {}
    text = original = (site.root / adoption.source).read_bytes() if NAME in site.sources else b""
    if isinstance(answer := read_nodes(workspace.env, [node], addresses, with_content=True)[node], TargetError):
        raise LifecycleError(f"cannot read {node}: {answer}")
    readings = answer[1]
    if any(map(selects_by_os, (*declared, selector or ""))):
        workspace.families.look_up([node])
    for kind, key in addresses:
        entries = _entries_by_selector(declared, kind, key)
        matching = [name for name in entries if node in site.select(name, workspace.families.of)]
        chosen = selector or max(matching, key=site.level, default="all")
        before = entries.get(chosen)
        kept = {name: before[name] for name in _KEPT_KEYS if name in before} if isinstance(before, dict) else {}
        try:
            if kind == "files":
                entry = _entry_for_file(adoption, site.root, declared, chosen, key, readings[kind, key], before)
            else:
                entry = _entry_for((kind, key), readings[kind, key], pinned)
        except ValueError as error:
            raise LifecycleError(f"{describe((kind, key))} on {node}: {error}. Nothing was written.") from None
        entry = next(iter(entry.values())) if entry.keys() in ({"state"}, {"value"}) and not kept else entry | kept
        if entry != before:
            adoption.entries.append(Adopted(chosen, (kind, key), entry, before))
            try:
                text = set_yaml_value(text, (chosen, kind, key), entry)
            except CannotEditError:
                raise LifecycleError(
                    f"{chosen} > {kind} in {adoption.source} comes through an anchor, so nothing was written. "
                    f"Add --for with another selector, or write this there: {key}: {one_line(entry)}"
                ) from None
    adoption.files |= {adoption.source: text} if text != original else {}
    return adoption


def _entries_by_selector(declared: Mapping[str, Any], kind: str, key: str) -> dict[str, Any]:
    """Returns the entries that day2.yaml already has for one resource."""
    entries = {selector: ((section or {}).get(kind) or {}).get(key) for selector, section in declared.items()}
    return {selector: entry for selector, entry in entries.items() if entry}


def _entry_for(address: Address, reading: Reading, pinned: bool) -> dict[str, Any]:
    """Returns the entry for a package, a sysctl or a service. Raises ValueError if it cannot be adopted."""
    kind, key = address
    found = KINDS[kind].observed(service_resource(key) if kind == "services" else Resource(None), reading)
    if kind == "packages":
        if not found:
            return {"state": "absent"}
        if found["state"] != "present":
            raise ValueError(f"it is {found['state']}")
        return {"state": str(found["version"]) if pinned and "," not in found["version"] else "present"}
    if not found:
        raise ValueError("there is none of that name")
    if kind == "sysctl":
        return {"value": found["value"]}
    if found["state"] not in ("running", "stopped", "failed"):
        raise ValueError(f"it is {found['state']}")
    is_running = found["state"] == "running"
    enabled = {"enabled": str(found["enabled"]).lower()} if found["enabled"] != is_running else {}
    return {"state": "running" if is_running else "stopped"} | enabled


def _entry_for_file(
    adoption: Adoption, root: Path, declared: Any, selector: str, path: str, reading: Reading, before: Any
) -> dict[str, Any]:
    """Returns the entry for a file, and adds its content to `adoption`. Raises ValueError if it cannot be adopted."""
    stated = before if isinstance(before, dict) else {}
    if reading["type"] is None:
        if before is None:
            raise ValueError("there is no such file")
        return {"state": "absent"}
    if reading["type"] == "symlink":
        return {"link": reading["link"]}
    if reading["type"] != "file" or reading["too_large"]:
        raise ValueError("it is over 8 MiB" if reading["type"] == "file" else f"it is a {reading['type']}")
    if "template" in stated:
        raise ValueError(f"it comes from the template {stated['template']}; change that, or add --for NODE")
    attributes = {name: reading[name] for name in ("mode", "owner", "group")}
    if not (content := base64.b64decode(reading["data"])):
        return {"content": ""} | attributes
    is_private = "secret" in stated or bool(KINDS["files"].hidden_fields(reading) & {"content"})
    key, prefix = ("secret", "file:") if is_private else ("source", "")
    name = f"{_SECRETS_DIR if is_private else 'files'}/{valid_name(selector)}{path}"
    earlier = str(stated.get(key, ""))
    if earlier and not earlier.startswith(prefix):
        raise ValueError(f"it is a secret from {earlier.partition(':')[0]}:, so change it there")
    is_only_user = (
        earlier
        and str(declared).count(repr(earlier)) == 1
        and not earlier.removeprefix(prefix).startswith(("/", "~", ".."))
    )
    name = earlier.removeprefix(prefix) if is_only_user else name
    if not (root / name).exists() or (root / name).read_bytes() != content:
        if (root / name).exists() and not is_only_user:
            raise ValueError(f"{name} exists, and holds something else")
        adoption.files[name] = content
    if name.startswith(f"{_SECRETS_DIR}/") and not (root / _SECRETS_DIR / ".gitignore").exists():
        adoption.files[f"{_SECRETS_DIR}/.gitignore"] = b"*\n"
    return {key: prefix + name} | attributes


def carry_out(workspace: Workspace, node: str, addresses: Sequence[Address], adoption: Adoption) -> None:
    """Writes the files. It restores them, and raises, unless the site is then valid and matches the node."""
    with _written_or_restored(workspace.site.root, adoption.files):
        site = open_site(workspace.site.root)
        site.assumed_os = workspace.families.of(node) or site.assumed_os
        document = validate_offline(site, workspace.catalog)[NAME].get(node, {})
        wanted = {address: document[address] for address in addresses if address in document}
        observation = NodeOwner(workspace.env, NAME).observe({node: wanted})[node]
        # Skipped: a sysctl's boot file, which the next apply writes, and a secret, which has no content offline.
        compared = compare(wanted, observation)
        if differences := [diff for diff in compared if diff.field not in (*_NOT_ADOPTED, *diff.hidden)]:
            raise LifecycleError(
                f"another entry overrides that for {node}: {list_differences(differences)}. Nothing was written; "
                f"add --for {node}, or remove the other entry."
            )


@contextlib.contextmanager
def _written_or_restored(root: Path, files: Mapping[str, bytes]) -> Iterator[None]:
    """Writes the files, and puts the earlier ones back if the block raises."""
    earlier: dict[Path, bytes | None] = {}
    try:
        for name, content in files.items():
            path = (root / name).resolve()
            is_private = name.startswith(f"{_SECRETS_DIR}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            earlier[path] = path.read_bytes() if path.exists() else None
            write_durably(path, content, _mode_of(path, 0o600 if is_private else 0o644))
        yield
    except BaseException:
        for path, before in earlier.items():
            if before is None:
                path.unlink(missing_ok=True)
            else:
                write_durably(path, before, _mode_of(path, 0o644))
        raise


def _mode_of(path: Path, default: int) -> int:
    return path.stat().st_mode & 0o777 if path.exists() else default
