"""Which pods of a Job may be evicted under `requeue`, against the real API server and Job controller."""

import pytest

from lifecycle.schedulers.kubernetes.api import ApiError, KubernetesApi
from lifecycle.state.rows import RunStatus
from tests.hosts import wait_until
from tests.schedulers.kubernetes.control_plane import pod
from tests.schedulers.kubernetes.test_drains import Drained

DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
INDEXED = {"completionMode": "Indexed", "completions": 1}


def policy(*rules):
    return {"podFailurePolicy": {"rules": [{"action": action, **when} for action, when in rules]}}


def exits(operator, code):
    return {"onExitCodes": {"operator": operator, "values": [code]}}


SURVIVING = {
    "retries": {"backoffLimit": 1},
    "two-retries": {"backoffLimit": 2, "parallelism": 2},
    "ignores": {"backoffLimit": 0} | policy(("FailJob", exits("In", 42)), ("Ignore", DISRUPTED)),
    "ignores-first": {"backoffLimit": 0} | policy(("Ignore", DISRUPTED), ("FailJob", exits("NotIn", 42))),
    "index-retries": INDEXED | {"backoffLimitPerIndex": 1},
    "index-ignores": INDEXED | {"backoffLimitPerIndex": 0} | policy(("Ignore", DISRUPTED)),
}
FAILING = {
    "once": {"backoffLimit": 0},
    "one-retry-for-two": {"backoffLimit": 1, "parallelism": 2},
    "counts": {"backoffLimit": 0} | policy(("Count", DISRUPTED), ("Ignore", DISRUPTED)),
    "fails": policy(("FailJob", DISRUPTED)),
    "fails-first": policy(("FailJob", exits("NotIn", 42)), ("Ignore", DISRUPTED)),
    "index-once": INDEXED | {"backoffLimitPerIndex": 0},
    "index-fails": INDEXED | {"backoffLimitPerIndex": 3} | policy(("FailIndex", DISRUPTED)),
}


class WithJobs(Drained):
    def submit(self, jobs):
        """Returns the names of their pods."""
        template = {"spec": pod("x", nodeName=self.known_as, restartPolicy="Never")["spec"]}
        items = [
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec | {"template": template}}
            for name, spec in jobs.items()
        ]
        self.kubernetes.create({"apiVersion": "v1", "kind": "List", "items": items}, "-n", self.name)
        wanted = sum(spec.get("parallelism", 1) for spec in jobs.values())
        wait_until(lambda: len(self.pods()) == wanted, "the Jobs have their pods")
        return self.pods()

    def status(self, job):
        return self.kubernetes.get(f"job/{job}", "-n", self.name)["status"]

    def end(self, name, phase, code):
        container = {"name": "main", "image": "x", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": phase, "containerStatuses": [container | {"state": {"terminated": {"exitCode": code}}}]}
        self.kubernetes.patch(f"pod/{name}", {"status": status}, "-n", self.name, "--subresource=status")

    def requeueable(self):
        """Returns the names of the pods that can be requeued."""
        with self.open() as workspace:
            workspace.scheduler().drain([self.first], "a test")
            return {job.id.split("/")[1] for job in workspace.scheduler().states()[self.first].jobs if job.can_requeue}


@pytest.fixture
def site(tmp_path, kubernetes):
    return WithJobs(tmp_path, kubernetes)


def test_a_node_is_deferred_rather_than_a_job_failed_for_good(site, monkeypatch):
    monkeypatch.setattr("lifecycle.engine.drain.manager._EVICTION_SECONDS", 0.5)
    pods = site.submit({"train": FAILING["once"]})
    paused = site.change("requeue")
    assert (paused.status, site.pods(), site.written_to()) == (RunStatus.PAUSED, pods, set())
    assert "(its Job has too few retries left), which cannot be requeued" in paused.deferred[site.first]


def test_a_pod_can_be_requeued_only_if_its_job_is_seen_to_allow_it(site, monkeypatch):
    site.submit(SURVIVING | FAILING)
    assert {name.rpartition("-")[0].removesuffix("-0") for name in site.requeueable()} == set(SURVIVING)
    request = KubernetesApi.request

    def without_jobs(api, method, path, *rest, **options):
        if "/jobs" in path:
            raise ApiError(403, {"message": "forbidden"})
        return request(api, method, path, *rest, **options)

    monkeypatch.setattr(KubernetesApi, "request", without_jobs)
    assert site.requeueable() == set()


@pytest.mark.soak
@pytest.mark.parametrize(("limit", "phase", "code"), [(1, "Failed", 1), (6, "Succeeded", 0)])
def test_what_has_become_of_a_jobs_other_pods_counts(site, limit, phase, code):
    first, _ = site.submit({"pair": {"backoffLimit": limit, "parallelism": 2}})
    site.end(first, phase, code)
    wait_until(lambda: site.status("pair").get(phase.lower()), "the Job has counted it")
    assert site.requeueable() == set()


@pytest.mark.soak
@pytest.mark.parametrize("job", SURVIVING | FAILING)
def test_the_job_controller_does_as_these_tests_expect(site, kubernetes, job):
    pods = site.submit({job: (SURVIVING | FAILING)[job]})
    for name in pods:
        kubernetes.mark_running(site.name, name)
        # It stays until it has ended, as under a kubelet.
        held = '{"metadata": {"finalizers": ["example.com/a"]}}'
        kubernetes.kubectl("patch", f"pod/{name}", "-n", site.name, "-p", held)
    with site.open() as workspace:
        workspace.scheduler().evict(workspace.scheduler().states()[site.first].jobs, requeue=False)
    for name in pods:
        site.end(name, "Failed", 143)
    if job in FAILING:
        wait_until(
            lambda: any("Fail" in condition["type"] for condition in site.status(job).get("conditions", ())), "it fails"
        )
    else:
        wait_until(lambda: set(site.pods()) - set(pods), "it starts another pod")
