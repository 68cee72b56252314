"""Decides which hosts are nodes, switches or neither. A stated role overrides a guess, and each guess is noted."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from lifecycle.site.inventories.device_types import (
    DeviceType,
    is_switch_port,
    platform_in,
    type_of_group,
    type_of_name,
    type_of_role,
    type_of_system,
)
from lifecycle.site.inventories.found import FoundInventory, Host, Variables
from lifecycle.site.inventories.statuses import inactive_by_groups
from lifecycle.site.inventories.variables import Precedence, is_plain_words, label_of

ROLE_VARIABLES = ("role", "type", "device_role", "device_roles", "device_type", "node_type", "host_type")
SYSTEM_VARIABLES = ("os", "platform", "platforms", "os_type", "os_family", "ansible_os_family", "network_os")
_DESCRIPTIONS = {"node": "a server", "leaf": "a leaf", "spine": "a spine", "switch": "a switch", "other": "no server"}


class _Hint(NamedTuple):
    type: DeviceType
    origin: str
    """Where the hint comes from, as a note says it."""
    is_from_group: bool = False


def texts_in(variables: Variables, names: Iterable[str]) -> list[str]:
    """Returns those values of the variables that are a few plain words, and so are safe to show in a note."""
    values = (variables[name] for name in names if name in variables)
    texts = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return list(filter(is_plain_words, map(label_of, texts)))


def classify(found: FoundInventory, nodes: Collection[str] = ()) -> None:
    """Sets `role`, `platform` and `why_other` of each host. The hosts in `nodes` are nodes in any case."""
    classifier = _Classifier(found)
    for host in found.hosts.values():
        if host.name in nodes:
            host.why_other = None
            if why := classifier.why_inactive(host):
                found.note(f"is a node as you asked, though {why}", host.name)
        else:
            classifier.decide(host)


class _Classifier:
    def __init__(self, found: FoundInventory) -> None:
        self._found, self._precedence = found, Precedence(found.children, {})
        self._ports: dict[str, list[str]] = {}
        for device, port in (end for cable in found.cables for end in cable):
            self._ports.setdefault(device, []).append(port)

    def why_inactive(self, host: Host) -> str | None:
        return host.why_inactive or inactive_by_groups(self._precedence.of(host.groups))

    def decide(self, host: Host) -> None:
        roles = {type_of_role(role): role for role in reversed(host.roles)}
        systems = {type_of_system(system): system for system in reversed(host.systems)}
        host.platform = next(filter(platform_in, host.systems), None) or next(iter(host.systems), None)
        if why := self.why_inactive(host) or _why_excluded(host, roles, systems):
            host.why_other = why
        elif tier := roles.keys() & {"leaf", "spine"}:
            host.role = tier.pop()
        elif "switch" in roles or "switch" in systems:
            self._guess_tier(host, f"it runs {host.platform}" if host.platform else "it is a network device")
        elif host.why_other or "node" in roles:
            return
        elif "node" in systems:
            self._note_contradiction(host, f"its system {systems['node']}", [] if roles else self._hints(host))
            self._note_unknown_words(host, [*host.roles, *host.unknown_words])
        elif roles or systems:
            what = f"role {roles[None]}" if roles else f"platform {systems[None]}"
            host.why_other = f"its {what} is not known to be a server's"
        else:
            self._guess(host)

    def _hints(self, host: Host) -> list[_Hint]:
        """Returns the hints, strongest first: a group like `windows`, its groups, their parents, name and ports."""
        ancestors = [group for group in reversed(self._precedence.of(host.groups)[1:]) if group not in host.groups]
        non_linux = (group for group in (*host.groups, *ancestors) if type_of_system(group) == "other")
        hints = [_Hint("other", f"its group {group}", is_from_group=True) for group in non_linux]
        for groups in (host.groups, ancestors):
            from_groups = (
                _Hint(device_type, f"its group {group}", is_from_group=True)
                for group in groups
                if (device_type := type_of_group(group))
            )
            # A server is also put into groups for what it has or does, like `ipmi` or `firewall`.
            hints += sorted(from_groups, key=lambda hint: hint.type != "node")
        if device_type := type_of_name(host.name):
            hints.append(_Hint(device_type, "its name"))
        if any(map(is_switch_port, self._ports.get(host.name, ()))):
            hints.append(_Hint("switch", "the name of a port"))
        return hints

    def _guess_tier(self, host: Host, what: str) -> None:
        """Makes a switch a leaf or a spine if all hints agree on one."""
        hints = [hint for hint in self._hints(host) if hint.type in ("leaf", "spine")]
        if len({hint.type for hint in hints}) == 1:
            host.role = hints[-1].type
            self._found.note(f"taken for a {host.role}, which is a guess from {hints[-1].origin}", host.name)
        else:
            host.why_other = f"{what}, and nothing says whether it is a leaf or a spine"

    def _guess(self, host: Host) -> None:
        """Classifies a host that has no stated role or system."""
        hints = self._hints(host)
        if not hints or hints[0].type == "node":
            origin = hints[0].origin if hints else ""
            if self._note_contradiction(host, origin, hints) or self._note_unknown_words(host, host.unknown_words):
                return
            if host.is_only_cabled:
                why = f"from {origin}" if origin else "as nothing says what it is"
                self._found.note(f"taken for a node, which is a guess {why}", host.name)
            elif not (hints and hints[0].is_from_group):
                self._found.note("taken for a node, which is a guess, as no role or system is stated", host.name)
        elif hints[0].type in ("leaf", "spine") and host.name in self._ports:
            self._guess_tier(host, "it seems to be a switch")
        else:
            host.why_other = f"{hints[0].origin} suggests that it is {_DESCRIPTIONS[hints[0].type]}, which is a guess"

    def _note_unknown_words(self, host: Host, words: list[str]) -> bool:
        """Adds a note if a node is described by an unknown word, and returns whether it did."""
        if words:
            why = f"{words[0]} is not known to mean a server"
            self._found.note(f"taken for a node, which is a guess, as {why}", host.name)
        return bool(words)

    def _note_contradiction(self, host: Host, origin: str, hints: list[_Hint]) -> bool:
        """Adds a note if a hint suggests that the host is not a node, and returns whether it did."""
        if contrary := next((hint for hint in hints if hint.type != "node"), None):
            against = f"{contrary.origin} suggests that it is {_DESCRIPTIONS[contrary.type]}"
            self._found.note(f"taken for a node by {origin}, though {against}", host.name)
        return bool(contrary)


def _why_excluded(host: Host, roles: dict[DeviceType | None, str], systems: dict[DeviceType | None, str]) -> str | None:
    """Returns why the source rules out both a node and a fabric switch, or None if it does not."""
    if "other" in roles:
        return f"its role is {roles['other']}"
    if system := systems.get("other") or ("node" in roles and systems.get("switch")):
        return f"it runs {system}"
    if roles.keys() >= {"leaf", "spine"} or ("node" in roles and roles.keys() & {"leaf", "spine", "switch"}):
        return (
            f"it is said to be both {' and '.join(sorted(text for device_type, text in roles.items() if device_type))}"
        )
    return None
