"""A cluster in memory, with four stages whose owners can be made to fail."""

import contextlib
import copy
import json
from pathlib import Path
from typing import Any
from unittest import mock

from pydantic import RootModel

from lifecycle.compile.catalog import in_order
from lifecycle.drift.repair import carry_out, plan_repair
from lifecycle.drift.report import DriftReport, scan_and_record
from lifecycle.engine.plan.consent import NO_WAIVERS
from lifecycle.engine.plan.plan import make_plan
from lifecycle.engine.run.apply import apply_plan
from lifecycle.engine.run.resume import resume
from lifecycle.engine.run.rollback import roll_back
from lifecycle.engine.runs import (
    exclusive_writer,
    history,
    interruptible,
    latest_change,
    latest_unfinished,
    refuse_if_unfinished,
)
from lifecycle.engine.scan.holds import place_holds, release_holds
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.workspace import Workspace, open_workspace
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import DRAINS, REBOOTS, Disruption, Resource
from lifecycle.sdk.events import Events
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Outcome, Owner
from lifecycle.sdk.scheduler import Job, NodeState, Scheduler, SchedulerError
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.sdk.stage import Check, Finding, Manifest, Stage, StageCode, Verdict

NEEDS = {"wiring": (), "parts": (), "image": ("parts",), "config": ("image",)}
ANYTHING_GOES = Consent(overwrite_drift=True, irreversible_on=frozenset(f"n{number}" for number in range(1, 100)))
TRIGGERS = {"driver": (DRAINS,), "uplink": (DRAINS,), "kernel": (REBOOTS,)}
NOTIFY = {"ops": {"webhook": "env:NEVER_DELIVERED"}}


class Crash(BaseException):
    """Stands for kill -9: no handler of the engine's sees it."""


class File(RootModel[dict[str, dict[str, str]]]):
    """{selector: {key: value}}. Changing the key `driver` needs a drain, as an image does.

    So does a switch's `uplink`, of n1 and n2. Changing `kernel` needs a reboot.
    """


class Node:
    def __init__(self):
        self.wiring = {}
        self.parts = {}
        self.image = {}
        self.slots = {None: {}}

    @property
    def config(self):
        """What the running image holds."""
        return self.slots.setdefault(self.image.get("root"), {})


class FakeOwner(Owner):
    def __init__(self, cluster, stage):
        self.cluster, self.stage = cluster, stage

    def observe(self, work):
        self.cluster.called(self.stage, "observe", work)
        return {
            name: Observation(error="no route")
            if name in self.cluster.down
            else Observation(
                {address: self._fields(name, address) for address in document},
                incarnation=self.cluster.nodes[name].image.get("root"),
                in_service=self.stage != "image" or bool(self.cluster.nodes[name].image),
                faults={("parts", "inside"): self.cluster.faults(name)} if self.stage == "parts" else {},
            )
            for name, document in work.items()
        }

    def snapshot(self, work):
        snapshots = {}
        for name, document in work.items():
            resources = {
                address: Resource(self._fields(name, address), reimages=self.stage == "image") for address in document
            }
            first_image = self.stage == "image" and not self.cluster.nodes[name].image
            snapshots[name] = Snapshot(
                resources, irreversible=dict.fromkeys(document, "blank disk") if first_image else {}
            )
        return snapshots

    def prepare(self, work, consent=None):
        self.cluster.prepared += [(name, bool(self.cluster.jobs.get(name))) for name in work if self.stage == "image"]
        return super().prepare(work)

    def recover(self, interrupted):
        return {name: Outcome(error="no route" if name in self.cluster.down else None) for name in interrupted}

    def apply(self, work, consent=None):
        return self._write("apply", work)

    def restore(self, snapshots, consent=None):
        return self._write("restore", snapshots)

    def dry_run(self, work):
        return {name: Outcome(("noise",) if name in self.cluster.restless else ()) for name in work}

    def confirm(self, work):
        self.cluster.called(self.stage, "confirm", work)
        return super().confirm(work)

    def _write(self, action, work):
        outcomes = {}
        for name, document in work.items():
            changed, error = ["noise"] if name in self.cluster.restless else [], None
            for address, resource in document.items():
                error = "no route" if name in self.cluster.down else self.cluster.called(self.stage, action, [name])
                if error:
                    break
                if self._fields(name, address) != resource.fields and name not in self.cluster.deaf:
                    changed.append(address[1])
                    self.cluster.note_harm(name, address)
                    values = getattr(self.cluster.nodes[name], self.stage)
                    values.pop(address[1], None)
                    values.update({address[1]: resource.fields["value"]} if resource.fields else {})
            if name not in self.cluster.silent or action == "restore":
                outcomes[name] = Outcome(tuple(changed), error)
        return outcomes

    def _fields(self, name, address):
        value = getattr(self.cluster.nodes[name], self.stage).get(address[1])
        return None if value is None else {"value": value}


class FakeScheduler(Scheduler):
    controller = "elsewhere"

    def __init__(self, cluster):
        self.cluster, self.nodes = cluster, frozenset(name for name in cluster.nodes if name.startswith("n"))

    def states(self):
        self._call("states", ())
        cluster = self.cluster
        return {
            name: NodeState(
                down=name in cluster.slurm_down,
                reason=cluster.drained.get(name),
                jobs=(self._job(name),) if name in cluster.jobs else (),
            )
            for name in self.nodes
        }

    def drain(self, nodes, reason):
        self._call("drain", nodes)
        self.cluster.drained.update(dict.fromkeys(nodes, reason))

    def undrain(self, nodes):
        self._call("undrain", nodes)
        for node in nodes:
            del self.cluster.drained[node]

    def evict(self, jobs, *, requeue):
        for job in (job for job in jobs if job.can_requeue or not requeue):
            self.cluster.evicted.append((self.cluster.jobs.pop(job.id), requeue))

    def run_canary(self, nodes, canary, drained_for):
        return {node: self.cluster.called("scheduler", "canary", [node]) for node in nodes}

    def clean_up_canary(self, drained_for):
        pass

    def _job(self, node):
        number = self.cluster.jobs[node]
        return Job(node, f"job {number}", can_requeue=number not in self.cluster.not_requeueable)

    def _call(self, action, nodes):
        if error := self.cluster.called("scheduler", action, sorted(nodes)):
            raise SchedulerError(error)


class Cluster:
    def __init__(self, root: Path, size=4):
        self.root = root
        self.nodes = {f"n{number}": Node() for number in range(1, size + 1)}
        self.calls = []
        self.on_call = lambda stage, action, targets: None
        self.down, self.deaf, self.restless, self.silent = set(), set(), set(), set()
        self.healthy = lambda name: True
        self.works, self.more_checks = lambda name: True, {}
        self.faults = lambda name: []
        self.passes, self.untested = lambda name: True, []
        self.controllers, self.profiles, self.redundant = [], {}, []
        self.has_scheduler = False
        self.jobs, self.drained, self.slurm_down = {}, {}, set()
        self.not_requeueable, self.too_busy_to_check = set(), set()
        self.evicted, self.prepared, self.harmed = [], [], []
        self.workspace = None
        self.runs_on = None
        (root / "inventory").mkdir(parents=True)
        self.declare(site={"name": "fake", "nodes": dict.fromkeys(self.nodes)})

    def called(self, stage, action, targets):
        self.calls.append((stage, action, tuple(targets)))
        return self.on_call(stage, action, tuple(targets))

    def when(self, action, target, do):
        """Calls `do` the first time that `action` is done to `target`. What it returns is the call's error."""

        def once(_, called, targets):
            if called == action and target in targets:
                self.on_call = lambda *_: None
                return do()
            return None

        self.on_call = once

    def note_harm(self, name, address):
        is_drastic = address == ("config", "driver") or (address[0] == "image" and self.nodes[name].image)
        if is_drastic and self.has_scheduler and (name in self.jobs or name not in self.drained):
            self.harmed.append(name)

    def order_of(self, action):
        return list(dict.fromkeys(name for _, called, names in self.calls if called == action for name in names))

    def written_to(self):
        return {target for _, action, targets in self.calls if action == "apply" for target in targets}

    def _own_nodes(self, targets, silent=()):
        return {name for name in targets if name == self.runs_on}

    def _with_tests(self, site):
        return [name for name in site.nodes if name not in self.untested]

    def declare(self, **files):
        for name, content in files.items():
            (self.root / "inventory" / f"{name}.yaml").write_text(json.dumps(content))

    def state(self):
        return copy.deepcopy({name: (node.image, node.config) for name, node in self.nodes.items()})

    def values(self, key):
        return [node.config.get(key) for node in self.nodes.values()]

    def catalog(self):
        return in_order(self._stage(name) for name in NEEDS)

    @contextlib.contextmanager
    def open(self):
        with (
            open_workspace(self.root, self.catalog(), Events()) as self.workspace,
            mock.patch.object(Workspace, "own_nodes", staticmethod(self._own_nodes)),
        ):
            yield self.workspace

    def plan(self, stages=(), limit=None):
        with self.open() as workspace:
            return make_plan(workspace, select_in_use(workspace, stages, limit))

    def apply(self, consent=ANYTHING_GOES, stages=(), limit=None, waivers=NO_WAIVERS):
        with self.open() as workspace, exclusive_writer(workspace, "apply"):
            refuse_if_unfinished(workspace)
            return apply_plan(
                workspace, make_plan(workspace, select_in_use(workspace, stages, limit)), consent, waivers
            )

    def rollback(self, run=None, force=False):
        with self.open() as workspace, exclusive_writer(workspace, "rollback"):
            run = run or latest_change(workspace).id
            with interruptible(workspace, run):
                return roll_back(workspace, run, consent=Consent(overwrite_drift=force))

    def resume(self, approving=False, waivers=NO_WAIVERS, force=False):
        with self.open() as workspace, exclusive_writer(workspace, "resume"):
            return resume(workspace, latest_unfinished(workspace), waivers, approving=approving, force=force)

    def approve(self):
        return self.resume(approving=True)

    def latest_run(self):
        with self.open() as workspace:
            return history(workspace)[0]

    def hold(self, target, path=None, seconds=None):
        with open_workspace(self.root, self.catalog(), Events()) as workspace:
            place_holds(workspace, [target], path, "hands off", seconds)

    def release(self, target, path=None):
        with self.open() as workspace:
            release_holds(workspace, [target], path)

    def scan(self):
        with self.open() as workspace:
            return scan(workspace, select_in_use(workspace))

    def drift(self, stages=(), limit=None):
        with self.open() as workspace:
            selection = select_in_use(workspace, stages, limit)
            return DriftReport.of(workspace, dict.fromkeys(selection.stages, scan_and_record(workspace, selection)))

    def repair(self, retry=False):
        with self.open() as workspace, exclusive_writer(workspace, "repair"):
            refuse_if_unfinished(workspace)
            return carry_out(workspace, plan_repair(workspace, retry=retry))

    def episodes(self):
        with self.open() as workspace, workspace.store.drift_log() as log:
            return sorted([*log.episodes(), *log.latest_ended(1000)], key=lambda episode: episode.id)

    def news(self):
        """Returns the changes that are queued for the channel `ops`, and empties the queue."""
        taken = []
        with self.open() as workspace, workspace.store.drift_log(writing=True) as log:
            while message := log.next_queued("ops"):
                taken += [
                    (change["event"], change["targets"], *change["path"][1:]) for change in message.payload["changes"]
                ]
                log.record_delivery(message, None)
        return taken

    def causes(self):
        return {
            (result.target, difference.address[1]): difference.cause
            for result in self.scan()
            for difference in result.differences
        }

    def _stage(self, name):
        def desired(inputs):
            documents: dict[str, Any] = {}
            for selector, values in inputs.site.configs[name].root.items():
                for node in (inputs.site.select_devices if name == "wiring" else inputs.site.select)(selector):
                    documents.setdefault(node, {}).update(
                        {
                            (name, key): Resource(
                                {"value": value},
                                triggers=TRIGGERS.get(key, ()),
                                drains_nodes=("n1", "n2") if key == "uplink" else None,
                                disruption=Disruption.REBOOT if name == "image" else Disruption.HARMLESS,
                                writable=name != "parts",
                                needs_running_os=key == "inside",
                                reimages=name == "image",
                            )
                            for key, value in values.items()
                        }
                    )
            return documents

        def check(question, busy=()):
            def run(_, scope):
                return [
                    Finding(node, Verdict.BUSY, "did not look")
                    if node in busy
                    else Finding(node, Verdict.PASSED if question(node) else Verdict.FAILED, "looked")
                    for node in scope.targets
                ]

            return run

        work = Check("work", check(self.works, self.too_busy_to_check))
        checks = (Check("health", check(self.healthy), gate=True), work)
        manifest = Manifest(
            summary=name,
            owner="ansible-runner",
            source=f"{name}.yaml",
            scope="switch" if name == "wiring" else "node",
            needs=NEEDS[name],
            way_back="",
        )
        code = StageCode(
            File,
            desired,
            lambda _: FakeOwner(self, name),
            {
                "parts": (Check("burn", check(self.passes), on_request=self._with_tests),),
                "config": (
                    *checks,
                    *(Check(check_name, check(self.works), **how) for check_name, how in self.more_checks.items()),
                ),
                "wiring": (Check("silent", lambda *_: []),),
            }.get(name, ()),
            repairable=(name,) if name in ("config", "wiring") else (),
            links=(lambda _: [("leaf", "n1"), ("n2", "leaf")]) if name == "wiring" else None,
            controllers=lambda _: self.controllers,
            redundant=lambda _: self.redundant,
            profiles=lambda _: self.profiles,
            scheduler=(lambda _: FakeScheduler(self)) if self.has_scheduler and name == "config" else None,
        )
        return Stage(name, manifest, code)


def crash():
    raise Crash
