"""Handles a node's resources that live on another host, such as its entry on the scheduler's controller."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lifecycle.sdk.document import Document, Work
from lifecycle.sdk.kind import DELEGATE_TO
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Outcome, Outcomes
from lifecycle.sdk.snapshot import Snapshot


@dataclass(frozen=True)
class DelegatedWork:
    """Work that is split by the host on which each resource lives. Its methods merge the hosts' results."""

    own: Work
    """Each target's document, without the resources that live on other hosts."""
    delegated: Mapping[str, Mapping[str, Document]]
    """The other resources, by host and target. No two targets have the same address."""

    @classmethod
    def of(cls, work: Work) -> "DelegatedWork":
        own = dict(work)
        delegated: dict[str, dict[str, Document]] = {}
        for target, document in work.items():
            if elsewhere := {
                address: resource for address, resource in document.items() if DELEGATE_TO in resource.payload
            }:
                own[target] = {address: resource for address, resource in document.items() if address not in elsewhere}
                for address, resource in elsewhere.items():
                    delegated.setdefault(resource.payload[DELEGATE_TO], {}).setdefault(target, {})[address] = resource
        return cls(own, delegated)

    def for_hosts(self, without: Mapping[str, Outcome] | None = None) -> Work:
        """Returns the work for the other hosts, except that of the targets which have failed in `without`."""
        work: dict[str, Document] = {}
        for host, target, document in self._parts():
            if not (without and without.get(target, Outcome()).error):
                work.setdefault(host, {}).update(document)
        return work

    def observations(self, own: dict[str, Observation], hosts: Mapping[str, Observation]) -> dict[str, Observation]:
        for host, target, document in self._parts():
            for address in () if own[target].error else document:
                if address in hosts[host].state:
                    own[target].state[address] = hosts[host].state[address]
                else:
                    own[target].unreadable[address] = f"{host}: {hosts[host].error or hosts[host].unreadable[address]}"
        return own

    def snapshots(self, own: dict[str, Snapshot], hosts: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        for host, target, document in self._parts():
            if hosts[host].error:
                own[target] = Snapshot(error=own[target].error or f"{host}: {hosts[host].error}")
            for address in () if own[target].error else document:
                if address in hosts[host].resources:
                    own[target].resources[address] = hosts[host].resources[address]
                if address in hosts[host].notes:
                    own[target].notes[address] = hosts[host].notes[address]
                if address in hosts[host].refused:
                    own[target].refused[address] = f"{host}: {hosts[host].refused[address]}"
        return own

    def outcomes(self, own: Outcomes, hosts: Outcomes) -> Outcomes:
        for host, target, document in self._parts():
            if (first := own.get(target, Outcome())).error:
                continue
            second, names = hosts[host], {" ".join(address) for address in document}
            merged = Outcome((*first.changed, *sorted(names.intersection(second.changed))))
            own[target] = replace(merged, error=second.error and f"{host}: {second.error}")
        return own

    def _parts(self) -> Iterator[tuple[str, str, Document]]:
        return ((host, *part) for host, parts in self.delegated.items() for part in parts.items())
