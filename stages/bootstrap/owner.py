"""The owner of the resources. It spares a live cluster, and leaves to day2 what MIG has changed in Slurm's files."""

import base64
import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.gpus.gres_agent import GRES_CONF, MIG_MARKS, SLURM_CONF, gres_conf_with, slurm_conf_with
from lifecycle.kinds.probe_program import probe_program
from lifecycle.owners.nodes import NodeOwner
from lifecycle.schedulers.slurm.bootstrap.live_cluster import CONF, LiveCluster, is_controllers, sparing_data
from lifecycle.schedulers.slurm.bootstrap.lock_out import locked_out
from lifecycle.schedulers.slurm.bootstrap.parsing import text_in
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Document, Observation, Resource, Snapshot, Work
from lifecycle.sdk.owner import Outcome, Outcomes

_SHARED = (("files", SLURM_CONF), ("files", GRES_CONF))
_NO_MARKS: dict[str, Any] = {"nodes": {}, "devices": []}


class BootstrapOwner(NodeOwner):
    """Reads the files as they would be with whole GPUs, and writes them with the marked changes that they have."""

    def observe(self, work: Work) -> dict[str, Observation]:
        observations = super().observe(work)
        differing = [
            target
            for target, found in observations.items()
            if any(found.state.get(each) and found.state[each] != work[target][each].fields for each in _SHARED)
        ]
        for target, marks in self._marks(differing).items():
            if isinstance(marks, str):
                observations[target] = Observation(error=marks)
                continue
            state = observations[target].state
            for path, digest in marks["unmarked"].items():
                if "content" in (fields := state.get(("files", path)) or {}):
                    state["files", path] = fields | {"content": digest}
        for target in differing:
            found = observations[target]
            if is_controllers(work[target]) and found.state.get(CONF) not in (None, work[target][CONF].fields):
                try:
                    found.dismisses[CONF] = LiveCluster(self._env).leaving(target, work[target])
                except TargetError as error:
                    observations[target] = Observation(error=str(error))
        return observations

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        snapshots, cluster = super().snapshot(work), LiveCluster(self._env)
        present = {target: sparing_data(_marked(each.resources, _NO_MARKS)) for target, each in snapshots.items()}
        for target, configs in cluster.configs(present).items():
            taken = snapshots[target]
            try:
                if isinstance(configs, TargetError):
                    raise configs
                refused = {} if taken.error else cluster.refusals(target, work[target], configs)
                snapshots[target] = replace(taken, resources=present[target], refused=taken.refused | refused)
                if not taken.error and is_controllers(work[target]):
                    self._add_lock_out(target, configs[SLURM_CONF], work[target], snapshots[target])
            except TargetError as error:
                snapshots[target] = Snapshot(error=str(error))
        return snapshots

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        refused: dict[str, Outcome] = {}
        for target, document in snapshots.items():
            if is_controllers(document) and not consent.force_delete:
                # A Slurm that does not answer may need this very restore.
                with contextlib.suppress(TargetError):
                    if harm := LiveCluster(self._env).harm_of_restoring(target, document):
                        refused[target] = Outcome(error=f"{harm} (or lose that with `rollback --force-delete`)")
        return refused | super().restore(
            {target: each for target, each in snapshots.items() if target not in refused}, consent
        )

    def converge(self, work: Work, *, check: bool, twice: bool = False) -> Outcomes:
        marks = self._marks([target for target, document in work.items() if not document.keys().isdisjoint(_SHARED)])
        unread = {target: Outcome(error=each) for target, each in marks.items() if isinstance(each, str)}
        ready = {
            target: _marked(_checked_apart_from(document, its), its)
            if isinstance(its := marks.get(target), dict)
            else document
            for target, document in work.items()
            if target not in unread
        }
        for target in [target for target, document in ready.items() if is_controllers(document)]:
            try:
                ready[target] = LiveCluster(self._env).with_partitions_that_fit(target, ready.pop(target))
            except TargetError as error:
                unread[target] = Outcome(error=str(error))
        return unread | super().converge(ready, check=check, twice=twice)

    def _add_lock_out(self, controller: str, old: str, wanted: Document, snapshot: Snapshot) -> None:
        if users := locked_out(self._env, controller, old, text_in(wanted[CONF])):
            snapshot.locks_out[CONF] = users
            note = f"only members of an account can then start jobs, and not {users} (needs --lock-out-users)"
            snapshot.notes[CONF] = (*snapshot.notes.get(CONF, ()), note)

    def _marks(self, targets: list[str]) -> dict[str, dict[str, Any] | str]:
        """Or why they cannot be read."""
        requests = {target: {"kinds": {"gpus": {MIG_MARKS: None}}, "snapshot": False} for target in targets}
        answers = self._env.connections.ssh.ask_each(probe_program(["gpus"]), requests, 120) if targets else {}
        readings = {
            target: {"unreadable": str(each)} if isinstance(each, TargetError) else each["kinds"]["gpus"][MIG_MARKS]
            for target, each in answers.items()
        }
        return {target: each.get("unreadable", each) for target, each in readings.items()}


def _checked_apart_from(document: Document, marks: Mapping[str, Any]) -> Document:
    """A file was last seen without its marks, so only here can it be told to be unchanged, and not in the write."""
    return document | {
        address: replace(document[address], checked=None)
        for address in _SHARED
        if address in document and address[1] in marks["unmarked"]
        if (document[address].checked or {}).get("content") == marks["unmarked"][address[1]]
    }


def _marked(document: Document, marks: Mapping[str, Any]) -> Document:
    def marked(path: str, resource: Resource) -> Resource:
        text = base64.b64decode(resource.payload["content"]).decode(errors="surrogateescape")
        changed = (
            slurm_conf_with(text, marks["nodes"]) if path == SLURM_CONF else gres_conf_with(text, marks["devices"])
        )
        if changed == text:
            return resource
        file = file_resource(path, changed.encode(errors="surrogateescape"))
        return replace(resource, fields=(resource.fields or {}) | (file.fields or {}), payload=file.payload)

    shared = (address for address in _SHARED if address in document and "content" in document[address].payload)
    return document | {address: marked(address[1], document[address]) for address in shared}
