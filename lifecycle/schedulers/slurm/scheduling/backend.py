"""Reads and changes Slurm through a program on its controller."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.names import brief, count_of
from lifecycle.node.slurm.scheduling.accounting import GPUS, NONE_OF, ONLY_FOR
from lifecycle.node.slurm.scheduling.jobs import jobs_of
from lifecycle.node.slurm.scheduling.reservations import is_over
from lifecycle.schedulers.slurm.bootstrap.files import PARTITIONS_FILE
from lifecycle.schedulers.slurm.scheduling import reservations
from lifecycle.schedulers.slurm.scheduling.controller import ask, tell
from lifecycle.schedulers.slurm.scheduling.partition_backend import Partitions
from lifecycle.schedulers.slurm.scheduling.partitions import BY_HAND, DECLARED
from lifecycle.schedulers.slurm.scheduling.tenants import OF_A_TENANT
from lifecycle.sdk.backend import Backend
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.machines import identify
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.snapshot import Snapshot

Reading = dict[str, Any]
_IN_THE_DATABASE = ("qos", "accounts", "members")


class SlurmBackend(Backend):
    """Manages partitions, reservations and the accounting database."""

    kinds = (*_IN_THE_DATABASE, "partitions", "reservations")
    exclusive_kinds = ("reservations",)
    writes_on_node = True
    _to_put: Partitions
    """As `compared` found them."""

    def observe(self, document: Document) -> Observation:
        is_earlier_state = bool(document) and not any(DECLARED in resource.payload for resource in document.values())
        deletes = any(kind in _IN_THE_DATABASE and not resource.fields for (kind, _), resource in document.items())
        reading = self._read(document, *(["further"] if deletes else []), may_be_down=is_earlier_state)
        incarnation = identify(self._env, {self._node: reading["machine"]})[self._node]
        if isinstance(incarnation, TargetError):
            raise incarnation
        # While slurmctld is down, the files are enough to restore partitions by.
        observation = Observation(incarnation=incarnation, unchecked=reading.get("no_answer"))
        for address, wanted in document.items():
            if address[0] != "partitions" and observation.unchecked:
                observation.unreadable[address] = observation.unchecked
            elif address[0] != "partitions":
                found = observation.state[address] = _observed(address, wanted, reading)
                if found and wanted.fields is None and (further := _further(address, reading)):
                    observation.state[address] = found | {BY_HAND: " ".join(map("=".join, further.items()))}
        changes = {("partitions", name): change for name, change in self._partitions(document, reading).changes.items()}
        observation.state.update((address, change.observed()) for address, change in changes.items())
        return replace(
            observation, damaged=frozenset(address for address, change in changes.items() if change.is_partly_applied)
        )

    def snapshot(self, document: Document) -> Snapshot:
        snapshot, reading = Snapshot(), self._read(document, "entities", "further")
        self._partitions(document, reading).add_to_snapshot(snapshot)
        for address in (address for address in document if address[0] != "partitions"):
            if refusal := _refusal(address, reading):
                snapshot.refused[address] = refusal
            else:
                present, further = _snapshot_of(address, document[address], reading), _further(address, reading)
                snapshot.instructions[address] = {"further": further} if further else {}
                snapshot.resources[address] = replace(present, payload=present.payload | snapshot.instructions[address])
        return snapshot

    def list_all(self, document: Document) -> Listing:
        reading = self._read(document, "further")
        listed = (
            self._partitions(document, reading).listing() if any(kind == "partitions" for kind, _ in document) else {}
        )
        for address, wanted in document.items():
            if address[0] != "partitions":
                stays = _stays(address, wanted, reading)
                further = _further(address, reading) if stays else wanted.payload.get("further", {})
                listed[f"settings of {address[0]}", address[1]] = further
        return Listing(listed)

    def before_restoring(self, snapshots: Document) -> None:
        partitions = {address: resource for address, resource in snapshots.items() if address[0] == "partitions"}
        reading = self._read(partitions, may_be_down=True)
        if cause := reading.get("no_answer"):
            restored = self._partitions(partitions, reading).restore_lines()
            done = f"restored {brief(restored)} in {_file(partitions)}, and " if restored else ""
            raise TargetError(f"{done}cannot go on until slurmctld answers; start it, and roll back again ({cause})")

    def removes_in_use(self, document: Document) -> dict[Address, str]:
        removed = [address for address, resource in document.items() if _ends_jobs(address, resource)]
        if not removed:
            return {}
        # The removal checks for jobs again, so slurmctld may be down now. Only here are an account's members checked.
        reading = self._read(document, "jobs", may_be_down=all(kind != "accounts" for kind, _ in removed))
        if "no_answer" in reading:
            return {}
        found, reported = {}, set[str]()
        # A tenant's jobs are reported once, with its account.
        for kind, key in sorted(removed, key=lambda address: address[0] != "accounts"):
            if not _exists((kind, key), document[kind, key], reading):
                continue
            jobs = {job["id"] for job in jobs_of(reading["jobs"], kind, key) if job["state"] != "COMPLETING"} - reported
            reported |= jobs
            what = []
            if jobs:
                what.append(f"{count_of(len(jobs), 'job')} running or pending ({brief(sorted(jobs, key=int))})")
            below = reading["below"].get(key, ()) if kind == "accounts" else ()
            if others := sorted({child for child in below if ("members", child) not in removed}):
                what.append(f"associations that the site does not declare ({brief(others)})")
            if what:
                found[kind, key] = " and ".join(what)
        return found

    def compared(self, document: Document) -> dict[Address, tuple[Any, Any]]:
        reading = self._read(document)
        self._to_put = self._partitions(document, reading)
        return {
            (kind, key): self._to_put.compared(key)
            if kind == "partitions"
            else (resource.fields, _observed((kind, key), resource, reading))
            for (kind, key), resource in document.items()
        }

    def put(self, address: Address, resource: Resource, consent: Consent) -> None:
        (kind, key), env = address, self._env
        may_cancel = consent.force_delete if _ends_jobs(address, resource) else None
        if kind == "partitions":
            self._to_put.put(key, resource, may_cancel)
        else:
            change = {"kind": kind, "key": key, "fields": resource.fields, "payload": resource.payload}
            tell(env.connections.ssh, self._node, "put", may_cancel=may_cancel, **change)

    def _partitions(self, document: Document, reading: Reading) -> Partitions:
        return Partitions(self._env, self._node, _file(document), document, reading)

    def _read(self, document: Document, *parts: str, may_be_down: bool = False) -> Reading:
        kinds = {kind for kind, _ in document}
        asked = [*parts, *kinds, *(["accounting"] if kinds.intersection(_IN_THE_DATABASE) else [])]
        reading: Reading = ask(self._env.connections.ssh, self._node, "read", file=_file(document), parts=asked)
        if "no_answer" in reading and may_be_down:
            return reading
        # Raising makes this stage wait for a bootstrap change in the same run, which may solve the problem.
        if problem := reading.get("no_answer") or next(_unmet_requirements(document, reading), None):
            raise TargetError(problem)
        return reading


def _file(document: Document) -> str:
    return str(
        next(
            (resource.payload["file"] for resource in document.values() if "file" in resource.payload), PARTITIONS_FILE
        )
    )


def _ends_jobs(address: Address, resource: Resource) -> bool:
    """Returns whether the change may have to cancel jobs. Of the partitions, only a tenant's is ever emptied."""
    return resource.fields is None and (address[0] != "partitions" or OF_A_TENANT in resource.payload)


def _unmet_requirements(document: Document, reading: Reading) -> Iterator[str]:
    """Yields why the running Slurm would not enforce the tenants' quotas and priorities."""
    if "qos" not in reading:
        if any(kind in _IN_THE_DATABASE and resource.fields for (kind, _), resource in document.items()):
            yield "tenants need accounting, and this Slurm runs without slurmdbd (AccountingStorageType)"
        return
    config = reading["config"]
    tracked = config["AccountingStorageTRES"].split(",")
    for (kind, name), resource in document.items():
        if kind != "qos" or DECLARED not in resource.payload or not (fields := resource.fields):
            continue
        if missing := _missing(("limits", "qos"), config["AccountingStorageEnforce"].split(",")):
            yield f"Slurm would not enforce a quota: AccountingStorageEnforce lacks {missing}"
        types = (f"{GPUS}:{gpu_type}" for field in (NONE_OF, ONLY_FOR) for gpu_type in fields.get(field, "").split())
        if missing := _missing([*(field for field in fields if field.startswith(GPUS)), *types], tracked):
            yield f"Slurm would not count the GPUs of {name}: AccountingStorageTRES lacks {missing}"
        if fields["priority"] and not int(config.get("PriorityWeightQOS", 0)):
            yield f"the priority of {name} needs PriorityType=priority/multifactor and a PriorityWeightQOS"


def _missing(needed: Collection[str], present: Collection[str]) -> str:
    return ",".join(name for name in needed if name not in present)


def _observed(address: Address, wanted: Resource, reading: Reading) -> Fields | None:
    kind, key = address
    if kind in _IN_THE_DATABASE:
        record: Fields | None = reading.get(kind, {}).get(key)
        return record
    return reservations.observed(key, wanted, reading)


def _further(address: Address, reading: Reading) -> dict[str, str]:
    """Returns the resource's settings that the site has no keys for."""
    kind, key = address
    return dict(reading.get("further", {}).get(kind, {}).get(key, {}))


def _exists(address: Address, wanted: Resource, reading: Reading) -> bool:
    kind, key = address
    return key in reading["running"] if kind == "partitions" else _observed(address, wanted, reading) is not None


def _stays(address: Address, wanted: Resource, reading: Reading) -> bool:
    """Returns whether the resource exists, and the change does not remove it."""
    if not wanted.fields or (address[0] == "reservations" and is_over(wanted.fields, reading["now"])):
        return False
    return _exists(address, wanted, reading)


def _refusal(address: Address, reading: Reading) -> str | None:
    kind, key = address
    if kind == "members" and (named := reading.get(kind, {}).get(key, {}).get("only_in")):
        return f"the user has associations of that account for single partitions ({named}); remove them with sacctmgr"
    return None


def _snapshot_of(address: Address, wanted: Resource, reading: Reading) -> Resource:
    kind, key = address
    if kind == "reservations":
        return Resource(reservations.present(key, reading))
    record = _observed(address, wanted, reading)
    if kind == "accounts":
        return Resource(record, {"was_known": key in reading.get("known_accounts", (key,))})
    if kind == "members":
        account, _, user = key.partition("/")
        return Resource(record, {"is_default": reading.get("default_accounts", {}).get(user) == account})
    return Resource(record and {field: value for field, value in record.items() if field != "in_slurmctld"})
