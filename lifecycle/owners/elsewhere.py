"""Resources of a node that another host keeps, as the scheduler's controller keeps what it expects of the node."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lifecycle.sdk.document import Document, Observation, Snapshot, Work
from lifecycle.sdk.kind import DELEGATE_TO
from lifecycle.sdk.owner import Outcome, Outcomes


@dataclass(frozen=True)
class Split:
    own: Work
    """Every target's document, without what other hosts keep."""
    kept: Mapping[str, Mapping[str, Document]]
    """By host and target. The addresses differ from target to target."""

    @classmethod
    def of(cls, work: Work) -> "Split":
        own = dict(work)
        kept: dict[str, dict[str, Document]] = {}
        for target, document in work.items():
            if away := {address: each for address, each in document.items() if DELEGATE_TO in each.payload}:
                own[target] = {address: each for address, each in document.items() if address not in away}
                for address, resource in away.items():
                    kept.setdefault(resource.payload[DELEGATE_TO], {}).setdefault(target, {})[address] = resource
        return cls(own, kept)

    def for_hosts(self, without: Mapping[str, Outcome] | None = None) -> Work:
        """Leaves out the targets whose outcome is an error."""
        work: dict[str, Document] = {}
        for host, target, document in self._shares():
            if not (without and without.get(target, Outcome()).error):
                work.setdefault(host, {}).update(document)
        return work

    def observations(self, own: dict[str, Observation], hosts: Mapping[str, Observation]) -> dict[str, Observation]:
        for host, target, document in self._shares():
            for address in () if own[target].error else document:
                if address in hosts[host].state:
                    own[target].state[address] = hosts[host].state[address]
                else:
                    own[target].unreadable[address] = f"{host}: {hosts[host].error or hosts[host].unreadable[address]}"
        return own

    def snapshots(self, own: dict[str, Snapshot], hosts: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
        for host, target, document in self._shares():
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
        for host, target, document in self._shares():
            if (first := own.get(target, Outcome(changed_again=()))).error:
                continue
            second, names = hosts[host], {" ".join(address) for address in document}
            merged = Outcome((*first.changed, *sorted(names.intersection(second.changed))))
            if first.changed_again is not None and second.changed_again is not None:
                again = (*first.changed_again, *sorted(names.intersection(second.changed_again)))
                merged = replace(merged, changed_again=again)
            own[target] = replace(merged, error=second.error and f"{host}: {second.error}")
        return own

    def _shares(self) -> Iterator[tuple[str, str, Document]]:
        return ((host, *share) for host, shares in self.kept.items() for share in shares.items())
