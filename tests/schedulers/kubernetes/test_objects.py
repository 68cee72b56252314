"""Drift, adoption and rollback of single objects, against the real API server."""

import json

import pytest

from lifecycle.engine.plan.consent import objections
from lifecycle.schedulers.kubernetes.scheduling.backend import KubernetesBackend
from lifecycle.sdk.consent import Consent
from lifecycle.state.rows import RunStatus
from tests.hosts import wait_until
from tests.schedulers.kubernetes.control_plane import pod

NAMESPACE = "{apiVersion: v1, kind: Namespace, metadata: {name: NS}}\n---\n"
PLUGIN = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: NS, labels: {tier: one}, creationTimestamp: null}
spec:
  replicas: 0
  selector: {matchLabels: {app: NS}}
  template:
    metadata: {labels: {app: NS}}
    spec:
      containers:
        - {name: main, image: "plugin:1", ports: [{containerPort: 80}], resources: {limits: {cpu: 1000m}}}
"""
CONTAINER = "spec.template.spec.containers[main]"


def definition(kind, group, scope="Cluster", version="v1"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    metadata = {"name": f"{kind.lower()}s.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return json.dumps(head | {"metadata": metadata, "spec": spec}) + "\n---\n"


def refusals(site):
    return "\n".join(objections([site.plan()], Consent(overwrite_drift=True)))


def test_the_servers_defaults_and_spellings_are_no_drift_and_a_changed_source_is_pending(site, kubernetes):
    site.declare(PLUGIN).apply()
    assert site.differences() == {}
    changed = PLUGIN.replace("1000m", "2").replace("plugin:1", "plugin:2").replace("80", "81")
    site.declare(changed.replace("labels: {tier: one}, ", ""))
    assert {field: found for (_, field), found in site.differences().items()} == {
        f"{CONTAINER}.image": ("pending", "plugin:1"),
        f"{CONTAINER}.ports": ("pending", [{"containerPort": 80}]),
        f"{CONTAINER}.resources.limits.cpu": ("pending", "1000m"),
        "metadata.labels.tier": ("pending", "one"),
    }
    before = kubernetes.get(f"deployment/{site.name}")
    site.apply()
    assert "labels" not in kubernetes.get(f"deployment/{site.name}")["metadata"]
    assert site.roll_back() == []
    after = kubernetes.get(f"deployment/{site.name}")
    assert (after["spec"], after["metadata"]["labels"]) == (before["spec"], {"tier": "one"})
    assert site.declare(PLUGIN).differences() == {}


def test_every_way_around_a_tenants_limits_is_drift_and_is_undone(site, kubernetes):
    name, node = site.name, site.nodes[0]
    site.write(scheduling=f"tenants: {{{name}: {{nodes: pool, gpus: 1, members: alice, egress: 10.0.0.0/8}}}}").apply()
    added = {
        "networkpolicy/tenant": ("/spec/egress/2/to/-", {"ipBlock": {"cidr": "0.0.0.0/0"}}),
        "rolebinding/tenant": ("/subjects/-", {"kind": "User", "name": "mallory"}),
        "role/tenant": ("/rules/0/verbs/-", "*"),
        f"node/{node}": ("/metadata/labels/tenant.lifecycle~1other", "true"),
    }
    for what, (path, value) in added.items():
        patch = json.dumps([{"op": "add", "path": path, "value": value}])
        kubernetes.kubectl("patch", what, "-n", name, "--type=json", "-p", patch)
    kubernetes.kubectl("delete", "quota/tenant", "-n", name)
    kubernetes.kubectl("taint", "node", node, "nvidia.com/gpu-", "theirs=yes:NoSchedule")
    kubernetes.kubectl("label", "namespace", name, "theirs=yes")
    assert {key: cause for key, (cause, _) in site.differences().items()} == {
        (f"NetworkPolicy/{name}/tenant", "spec.egress"): "drift",
        (f"RoleBinding/{name}/tenant", "other fields"): "drift",
        (f"Role/{name}/tenant", "rules"): "drift",
        (f"ResourceQuota/{name}/tenant", None): "drift",
        (node, "tenant.lifecycle/other"): "drift",
        (f"{node}/nvidia.com/gpu", None): "drift",
    }
    site.apply()
    assert [subject["name"] for subject in kubernetes.get("rolebinding/tenant", "-n", name)["subjects"]] == ["alice"]
    assert [taint["key"] for taint in kubernetes.get(f"node/{node}")["spec"]["taints"]] == ["theirs", "nvidia.com/gpu"]
    assert kubernetes.get(f"namespace/{name}")["metadata"]["labels"]["theirs"] == "yes"


@pytest.mark.parametrize("way_back", ["rollback", "dropped"])
def test_what_existed_is_adopted_and_goes_back_to_how_it_was(site, kubernetes, way_back):
    name = site.name
    kubernetes.kubectl("create", "namespace", name)
    kubernetes.kubectl("create", "quota", "tenant", "-n", name, "--hard=requests.nvidia.com/gpu=3,pods=5")
    kubernetes.kubectl("create", "rolebinding", "tenant", "-n", name, "--role=tenant", "--user=bob")
    kubernetes.kubectl("taint", "node", site.nodes[0], "nvidia.com/gpu=theirs:NoSchedule")

    def state():
        found = kubernetes.get(f"namespace/{name}", "quota/tenant", "rolebinding/tenant", "-n", name)["items"]
        found += kubernetes.get("node", *site.nodes)["items"]
        keep = ("uid", "labels", "annotations")
        return [(item.get("spec"), item.get("subjects"), *map(item["metadata"].get, keep)) for item in found]

    before = state()
    site.write(scheduling=f"tenants: {{{name}: {{nodes: pool, gpus: 8, members: alice}}}}").apply()
    assert kubernetes.get("quota/tenant", "-n", name)["spec"]["hard"] == {"requests.nvidia.com/gpu": "8", "pods": "5"}
    if way_back == "rollback":
        assert site.roll_back() == []
    else:
        # A field that is first declared later goes back too.
        site.edit("scheduling", "gpus: 8", "gpus: 8, limits: {cpu: 4}").apply()
        site.write(scheduling="{}").apply()
    assert state() == before
    assert kubernetes.get("networkpolicy/tenant", "-n", name) is None


def test_a_rollback_keeps_what_others_have_set_since_and_returns_what_it_took_over(site, kubernetes):
    text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: NS}, data: {ours: a}}"
    site.declare(text).apply()
    kubernetes.patch(f"configmap/{site.name}", {"data": {"taken": "theirs"}})
    site.declare(text.replace("ours: a", "ours: b, taken: mine, new: c")).apply()
    kubernetes.patch(f"configmap/{site.name}", {"data": {"later": "theirs"}})
    assert site.roll_back() == []
    assert kubernetes.get(f"configmap/{site.name}")["data"] == {"ours": "a", "taken": "theirs", "later": "theirs"}
    assert site.declare(text).differences() == {}


@pytest.mark.parametrize("knows_managers", [True, False], ids=["today's snapshot", "an earlier release's"])
def test_a_rollback_gives_fields_back_to_their_managers(site, kubernetes, monkeypatch, knows_managers):
    text = f"---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {site.name}}}, data: {{DATA}}}}"

    def apply_as_argo(data):
        kubernetes.kubectl("apply", "--server-side", "--field-manager=argo", "-f-", stdin=text.replace("DATA", data))

    def managers():
        entries = kubernetes.get(f"configmap/{site.name}", "--show-managed-fields")["metadata"]["managedFields"]
        return {(entry["manager"], entry["operation"]): entry["fieldsV1"] for entry in entries}

    def without_managers(backend, document, snapshot=KubernetesBackend.snapshot):
        taken = snapshot(backend, document)
        for resource in taken.resources.values():
            resource.payload.pop("managers", None)
            resource.payload.pop("orders", None)
        return taken

    if not knows_managers:
        monkeypatch.setattr(KubernetesBackend, "snapshot", without_managers)
    apply_as_argo("a: old, b: old, c: old")
    kubernetes.patch(f"configmap/{site.name}", {"data": {"d": "old"}})
    before = managers()
    site.declare(text.replace("DATA", "a: new, b: old, d: new, e: new")).apply()
    assert site.roll_back() == []
    assert kubernetes.get(f"configmap/{site.name}")["data"] == dict.fromkeys("abcd", "old")
    assert managers() == before or not knows_managers
    apply_as_argo("a: next, b: next")
    assert kubernetes.get(f"configmap/{site.name}")["data"] == {"a": "next", "b": "next", "d": "old"}


def test_a_rollback_ends_no_work_unless_it_is_forced(site, kubernetes):
    site.write(scheduling=f"tenants: {{{site.name}: {{nodes: pool, gpus: 8}}}}").apply()
    kubernetes.create(pod("training"), "-n", site.name)
    assert "1 running or waiting pod (training)" in site.run("rollback", "--yes", code=1).text
    assert "rollback --force-delete" in "".join(site.roll_back())
    assert kubernetes.get("quota/tenant", "-n", site.name)
    assert site.roll_back(force_delete=True) == []
    assert kubernetes.get(f"namespace/{site.name}") is None


def test_nothing_of_anybody_elses_goes_along_with_a_namespace_or_a_definition(site, kubernetes):
    widget = "{apiVersion: NS.example.com/v1, kind: Widget, metadata: {name: ours}}"
    site.declare(widget + "\n---\n" + NAMESPACE + definition("Widget", "NS.example.com")).apply()
    site.write(scheduling="{}")
    assert refusals(site) == ""
    kubernetes.create(widget.replace("NS", site.name).replace("ours", "theirs").replace("{api", "---\n{api"))
    kubernetes.kubectl("create", "secret", "generic", "token", "-n", site.name)
    assert f"has Secret/{site.name}/token in it" in refusals(site)
    assert f"has Widget.{site.name}.example.com/theirs in it" in refusals(site)


def test_an_invalid_object_is_refused_in_the_plan_and_one_of_an_unknown_kind_is_rolled_back(
    site, kubernetes, monkeypatch
):
    assert "replica: field not declared" in refusals(site.declare(PLUGIN.replace("replicas", "replica")))
    assert "must be greater than or equal to 0" in refusals(site.declare(PLUGIN.replace(": 0", ": -1")))
    monkeypatch.setattr("lifecycle.schedulers.kubernetes.scheduling.writing._NEW_KIND_SECONDS", 0)
    site.declare(PLUGIN + "---\n{apiVersion: example.com/v1, kind: Gadget, metadata: {name: NS}}")
    assert "Kubernetes has no Gadget in example.com/v1" in site.apply(RunStatus.ROLLED_BACK).failure
    assert kubernetes.get(f"deployment/{site.name}") is None


def test_a_secret_is_compared_and_never_shown(site, kubernetes):
    site.declare("{apiVersion: v1, kind: Secret, metadata: {name: NS}, stringData: {token: first-secret}}").apply()
    kubernetes.patch(f"secret/{site.name}", {"stringData": {"token": "second-secret"}})
    ran = site.run("plan", "--json", code=2)
    (difference,) = ran.json["results"][0]["differences"]
    assert (difference["path"][2], difference["observed"], difference["desired"]) == ("data.token", *["(hidden)"] * 2)


def declare_chart_with_secret_values(site):
    site.put("chart/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}")
    data = "url: 'db:{{ .Values.db.password }}@x', encoded: {{ b64enc .Values.db.password }}, level: low"
    site.put(
        "chart/templates/a.yaml", f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: NS}}, data: {{ {data} }} }}"
    )
    site.put("values.secret", "db: {password: planted-one}")
    site.write(
        scheduling="kubernetes: {charts: {db: {chart: chart, namespace: default, values: 'file:values.secret'}}}"
    )


def test_a_field_that_holds_a_charts_secret_value_is_hidden_also_once_that_is_dropped(site, kubernetes):
    declare_chart_with_secret_values(site)
    planned = site.run("plan", "--json", code=2).json["results"][0]["differences"]
    (created,) = (difference for difference in planned if difference["path"][0] == "objects")
    assert [created["desired"][f"data.{key}"] for key in ("url", "encoded", "level")] == ["(hidden)", "(hidden)", "low"]
    site.apply()
    kubernetes.patch(f"configmap/{site.name}", {"data": {"level": "planted-one"}})
    (edit,) = site.run("drift", "--json", code=2).json["results"][0]["differences"]
    assert (edit["path"][2], edit["observed"]) == ("data.level", "(hidden)")
    site.declare("{apiVersion: v1, kind: ConfigMap, metadata: {name: NS}, data: {url: none}}")
    (before,) = site.plan().snapshot.resources.values()
    assert before.hidden == {"data.url", "data.encoded"}


@pytest.mark.soak
def test_a_charts_secret_value_reaches_neither_the_stack_nor_the_log(cluster_site, kubernetes):
    site = cluster_site
    declare_chart_with_secret_values(site)
    shown = site.run("apply", "--yes", "-vv", code=0).text
    site.put("values.secret", "db: {password: planted-two}")
    kubernetes.patch(f"configmap/{site.name}", {"data": {"level": "planted-by-hand"}})
    # Only the plan shows the edit.
    shown += site.run("apply", "--yes", "--overwrite-drift", code=0).text.replace("planted-by-hand", "")
    assert kubernetes.get(f"configmap/{site.name}")["data"]["url"] == "db:planted-two@x"
    shown += site.run("rollback", "--yes", code=0).text.replace("planted-by-hand", "")
    assert kubernetes.get(f"configmap/{site.name}")["data"]["url"] == "db:planted-one@x"
    log = site.run("runs", "2", "--log", code=0).out
    assert '=> "low"' in log
    stored = b"".join(path.read_bytes() for path in site.root.glob(".lifecycle/**/*") if path.is_file())
    for text in (shown, log, stored.decode(errors="replace")):
        assert ("planted" in text, "cGxhbnRl" in text) == (False, False)


def test_a_chart_brings_the_definitions_that_the_tenants_queues_need(site, kubernetes):
    kinds = {"ResourceFlavor": "Cluster", "ClusterQueue": "Cluster", "LocalQueue": "Namespaced"}
    site.put("chart/Chart.yaml", "{apiVersion: v2, name: queues, version: 1.0.0}")
    site.put("chart/crds/all.yaml", "".join(definition(k, "kueue.x-k8s.io", s, "v1beta2") for k, s in kinds.items()))
    site.put("chart/templates/plugin.yaml", PLUGIN.replace(": 0", ": {{ .Values.replicas }}"))
    site.put("values.yaml", "replicas: 0")
    chart = f"{{chart: chart, namespace: {site.name}-system, values: values.yaml}}"
    tenant = f"{site.name}: {{nodes: pool, gpus: 8}}"
    site.write(scheduling=f"{{tenants: {{{tenant}}}, kubernetes: {{kueue: true, charts: {{queues: {chart}}}}}}}")
    assert [check.detail for check in site.apply().checks] == ["1 workload rolled out"]
    assert site.differences() == {}
    (group,) = kubernetes.get(f"clusterqueue/{site.name}")["spec"]["resourceGroups"]
    assert {"name": "nvidia.com/gpu", "nominalQuota": "8"} in group["flavors"][0]["resources"]
    assert kubernetes.get("localqueue/default", "-n", site.name)["spec"] == {"clusterQueue": site.name}
    assert kubernetes.get(f"deployment/{site.name}", "-n", f"{site.name}-system")


def test_an_api_that_never_came_up_is_no_obstacle_to_its_rollback(site, kubernetes):
    spec = "group: NS.example.com, version: v1, service: {namespace: NS, name: none}, insecureSkipTLSVerify: true"
    head = "apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.NS.example.com}"
    site.declare(f"{NAMESPACE}{{{head}, spec: {{{spec}, groupPriorityMinimum: 1, versionPriority: 1}}}}").apply()
    wait_until(lambda: f"{site.name}.example.com" in kubernetes.kubectl("get", "--raw=/apis"), "the API is listed")
    assert site.roll_back() == []
    assert kubernetes.get(f"namespace/{site.name}") is None


def test_a_workload_that_does_not_come_up_is_a_failed_check(site, monkeypatch):
    monkeypatch.setattr("lifecycle.schedulers.kubernetes.scheduling.checks._PATIENCE_SECONDS", 1)
    (check,) = site.declare(PLUGIN.replace("replicas: 0", "replicas: 1")).apply().checks
    assert (check.verdict, check.detail.split()[0]) == ("failed", f"Deployment/default/{site.name}")


def test_a_login_that_can_only_read_sees_drift(site, kubernetes):
    site.declare(PLUGIN.replace("1000m", '"1"')).apply()
    name = site.name
    kubernetes.kubectl("create", "serviceaccount", name)
    kubernetes.kubectl("create", "clusterrole", name, "--verb=get,list", "--resource=namespaces,nodes,deployments")
    kubernetes.kubectl(
        "create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount=default:{name}"
    )
    config = json.loads(kubernetes.kubectl("config", "view", "--raw", "-o=json"))
    config["users"][0]["user"] = {"token": kubernetes.kubectl("create", "token", name)}
    (site.root / "reader.conf").write_text(json.dumps(config))
    site.edit("site", str(kubernetes.kubeconfig), "reader.conf")
    assert site.differences() == {}
    kubernetes.kubectl("set", "image", f"deployment/{name}", "main=other")
    assert site.differences() == {(f"Deployment/default/{name}", f"{CONTAINER}.image"): ("drift", "other")}


def test_a_node_that_a_cluster_of_others_lacks_is_not_made_up(site, kubernetes):
    kubernetes.kubectl("delete", "node", site.nodes[0])
    site.write(scheduling=f"tenants: {{{site.name}: {{nodes: pool, gpus: 8}}}}")
    assert f"Kubernetes has no node {site.nodes[0]}" in refusals(site)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("https://127.0.0.1:", "https://127.0.0.1:1/", "cannot reach Kubernetes at https://127.0.0.1:1"),
        ("users:", "others:", "it is not a kubeconfig"),
        ("client-key-data: ", "client-key-data: AAAA", "cannot use the kubeconfig"),
    ],
)
def test_a_cluster_that_cannot_be_read_is_unknown(site, kubernetes, old, new, cause):
    (site.root / "other.conf").write_text(kubernetes.kubeconfig.read_text().replace(old, new))
    result = site.edit("site", str(kubernetes.kubeconfig), "other.conf").declare(PLUGIN).plan()
    assert (result.status, cause in result.reason) == ("unknown", True), result.reason


def test_the_plan_says_what_else_an_apply_does_to_an_object(site, kubernetes):
    service = "{apiVersion: v1, kind: Service, metadata: {name: NS}, spec: {type: ClusterIP, ports: [{port: 80}]}}"
    priority = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: NS}, value: 1}"
    declared = f"{PLUGIN}---\n{service}\n---\n{priority}"
    site.declare(declared).apply()
    kubernetes.kubectl("label", f"priorityclass/{site.name}", "team=theirs")

    def notes(*replacement):
        site.declare(declared.replace(*replacement))
        return [note for notes in site.plan().snapshot.notes.values() for note in notes]

    assert notes("labels: {tier: one}, ", "") == []
    assert notes("plugin:1", "plugin:2") == ["also replaces its pods"]
    assert notes("ClusterIP", "NodePort") == ["also changes spec.externalTrafficPolicy"]
    assert notes("value: 1", "value: 2") == ["is deleted and made again, and loses metadata.labels.team"]
    assert "loses metadata.labels.team" in " ".join(site.run("plan", code=2).text.split())
