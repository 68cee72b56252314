"""Random rollouts, with a fault at every write to the journal and at every call to a tool."""

import contextlib
import copy
import itertools
import random
import shutil

import pytest

from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.errors import LifecycleError
from lifecycle.names import expand
from lifecycle.state import vault
from lifecycle.state.database import StateError
from lifecycle.state.store import Store
from tests.engine.fakes import Cluster, Crash
from tests.soak import in_soak

SEEDS = [*range(2), *in_soak(range(2, 24))]
JOURNAL_FAULTS = ("crash before", "crash after", "disk full")
TOOL_FAULTS = ("crash", "error", "death")


class Trial:
    """One random site and change, which can be played from its start again and again."""

    def __init__(self, root, seed):
        self.random = chance = random.Random(seed)
        self.cluster = cluster = Cluster(root / "site", size=3)
        self._saved = root / "saved"
        cluster.has_scheduler = chance.random() < 0.8

        def values():
            return {key: chance.choice("12") for key in chance.sample(["a", "b", "driver"], chance.randint(1, 3))}

        self.first = {"image": {"all": {"root": "v1"}}, "config": {"all": values()}}
        self.second = {"image": {"all": {"root": "v1"}, "n[2-3]": {"root": chance.choice(["v1", "v2"])}}}
        self.second["config"] = {"all": values() | {"c": "new"}, "n2": values()}
        self.second["rollout"] = {
            "waves": chance.choice([[1], [1, 2]]),
            "approve_after": chance.choice([[], [1]]),
            "tolerate": chance.choice([0, 1]),
            "rollback": chance.choice(["auto", "run", "wave"]),
            "gates": [{"name": "g", "check": "config.work"}],
        }
        self.bad = chance.choice([None, None, "n1", "n3"])
        cluster.declare(**self.first)
        assert cluster.apply().status == "applied"
        self.before, self._nodes = cluster.state(), copy.deepcopy(cluster.nodes)
        shutil.copytree(cluster.root, self._saved)
        self.faults, self.reached = {}, set()

    def play(self, faults):
        """`faults` maps ("journal" or "tool", n) to what goes wrong the nth time. Returns those that were reached."""
        cluster = self.cluster
        shutil.rmtree(cluster.root)
        shutil.copytree(self._saved, cluster.root)
        cluster.nodes, cluster.drained, cluster.down, cluster.harmed = copy.deepcopy(self._nodes), {}, set(), []
        cluster.declare(**self.second)
        cluster.works = lambda name: name != self.bad or "c" not in cluster.nodes[name].config
        cluster.on_call = self._tool_call
        self.faults, self.reached, self._disk_is_full = faults, set(), False
        self._counters = {"journal": itertools.count(), "tool": itertools.count()}

        command = cluster.apply
        for _ in range(20):
            with contextlib.suppress(Crash, LifecycleError):
                self._check_what_is_named(command())
            cluster.down.clear()
            self._disk_is_full = False
            run = cluster.latest_run()
            if not run.status.unfinished:
                break
            command = self.random.choice([cluster.resume, cluster.approve, cluster.resume, cluster.rollback])
        else:
            cluster.rollback()
        self.faults = {}
        self._check_the_end(cluster.latest_run())
        return self.reached

    def fault_at(self, where):
        place = (where, next(self._counters[where])) if self.faults else None
        if place in self.faults:
            self.reached.add(place)
        return self.faults.get(place)

    @contextlib.contextmanager
    def writing(self, real):
        fault = self.fault_at("journal")
        self._disk_is_full = self.faults and (self._disk_is_full or fault == "disk full")
        with real as connection:
            yield connection
            if self._disk_is_full:
                raise StateError("database or disk is full")
            if fault == "crash before":
                raise Crash
        if fault == "crash after":
            raise Crash

    def _tool_call(self, stage, action, targets):
        if self.faults and self._disk_is_full and action in ("apply", "restore", "drain"):
            pytest.fail(f"{action} on {targets} after the journal had failed")
        fault = self.fault_at("tool")
        if fault == "crash":
            raise Crash
        if fault == "death" and stage != "scheduler":
            self.cluster.down.update(targets[:1])
        return "injected" if fault == "error" else None

    def _check_what_is_named(self, outcome):
        if outcome.status == "stuck" and not getattr(getattr(outcome, "rollback", outcome), "wave", 0):
            left = " ".join(getattr(outcome, "rollback", outcome).left)
            named = {name for word in left.split() if word.startswith("n") for name in expand(word.rstrip(":"))}
            assert {name for name, state in self.cluster.state().items() if state != self.before[name]} <= named

    def _check_the_end(self, run):
        cluster = self.cluster
        with cluster.open() as workspace:
            tolerated = {mark.target for mark in workspace.store.run_events(run.id) if mark.kind == "tolerated"}
        assert cluster.harmed == []
        assert set(cluster.drained) <= tolerated
        if run.id == 2 and run.status == "applied":
            with cluster.open() as workspace:
                left_out = StoredPlan.load(workspace, run.stored_plan).left_out
            differing = {each.target for each in cluster.scan() if each.differences}
            assert differing <= tolerated | left_out
            assert all(cluster.state()[name] == self.before[name] for name in tolerated | left_out)
            assert self.bad is None or self.bad in tolerated | left_out
        else:
            assert (run.id, run.status) in ((2, "rolled_back"), (1, "applied"))
            assert cluster.state() == self.before
            cluster.declare(**self.first)
            assert cluster.apply().run is None


@pytest.fixture
def trial(tmp_path, monkeypatch, request):
    real_writing, real_scrypt = Store._writing, vault.Scrypt
    monkeypatch.setattr(vault, "Scrypt", lambda salt, **costs: real_scrypt(salt, **costs | {"n": 2}))
    monkeypatch.setattr("lifecycle.engine.drain.manager._FIRST_POLL", 0)
    monkeypatch.setattr("lifecycle.engine.drain.manager._OUTAGE_SECONDS", 0)
    made = Trial(tmp_path, request.param)
    monkeypatch.setattr(Store, "_writing", lambda store: made.writing(real_writing(store)))
    return made


@pytest.mark.parametrize("trial", SEEDS, indirect=True)
@pytest.mark.parametrize(("where", "kinds"), [("journal", JOURNAL_FAULTS), ("tool", TOOL_FAULTS)])
def test_a_fault_at_any_step_ends_wholly_applied_wholly_restored_or_named(trial, where, kinds):
    for number in itertools.count():
        if not trial.play({(where, number): trial.random.choice(kinds)}):
            break
    assert number > 5


@pytest.mark.parametrize("trial", SEEDS, indirect=True)
def test_so_do_several_faults_also_during_the_rollback_and_the_resume(trial):
    for _ in range(8):
        faults = {("journal", trial.random.randrange(30)): trial.random.choice(JOURNAL_FAULTS) for _ in range(3)}
        faults |= {("tool", trial.random.randrange(40)): trial.random.choice(TOOL_FAULTS) for _ in range(3)}
        trial.play(faults)
