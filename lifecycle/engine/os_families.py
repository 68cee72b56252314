"""Finds each node's OS family, for `os:` selectors: from site.yaml, from the node, or from the state."""

from collections.abc import Collection
from functools import cached_property

from lifecycle.access.connections import Connections
from lifecycle.access.programs import Program
from lifecycle.compile.site import CompiledSite, os_selectors
from lifecycle.engine.state import SiteState
from lifecycle.errors import TargetError
from lifecycle.node.distribution import read_family
from lifecycle.sdk.document import Desired, Document
from lifecycle.site.selectors import OS_FAMILIES

_TOPIC = "os family"


class OsFamilies:
    """The nodes' OS families, and the desired documents that depend on them."""

    def __init__(self, compiled: CompiledSite, connections: Connections, state: SiteState) -> None:
        self._compiled, self._site, self._connections, self._state = compiled, compiled.site, connections, state
        self.uncertain_matches: dict[str, str] = {}
        """Nodes that `--limit` may or may not match, and why. No stage may touch them."""

    def of(self, node: str) -> str | None:
        """Returns the node's family, if it is stated or has been read before."""
        return self._site.nodes[node].os or self._remembered.get(node)

    def needed_by(self, stage: str) -> set[str]:
        """Returns the nodes whose documents in this stage depend on their family."""
        return self._needed.get(stage, set())

    @cached_property
    def desired(self) -> Desired:
        """Each target's documents, for the family that it is known to have. This connects to nothing."""
        desired = dict(self._compiled.by_family[self._site.assumed_os])
        for stage, nodes in self._needed.items():
            desired[stage] = desired[stage] | {node: self._document(stage, node) for node in sorted(nodes)}
        return desired

    def settle(self, stage: str, targets: Collection[str], *, is_repair: bool) -> dict[str, str]:
        """Reads the targets' families and updates their documents. Returns the targets for which that failed, and why.

        It is called before every scan of a node, since a new image can change its family at any time.
        """
        errors = {target: self.uncertain_matches[target] for target in targets if target in self.uncertain_matches}
        if is_repair or not (nodes := self.needed_by(stage).intersection(targets) - set(errors)):
            return errors
        unreachable, wrong = self._read(nodes)
        self.desired[stage].update({node: self._document(stage, node) for node in nodes})
        return errors | unreachable | wrong

    def look_up(self, nodes: Collection[str]) -> dict[str, str]:
        """Reads the nodes' families, and returns why `of` cannot be trusted for some.

        A node that does not answer keeps the family that it is known to have.
        """
        unreachable, wrong = self._read(nodes)
        return wrong | {node: why for node, why in unreachable.items() if not self.of(node)}

    def for_all_families(self, desired: Desired, *, is_repair: bool) -> Desired:
        """Returns the documents for all families together, so that they do not change when a node's is learned."""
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
        return {
            stage: set().union(*map(site.depending_on_os, selectors)) for stage, selectors in os_selectors(site).items()
        }

    @cached_property
    def _remembered(self) -> dict[str, str]:
        return self._state.store.notes(_TOPIC)

    def _document(self, stage: str, node: str) -> Document:
        """Returns the node's document. For an unknown family it has what all share, which is only shown."""
        documents = {family: compiled[stage].get(node, {}) for family, compiled in self._compiled.by_family.items()}
        if (family := self.of(node)) in documents:
            return documents[family]
        first, *others = documents.values()
        return {
            address: resource
            for address, resource in first.items()
            if all(other.get(address) == resource for other in others)
        }

    def _read(self, nodes: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Asks the nodes. Returns why some did not answer, and why the answers of some others are unusable."""
        program = Program.of(read_family, effect="reads")
        unreachable, wrong, changed = {}, {}, {}
        for node, answer in self._connections.ssh.ask_each(program, dict.fromkeys(nodes)).items():
            if isinstance(answer, TargetError):
                unreachable[node] = str(answer) if self.of(node) else f"its OS family is not known: {answer}"
                continue
            found = answer.get("family")
            if problem := _problem(self._site.nodes[node].os, found, answer.get("unreadable")):
                wrong[node] = problem
            if (family := found if found in OS_FAMILIES else None) != self._remembered.get(node):
                changed[node] = family
        self._state.store.set_notes(_TOPIC, changed)
        for node, family in changed.items():
            if family:
                self._remembered[node] = family
            else:
                del self._remembered[node]
        return unreachable, wrong


def _problem(stated: str | None, found: str | None, why_unread: str | None) -> str | None:
    """Returns why the family that was read cannot be used, if so."""
    if stated:
        is_wrong = found and stated != (found if found in OS_FAMILIES else "other")
        return f"site.yaml says `os: {stated}`, but the node runs {found}" if is_wrong else None
    if found is None:
        return f"its OS family is not known: {why_unread}; state `os` for it in site.yaml"
    if found not in OS_FAMILIES:
        return f"its system, {found}, is of no known family; state `os: other` for it in site.yaml"
    return None
