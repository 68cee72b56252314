"""Reads Ansible's variable files, and decides which value a host gets."""

import graphlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from lifecycle.site.diagnostics import Diagnostic, Place, SiteError
from lifecycle.site.files import read_at_most
from lifecycle.site.inventories.found import Variables
from lifecycle.site.secret_sources import VAULT_HEADER
from lifecycle.site.yaml_source import MAX_FILE_BYTES, read_text
from lifecycle.site.yaml_syntax import YamlError, compose

GROUP_VARS, HOST_VARS = "group_vars", "host_vars"
_ENDINGS = ("", ".yml", ".yaml", ".json")
_PLAIN_WORDS = r"[\w .,#&+/()-]{1,64}"


class Vaulted(str):
    """A value as Ansible Vault has encrypted it."""


class Unsafe(str):
    """Text that Ansible must not take for a template."""


def is_encrypted(text: str) -> bool:
    """Returns whether `text` is Ansible Vault's ciphertext, with no plain text added."""
    return bool(re.fullmatch(rf"\s*{re.escape(VAULT_HEADER)}\S*\s[\s\da-f]+", text))


def is_plain_words(value: Any) -> bool:
    """Returns whether `value` is a short text that is safe to show in a note."""
    return isinstance(value, str) and not isinstance(value, Vaulted) and bool(re.fullmatch(_PLAIN_WORDS, value))


def label_of(value: Any) -> Any:
    """Unwraps a role or a status that was copied from NetBox as a mapping."""
    if not isinstance(value, dict):
        return value
    return next((value[key] for key in ("value", "slug", "name", "label") if key in value), value)


class _Constructor(yaml.constructor.SafeConstructor):
    pass


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Constructor.add_constructor("!vault", lambda _, node: Vaulted(node.value))
_Constructor.add_constructor("!unsafe", lambda _, node: Unsafe(node.value))
_Dumper.add_representer(Vaulted, lambda _, text: yaml.ScalarNode("!vault", str(text), style="|"))
_Dumper.add_representer(Unsafe, lambda _, text: yaml.ScalarNode("!unsafe", str(text), style='"'))


def dump(data: Any) -> str:
    """Returns `data` as YAML, with Ansible's tags."""
    return str(yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120))


def text_in(path: Path) -> str:
    """Returns a file's text with Unix line ends. Raises SiteError."""
    try:
        return read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    except YamlError as error:
        raise _site_error(path, error) from None


def yaml_in(path: Path, text: str) -> Any:
    """Parses YAML with its own types, as Ansible and Nornir do, within the limits of site files. Raises SiteError."""
    try:
        node = compose(text)
        return node and _Constructor().construct_document(node)
    except YamlError as error:
        raise _site_error(path, error) from None
    except (yaml.MarkedYAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = YamlError(mark.line + 1 if mark else 1, "this tag, key or date is not valid", "Quote it.")
        raise _site_error(path, problem) from None


def _site_error(path: Path, error: YamlError) -> SiteError:
    return SiteError([Diagnostic(Place(str(path), error.line), error.cause, error.suggestion)])


class VariableFiles:
    """The group_vars and host_vars beside an inventory. Files that are encrypted as a whole are not decrypted."""

    def __init__(self, folder: Path) -> None:
        self.by_owner: dict[str, dict[str, Variables]] = {GROUP_VARS: {}, HOST_VARS: {}}
        self.encrypted: dict[str, bytes] = {}
        self.paths = [folder / kind for kind in self.by_owner]
        self.files: dict[tuple[str, str, str], Path] = {}
        """The file that sets each variable, by `group_vars` or `host_vars`, group or host, and variable."""
        for kind, owner, path in self._listing(folder):
            self.paths += [path, path.parent]
            if (text := text_in(path)).startswith(VAULT_HEADER):
                name = path.relative_to(folder / kind)
                # It goes into a folder, so that a plain file for the same group or host can be next to it.
                within = name if len(name.parts) > 1 else Path(owner, "vault.yaml")
                self.encrypted[f"{kind}/{within}"] = read_at_most(path, MAX_FILE_BYTES)
                self.files[kind, owner, ""] = path
            elif isinstance(variables := yaml_in(path, text) or {}, dict):
                self.by_owner[kind].setdefault(owner, {}).update(variables)
                self.files |= {(kind, owner, name): path for name in variables}
            else:
                raise _site_error(
                    path, YamlError(1, "a file of variables must be a mapping", "Write `name: value` lines.")
                )

    def _listing(self, folder: Path) -> Iterator[tuple[str, str, Path]]:
        for kind in (name for name in self.by_owner if (folder / name).is_dir()):
            for entry in sorted((folder / kind).iterdir()):
                if entry.is_dir():
                    files = (file for file in sorted(entry.rglob("*")) if file.is_file() and file.suffix in _ENDINGS)
                    yield from ((kind, entry.name, file) for file in files if is_visible(file))
                elif is_visible(entry) and entry.suffix != ".md":
                    yield kind, entry.stem if entry.suffix in _ENDINGS else entry.name, entry


def is_visible(path: Path) -> bool:
    """Returns whether Ansible reads the file. It skips hidden files and editors' backups."""
    return not path.name.startswith(".") and not path.name.endswith(("~", ".bak", ".orig", ".swp"))


class Precedence:
    """Ansible's order among a host's groups: parents before children, then by priority and name."""

    def __init__(self, children: Mapping[str, Iterable[str]], group_vars: Mapping[str, Variables]) -> None:
        self._parents: dict[str, list[str]] = {group: [] for group in children}
        for group, members in children.items():
            for child in members:
                self._parents.setdefault(child, []).append(group)
        self._depth: dict[str, int] = {}
        for group in graphlib.TopologicalSorter(self._parents).static_order():
            self._depth[group] = 1 + max((self._depth[parent] for parent in self._parents[group]), default=0)
        stated = {group: str(variables.get("ansible_group_priority", 1)) for group, variables in group_vars.items()}
        self._priority = {group: int(text) for group, text in stated.items() if re.fullmatch(r"-?\d+", text)}

    def of(self, own_groups: Iterable[str]) -> list[str]:
        """Returns the groups with their ancestors, from the lowest precedence (`all`) to the highest."""
        groups, pending = set[str](), list(own_groups)
        while pending:
            if (group := pending.pop()) not in groups:
                groups.add(group)
                pending += self._parents.get(group, ())
        return ["all", *sorted(groups, key=lambda name: (self._depth.get(name, 1), self._priority.get(name, 1), name))]


def merged(by_owner: Mapping[str, Variables], owners: Iterable[str]) -> Variables:
    """Returns the variables of these groups or hosts. Later ones override earlier ones."""
    return {name: value for owner in owners for name, value in by_owner.get(owner, {}).items()}
