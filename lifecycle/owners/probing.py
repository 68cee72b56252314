"""Reads node resources with the probe, in one round trip, and turns its answers into observations and snapshots."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lifecycle.access.caller import Caller
from lifecycle.access.errors import ProcessTimeoutError
from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.kinds.probe import probe_program, probe_request, survey_program
from lifecycle.kinds.registry import KINDS, task_files_of
from lifecycle.owners.file_contents import FileContents
from lifecycle.owners.listings import NodeListings
from lifecycle.owners.managed import with_managed
from lifecycle.owners.next_kernel import would_lose_gpu_driver
from lifecycle.owners.tasks import PYTHON_FOR_MODULES
from lifecycle.sdk.document import REBOOTS, Address, Document, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.kind import Reading, ResourceSnapshot
from lifecycle.sdk.machines import identified, identify
from lifecycle.sdk.observation import Listing, Observation, Survey
from lifecycle.sdk.snapshot import MissingPrerequisite, Snapshot

_PROBE_TIMEOUT = 120
_SNAPSHOT_TIMEOUT = 300
"""Long enough to refresh package lists."""


def read_nodes(
    env: Environment, nodes: Collection[str], addresses: Collection[Address], *, with_content: bool
) -> dict[str, tuple[str | None, dict[Address, Reading]] | TargetError]:
    """Returns each node's incarnation, and the probe's raw readings of these resources."""
    asked = {address: Resource(None) for address in addresses}
    files = {address: resource for address, resource in asked.items() if address[0] == "files" and with_content}
    requests = [_request(asked, snapshot=False), *([_request(files, snapshot=True)] if files else [])]
    program, transport = _program_for({"": asked}), env.connections.ssh
    machines, contents, files_found = {}, FileContents(), {}

    async def read(node: str) -> dict[Address, Reading]:
        replies = [await transport.answer_of(node, program, request, _PROBE_TIMEOUT) for request in requests]
        readings = {address: reading for reply in replies for address, reading in _readings(reply).items()}
        for address, reading in readings.items():
            if "unreadable" in reading:
                raise TargetError(f"{' '.join(address)}: {reading['unreadable']}")
        machines[node] = replies[0]["machine"]
        if files:
            files_found[node] = contents.take(replies[-1])
        return readings

    found, incarnations = transport.each(nodes, read), identify(env, machines)
    found |= contents.fill(transport, dict.fromkeys(files_found, files), files_found)

    def with_incarnation(node: str) -> tuple[str | None, dict[Address, Reading]] | TargetError:
        if isinstance(readings := found[node], TargetError):
            return readings
        incarnation = incarnations[node]
        return incarnation if isinstance(incarnation, TargetError) else (incarnation, readings)

    return {node: with_incarnation(node) for node in found}


def read_observation(caller: Caller, node: str, wanted: Document) -> Observation:
    """Returns what a node has of these resources. Without a site, it has no incarnation."""
    requests = {node: _request(wanted, snapshot=False)}
    answer = caller.ask_each(_program_for({node: wanted}), requests, _PROBE_TIMEOUT)[node]
    return Observation(error=str(answer)) if isinstance(answer, TargetError) else _observation(wanted, answer)


def read_snapshots(caller: Caller, work: Work, contents: FileContents) -> dict[str, Snapshot]:
    """Returns each node's resources as they are now, with what the kinds say about changing them."""
    also_disturbs = {target: _also_disturbed(document) for target, document in work.items()}
    asked = {
        target: {address: Resource(None) for disturbed in also_disturbs[target].values() for address in disturbed}
        | document
        for target, document in work.items()
    }
    program, files = _program_for(asked, snapshot=True), {}

    async def read(target: str) -> Any:
        answer = await caller.answer_of(target, program, _request(asked[target], snapshot=True), _SNAPSHOT_TIMEOUT)
        files[target] = contents.take(answer)
        return answer

    found = caller.each(asked, read)
    found |= contents.fill(caller, asked, files)
    return {
        target: Snapshot(error=str(answer))
        if isinstance(answer, TargetError)
        else replace(_snapshot(asked[target], answer), also_disturbs=also_disturbs[target])
        for target, answer in found.items()
    }


class NodeProbe:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._contents = FileContents()
        self._listings = NodeListings(env, _PROBE_TIMEOUT)

    def observe(self, work: Work) -> dict[str, Observation]:
        return self.survey([work], ()).observations[0]

    def list_all(self, nodes: Collection[str]) -> dict[str, Listing]:
        """Lists everything of the kinds that can be listed."""
        return self.survey([], nodes).listings

    def survey(self, works: Sequence[Work], to_list: Collection[str]) -> Survey:
        """Observes each work and lists the nodes, in one round trip. A list is sent again only if it has changed."""
        kinds = {kind for work in works for document in work.values() for kind, _ in document}
        transport, program = self._env.connections.ssh, survey_program(kinds, with_listing=bool(to_list))
        found, machines = Survey([{} for _ in works], {}), {}
        asked = [(work, seen) for work, seen in zip(works, found.observations, strict=True) if work]

        async def read(node: str) -> None:
            parts = [(work[node], seen) for work, seen in asked if node in work]
            request = {
                "read": [_request(document, snapshot=False) for document, _ in parts],
                "list": self._listings.request_for(node) if node in to_list else {},
            }
            answer = await transport.answer_of(node, program, request, _PROBE_TIMEOUT)
            # Each answer is converted as it comes in, since those of thousands of nodes would not fit in memory.
            for (document, seen), readings in zip(parts, answer["readings"], strict=True):
                seen[node], machines[node] = _observation(document, readings), answer["machine"]
            if node in to_list:
                found.listings[node] = await self._listings.listing_in(answer["listing"], node)

        nodes = dict.fromkeys(node for of_call in (*works, to_list) for node in of_call)
        errors = {node: error for node, error in transport.each(nodes, read).items() if error}
        incarnations = identify(self._env, machines)
        observations = [
            identified({node: errors.get(node) or seen[node] for node in work}, incarnations)
            for work, seen in zip(works, found.observations, strict=True)
        ]
        unlisted = {node: Listing(error=str(error)) for node, error in errors.items() if node in to_list}
        # A resource that hangs, such as a file on a dead mount, must not cost the listing.
        hung = {node for node in unlisted if asked and isinstance(errors[node], ProcessTimeoutError)}
        return Survey(observations, found.listings | unlisted | (self.list_all(hung) if hung else {}))

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        work = with_managed(self._env, work)
        snapshots = read_snapshots(self._env.connections.ssh, work, self._contents)
        # A change of packages may bring the module, and is checked just before its reboot.
        rebooting = {
            target: addresses
            for target, document in work.items()
            if not snapshots[target].error and not KINDS["packages"].resources_in(document)
            if (addresses := [address for address, resource in document.items() if REBOOTS in resource.triggers])
        }
        for target, why in would_lose_gpu_driver(self._env, rebooting).items():
            snapshots[target].refused.update(dict.fromkeys(rebooting[target], MissingPrerequisite(why)))
        return snapshots


def _program_for(work: Work, *, snapshot: bool = False) -> Program:
    return probe_program({kind for document in work.values() for kind, _ in document}, snapshot=snapshot)


def _request(document: Document, *, snapshot: bool) -> dict[str, Any]:
    if snapshot:
        names = dict.fromkeys(kind for kind, _ in document)
        return probe_request({name: KINDS[name].snapshot_requests(document) for name in names}, snapshot=True)
    kinds: dict[str, dict[str, Any]] = {}
    for (kind, key), resource in document.items():
        kinds.setdefault(kind, {})[key] = KINDS[kind].scan_request(resource)
    return probe_request(kinds)


def _also_disturbed(document: Document) -> dict[Address, list[Address]]:
    return {
        address: [other for kind in KINDS.values() for other in kind.also_disturbs(resource)]
        for address, resource in document.items()
    }


def _readings(answer: Mapping[str, Any]) -> dict[Address, Reading]:
    return {(kind, key): reading for kind, keys in answer["kinds"].items() for key, reading in keys.items()}


def _observation(wanted: Document, answer: Mapping[str, Any]) -> Observation:
    observation = Observation()
    readings, damaged = _readings(answer), set()
    for address, resource in wanted.items():
        if (reading := readings.get(address)) is None:
            continue
        if "unreadable" in reading:
            observation.unreadable[address] = reading["unreadable"]
        else:
            kind = KINDS[address[0]]
            observed = kind.observed(resource, reading)
            observation.state[address] = resource.fields if observed == resource.fields else observed
            observation.hidden[address] = kind.hidden_fields(reading)
            if kind.is_damaged(reading):
                damaged.add(address)
            if kept := kind.data_left(resource, reading):
                observation.kept[address] = kept
    return replace(observation, damaged=frozenset(damaged)) if damaged else observation


def _snapshot(wanted: Document, answer: Mapping[str, Any]) -> Snapshot:
    snapshot, readings = Snapshot(), _readings(answer)
    for address, reading in readings.items():
        if "unreadable" in reading:
            return Snapshot(error=f"{' '.join(address)}: {reading['unreadable']}")
        _add(snapshot, address, KINDS[address[0]].snapshot(wanted[address], reading))
    for kind in KINDS.values():
        snapshot.refused.update(kind.refusals(wanted, readings) | snapshot.refused)
        for address, notes in kind.notes(wanted, readings).items():
            snapshot.notes[address] = (*snapshot.notes.get(address, ()), *notes)
    if not answer["systemd"]:
        rebooting = (address for address, resource in wanted.items() if REBOOTS in resource.triggers)
        snapshot.refused.update(dict.fromkeys(rebooting, "a reboot needs systemd on the node"))
    if answer["python"] < PYTHON_FOR_MODULES:
        needed = "Python {}.{} or later".format(*PYTHON_FOR_MODULES)
        too_old = f"Ansible's modules need {needed} on the node; install one, and set `python` under `ssh`"
        snapshot.refused.update({address: too_old for address in wanted if task_files_of(KINDS[address[0]])})
    return snapshot


def _add(snapshot: Snapshot, address: Address, taken: ResourceSnapshot) -> None:
    if taken.refused:
        snapshot.refused[address] = taken.refused
        return
    snapshot.resources[address] = taken.resource
    for other, effect in taken.side_effects.items():
        snapshot.resources.setdefault(other, effect.before)
        snapshot.side_effects.setdefault(address, {})[other] = effect.after
    if taken.irreversible:
        snapshot.irreversible[address] = taken.irreversible
    if taken.disruption:
        snapshot.disruptions[address] = taken.disruption
    if taken.notes:
        snapshot.notes[address] = taken.notes
    if taken.expected:
        snapshot.expected[address] = taken.expected
    if taken.instructions:
        snapshot.instructions[address] = taken.instructions
