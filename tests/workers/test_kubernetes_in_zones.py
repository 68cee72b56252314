"""Kubernetes is built, and its nodes are drained, through two workers."""

import shutil

import pytest

from tests.schedulers.kubernetes.test_lab import EXAMPLE, IMAGE, ROLLOUT, KubernetesLab
from tests.workers.labs import in_zones

pytestmark = [pytest.mark.lab, pytest.mark.postgres, pytest.mark.soak]


def test_a_node_of_another_zone_joins_and_a_disruption_budget_holds_its_drain(tmp_path, database):
    lab = KubernetesLab(shutil.copytree(EXAMPLE, tmp_path / "lab"))
    lab.write(rollout=ROLLOUT)
    with lab.up(), in_zones(lab, tmp_path, database, "{east: [head, gpu01], west: [gpu02, gpu03]}") as zoned:
        zoned.run("apply", "--yes", code=0)
        assert (sorted(lab.nodes()), lab.quota()) == (["gpu01", "gpu02", "head"], "4")
        zoned.run("drift", code=0)

        lab.kubectl(f"create deployment api -n vision --image={IMAGE}")
        lab.kubectl("rollout status deployment/api -n vision --timeout=60s")
        lab.kubectl("create poddisruptionbudget keep-it -n vision --selector=app=api --min-available=1")
        lab.write(rollout="drain: {timeout: 10s}", day2="gpu02: {files: {/etc/motd: {content: x, disruption: drain}}}")
        assert "vision/keep-it" in zoned.run("apply", "--yes", "--stage", "day2", code=4).text
        lab.kubectl("delete poddisruptionbudget keep-it -n vision")
        zoned.run("resume", "--yes", code=0)
        assert (lab.on("gpu02", "cat /etc/motd"), lab.nodes()["gpu02"]["spec"].get("unschedulable")) == ("x", None)
