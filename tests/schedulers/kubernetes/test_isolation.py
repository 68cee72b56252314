"""The isolation checks where their pods never run, against the real control plane. test_lab.py has them running."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.scan.verify import verify
from lifecycle.schedulers.kubernetes.scheduling.probes import Probes
from tests.hosts import wait_until
from tests.schedulers.kubernetes.control_plane import pod


@pytest.fixture
def tenant(site):
    strict = "nodes: pool, gpus: 8, pod_security: restricted, limits: {cpu: 1}"
    assert site.write(scheduling=f"tenants: {{{site.name}: {{{strict}}}}}").apply().checks == []
    return site


def verified(site):
    with site.open() as workspace:
        return verify(workspace, select_in_use(workspace, (), None))


def probes(kubernetes):
    return (kubernetes.get("pods", "-A", "-l", "lifecycle/probe") or {}).get("items", [])


def test_a_full_node_and_a_spent_quota_are_busy_and_no_finding(tenant, kubernetes):
    for node in tenant.nodes:
        kubernetes.patch(f"node/{node}", {"status": {"allocatable": {"pods": "0"}}}, "--subresource=status")
    wait_until(lambda: kubernetes.get("quota/tenant", "-n", tenant.name)["status"], "the quota counts")
    kubernetes.kubectl(
        "label", f"namespace/{tenant.name}", "--overwrite", "pod-security.kubernetes.io/enforce=baseline"
    )
    kubernetes.create(pod("work", {"cpu": 1, "nvidia.com/gpu": 8}), "-n", tenant.name)
    kubernetes.kubectl(
        "label", f"namespace/{tenant.name}", "--overwrite", "pod-security.kubernetes.io/enforce=restricted"
    )
    verification = verified(tenant)
    assert [check.verdict for check in verification.checks if "isolation" in check.check] == ["busy", "busy"]
    assert verification.passed
    assert probes(kubernetes) == []


def test_tenants_that_share_a_node_share_the_trial_of_its_runtime(site, monkeypatch):
    started = []
    monkeypatch.setattr(Probes, "start", lambda *arguments, **_: started.append(arguments))
    monkeypatch.setattr(Probes, "exit_code_of", lambda *_: 0)
    pools = f"{site.name}: {{nodes: pool, gpus: 8}}, {site.name}-b: {{nodes: pool, gpus: 4}}"
    site.write(scheduling=f"{{tenants: {{{pools}}}, kubernetes: {{waive: {{network-isolation: not tried here}}}}}}")
    (check,) = (check for check in verified(site).checks if check.check == "gpu-isolation")
    assert (check.verdict, check.detail.partition(":")[0], len(started)) == ("passed", f"{site.name}, {site.name}-b", 1)


def test_an_image_that_cannot_be_pulled_is_unknown_and_says_so(tenant, kubernetes):
    waiting = {"name": "probe", "state": {"waiting": {"reason": "ErrImagePull"}}, "image": "x", "imageID": ""}
    status = {"status": {"containerStatuses": [waiting | {"ready": False, "restartCount": 0}]}}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(verified, tenant)
        while not running.done():
            for metadata in (probe["metadata"] for probe in probes(kubernetes)):
                where = (f"pod/{metadata['name']}", "-n", metadata["namespace"], "--subresource=status")
                kubernetes.succeeds("patch", *where, "--type=merge", "-p", json.dumps(status))
    found = [(check.verdict, "`check_image`" in check.detail) for check in running.result().checks[1:]]
    assert found == [("unknown", True)] * 2
    assert not running.result().passed
    assert probes(kubernetes) == []
