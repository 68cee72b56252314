"""A cluster that the first release applied, taken over by this one. It needs the release in git's history."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "ead98cc"
OBJECTS = """
{apiVersion: v1, kind: ConfigMap, metadata: {name: NS}, data: {level: LEVEL}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: NS-steady}, data: {level: steady}}
---
{apiVersion: v1, kind: Secret, metadata: {name: NS}, stringData: {token: hunter2hunter2}}
"""


@pytest.fixture
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[3], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.mark.soak
def test_its_stack_carries_over_untouched_and_its_run_rolls_back(cluster_site, kubernetes, release):
    site = cluster_site.declare(OBJECTS.replace("LEVEL", "low"))
    argv, environment = [sys.executable, "-m", "lifecycle", "apply", "--yes"], {"PYTHONPATH": str(release)}
    subprocess.run(argv, cwd=site.root, env=os.environ | environment, check=True)
    stack = site.root / f".lifecycle/pulumi/.pulumi/stacks/lifecycle-{site.name}-scheduling/head.json"
    assert stack.read_text().count('"type": "lifecycle:index:Resource"') == 6
    untouched = (f"configmap/{site.name}-steady", f"secret/{site.name}")
    before = [kubernetes.get(name) for name in untouched]

    site.run("verify", code=0)
    site.declare(OBJECTS.replace("LEVEL", "high")).run("apply", "--yes", code=0)
    assert [kubernetes.get(name) for name in untouched] == before
    carried = stack.read_text()
    assert carried.count('"type": "lifecycle:kubernetes:') == 6
    assert ('"level": "steady"' in carried, '"spec"' in carried, "aHVudGVy" in carried) == (True, False, False)

    site.run("rollback", "--yes", code=0)
    site.run("rollback", "1", "--yes", code=0)
    assert [kubernetes.get(name) for name in (*untouched, f"configmap/{site.name}")] == [None] * 3
