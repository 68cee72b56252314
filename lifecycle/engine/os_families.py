"""Each node's OS family, for selectors: as stated, as read from the node, or as remembered."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from lifecycle.access.connections import Connections
from lifecycle.compile.site import CompiledSite, os_selectors
from lifecycle.engine.state import SiteState
from lifecycle.errors import TargetError
from lifecycle.sdk.document import Desired, Document
from lifecycle.site.selectors import OS_FAMILIES

_TOPIC = "os family"


class Families:
    def __init__(self, compiled: CompiledSite, connections: Connections, state: SiteState) -> None:
        self._compiled, self._site, self._connections, self._state = compiled, compiled.site, connections, state
        self.maybe_not_meant: dict[str, str] = {}
        """Nodes that `--limit` may or may not match, and why. No stage may touch them."""

    def of(self, node: str) -> str | None:
        return self._site.nodes[node].os or self._remembered.get(node)

    def needed_by(self, stage: str) -> set[str]:
        return self._needed.get(stage, set())

    @cached_property
    def desired(self) -> Desired:
        """Each target's documents, by what is known of its family. Connects to nothing."""
        desired = dict(self._compiled.by_family[self._site.assumed_os])
        for stage, nodes in self._needed.items():
            desired[stage] = desired[stage] | {node: self._document(stage, node) for node in sorted(nodes)}
        return desired

    def settle(self, stage: str, targets: Collection[str], *, is_repair: bool) -> dict[str, str]:
        """Brings the targets' desired documents up to date, and says why some cannot be trusted.

        Before every look at a node, since a new image or a reinstallation can change its family at any time.
        """
        unsure = {target: self.maybe_not_meant[target] for target in targets if target in self.maybe_not_meant}
        if is_repair or not (nodes := self.needed_by(stage).intersection(targets) - set(unsure)):
            return unsure
        unreachable, wrong = self._read(nodes)
        self.desired[stage].update({node: self._document(stage, node) for node in nodes})
        return unsure | unreachable | wrong

    def look_up(self, nodes: Collection[str]) -> dict[str, str]:
        """Says why `of` cannot be trusted for some. For a node that is silent, what is known of it will do."""
        unreachable, wrong = self._read(nodes)
        return wrong | {node: why for node, why in unreachable.items() if not self.of(node)}

    def in_any_case(self, desired: Desired, *, is_repair: bool) -> Desired:
        """What the files ask for, in a form that does not change when a node's family is learned."""
        if is_repair:
            return desired
        return desired | {
            stage: desired[stage]
            | {
                node: {
                    (kind, f"{key} (os:{family})"): resource
                    for family, compiled in self._compiled.by_family.items()
                    for (kind, key), resource in compiled[stage].get(node, {}).items()
                }
                for node in nodes
            }
            for stage, nodes in self._needed.items()
        }

    @cached_property
    def _needed(self) -> dict[str, set[str]]:
        site = self._site
        return {stage: set().union(*map(site.depending_on_os, each)) for stage, each in os_selectors(site).items()}

    @cached_property
    def _remembered(self) -> dict[str, str]:
        return self._state.store.notes(_TOPIC)

    def _document(self, stage: str, node: str) -> Document:
        """While the family is not known, what holds for every family. That is shown, and never applied."""
        documents = {family: compiled[stage].get(node, {}) for family, compiled in self._compiled.by_family.items()}
        if (family := self.of(node)) in documents:
            return documents[family]
        first, *others = documents.values()
        return {address: each for address, each in first.items() if all(it.get(address) == each for it in others)}

    def _read(self, nodes: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Why nodes gave no answer, and why the answers of others will not do."""
        from lifecycle.access.programs import lean_program
        from lifecycle.sdk import probe

        program = lean_program((Path(probe.__file__),), ("answer_family",)) + "\nanswer = answer_family"
        unreachable, wrong, news = {}, {}, {}
        for node, answer in self._connections.ssh.ask_each(program, dict.fromkeys(nodes)).items():
            if isinstance(answer, TargetError):
                unreachable[node] = str(answer) if self.of(node) else f"its OS family is not known: {answer}"
                continue
            found = answer.get("family")
            if problem := _problem(self._site.nodes[node].os, found, answer.get("unreadable")):
                wrong[node] = problem
            if (family := found if found in OS_FAMILIES else None) != self._remembered.get(node):
                news[node] = family
        self._state.store.set_notes(_TOPIC, news)
        for node, family in news.items():
            if family:
                self._remembered[node] = family
            else:
                del self._remembered[node]
        return unreachable, wrong


def _problem(stated: str | None, found: str | None, why_unread: str | None) -> str | None:
    if stated:
        is_wrong = found and stated != (found if found in OS_FAMILIES else "other")
        return f"site.yaml says `os: {stated}`, but the node runs {found}" if is_wrong else None
    if found is None:
        return f"its OS family is not known: {why_unread}; state `os` for it in site.yaml"
    if found not in OS_FAMILIES:
        return f"its system, {found}, is of no known family; state `os: other` for it in site.yaml"
    return None
