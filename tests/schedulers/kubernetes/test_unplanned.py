"""What our requests do to an object besides the plan fails the wave, and what others do to it does not."""

import itertools
from collections import Counter

import pytest

from lifecycle.schedulers.kubernetes.api import MANAGER, KubernetesApi
from lifecycle.state.rows import RunStatus
from tests.schedulers.kubernetes.test_objects import PLUGIN, definition
from tests.schedulers.kubernetes.webhook import label, serve_webhook

SETTINGS = "{apiVersion: v1, kind: ConfigMap, metadata: {name: NS, labels: {webhook: 'yes'}}, data: {ours: old}}"


@pytest.fixture(scope="module")
def webhook(kubernetes):
    with serve_webhook(kubernetes) as serving:
        yield serving


def test_a_change_that_the_plan_did_not_show_fails_the_wave_by_object_and_field(site, kubernetes, webhook):
    site.declare(SETTINGS).apply()
    kubernetes.patch(f"configmap/{site.name}", {"data": {"altered": "theirs", "removed": "theirs"}})
    altered = [{"op": "add", "path": f"/data/{key}", "value": "hooked"} for key in ("altered", "removed")]
    webhook.patch(site.name, label("added", "hooked"), *altered, {"op": "remove", "path": "/data/removed"})
    text = site.declare(SETTINGS.replace("old", "new")).apply(RunStatus.PARTLY_ROLLED_BACK).failure
    assert kubernetes.get(f"configmap/{site.name}")["data"]["ours"] == "old"
    field = f"field ConfigMap/default/{site.name}"
    assert (
        f"changed outside the plan: {field} data.altered value is hooked, and was theirs; "
        f"{field} data.removed is absent, and was {{'value': 'theirs'}}; "
        f"{field} metadata.labels.added is {{'value': 'hooked'}}, and was absent"
    ) in text


def test_an_order_that_the_plan_did_not_show_fails_the_wave(site, kubernetes, webhook):
    declared = PLUGIN.replace("tier: one", "webhook: 'yes'")
    site.declare(declared).apply()
    kubernetes.kubectl("set", "env", f"deployment/{site.name}", "A=a", "B=b")
    path = "/spec/template/spec/containers/0/env"
    webhook.patch(site.name, {"op": "replace", "path": path, "value": [{"name": n, "value": n.lower()} for n in "BA"]})
    text = site.declare(declared.replace("plugin:1", "plugin:2")).apply(RunStatus.PARTLY_ROLLED_BACK).failure
    assert "containers[main].env order is B, A, and was A, B" in text


@pytest.mark.soak
def test_through_pulumi_the_command_names_what_stays_and_shows_no_secret(site, webhook):
    secret = SETTINGS.replace("ConfigMap", "Secret").replace(" data", " stringData")
    site.declare(secret).apply()
    webhook.patch(site.name, {"op": "add", "path": "/data/added", "value": "aGlkZGVu"})
    text = " ".join(site.declare(secret.replace("old", "new")).run("apply", "--yes", code=5).text.split())
    field = f"field Secret/default/{site.name} data.added"
    assert f"{field} changed during the run, outside its plan, and stays so" in text
    assert "(hidden)" in text
    assert "aGlkZGVu" not in text
    assert "sha256" not in text


def test_a_change_that_cannot_be_tried_out_says_so(site):
    kinds = definition("Widget", "NS.example.com")
    strict = kinds.replace('"x-kubernetes-preserve-unknown-fields": true', '"properties": {"old": {"type": "string"}}')
    widget = "{apiVersion: NS.example.com/v1, kind: Widget, metadata: {name: NS}, old: a}"
    site.declare(strict + widget).apply()
    notes = site.declare(kinds + widget.replace("old", "new")).plan().snapshot.notes
    assert "what else it changes is not known" in notes["objects", f"Widget.{site.name}.example.com/{site.name}"][0]


def test_a_rollback_that_changes_more_says_so(site, webhook):
    site.declare(SETTINGS).apply()
    site.declare(SETTINGS.replace("old", "new")).apply()
    webhook.patch(site.name, label("added", "hooked"))
    (left,) = site.roll_back()
    assert f"during the rollback, outside its plan: field ConfigMap/default/{site.name} metadata.labels.added" in left


def test_a_field_that_the_plan_named_may_get_any_value_in_both_directions(site, webhook):
    site.declare(SETTINGS).apply()
    webhook.patch(site.name, label("stamp", "1"), in_dry_runs=True)
    site.declare(SETTINGS.replace("old", "new"))
    assert list(site.plan().snapshot.notes.values()) == [("also changes metadata.labels.stamp",)]
    site.apply()
    webhook.patch(site.name, label("stamp", "2"))
    assert site.roll_back() == []


def test_a_webhook_that_came_after_the_plan_stops_the_wave_before_it_writes(site, kubernetes, webhook):
    site.declare(SETTINGS).apply()
    site.declare(SETTINGS.replace("old", "new"))
    ran = site.apply(RunStatus.ROLLED_BACK, lambda: webhook.patch(site.name, label("stamp", "1"), in_dry_runs=True))
    assert f"than the plan showed: also objects ConfigMap/default/{site.name} metadata.labels.stamp" in ran.failure
    assert kubernetes.get(f"configmap/{site.name}")["metadata"]["labels"] == {"webhook": "yes"}


def test_a_node_is_compared_too(site, kubernetes, webhook):
    shown, hidden = site.nodes[:2]
    kubernetes.kubectl("label", "node", shown, hidden, "webhook=yes")
    webhook.patch(shown, label("stamp", "1"), in_dry_runs=True)
    webhook.patch(hidden, {"op": "add", "path": "/spec/unschedulable", "value": True})
    site.write(scheduling="kubernetes: {}")
    assert site.plan().snapshot.notes == {("node_labels", shown): ("also changes metadata.labels.stamp",)}
    text = site.apply(RunStatus.PARTLY_ROLLED_BACK).failure
    assert f"changed outside the plan: field Node/{hidden} spec.unschedulable is" in text
    assert f"Node/{shown}" not in text


def test_what_the_server_allocates_counts_and_makes_anew_is_as_planned(site):
    daemons = PLUGIN.replace("Deployment", "DaemonSet").replace("  replicas: 0\n", "")
    daemons = daemons.replace("      containers", "      nodeSelector: {on-no-node: 'true'}\n      containers")
    declared = f"""{daemons}
---
{{apiVersion: v1, kind: Service, metadata: {{name: NS}}, spec: {{type: ClusterIP, ports: [{{name: web, port: 80}}]}}}}
---
{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: NS}}, value: 1}}
"""
    alias = "type: ExternalName, externalName: example.com"
    declared += f"---\n{{apiVersion: v1, kind: Service, metadata: {{name: NS-alias}}, spec: {{{alias}}}}}"
    site.declare(declared).apply()
    for old, new in (
        ("name: main", "name: other"),
        ("value: 1", "value: 2"),
        ("ClusterIP", "LoadBalancer, externalTrafficPolicy: Local"),
        (alias, "type: NodePort, ports: [{name: web, port: 80}]"),
    ):
        declared = declared.replace(old, new)
    site.declare(declared).apply()
    assert site.roll_back() == []


@pytest.mark.parametrize("writes", [1, 1000], ids=["once", "before each request of ours"])
def test_what_others_change_meanwhile_is_told_and_fails_nothing(site, monkeypatch, writes):
    site.declare(PLUGIN).apply()
    apply, numbers, counts = KubernetesApi.apply, itertools.count(), Counter()

    def after_somebody_else(api, kind, manifest, *, manager=MANAGER, dry_run=False):
        if counts[dry_run] < writes and ("resourceVersion" in manifest["metadata"] or not dry_run):
            counts[dry_run] += 1
            number = next(numbers)
            patch = {"metadata": {"annotations": {f"theirs-{number - 1}": None, f"theirs-{number}": "yes"}}}
            path = kind.path("default", site.name)
            api.request("PATCH", path, patch, {"fieldManager": "theirs"}, "application/merge-patch+json")
        return apply(api, kind, manifest, manager=manager, dry_run=dry_run)

    monkeypatch.setattr(KubernetesApi, "apply", after_somebody_else)
    site.declare(PLUGIN.replace("plugin:1", "plugin:2"))
    assert list(site.plan().snapshot.notes.values()) == [("also replaces its pods",)]
    counts.clear()
    site.apply()
    text = " ".join(event.detail for event in site.events)
    assert f"meanwhile, somebody else changed field Deployment/default/{site.name} metadata.annotations.theirs-" in text
    counts.clear()
    assert site.roll_back() == []
