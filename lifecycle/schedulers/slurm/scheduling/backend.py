"""Reads and changes Slurm through a program on its controller."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.names import brief, count_of
from lifecycle.schedulers.slurm.bootstrap.files import PARTITIONS_FILE
from lifecycle.schedulers.slurm.scheduling import reservations
from lifecycle.schedulers.slurm.scheduling.accounting_agent import GPUS, NONE_OF, ONLY_FOR
from lifecycle.schedulers.slurm.scheduling.controller import ask, tell
from lifecycle.schedulers.slurm.scheduling.jobs_agent import jobs_of
from lifecycle.schedulers.slurm.scheduling.partition_backend import Partitions
from lifecycle.schedulers.slurm.scheduling.partitions import BY_HAND, DECLARED
from lifecycle.schedulers.slurm.scheduling.reservations_agent import is_over
from lifecycle.schedulers.slurm.scheduling.tenants import OF_A_TENANT
from lifecycle.sdk.backend import Backend
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Address, Document, Fields, Listing, Observation, Resource, Snapshot
from lifecycle.sdk.machines import identify

Reading = dict[str, Any]
_IN_THE_DATABASE = ("qos", "accounts", "members")


class SlurmBackend(Backend):
    kinds = (*_IN_THE_DATABASE, "partitions", "reservations")
    exclusive_kinds = ("reservations",)
    _to_put: Partitions
    """As `compared` found them."""

    def observe(self, document: Document) -> Observation:
        is_earlier_state = bool(document) and not any(DECLARED in each.payload for each in document.values())
        deletes = any(kind in _IN_THE_DATABASE and not each.fields for (kind, _), each in document.items())
        reading = self._read(document, *["further"] * deletes, may_be_down=is_earlier_state)
        incarnation = identify(self._env, {self._node: reading["machine"]})[self._node]
        if isinstance(incarnation, TargetError):
            raise incarnation
        # While slurmctld is down, the files are enough to restore partitions by.
        seen = Observation(incarnation=incarnation, unchecked=reading.get("no_answer"))
        for address, wanted in document.items():
            if address[0] != "partitions" and seen.unchecked:
                seen.unreadable[address] = seen.unchecked
            elif address[0] != "partitions":
                found = seen.state[address] = _observed(address, wanted, reading)
                if found and wanted.fields is None and (further := _further(address, reading)):
                    seen.state[address] = found | {BY_HAND: " ".join(map("=".join, further.items()))}
        changes = {("partitions", name): each for name, each in self._partitions(document, reading).changes.items()}
        seen.state.update((address, change.observed()) for address, change in changes.items())
        return replace(seen, damaged=frozenset(address for address, each in changes.items() if each.is_half_made))

    def snapshot(self, document: Document) -> Snapshot:
        snapshot, reading = Snapshot(), self._read(document, "entities", "further")
        self._partitions(document, reading).add_to(snapshot)
        for address in (each for each in document if each[0] != "partitions"):
            if refusal := _refusal(address, reading):
                snapshot.refused[address] = refusal
            else:
                present, further = _as_it_is(address, document[address], reading), _further(address, reading)
                snapshot.instructions[address] = {"further": further} if further else {}
                snapshot.resources[address] = replace(present, payload=present.payload | snapshot.instructions[address])
        return snapshot

    def list_all(self, document: Document) -> Listing:
        reading = self._read(document, "further")
        listed = self._partitions(document, reading).listing() if any(at[0] == "partitions" for at in document) else {}
        for address, wanted in document.items():
            if address[0] != "partitions":
                retain_on_delete = _stays(address, wanted, reading)
                further = _further(address, reading) if retain_on_delete else wanted.payload.get("further", {})
                listed[f"settings of {address[0]}", address[1]] = further
        return Listing(listed)

    def before_restoring(self, snapshots: Document) -> None:
        partitions = {address: each for address, each in snapshots.items() if address[0] == "partitions"}
        reading = self._read(partitions, may_be_down=True)
        if cause := reading.get("no_answer"):
            restored = self._partitions(partitions, reading).restore_lines()
            done = f"restored {brief(restored)} in {_file(partitions)}, and " * bool(restored)
            raise TargetError(f"{done}cannot go on until slurmctld answers; start it, and roll back again ({cause})")

    def destroys(self, document: Document) -> dict[Address, str]:
        going = [address for address, resource in document.items() if _ends_jobs(address, resource)]
        if not going:
            return {}
        # A removal waits for slurmctld, and looks for jobs again. Only what is below an account is told just here.
        reading = self._read(document, "jobs", may_be_down=all(kind != "accounts" for kind, _ in going))
        if "no_answer" in reading:
            return {}
        found, told = {}, set[str]()
        # A tenant's jobs are told once, with its account.
        for kind, key in sorted(going, key=lambda address: address[0] != "accounts"):
            if not _exists((kind, key), document[kind, key], reading):
                continue
            jobs = {job["id"] for job in jobs_of(reading["jobs"], kind, key) if job["state"] != "COMPLETING"} - told
            told |= jobs
            what = [f"{count_of(len(jobs), 'job')} running or pending ({brief(sorted(jobs, key=int))})"] * bool(jobs)
            below = reading["below"].get(key, ()) if kind == "accounts" else ()
            if others := sorted({each for each in below if ("members", each) not in going}):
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
            self._to_put.put(key, may_cancel)
        else:
            change = {"kind": kind, "key": key, "fields": resource.fields, "payload": resource.payload}
            tell(env.connections.ssh, self._node, "put", may_cancel=may_cancel, **change)

    def _partitions(self, document: Document, reading: Reading) -> Partitions:
        return Partitions(self._env, self._node, _file(document), document, reading)

    def _read(self, document: Document, *parts: str, may_be_down: bool = False) -> Reading:
        kinds = {kind for kind, _ in document}
        asked = [*parts, *kinds, *["accounting"] * (not kinds.isdisjoint(_IN_THE_DATABASE))]
        reading: Reading = ask(self._env.connections.ssh, self._node, "read", file=_file(document), parts=asked)
        if "no_answer" in reading and may_be_down:
            return reading
        # As an error, it makes the stage wait for a bootstrap that is about to change this.
        if obstacle := reading.get("no_answer") or next(_obstacles(document, reading), None):
            raise TargetError(obstacle)
        return reading


def _file(document: Document) -> str:
    return str(next((each.payload["file"] for each in document.values() if "file" in each.payload), PARTITIONS_FILE))


def _ends_jobs(address: Address, resource: Resource) -> bool:
    """A partition that is no tenant's is never emptied: Slurm refuses to drop it while it has jobs."""
    return resource.fields is None and (address[0] != "partitions" or OF_A_TENANT in resource.payload)


def _obstacles(document: Document, reading: Reading) -> Iterator[str]:
    """Why Slurm, as it runs, would not hold tenants to what is declared."""
    if "qos" not in reading:
        if any(kind in _IN_THE_DATABASE and resource.fields for (kind, _), resource in document.items()):
            yield "tenants need accounting, and this Slurm runs without slurmdbd (AccountingStorageType)"
        return
    config = reading["config"]
    tracked = config["AccountingStorageTRES"].split(",")
    for (kind, name), resource in document.items():
        if kind != "qos" or DECLARED not in resource.payload or not (fields := resource.fields):
            continue
        if lacking := _lacking(("limits", "qos"), config["AccountingStorageEnforce"].split(",")):
            yield f"Slurm would not enforce a quota: AccountingStorageEnforce lacks {lacking}"
        barred = (f"{GPUS}:{each}" for field in (NONE_OF, ONLY_FOR) for each in fields.get(field, "").split())
        if lacking := _lacking([*(each for each in fields if each.startswith(GPUS)), *barred], tracked):
            yield f"Slurm would not count the GPUs of {name}: AccountingStorageTRES lacks {lacking}"
        if fields["priority"] and not int(config.get("PriorityWeightQOS", 0)):
            yield f"the priority of {name} needs PriorityType=priority/multifactor and a PriorityWeightQOS"


def _lacking(needed: Collection[str], present: Collection[str]) -> str:
    return ",".join(each for each in needed if each not in present)


def _observed(address: Address, wanted: Resource, reading: Reading) -> Fields | None:
    kind, key = address
    if kind in _IN_THE_DATABASE:
        record: Fields | None = reading.get(kind, {}).get(key)
        return record
    return reservations.observed(key, wanted, reading)


def _further(address: Address, reading: Reading) -> dict[str, str]:
    kind, key = address
    return dict(reading.get("further", {}).get(kind, {}).get(key, {}))


def _exists(address: Address, wanted: Resource, reading: Reading) -> bool:
    kind, key = address
    return key in reading["running"] if kind == "partitions" else _observed(address, wanted, reading) is not None


def _stays(address: Address, wanted: Resource, reading: Reading) -> bool:
    """Whether it exists, and the change does not remove it."""
    if not wanted.fields or (address[0] == "reservations" and is_over(wanted.fields, reading["now"])):
        return False
    return _exists(address, wanted, reading)


def _refusal(address: Address, reading: Reading) -> str | None:
    kind, key = address
    if kind == "members" and (named := reading.get(kind, {}).get(key, {}).get("only_in")):
        return f"the user has associations of that account for single partitions ({named}); remove them with sacctmgr"
    return None


def _as_it_is(address: Address, wanted: Resource, reading: Reading) -> Resource:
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
