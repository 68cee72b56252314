"""Slurm's hooks in the bootstrap stage. They protect a running cluster, and the MIG changes in Slurm's files.

For MIG, the day2 stage edits slurm.conf and gres.conf, and marks its edits. So this stage reads the two files as they
would be with whole GPUs, and writes them with the marked edits that they have.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.probe import probe_program, probe_request
from lifecycle.node.slurm.gres import GRES_CONF, MIG_MARKS, SLURM_CONF, gres_conf_with, slurm_conf_with
from lifecycle.schedulers.bootstrapping import BootstrapHooks, Converge
from lifecycle.schedulers.slurm.bootstrap.live_cluster import CONF, LiveCluster, has_controller_conf, without_purges
from lifecycle.schedulers.slurm.bootstrap.lock_out import locked_out
from lifecycle.schedulers.slurm.bootstrap.parsing import text_in
from lifecycle.sdk.document import DRAINS, Address, Document, Resource, Work
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Loss, Outcome, Outcomes
from lifecycle.sdk.snapshot import Snapshot

_Marks = Mapping[str, Any]
"""The MIG edits of the `nodes` and the `devices`, and the digest of each file when it is `unmarked`."""
_NO_MARKS: _Marks = {"nodes": {}, "devices": []}
_MIG_FILES = (("files", SLURM_CONF), ("files", GRES_CONF))


class SlurmHooks(BootstrapHooks):
    def amend_observations(self, work: Work, observations: dict[str, Observation]) -> None:
        differing = [
            target
            for target, observation in observations.items()
            if any(_differs(address, observation, work[target]) for address in _MIG_FILES)
        ]
        marks, errors = self._read_marks(differing)
        observations |= {target: Observation(error=error) for target, error in errors.items()}
        for target in marks:
            observation = observations[target]
            for path, digest in marks[target]["unmarked"].items():
                if "content" in (fields := observation.state.get(("files", path)) or {}):
                    observation.state["files", path] = fields | {"content": digest}
            if has_controller_conf(work[target]) and _differs(CONF, observation, work[target]):
                try:
                    observation.removes_nodes[CONF] = LiveCluster(self._env).leaving_nodes(target, work[target])
                except TargetError as error:
                    observations[target] = Observation(error=str(error))

    def amend_snapshots(self, work: Work, snapshots: dict[str, Snapshot]) -> None:
        cluster = LiveCluster(self._env)
        present = {
            target: without_purges(_with_marks(snapshot.resources, _NO_MARKS)) for target, snapshot in snapshots.items()
        }
        for target, configs in cluster.configs(present).items():
            taken = snapshots[target]
            try:
                if isinstance(configs, TargetError):
                    raise configs
                refused = {} if taken.error else cluster.refusals(target, work[target], configs)
                snapshots[target] = replace(taken, resources=present[target], refused=taken.refused | refused)
                if not taken.error and has_controller_conf(work[target]):
                    self._add_lock_out(target, configs[SLURM_CONF], work[target], snapshots[target])
            except TargetError as error:
                snapshots[target] = Snapshot(error=str(error))

    def removes_in_use(self, snapshots: Work) -> dict[str, dict[Address, str]]:
        # Before a rollback begins, the engine asks about all its targets, and the nodes among them are still to be
        # drained. Later it asks again about the controller alone, and then every job counts.
        to_be_drained = [
            target
            for target, document in snapshots.items()
            if not has_controller_conf(document) and any(DRAINS in resource.triggers for resource in document.values())
        ]
        losses: dict[str, dict[Address, str]] = {}
        for target, document in snapshots.items():
            # A Slurm that does not answer may need this very restore.
            with contextlib.suppress(TargetError):
                cluster = LiveCluster(self._env)
                if has_controller_conf(document) and (loss := cluster.rollback_loss(target, document, to_be_drained)):
                    losses[target] = {CONF: Loss(loss)}
        return losses

    def converge(self, work: Work, *, write: Converge, check: bool) -> Outcomes:
        with_mig_files = [target for target, document in work.items() if not document.keys().isdisjoint(_MIG_FILES)]
        marks, errors = self._read_marks(with_mig_files)
        ready: dict[str, Document] = {}
        for target, document in work.items():
            if target in errors:
                continue
            if target in marks:
                document = _with_marks(_without_passed_checks(document, marks[target]), marks[target])
            try:
                if has_controller_conf(document):
                    document = LiveCluster(self._env).with_valid_partitions(target, document)
                ready[target] = document
            except TargetError as error:
                errors[target] = str(error)
        return {target: Outcome(error=error) for target, error in errors.items()} | write(ready)

    def _add_lock_out(self, controller: str, old_conf: str, wanted: Document, snapshot: Snapshot) -> None:
        if users := locked_out(self._env, controller, old_conf, text_in(wanted[CONF])):
            snapshot.blocks_jobs_of[CONF] = users
            note = f"only members of an account can then start jobs, and not {users} (needs --lock-out-users)"
            snapshot.notes[CONF] = (*snapshot.notes.get(CONF, ()), note)

    def _read_marks(self, targets: list[str]) -> tuple[dict[str, _Marks], dict[str, str]]:
        """Returns the marks of the targets that could be read, and the error of each other one."""
        requests = {target: probe_request({"gpus": {MIG_MARKS: None}}) for target in targets}
        answers = self._env.connections.ssh.ask_each(probe_program(["gpus"]), requests, 120) if targets else {}
        marks: dict[str, _Marks] = {}
        errors: dict[str, str] = {}
        for target, answer in answers.items():
            if isinstance(answer, TargetError):
                errors[target] = str(answer)
            elif "unreadable" in (reading := answer["kinds"]["gpus"][MIG_MARKS]):
                errors[target] = reading["unreadable"]
            else:
                marks[target] = reading
        return marks, errors


def _differs(address: Address, observation: Observation, wanted: Document) -> bool:
    """Returns whether the file exists, and is not as it is wanted."""
    found = observation.state.get(address)
    return bool(found) and found != wanted[address].fields


def _without_passed_checks(document: Document, marks: _Marks) -> Document:
    """Drops the check that a file is unchanged since it was read, where the file passes that check here.

    The file was read without its marks. The write would compare it with them, and so always see a change.
    """
    return document | {
        address: replace(document[address], last_observed=None)
        for address in _MIG_FILES
        if address in document and address[1] in marks["unmarked"]
        if (document[address].last_observed or {}).get("content") == marks["unmarked"][address[1]]
    }


def _with_marks(document: Document, marks: _Marks) -> Document:
    """Returns the document with exactly these MIG edits in its slurm.conf and gres.conf."""

    def edited(path: str, resource: Resource) -> Resource:
        old = text_in(resource)
        new = slurm_conf_with(old, marks["nodes"]) if path == SLURM_CONF else gres_conf_with(old, marks["devices"])
        if new == old:
            return resource
        file = file_resource(path, new.encode(errors="surrogateescape"))
        return replace(resource, fields=(resource.fields or {}) | (file.fields or {}), payload=file.payload)

    files = (address for address in _MIG_FILES if address in document and "content" in document[address].payload)
    return document | {address: edited(address[1], document[address]) for address in files}
