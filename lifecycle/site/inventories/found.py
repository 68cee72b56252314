"""The hosts, groups and cables of another tool's inventory, in a form that is the same for all tools."""

from dataclasses import dataclass, field
from typing import Any

Variables = dict[str, Any]
Cable = tuple[tuple[str, str], tuple[str, str]]
"""The device and the port at each end."""


@dataclass
class Host:
    """A device as the source describes it."""

    name: str
    address: str | None = None
    groups: list[str] = field(default_factory=list)
    rack: str | None = None
    login: dict[str, Any] = field(default_factory=dict)
    """It has the same keys as `ssh` in site.yaml."""
    has_password: bool = False
    roles: list[str] = field(default_factory=list)
    """Its roles, as the sources spell them."""
    systems: list[str] = field(default_factory=list)
    """Its operating systems or platforms, as the sources spell them."""
    unknown_words: list[str] = field(default_factory=list)
    """Unknown roles and systems from free-form variables. They do not rule out a server."""
    why_inactive: str | None = None
    is_only_cabled: bool = False
    """Whether it appears only in a list of cables."""
    role: str | None = None
    """`spine` or `leaf`, once it is classified."""
    platform: str | None = None
    why_other: str | None = None
    """Why it belongs under `others`. It is ignored for a switch."""
    bmc: dict[str, str] = field(default_factory=dict)
    """`url` and, if known, `user` and either a reference in `password` or the password itself in `literal`."""


@dataclass
class FoundInventory:
    """Everything that was read from one or more inventories."""

    hosts: dict[str, Host] = field(default_factory=dict)
    children: dict[str, list[str]] = field(default_factory=dict)
    group_vars: dict[str, Variables] = field(default_factory=dict)
    host_vars: dict[str, Variables] = field(default_factory=dict)
    encrypted: dict[str, bytes] = field(default_factory=dict)
    """Files of variables under Ansible Vault, by paths like group_vars/all/vault.yml."""
    cables: list[Cable] = field(default_factory=list)
    cabled_roles: dict[str, list[str]] = field(default_factory=dict)
    """The roles that a list of cables gives its devices."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """What was guessed, changed or left out, with the names that each note applies to."""

    def note(self, text: str, *names: str) -> None:
        """Tells the user about a guess or a loss that affects `names`."""
        self.notes.setdefault(text, []).extend(names)
