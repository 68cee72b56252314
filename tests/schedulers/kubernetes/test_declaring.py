"""What scheduling.yaml, manifests and charts become, without a cluster."""

import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lifecycle.schedulers.kubernetes.pods import budgets_holding
from lifecycle.schedulers.kubernetes.scheduling import charts
from lifecycle.schedulers.kubernetes.scheduling.fields import paths_of, value_at
from lifecycle.schedulers.kubernetes.scheduling.objects import manifest_for, rank_of
from lifecycle.sdk.scheduler import Job, NodeState
from lifecycle.sdk.several_schedulers import combine_schedulers
from tests.engine.fakes import Cluster, FakeScheduler
from tests.site.offline import SMALL, OfflineSite

SETTINGS = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {since: 2026-01-02, at: 1:30, é: =}\n"


@pytest.fixture
def site(tmp_path):
    return OfflineSite(tmp_path).write(site=SMALL + "kubernetes: {controller: head, nodes: 'gpu[01-03]'}\n")


def put(site, name, content):
    (site.root / name).parent.mkdir(parents=True, exist_ok=True)
    (site.root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def manifests(site):
    document = site.desired()["scheduling"]["head"]
    return {key: resource.payload["manifest"] for (kind, key), resource in document.items() if kind == "objects"}


def test_a_tenants_egress_and_mig_names(site):
    site.write(
        scheduling="""
        tenants:
          vision:
            nodes: gpu01
            gpus: 0
            mig: {1g.10gb+me: 2}
            egress: [10.1.2.3, {namespace: storage, ports: [443, 4000-4010/udp]}]
        """
    )
    found = manifests(site)
    hard = {"requests.nvidia.com/gpu": "0", "requests.nvidia.com/mig-1g.10gb.me": "2"}
    assert found["ResourceQuota/vision/tenant"]["spec"]["hard"] == hard
    address, storage = found["NetworkPolicy/vision/tenant"]["spec"]["egress"][2:]
    assert address == {"to": [{"ipBlock": {"cidr": "10.1.2.3/32"}}]}
    assert storage["ports"] == [{"port": 443, "protocol": "TCP"}, {"port": 4000, "protocol": "UDP", "endPort": 4010}]
    order = [key.partition("/")[0] for key in sorted(found, key=lambda key: rank_of(("objects", key)))]
    assert (order[0], order[-1]) == ("Namespace", "RoleBinding")


def test_nodes_are_labelled_with_their_rack_and_the_leaf_of_each_rail(tmp_path):
    site = OfflineSite(tmp_path).with_all_stages()
    site.path("bootstrap.yaml").unlink()
    site.edit("site", "nodes:", "kubernetes: {controller: head}\nnodes:")
    document = site.write(scheduling="tenants: {a: {nodes: gpu01, gpus: 8}}").desired()["scheduling"]["head"]
    rails = {"lifecycle/rack": "r1", "lifecycle/rail-0": "leaf1", "lifecycle/rail-1": "leaf2"}
    assert document["node_labels", "gpu01"].fields == rails | {"tenant.lifecycle/a": "true"}
    assert document["node_labels", "gpu02"].fields == rails
    assert [key for kind, key in document if kind == "node_taints"] == ["gpu01/nvidia.com/gpu"]


@pytest.mark.parametrize(
    ("tenant", "cause"),
    [
        ("a: {nodes: gpu, gpus: 8}", "gpu04 is in neither Slurm nor Kubernetes"),
        ("kube-system: {nodes: gpu01, gpus: 8}", "is Kubernetes' own"),
        ("Vision: {nodes: gpu01, gpus: 8}", "is not a tenant's name"),
        ("a: {nodes: gpu01}", "gpus"),
        ("a: {nodes: gpu01, gpus: 8, mig: {1g: 1}}", "is not a MIG profile"),
        ("a: {nodes: gpu01, gpus: 8, egress: 10.0.0.1/8}", "has host bits set"),
        ("a: {nodes: gpu01, gpus: 8, egress: [{ports: 443}]}", "needs one destination"),
        ("a: {nodes: gpu01, gpus: 8, egress: [{namespace: b, ports: 70000}]}", "is not a port"),
    ],
)
def test_a_wrong_tenant_is_one_error(site, tenant, cause):
    site.write(scheduling=f"tenants:\n  {tenant}").expect(("scheduling.yaml:2", cause))


def test_a_node_cannot_be_in_both_schedulers(site):
    site.edit("site", "kubernetes:", "scheduler: {controller: head, nodes: 'gpu[03-04]'}\nkubernetes:")
    site.expect((site.line_of("site", "kubernetes:"), "gpu03 would be in both Slurm and Kubernetes"))


def test_a_lab_never_uses_the_real_clusters_kubeconfig_or_stack(site):
    site.edit("site", "controller: head", "controller: head, kubeconfig: real.conf")
    site.edit("site", "nodes:", "state: {pulumi: {backend: 's3://real'}}\nnodes:")
    assert (site.load().kubernetes.kubeconfig, site.load().state.pulumi.backend) == ("real.conf", "s3://real")
    put(site, ".lifecycle/local.yaml", "{state_dir: lab, ssh: {user: root}}")
    assert (site.load().kubernetes.kubeconfig, site.load().state.pulumi.backend) == (None, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_manifests_are_read_however_they_were_saved(site, encoding):
    put(site, "k8s/deep/a.YML", f"---\n# nothing\n---\n{SETTINGS}---\n".replace("\n", "\r\n").encode(encoding))
    role = manifest_for("rbac.authorization.k8s.io/v1", "ClusterRole", "a:b", "has-none")
    put(site, "k8s/b.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": [role]}, indent="\t"))
    put(site, "k8s/.old/c.yaml", "not: an object")
    put(site, "k8s/README.md", "Ours.")
    found = manifests(site.write(scheduling="kubernetes: {manifests: k8s}"))
    assert list(found) == ["ClusterRole/a:b", "ConfigMap/default/settings"]
    assert found["ConfigMap/default/settings"]["data"] == {"since": "2026-01-02", "at": "1:30", "é": "="}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("just text", "a.yaml:1: this is not a Kubernetes object"),
        (SETTINGS + "---\n" + SETTINGS.replace("name: settings", "name: a/b"), "a.yaml:6: metadata.name is missing or"),
        (SETTINGS + "---\n" + SETTINGS.replace("1:30", "2:30"), "ConfigMap/default/settings of a.yaml is declared"),
        (SETTINGS + "data: {}", "a.yaml:5: the key 'data' is repeated"),
        (SETTINGS + "x: !secret y", "a YAML tag"),
        ("{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {pin: 1234}}", "values must be text"),
        ("a: [", "a.yaml:"),
    ],
)
def test_a_wrong_manifest_is_named_with_its_line(site, content, cause):
    put(site, "a.yaml", content)
    site.write(scheduling="kubernetes: {manifests: a.yaml}").expect(("scheduling.yaml:1", cause))


@pytest.mark.parametrize(
    ("template", "chart", "cause"),
    [
        (SETTINGS.replace("1:30", "a{{ randAlpha 20 }}"), "chart", "ConfigMap/settings differently each time"),
        ('{{ required "say which" .Values.which }}', "chart", "say which"),
        (SETTINGS, "oci://example.invalid/chart", "`helm pull` fetches one"),
    ],
)
def test_a_chart_that_cannot_be_used_says_why(site, template, chart, cause):
    charts.install_helm()
    put(site, "chart/Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}")
    put(site, "chart/templates/a.yaml", template)
    site.write(scheduling=f"kubernetes: {{charts: {{a: {{chart: '{chart}', namespace: a}}}}}}")
    site.expect(("scheduling.yaml:1", cause))


ACCEPTS = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
STRATEGY = "DEVICE_LIST_STRATEGY"
MOUNTS = {"ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS": "true", STRATEGY: "volume-mounts"}
A_TENANT = "tenants: {a: {nodes: gpu01, gpus: 4}}"


@pytest.mark.parametrize(
    ("tenants", "release", "spec", "variables"),
    [
        (A_TENANT, "v25.10.0", "toolkit: {env: [{name: A, value: b}]}", {"A": "b", ACCEPTS: "false"}),
        (A_TENANT, "v26.3.2", "cdi: {enabled: false}", {ACCEPTS: "false"} | MOUNTS),
        (A_TENANT, "v25.3.4", "", {ACCEPTS: "false"} | MOUNTS),
        (A_TENANT, "v24.9.2", "cdi: {enabled: true}", {}),
        (A_TENANT, "unknown", "", {}),
        (A_TENANT, "v26.3.2", f"toolkit: {{env: [{{name: {ACCEPTS}, value: 'true'}}]}}", {ACCEPTS: "true"}),
        (A_TENANT, "v26.3.2", f"devicePlugin: {{env: [{{name: {STRATEGY}, value: envvar}}]}}", {STRATEGY: "envvar"}),
        (A_TENANT, "v26.3.2", "toolkit: {enabled: false}", {}),
        ("", "v26.3.2", "", {}),
    ],
)
def test_with_tenants_the_gpu_operator_gives_no_gpu_for_a_variable(site, tenants, release, spec, variables):
    metadata = f"{{name: a, labels: {{app.kubernetes.io/version: {release}}}}}"
    put(site, "a.yaml", f"{{apiVersion: nvidia.com/v1, kind: ClusterPolicy, metadata: {metadata}, spec: {{{spec}}}}}")
    site.write(scheduling=f"kubernetes: {{manifests: a.yaml}}\n{tenants}")
    (policy,) = (manifest for manifest in manifests(site).values() if manifest["kind"] == "ClusterPolicy")
    assert {
        variable["name"]: variable["value"] for part in policy["spec"].values() for variable in part.get("env", ())
    } == variables


@pytest.mark.parametrize(
    ("waiver", "cause"), [("{network-isolation: ' '}", "a reason"), ("{workloads: slow}", "network-isolation")]
)
def test_a_waiver_needs_a_check_that_can_be_waived_and_a_reason(site, waiver, cause):
    site.write(scheduling=f"kubernetes: {{waive: {waiver}}}").expect(("scheduling.yaml:1", cause))


VALUES = st.recursive(
    st.integers() | st.text("ab.[]", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "a", "a.a", "a[a]"]), inner),
    max_leaves=12,
)


@given(VALUES)
@example({"a": {"a": 1}, "a.a": 2})
def test_every_number_in_a_manifest_is_in_one_field(spec):
    values = [value_at({"spec": spec}, path) for path in paths_of({"spec": spec}).values()]
    assert sorted(re.findall(r"\d+", str(values))) == sorted(re.findall(r"\d+", str(spec)))


@pytest.mark.parametrize(
    ("selector", "holds"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"app": "db"}}, False),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "db"]}]}, True),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["web"]}]}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, True),
    ],
)
def test_which_pods_a_budget_holds(selector, holds):
    pod = {"metadata": {"namespace": "a", "labels": {"app": "web"}}, "status": {"phase": "Running"}}
    budget = {"metadata": {"namespace": "a", "name": "b"}, "spec": {"selector": selector}, "status": {}}
    assert budgets_holding(pod, [budget]) == (["a/b"] if holds else [])


def test_each_of_two_schedulers_is_asked_about_its_own_nodes_and_jobs(tmp_path):
    class Other(FakeScheduler):
        pass

    first, second = Cluster(tmp_path / "first"), Cluster(tmp_path / "second")
    parts = FakeScheduler(first), Other(second)
    parts[0].nodes, parts[1].nodes = frozenset(["n1"]), frozenset(["n2"])
    first.jobs, second.jobs = {"n1": 1}, {"n2": 2}
    both = combine_schedulers([*parts, None, FakeScheduler(second)])
    both.drain(["n1", "n2"], "why")
    assert (first.drained, second.drained) == ({"n1": "why"}, {"n2": "why"})
    assert both.states()["n2"] == NodeState(reason="why", jobs=(Job("n2", "job 2"),))
    both.evict(both.states()["n2"].jobs, requeue=True)
    both.undrain(["n1"])
    assert (first.evicted, second.evicted, first.drained, second.drained) == ([], [(2, True)], {}, {"n2": "why"})
