"""Finds what a change of Slurm's config files, or its rollback, would do to the running cluster."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.kinds.files.resource import file_resource
from lifecycle.names import brief, expand_list, fold
from lifecycle.node.slurm.controller import read_controller_host
from lifecycle.node.slurm.gres import SLURM_CONF, gres_counts, slurm_conf_with
from lifecycle.schedulers.bootstrapping import HEADER
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.schedulers.slurm.bootstrap.accounting import SLURMDBD_CONF
from lifecycle.schedulers.slurm.bootstrap.departures import with_known_nodes
from lifecycle.schedulers.slurm.bootstrap.files import PARTITIONS_FILE
from lifecycle.schedulers.slurm.bootstrap.parsing import (
    controller_in,
    includes_in,
    nodes_in,
    setting_in,
    text_in,
    values_in,
)
from lifecycle.schedulers.slurm.command_log import log_commands
from lifecycle.sdk.document import Address, Document, Work
from lifecycle.sdk.environment import Environment

Configs = dict[str, str]
"""The texts of slurm.conf and slurmdbd.conf, by path."""

CONF: Address = ("files", SLURM_CONF)
_DBD_CONF: Address = ("files", SLURMDBD_CONF)
_PARTITIONS: Address = ("files", PARTITIONS_FILE)
# Not even --force-delete purges these: that deletes the queue or the logs, and for MariaDB perhaps every database.
_NEVER_PURGED = (("packages", "slurmctld"), ("packages", "slurmdbd"), ("packages", "mariadb-server"))


def has_controller_conf(document: Document) -> bool:
    """Returns whether the document has the slurm.conf that slurmctld reads."""
    return CONF in document and ("restart", "slurmctld") in document[CONF].triggers


def without_purges(document: Document) -> Document:
    """Returns the document so that removing the packages of slurmctld and its database keeps their data."""
    purged = (address for address in _NEVER_PURGED if address in document and document[address].payload.get("purge"))
    return document | {
        address: replace(document[address], payload=document[address].payload | {"purge": False}) for address in purged
    }


class _SavedState(NamedTuple):
    """What a StateSaveLocation holds."""

    cluster: str
    saved_at: int
    """When the queue was last written. It is in whole seconds, since some ways of copying keep no more."""


class _Harm(NamedTuple):
    """Something that another slurm.conf would lose."""

    what: str
    advice: str
    """What to do before an apply."""
    rollback_advice: str


class LiveCluster:
    """Reads the running cluster to judge one change. Its methods raise TargetError."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._states: dict[tuple[str, str], _SavedState] = {}

    def leaving_nodes(self, controller: str, wanted: Document) -> tuple[str, ...]:
        """Returns the nodes that are in the controller's slurm.conf, and not in the wanted one."""
        old, new = self._present_conf(controller), text_in(wanted[CONF])
        return tuple(sorted(nodes_in(old).keys() - nodes_in(new).keys())) if new.startswith(HEADER) else ()

    def configs(self, present: Work) -> dict[str, Configs | TargetError]:
        """Returns Slurm's config files on each target, with the files that they include in place."""
        return self._expand_includes(
            {
                target: {address[1]: text_in(document.get(address)) for address in (CONF, _DBD_CONF)}
                for target, document in present.items()
            }
        )

    def with_valid_partitions(self, controller: str, document: Document) -> Document:
        """Adds the partitions file to the document, if its partitions have to follow nodes that leave or return."""
        conf = text_in(document[CONF])
        known = {*nodes_in(conf), *values_in(conf, "NodeSet")}
        old = self._read(controller, [PARTITIONS_FILE])["files"][PARTITIONS_FILE] or ""
        # A slurm.conf that is not ours may have its nodes in other files.
        new = with_known_nodes(old, lambda name: name in known or not conf.startswith(HEADER))
        if new == old or (_PARTITIONS in document and document[_PARTITIONS].fields is None):
            return document
        return document | {_PARTITIONS: file_resource(PARTITIONS_FILE, new.encode())}

    def refusals(self, target: str, wanted: Document, present: Configs) -> dict[Address, str]:
        """Returns why the wanted config files must not replace the present ones."""
        reasons = {}
        if old := present[SLURMDBD_CONF]:
            reasons[_DBD_CONF] = _lost_database(old, text_in(wanted[_DBD_CONF]))
        old, new = present[SLURM_CONF], text_in(wanted.get(CONF))
        if new.startswith(HEADER) and old != new:
            harms = list(self._lost_state(target, old, new))
            if old and has_controller_conf(wanted) and not harms:
                scheduler = self._env.scheduler()
                harms += self._lost_work(target, old, new, to_be_drained=scheduler.nodes if scheduler else ())
            reasons[CONF] = "; ".join(f"{harm.what}; {harm.advice}" for harm in harms)
        return {address: reason for address, reason in reasons.items() if reason}

    def rollback_loss(self, controller: str, snapshots: Document, to_be_drained: Collection[str]) -> str:
        """Returns the work that restoring the earlier slurm.conf would lose, and what to do. Empty if there is none."""
        old, new = self._present_conf(controller), self._whole_conf(controller, text_in(snapshots[CONF]))
        if not old or not new:
            return ""
        harms = list(self._lost_state(controller, old, new))
        # With an empty queue, nobody misses the present state. The run may be all that has ever used it.
        if not harms or not self._read(controller, queue=True).get("has_queue"):
            # While nodes are still to be drained, the rollback may also have yet to undo the site's reservations.
            declared = self._declared_reservations(controller) if to_be_drained else ()
            harms = list(self._lost_work(controller, old, new, to_be_drained, ignored_reservations=declared))
        return "; ".join(f"{harm.what}; {harm.rollback_advice}" for harm in harms)

    def _declared_reservations(self, controller: str) -> list[str]:
        baseline = self._env.baselines(SCHEDULING, [controller]).get(controller)
        return [name for kind, name in baseline.entries if kind == "reservations"] if baseline else []

    def _present_conf(self, host: str) -> str:
        """Returns the host's slurm.conf, as it would be with whole GPUs."""
        text = self._read(host, [SLURM_CONF])["files"][SLURM_CONF] or ""
        return self._whole_conf(host, slurm_conf_with(text, {}))

    def _whole_conf(self, host: str, conf: str) -> str:
        configs = self._expand_includes({host: {SLURM_CONF: conf}})[host]
        if isinstance(configs, TargetError):
            raise configs
        return configs[SLURM_CONF]

    def _expand_includes(self, texts: dict[str, Configs]) -> dict[str, Configs | TargetError]:
        """Returns the texts with their included files in place. It asks only the hosts whose texts include any."""
        requests = {
            host: _request(whole=including)
            for host, configs in texts.items()
            if (including := {path: text for path, text in configs.items() if _has_other_includes(text)})
        }
        expanded: dict[str, Configs | TargetError] = dict(texts)
        for host, answer in (
            self._env.connections.ssh.ask_each(Program.of(read_controller_host), requests) if requests else {}
        ).items():
            try:
                expanded[host] = texts[host] | _reading_in(host, answer)["whole"]
            except TargetError as error:
                expanded[host] = error
        return expanded

    def _lost_state(self, target: str, old: str, new: str) -> Iterator[_Harm]:
        """Yields the harm if slurmctld would start from another saved state than the one that it runs on."""
        (old_host, old_folder), (host, folder) = _state_location(old), _state_location(new)
        has_moved = (old_host, old_folder) != (host, folder) and old_host in self._env.site.nodes
        if target != host and not (has_moved and old_host != host):
            return
        # The present folder is read first. If both are the same folder, the second reading is then never older.
        running = self._saved_state(old_host, old_folder) if has_moved else _SavedState("", 0)
        name, saved = setting_in(new, "ClusterName").lower(), self._saved_state(host, folder)
        if saved.cluster and saved.cluster != name:
            yield _Harm(
                f"{folder} on {host} holds the cluster {saved.cluster}, which ClusterName={name} would make another",
                f"set `ClusterName: {saved.cluster}` in `slurm.settings`",
                "wait until the queue is empty, and move that folder's content away",
            )
        elif running.cluster and (not saved.cluster or saved.saved_at < running.saved_at):
            loss = "from an older queue, without the newer jobs" if saved.cluster else "without the jobs"
            copy = f"stop it and copy that folder to {folder} on {host}"
            yield _Harm(
                f"slurmctld would start {loss} of {running.cluster}, which are in {old_folder} on {old_host}",
                f"{copy}, or name the present place",
                f"{copy}, and roll back again",
            )

    def _lost_work(
        self,
        controller: str,
        old: str,
        new: str,
        to_be_drained: Collection[str],
        ignored_reservations: Collection[str] = (),
    ) -> Iterator[_Harm]:
        """Yields the harm to jobs and reservations on nodes that leave Slurm or get other GPUs."""
        before, after = nodes_in(old), nodes_in(new)
        leaving = before.keys() - after.keys()
        # On a node without Gres, no job holds any.
        with_other_gpus = {
            node for node in after if before.get(node) and gres_counts(before[node]) != gres_counts(after[node])
        }
        if not leaving and not with_other_gpus:
            return
        reading, at_risk = self._read(controller, work=True), with_other_gpus | leaving.difference(to_be_drained)
        jobs = {job["id"]: expand_list(job["nodes"]) for job in reading.get("jobs", [])}
        if killed := [job for job, nodes in jobs.items() if at_risk.intersection(nodes)]:
            busy = fold(at_risk.intersection(node for job in killed for node in jobs[job]))
            yield _Harm(
                f"slurmctld would kill job {brief(killed)}, as {busy} leaves or gets other GPUs",
                "drain it first",
                f"drain {busy}, and roll back when its jobs have ended",
            )
        for name, record in reading.get("reservations", {}).items():
            reserved = leaving.intersection(expand_list(record["Nodes"]))
            if reserved and "PART_NODES" not in record.get("Flags", "") and name not in ignored_reservations:
                yield _Harm(
                    f"the reservation {name} would lose {fold(reserved)} for good",
                    "take it out of that first",
                    f"take {fold(reserved)} out of the reservation, and roll back again",
                )

    def _saved_state(self, host: str, folder: str) -> _SavedState:
        if (host, folder) not in self._states:
            name_file, queue_file = f"{folder}/clustername", f"{folder}/job_state"
            reading = self._read(host, [name_file], times=[queue_file])
            self._states[host, folder] = _SavedState(
                (reading["files"][name_file] or "").strip(), reading["saved_at"].get(queue_file, 0)
            )
        return self._states[host, folder]

    def _read(self, host: str, files: Sequence[str] = (), **parts: Any) -> dict[str, Any]:
        return _reading_in(
            host, self._env.connections.ssh.ask(host, Program.of(read_controller_host), _request(files, **parts))
        )


def _request(
    files: Sequence[str] = (),
    *,
    times: Sequence[str] = (),
    whole: Configs | None = None,
    work: bool = False,
    queue: bool = False,
) -> dict[str, Any]:
    return {"files": files, "times": times, "whole": whole or {}, "work": work, "queue": queue}


def _reading_in(host: str, answer: dict[str, Any] | TargetError) -> dict[str, Any]:
    if isinstance(answer, TargetError):
        raise answer
    log_commands(host, answer)
    if "error" in answer:
        raise TargetError(f"{host}: {answer['error']}")
    return answer


def _has_other_includes(conf: str) -> bool:
    """Returns whether the config includes any file besides that of the partitions."""
    return not includes_in(conf) <= {PARTITIONS_FILE}


def _state_location(conf: str) -> tuple[str, str]:
    return controller_in(conf), setting_in(conf, "StateSaveLocation", "/var/spool").rstrip("/")


def _lost_database(old: str, new: str) -> str:
    """Returns the refusal if the new slurmdbd.conf names another database. Empty if it names the same."""

    def database(conf: str) -> str:
        host = setting_in(conf, "StorageHost", "localhost").replace("127.0.0.1", "localhost")
        return f"{setting_in(conf, 'StorageLoc', 'slurm_acct_db')} on {host}"

    if not new.startswith(HEADER) or database(old) == database(new):
        return ""
    return (
        f"slurmdbd keeps its records in {database(old)}, and would start afresh in {database(new)}; name the present "
        "database, or once you have moved it, change slurmdbd.conf by hand and add --overwrite-drift"
    )
