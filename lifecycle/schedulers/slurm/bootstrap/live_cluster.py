"""What a change of Slurm's files would do to the cluster that runs on the present ones."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lifecycle.access.programs import lean_program
from lifecycle.errors import TargetError
from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.gpus.gres_agent import SLURM_CONF, gres_counts, slurm_conf_with
from lifecycle.names import brief, expand_list, fold
from lifecycle.schedulers.slurm.bootstrap import controller_agent
from lifecycle.schedulers.slurm.bootstrap.accounting import SLURMDBD_CONF
from lifecycle.schedulers.slurm.bootstrap.departures import fitted
from lifecycle.schedulers.slurm.bootstrap.files import PARTITIONS_FILE
from lifecycle.schedulers.slurm.bootstrap.parsing import (
    controller_in,
    includes_in,
    nodes_in,
    setting_in,
    text_in,
    values_in,
)
from lifecycle.sdk import probe
from lifecycle.sdk.document import Address, Document, Work
from lifecycle.sdk.environment import Environment
from lifecycle.stages.bootstrap.documents import HEADER

Configs = dict[str, str]
"""The texts of slurm.conf and slurmdbd.conf, by path."""

CONF: Address = ("files", SLURM_CONF)
_DBD_CONF: Address = ("files", SLURMDBD_CONF)
_PARTITIONS: Address = ("files", PARTITIONS_FILE)
# Not even --force-delete purges these: that deletes the queue or the logs, and for MariaDB perhaps every database.
_KEEPING_DATA = (("packages", "slurmctld"), ("packages", "slurmdbd"), ("packages", "mariadb-server"))


def is_controllers(document: Document) -> bool:
    """Whether it has the slurm.conf that slurmctld reads."""
    return CONF in document and ("restart", "slurmctld") in document[CONF].triggers


def sparing_data(document: Document) -> Document:
    removed = (address for address in _KEEPING_DATA if address in document and document[address].payload.get("purge"))
    return document | {
        address: replace(document[address], payload=document[address].payload | {"purge": False}) for address in removed
    }


class _SavedState(NamedTuple):
    cluster: str
    saved_at: int
    """When its queue was last written, in whole seconds, which is all that some copies keep."""


class LiveCluster:
    """Methods raise TargetError."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._states: dict[tuple[str, str], _SavedState] = {}

    def leaving(self, controller: str, wanted: Document) -> tuple[str, ...]:
        return _leaving(self._present(controller), text_in(wanted[CONF]))

    def configs(self, present: Work) -> dict[str, Configs | TargetError]:
        """Returns Slurm's config files on each target, with the files that they include in place."""
        texts = {
            target: {at[1]: text_in(document.get(at)) for at in (CONF, _DBD_CONF)}
            for target, document in present.items()
        }
        requests = {
            target: _request(whole=including)
            for target, each in texts.items()
            if (including := {path: text for path, text in each.items() if _includes_more(text)})
        }
        found: dict[str, Configs | TargetError] = dict(texts)
        for target, answer in (self._env.connections.ssh.ask_each(_program(), requests) if requests else {}).items():
            if isinstance(answer, TargetError):
                found[target] = answer
            elif "error" in answer:
                found[target] = TargetError(f"{target}: {answer['error']}")
            else:
                found[target] = texts[target] | answer["whole"]
        return found

    def with_partitions_that_fit(self, controller: str, document: Document) -> Document:
        conf = text_in(document[CONF])
        known = {*nodes_in(conf), *values_in(conf, "NodeSet")}
        text = self._read(controller, [PARTITIONS_FILE])["files"][PARTITIONS_FILE] or ""
        # A slurm.conf that is not ours may have its nodes in other files.
        fitting = fitted(text, lambda name: name in known or not conf.startswith(HEADER))
        if fitting == text or (_PARTITIONS in document and document[_PARTITIONS].fields is None):
            return document
        return document | {_PARTITIONS: file_resource(PARTITIONS_FILE, fitting.encode())}

    def refusals(self, target: str, wanted: Document, present: Configs) -> dict[Address, str]:
        reasons = {}
        if old := present[SLURMDBD_CONF]:
            reasons[_DBD_CONF] = _other_database(old, text_in(wanted[_DBD_CONF]))
        old, new = present[SLURM_CONF], text_in(wanted.get(CONF))
        if new.startswith(HEADER) and old != new:
            found = list(self._lost_state(target, old, new))
            if old and is_controllers(wanted) and not found:
                scheduler = self._env.scheduler()
                found += self._lost_work(target, old, new, to_be_drained=scheduler.nodes if scheduler else ())
            reasons[CONF] = "; ".join(found)
        return {address: reason for address, reason in reasons.items() if reason}

    def harm_of_restoring(self, controller: str, snapshots: Document) -> str:
        """Returns the work that going back to the earlier slurm.conf would lose. Drains have happened by now."""
        old, new = self._present(controller), self._whole(controller, text_in(snapshots[CONF]))
        if not old or not new:
            return ""
        found = list(self._lost_state(controller, old, new))
        # A run may be all that has ever used the present state, and then nobody misses it.
        if found and self._read(controller, work=True).get("has_queue"):
            return "; ".join(found)
        return "; ".join(self._lost_work(controller, old, new, to_be_drained=()))

    def _present(self, host: str) -> str:
        """Returns its slurm.conf, as it would be with whole GPUs."""
        return self._whole(host, slurm_conf_with(self._read(host, [SLURM_CONF])["files"][SLURM_CONF] or "", {}))

    def _whole(self, host: str, conf: str) -> str:
        return self._read(host, whole={SLURM_CONF: conf})["whole"][SLURM_CONF] if _includes_more(conf) else conf

    def _lost_state(self, target: str, old: str, new: str) -> Iterator[str]:
        (old_host, old_folder), (host, folder) = _state_location(old), _state_location(new)
        has_moved = (old_host, old_folder) != (host, folder) and old_host in self._env.site.nodes
        if target != host and not (has_moved and old_host != host):
            return
        # The present one first: if both are one folder, the later reading is then never the older.
        running = self._state_in(old_host, old_folder) if has_moved else _SavedState("", 0)
        name, found = setting_in(new, "ClusterName").lower(), self._state_in(host, folder)
        if found.cluster and found.cluster != name:
            yield (
                f"{folder} on {host} holds the cluster {found.cluster}, which ClusterName={name} would make another; "
                f"set `ClusterName: {found.cluster}` in `slurm.settings`"
            )
        elif running.cluster and (not found.cluster or found.saved_at < running.saved_at):
            loss = "from an older queue, without the newer jobs" if found.cluster else "without the jobs"
            yield (
                f"slurmctld would start {loss} of {running.cluster}, which are in {old_folder} on {old_host}; "
                f"stop it and copy that folder to {folder} on {host}, or name the present place"
            )

    def _lost_work(self, controller: str, old: str, new: str, to_be_drained: Collection[str]) -> Iterator[str]:
        before, after = nodes_in(old), nodes_in(new)
        leaving = before.keys() - after.keys()
        # On a node without Gres, no job holds any.
        refitted = {
            node for node in after if before.get(node) and gres_counts(before[node]) != gres_counts(after[node])
        }
        if not leaving and not refitted:
            return
        reading, undrained = self._read(controller, work=True), refitted | leaving.difference(to_be_drained)
        jobs = {job["id"]: expand_list(job["nodes"]) for job in reading.get("jobs", [])}
        if doomed := [job for job, nodes in jobs.items() if undrained.intersection(nodes)]:
            nodes = fold(undrained.intersection(node for job in doomed for node in jobs[job]))
            yield f"slurmctld would kill job {brief(doomed)}, as {nodes} leaves or gets other GPUs; drain it first"
        for name, record in reading.get("reservations", {}).items():
            named = leaving.intersection(expand_list(record["Nodes"]))
            if named and "PART_NODES" not in record.get("Flags", ""):
                yield f"the reservation {name} would lose {fold(named)} for good; take it out of that first"

    def _state_in(self, host: str, folder: str) -> _SavedState:
        if (host, folder) not in self._states:
            name, queue = f"{folder}/clustername", f"{folder}/job_state"
            found = self._read(host, [name], times=[queue])
            self._states[host, folder] = _SavedState(
                (found["files"][name] or "").strip(), found["saved_at"].get(queue, 0)
            )
        return self._states[host, folder]

    def _read(self, host: str, files: Sequence[str] = (), **parts: Any) -> dict[str, Any]:
        reading: dict[str, Any] = self._env.connections.ssh.ask(host, _program(), _request(files, **parts))
        if "error" in reading:
            raise TargetError(f"{host}: {reading['error']}")
        return reading


def _program() -> str:
    program = lean_program((Path(probe.__file__), Path(controller_agent.__file__)), ("answer_of_controller",))
    return f"{program}\nanswer = answer_of_controller"


def _request(
    files: Sequence[str] = (), *, times: Sequence[str] = (), whole: Configs | None = None, work: bool = False
) -> dict[str, Any]:
    return {"files": files, "times": times, "whole": whole or {}, "work": work}


def _includes_more(conf: str) -> bool:
    """Whether it has more than its partitions in other files."""
    return not includes_in(conf) <= {PARTITIONS_FILE}


def _leaving(old: str, new: str) -> tuple[str, ...]:
    return tuple(sorted(nodes_in(old).keys() - nodes_in(new).keys())) if new.startswith(HEADER) else ()


def _state_location(conf: str) -> tuple[str, str]:
    return controller_in(conf), setting_in(conf, "StateSaveLocation", "/var/spool").rstrip("/")


def _other_database(old: str, new: str) -> str:
    def database(conf: str) -> str:
        host = setting_in(conf, "StorageHost", "localhost").replace("127.0.0.1", "localhost")
        return f"{setting_in(conf, 'StorageLoc', 'slurm_acct_db')} on {host}"

    if not new.startswith(HEADER) or database(old) == database(new):
        return ""
    return (
        f"slurmdbd keeps its records in {database(old)}, and would start afresh in {database(new)}; name the present "
        "database, or once you have moved it, change slurmdbd.conf by hand and add --overwrite-drift"
    )
