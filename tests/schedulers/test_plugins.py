"""The built-in schedulers are plug-ins, and a run can connect to those that it has stored."""

from types import SimpleNamespace

import pytest

from lifecycle.engine.options import StoredScheduler
from lifecycle.engine.schedulers import find_scheduler, schedulers_to_store
from lifecycle.sdk.scheduler import Job, NodeState, SchedulerError
from lifecycle.sdk.several_schedulers import combine_schedulers
from lifecycle.site.model import KubernetesAccess
from tests.engine.fakes import Cluster, FakeScheduler

POOL = {"controller": "head", "nodes": ["gone", "n1"], "expected": ["n1"]}
ACCESS = KubernetesAccess(controller="gateway", context="admin").model_dump(mode="json")


def reconnect(stored):
    """Returns the scheduler for a rollback in a site whose files name none."""
    env = SimpleNamespace(
        site=SimpleNamespace(schedulers={}, nodes={"head": None, "n1": None}),
        connections=SimpleNamespace(ssh=None, client=lambda *_: None),
    )
    return find_scheduler(env, {}, [StoredScheduler.model_validate(stored)])


@pytest.mark.parametrize(("access", "client"), [(None, "Slurm"), (ACCESS, "Kubernetes")])
def test_a_run_finds_the_scheduler_that_it_stored(access, client):
    first = reconnect(POOL | {"plugin": client.lower(), "settings": access or {"controller": "head"}})
    (stored,) = schedulers_to_store(SimpleNamespace(scheduler=lambda: first))
    for scheduler in (first, reconnect(stored.model_dump())):
        assert (type(scheduler).__name__, scheduler.controller, scheduler.nodes) == (client, "head", {"n1"})
        assert not access or scheduler.settings == KubernetesAccess(**access)


def test_stored_settings_that_the_plugin_refuses_are_an_error_and_not_a_missing_scheduler():
    with pytest.raises(SchedulerError, match="does not accept the settings that the run stored"):
        reconnect(POOL | {"plugin": "slurm", "settings": {"controller": "head", "port": 1}})


def test_a_node_that_two_schedulers_have_is_busy_with_the_jobs_of_either(tmp_path):
    class Other(FakeScheduler):
        pass

    first, second = Cluster(tmp_path / "first"), Cluster(tmp_path / "second")
    first.jobs = {"n1": 1}
    assert combine_schedulers([FakeScheduler(first), Other(second)]).states()["n1"] == NodeState(
        jobs=(Job("n1", "job 1"),)
    )
