"""Reads an Ansible inventory by running `ansible-inventory` on a UTF-8 copy of it."""

import json
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lifecycle.host.programs import ProgramTimeoutError, run_program
from lifecycle.names import MAX_EXPANSION
from lifecycle.paths import memory_dir
from lifecycle.site.diagnostics import Diagnostic, Place, SiteError
from lifecycle.site.inventories.found import Variables
from lifecycle.site.inventories.variables import (
    GROUP_VARS,
    HOST_VARS,
    Precedence,
    Unsafe,
    VariableFiles,
    Vaulted,
    is_visible,
    merged,
    text_in,
    yaml_in,
)
from lifecycle.site.secret_sources import VAULT_HEADER

_CHILD = Path(__file__).with_name("ansible_child.py")
_TIMEOUT_SECONDS = 300
_IMPLICIT_GROUPS = ("all", "ungrouped")
_NOT_INVENTORIES = (".cfg", ".md", ".txt", ".rst", ".retry", ".pyc", ".rpm")
_RANGE = re.compile(r"\[(\d{0,30}|[a-zA-Z]):(\d{1,30}|[a-zA-Z])(?::(\d{1,9}))?\]")
_INI_SECTION = re.compile(r"(?m)^\s*\[[^\s\[\],]+\]\s*([#;].*)?$")
_EXPORT_ADVICE = "Save its hosts with `ansible-inventory -i SOURCE --list --yaml --export`, and use that file."


@dataclass(frozen=True)
class AnsibleInventory:
    groups_of: dict[str, list[str]]
    """The groups that list each host directly."""
    children: dict[str, list[str]]
    """The child groups of every group except `all` and `ungrouped`."""
    group_vars: dict[str, Variables]
    host_vars: dict[str, Variables]
    """Includes the overrides that each host needs to keep its values once `group_vars` is one merged set."""
    precedence: Precedence
    files: VariableFiles
    paths: list[Path]

    def variables_of(self, host: str) -> Variables:
        """Returns all variables of a host, merged as Ansible does it."""
        return merged(self.group_vars, self.precedence.of(self.groups_of[host])) | self.host_vars.get(host, {})


def read_ansible(path: Path) -> AnsibleInventory:
    """Reads an inventory file, or a folder of them. It runs no script or dynamic plugin. Raises SiteError."""
    sources = sources_in(path)
    listing = _run_ansible_inventory(sources)
    inline_hosts = listing.pop("_meta")["hostvars"]
    inline = {group: entry["vars"] for group, entry in listing.items() if entry.get("vars")}
    children: dict[str, list[str]] = {}
    groups_of: dict[str, list[str]] = {}
    for group, entry in listing.items():
        children |= {child: [] for child in entry.get("children", ()) if child not in children}
        children[group] = list(entry.get("children", ()))
        for host in entry.get("hosts", ()):
            groups = groups_of.setdefault(host, [])
            if group not in _IMPLICIT_GROUPS:
                groups.append(group)
    children = {group: members for group, members in children.items() if group not in _IMPLICIT_GROUPS}
    _refuse_variables_as_hosts(groups_of, sources)

    files, precedence = VariableFiles(path if path.is_dir() else path.parent), Precedence(children, inline)
    from_group_files, from_host_files = files.by_owner[GROUP_VARS], files.by_owner[HOST_VARS]
    group_vars = {
        group: variables
        for group in ("all", *children)
        if (variables := inline.get(group, {}) | from_group_files.get(group, {}))
    }
    host_vars, overrides = {}, dict[tuple[str, ...], Variables]()
    for host, groups in groups_of.items():
        if (key := tuple(groups)) not in overrides:
            # Any file in group_vars beats any group's variable in the inventory itself.
            order = precedence.of(groups)
            exact, simplified = merged(inline, order) | merged(from_group_files, order), merged(group_vars, order)
            overrides[key] = {name: value for name, value in exact.items() if simplified[name] != value}
        if own := overrides[key] | inline_hosts.get(host, {}) | from_host_files.get(host, {}):
            host_vars[host] = own
    return AnsibleInventory(
        groups_of, children, group_vars, host_vars, precedence, files, [path, *sources, *files.paths]
    )


def sources_in(path: Path) -> list[Path]:
    """Returns the inventory files at or below `path`."""
    if not path.is_dir():
        return [path]
    return [
        source
        for entry in sorted(path.iterdir())
        if is_visible(entry) and entry.name not in (GROUP_VARS, HOST_VARS, "vars_plugins")
        if entry.suffix not in _NOT_INVENTORIES and not (entry.is_dir() and entry.is_symlink())
        for source in sources_in(entry)
    ]


def _run_ansible_inventory(sources: list[Path]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=memory_dir()) as name:
        folder, copies = Path(name), {}
        for number, source in enumerate(sources):
            text, ending = _read_source(source)
            copies[str(copy := folder / f"{number}{ending}")] = source
            copy.write_text(text, encoding="utf-8")
        (folder / "ansible.cfg").touch()
        settings = {"CONFIG": folder / "ansible.cfg", "HOME": folder, "LOCAL_TEMP": folder, "NOCOLOR": 1}
        settings |= {"INVENTORY_ENABLED": "yaml,ini", "INVENTORY_ANY_UNPARSED_IS_FAILED": 1}
        environment = {f"ANSIBLE_{key}": str(value) for key, value in settings.items()} | {"LC_ALL": "C.UTF-8"}
        environment |= {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
        argv = [sys.executable, "-P", str(_CHILD), "--list", "--export"]
        argv += [f"--inventory={copy}" for copy in copies]
        try:
            result = run_program(argv, cwd=folder, env=environment, timeout=_TIMEOUT_SECONDS, check=False)
        except ProgramTimeoutError:
            raise _error(sources[0], 1, f"Ansible has not read it after {_TIMEOUT_SECONDS} s", "Split it.") from None
    stderr = result.stderr_text
    # Ansible only warns about an entry that it skips, and the hosts in it would silently be missing.
    if result.status or re.search(r"Skipping (unexpected )?key|is not a valid group definition", stderr):
        raise _ansible_error(stderr, copies)
    return dict(json.loads(result.stdout, object_hook=_restore_tags))


def _read_source(path: Path) -> tuple[str, str]:
    """Checks an inventory file, and returns its text and the file ending that tells Ansible its format."""
    text = text_in(path)
    if text.startswith("#!"):
        raise _error(path, 1, "inventory scripts are not supported", _EXPORT_ADVICE)
    if text.startswith(VAULT_HEADER):
        raise _error(path, 1, "this inventory is encrypted as a whole", "Use what `ansible-vault view` prints.")
    has_keys = re.search(r"(?m)^(---|\{|[\w\"'.-]+:(\s|$))", text) and not _INI_SECTION.search(text)
    is_yaml = path.suffix.lower() in (".yml", ".yaml", ".json") or (path.suffix.lower() != ".ini" and bool(has_keys))
    if is_yaml:
        data = yaml_in(path, text)
        if not isinstance(data, dict) or not data:
            raise _error(path, 1, "this is not an Ansible inventory", "Its top level is groups, like `all:`.")
        if "plugin" in data or "_meta" in data:
            raise _error(path, 1, "this is a dynamic inventory's configuration or output", _EXPORT_ADVICE)
    names = 0
    for number, line in enumerate(text.split("\n"), 1):
        for word in line.split("#")[0].split() if "[" in line else ():
            if "=" not in word:
                names += math.prod(map(_range_length, ranges)) if (ranges := _RANGE.findall(word)) else 0
        # A host is named once for each of its groups.
        if names > 16 * MAX_EXPANSION or any(
            _range_length(bounds) > MAX_EXPANSION for bounds in _RANGE.findall(line[:4096])
        ):
            raise _error(path, number, f"the ranges stand for more than {MAX_EXPANSION:,} hosts", "Narrow them.")
    return text, ".yaml" if is_yaml else ".ini"


def _refuse_variables_as_hosts(hosts: Iterable[str], sources: list[Path]) -> None:
    """Raises SiteError for a stray `ansible_password=...`. Ansible takes it for a host, whose name we would store."""
    if not (stray := next((host for host in hosts if re.search("=|:.*@", host)), None)):
        return
    lines = ((path, number, line) for path in sources for number, line in enumerate(text_in(path).split("\n"), 1))
    path, number, _ = next((entry for entry in lines if entry[2].lstrip().startswith(stray)), (sources[0], 1, ""))
    if "=" not in stray or re.search(r"\W", stray.partition("=")[0]):
        raise _error(path, number, "a host's name has a login or a variable in it", "Give those as variables.")
    cause = f"{stray.partition('=')[0][:80]}=... is where a host's name should be"
    raise _error(path, number, cause, "Put it after a host's name, or under [GROUP:vars].")


def _range_length(bounds: tuple[str, str, str]) -> int:
    first, last = (ord(bound) if bound.isalpha() else int(bound or 0) for bound in bounds[:2])
    return max(0, last - first) // max(1, int(bounds[2] or 1)) + 1


def _ansible_error(stderr: str, copies: dict[str, Path]) -> SiteError:
    """Returns Ansible's complaint as an error at the original file, without the text of the line."""
    lines = [line for line in stderr.splitlines() if re.search("Failed to parse|Skipping", line)]
    line = next(iter(lines or stderr.strip().splitlines()[-1:]), "it gives no reason")
    source = next((path for copy, path in copies.items() if copy in stderr), next(iter(copies.values())))
    number = re.search(r"\.(?:ini|yaml):(\d+)", stderr)
    cause = re.sub(
        r"^\[\w+\]: (Failed to parse inventory with '\w+' plugin: )?(Failed to parse inventory: )?", "", line
    )
    # What follows is the line itself, which may hold a password.
    cause = re.split(r",? got: | '[^']*=[^']*'|(?<=host definition) |(?<=base 10):", cause)[0]
    for copy in copies:
        cause = re.sub(rf"{re.escape(copy)}:?\d*:? ?", "", cause)
    return _error(source, int(number[1]) if number else 1, f"Ansible says: {cause[:300]}", "Fix it, and try again.")


def _restore_tags(mapping: dict[str, Any]) -> Any:
    if mapping.keys() == {"__ansible_vault"}:
        return Vaulted(mapping["__ansible_vault"])
    return Unsafe(mapping["__ansible_unsafe"]) if mapping.keys() == {"__ansible_unsafe"} else mapping


def _error(path: Path, line: int, cause: str, suggestion: str) -> SiteError:
    return SiteError([Diagnostic(Place(str(path), line), cause, suggestion)])
