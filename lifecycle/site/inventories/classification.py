"""Decides which hosts are nodes, switches or neither. What a source states beats a guess, and each guess is noted."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from lifecycle.site.inventories.device_words import (
    DeviceType,
    is_switch_port,
    platform_in,
    type_of_group,
    type_of_name,
    type_of_role,
    type_of_system,
)
from lifecycle.site.inventories.found import Found, Host, Variables
from lifecycle.site.inventories.statuses import inactive_by_groups
from lifecycle.site.inventories.variables import Precedence, is_plain_words, label_of

ROLE_VARIABLES = ("role", "type", "device_role", "device_roles", "device_type", "node_type", "host_type")
SYSTEM_VARIABLES = ("os", "platform", "platforms", "os_type", "os_family", "ansible_os_family", "network_os")
_DESCRIPTIONS = {"node": "a server", "leaf": "a leaf", "spine": "a spine", "switch": "a switch", "other": "no server"}


class _Hint(NamedTuple):
    type: DeviceType
    origin: str


def texts_in(variables: Variables, names: Iterable[str]) -> list[str]:
    """The values of those variables that are a few plain words, and so can be shown in a note."""
    values = (variables[name] for name in names if name in variables)
    texts = (each for value in values for each in (value if isinstance(value, list) else [value]))
    return list(filter(is_plain_words, map(label_of, texts)))


def classify(found: Found, nodes: Collection[str] = ()) -> None:
    """Sets `role`, `platform` and `why_other` of each host. The user says that `nodes` are nodes."""
    classifier = _Classifier(found)
    for host in found.hosts.values():
        if host.name in nodes:
            host.why_other = None
            if why := classifier.why_inactive(host):
                found.note(f"is a node as you asked, though {why}", host.name)
        else:
            classifier.decide(host)


class _Classifier:
    def __init__(self, found: Found) -> None:
        self._found, self._precedence = found, Precedence(found.children, {})
        self._ports: dict[str, list[str]] = {}
        for device, port in (end for cable in found.cables for end in cable):
            self._ports.setdefault(device, []).append(port)

    def why_inactive(self, host: Host) -> str | None:
        return host.why_inactive or inactive_by_groups(self._precedence.of(host.groups))

    def decide(self, host: Host) -> None:
        roles = {type_of_role(each): each for each in reversed(host.roles)}
        systems = {type_of_system(each): each for each in reversed(host.systems)}
        host.platform = next(filter(platform_in, host.systems), None) or next(iter(host.systems), None)
        if why := self.why_inactive(host) or _excluded(host, roles, systems):
            host.why_other = why
        elif tier := roles.keys() & {"leaf", "spine"}:
            host.role = tier.pop()
        elif "switch" in roles or "switch" in systems:
            self._guess_tier(host, f"it runs {host.platform}" if host.platform else "it is a network device")
        elif host.why_other or "node" in roles:
            return
        elif "node" in systems:
            self._note_doubt(host, f"its system {systems['node']}", [] if roles else self._hints(host))
            self._note_unknown_words(host, [*host.roles, *host.free_words])
        elif roles or systems:
            what = f"role {roles[None]}" if roles else f"platform {systems[None]}"
            host.why_other = f"its {what} is not known to be a server's"
        else:
            self._guess(host)

    def _hints(self, host: Host) -> list[_Hint]:
        """The weightiest first: a group like `windows`, its own groups, those above them, its name, its ports."""
        above = [group for group in reversed(self._precedence.of(host.groups)[1:]) if group not in host.groups]
        foreign = (group for group in (*host.groups, *above) if type_of_system(group) == "other")
        hints = [_Hint("other", f"its group {group}") for group in foreign]
        for groups in (host.groups, above):
            its = (_Hint(said, f"its group {group}") for group in groups if (said := type_of_group(group)))
            # A server is also put into groups for what it has or does, like `ipmi` or `firewall`.
            hints += sorted(its, key=lambda hint: hint.type != "node")
        if said := type_of_name(host.name):
            hints.append(_Hint(said, "its name"))
        if any(map(is_switch_port, self._ports.get(host.name, ()))):
            hints.append(_Hint("switch", "the name of a port"))
        return hints

    def _guess_tier(self, host: Host, what: str) -> None:
        hints = [each for each in self._hints(host) if each.type in ("leaf", "spine")]
        if len({each.type for each in hints}) == 1:
            host.role = hints[-1].type
            self._found.note(f"taken for a {host.role}, which is a guess from {hints[-1].origin}", host.name)
        else:
            host.why_other = f"{what}, and nothing says whether it is a leaf or a spine"

    def _guess(self, host: Host) -> None:
        hints = self._hints(host)
        if not hints or hints[0].type == "node":
            origin = hints[0].origin if hints else ""
            if self._note_doubt(host, origin, hints) or self._note_unknown_words(host, host.free_words):
                return
            if host.is_only_cabled:
                why = f"from {origin}" if origin else "as nothing says what it is"
                self._found.note(f"taken for a node, which is a guess {why}", host.name)
            elif not origin.startswith("its group"):
                self._found.note("taken for a node, which is a guess, as no role or system is stated", host.name)
        elif hints[0].type in ("leaf", "spine") and host.name in self._ports:
            self._guess_tier(host, "it seems to be a switch")
        else:
            host.why_other = f"{hints[0].origin} suggests that it is {_DESCRIPTIONS[hints[0].type]}, which is a guess"

    def _note_unknown_words(self, host: Host, words: list[str]) -> bool:
        """Says so if a node is described by a word that is not known here, and returns whether it is."""
        if words:
            why = f"{words[0]} is not known to mean a server"
            self._found.note(f"taken for a node, which is a guess, as {why}", host.name)
        return bool(words)

    def _note_doubt(self, host: Host, origin: str, hints: list[_Hint]) -> bool:
        """Says so if a hint speaks against a node, and returns whether one does."""
        if doubt := next((each for each in hints if each.type != "node"), None):
            against = f"{doubt.origin} suggests that it is {_DESCRIPTIONS[doubt.type]}"
            self._found.note(f"taken for a node by {origin}, though {against}", host.name)
        return bool(doubt)


def _excluded(host: Host, roles: dict[DeviceType | None, str], systems: dict[DeviceType | None, str]) -> str | None:
    """Why the source rules out both a node and a switch of the fabric, if it does."""
    if "other" in roles:
        return f"its role is {roles['other']}"
    if system := systems.get("other") or ("node" in roles and systems.get("switch")):
        return f"it runs {system}"
    if roles.keys() >= {"leaf", "spine"} or ("node" in roles and roles.keys() & {"leaf", "spine", "switch"}):
        return f"it is said to be both {' and '.join(sorted(text for said, text in roles.items() if said))}"
    return None
