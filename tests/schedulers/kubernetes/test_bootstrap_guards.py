"""What is never done to a cluster. The real probe, owner and writer work on a folder for each node."""

import asyncio
import re
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from lifecycle.access.programs import Program, name_of
from lifecycle.errors import TargetError
from lifecycle.kinds.kubernetes.kind import KIND
from lifecycle.node.changes import make_change
from lifecycle.node.kubernetes import read as probe
from lifecycle.node.kubernetes.write import kubeadm_errors, write_kubernetes
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Resource
from lifecycle.stages.bootstrap.owner import BootstrapOwner
from tests import on_device
from tests.site.offline import OfflineSite

CONTROL_PLANE, WORKER = ("kubernetes", "control-plane"), ("kubernetes", "worker")
CA = f"{probe.CLUSTER_PKI}/ca.crt"
OF_A_CONTROL_PLANE = {
    **{f"{probe.STATIC_PODS}/{name}": "" for name in probe.CONTROL_PLANE_PODS},
    f"{probe.STATIC_PODS}/kube-apiserver.yaml": "- --service-cluster-ip-range=10.96.0.0/12\n",
    f"{probe.STATIC_PODS}/kube-controller-manager.yaml": "- --cluster-cidr=10.244.0.0/16\n",
    f"{probe.CLUSTER_PKI}/ca.key": "key",
    CA: "ours",
    probe.ADMIN_CONF: "",
    probe.KUBELET_CONF: "user: system:node:head",
    probe.ETCD_DATA: "data",
}


class Nodes:
    """Stands in for the transport. The only programs on a node are those that a test gives it."""

    def __init__(self, root):
        self.root, self.silent = root, set()

    def path(self, node, path):
        return self.root / node / path.lstrip("/")

    def put(self, node, files):
        for path, text in files.items():
            self.path(node, path).parent.mkdir(parents=True, exist_ok=True)
            self.path(node, path).write_text(text)

    def program(self, node, name, script=""):
        self.put(node, {f"/bin/{name}": f'#!/bin/sh\necho {name} "$@" >> "{self.root}/calls"\n{script}\n'})
        self.path(node, f"/bin/{name}").chmod(0o755)

    @property
    def calls(self):
        return (self.root / "calls").read_text() if (self.root / "calls").exists() else ""

    def ask(self, node, program, request):
        """Calls the program with the node's paths moved into its folder."""
        sources = {
            name: re.sub('"(?=/etc/kubernetes|/var/lib/)', f'"{self.root}/{node}', source)
            for name, source in program.sources.items()
        }
        with mock.patch.object(Program, "sources", sources):
            return on_device.ask(program, request, env={"PATH": str(self.path(node, "/bin"))})

    async def answer_of(self, node, program, request, _timeout):
        return self.ask(node, program, request)

    def each(self, nodes, work):
        return {node: TargetError("no answer") if node in self.silent else asyncio.run(work(node)) for node in nodes}

    def ask_each(self, program, requests, _timeout):
        return {
            node: TargetError("no answer") if node in self.silent else self.ask(node, program, request)
            for node, request in requests.items()
        }


class Cluster:
    def __init__(self, folder):
        self.nodes, self.files = Nodes(folder / "nodes"), OfflineSite(folder / "site").small()
        self.joined_earlier = []
        self.declare()

    def declare(self, more=""):
        self.files.write(bootstrap=f"kubernetes: {{controller: head, nodes: 'gpu[01-02]', {more}}}")

    def wanted(self, node, address):
        return self.files.desired()["bootstrap"][node][address]

    def dropped(self, node, address):
        return Resource(None, self.wanted(node, address).payload)

    def refusal(self, node, address, wanted=None):
        env = SimpleNamespace(
            site=self.files.load(),
            connections=SimpleNamespace(ssh=self.nodes),
            has_state=False,
            baselines=self.baselines,
            despite_file_errors=False,
            desired={},
        )
        work = {node: {address: wanted or self.wanted(node, address)}}
        snapshot = BootstrapOwner(env).snapshot(work)[node]
        assert not snapshot.error
        return snapshot.refused.get(address)

    def write(self, node, address, resource, phase, **payload):
        variables = KIND.variables({address: replace(resource, payload=resource.payload | payload)})
        request = {"writer": name_of(write_kubernetes), "order": variables[phase], "check": False, "remembered": {}}
        return self.nodes.ask(node, Program.of(make_change, write_kubernetes, effect="changes"), request)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    made = Cluster(tmp_path)
    joined = Baseline(None, {WORKER: None})
    made.baselines = lambda *_: dict.fromkeys(made.joined_earlier, joined)
    return made


def member_of(ca):
    return {CA: ca, probe.KUBELET_CONF: ""}


def test_blank_nodes_and_a_whole_cluster_with_its_api_down_are_not_refused(cluster):
    assert (cluster.refusal("head", CONTROL_PLANE), cluster.refusal("gpu01", WORKER)) == (None, None)
    cluster.nodes.put("head", OF_A_CONTROL_PLANE)
    cluster.nodes.put("gpu01", member_of("ours"))
    assert (cluster.refusal("head", CONTROL_PLANE), cluster.refusal("gpu01", WORKER)) == (None, None)


@pytest.mark.parametrize("path", OF_A_CONTROL_PLANE)
def test_a_control_plane_that_lacks_one_part_is_refused(cluster, path):
    cluster.nodes.put("head", {file: text for file, text in OF_A_CONTROL_PLANE.items() if file != path})
    assert f"lacks {cluster.nodes.path('head', path)}, and is never initialised" in cluster.refusal(
        "head", CONTROL_PLANE
    )


@pytest.mark.parametrize("path", OF_A_CONTROL_PLANE)
def test_any_one_trace_of_a_cluster_keeps_kubeadm_from_running(cluster, path):
    cluster.nodes.put("head", {path: OF_A_CONTROL_PLANE[path]})
    for name in ("kubeadm", "systemctl"):
        cluster.nodes.program("head", name)
    done = cluster.write("head", CONTROL_PLANE, cluster.wanted("head", CONTROL_PLANE), "entering")
    assert (done["changed"], cluster.nodes.calls) == ([], "")


def test_a_reinstalled_controller_makes_no_new_cluster_while_a_worker_may_be_in_the_old(cluster):
    cluster.nodes.put("gpu02", member_of("ours"))
    assert "gpu02 still belong to a cluster that head does not have" in cluster.refusal("head", CONTROL_PLANE)

    cluster.nodes.silent = {"gpu02", "gpu04"}
    cluster.joined_earlier = ["gpu04"]
    assert "gpu04 had joined a cluster and cannot be asked" in cluster.refusal("head", CONTROL_PLANE)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("pod_network: 10.200.0.0/16", "pod_network is 10.244.0.0/16, and cannot be changed"),
        ("service_network: 10.96.0.0/16", "service_network is 10.96.0.0/12"),
        ("kubeadm_patches: {etcd: 'a: b'}", "count only when a cluster is made"),
    ],
)
def test_what_is_fixed_when_a_cluster_is_made_is_not_reported_as_changed(cluster, more, message):
    cluster.nodes.put("head", OF_A_CONTROL_PLANE)
    cluster.declare(more)
    assert message in cluster.refusal("head", CONTROL_PLANE)


def test_a_control_plane_is_dropped_only_when_it_is_seen_to_have_no_nodes(cluster):
    cluster.nodes.put("head", OF_A_CONTROL_PLANE)
    dropped = cluster.dropped("head", CONTROL_PLANE)
    assert "may still have nodes" in cluster.refusal("head", CONTROL_PLANE, dropped)
    cluster.nodes.program("head", "kubectl", "echo 'head|v1|'; echo 'gpu01|v1|'")
    assert "still has gpu01" in cluster.refusal("head", CONTROL_PLANE, dropped)
    cluster.nodes.program("head", "kubectl", "echo 'head|v1|'; echo 'not-joined||'")
    assert cluster.refusal("head", CONTROL_PLANE, dropped) is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (member_of("theirs"), "belongs to the cluster with CA"),
        ({CA: "theirs"}, "belongs to the cluster with CA"),
        ({"/var/lib/rancher/k3s/agent": ""}, "k3s"),
        (member_of("ours") | {probe.ETCD_DATA: "data"}, "has a control plane"),
    ],
)
def test_a_node_of_another_cluster_or_with_etcd_is_neither_joined_nor_reset(cluster, files, message):
    cluster.nodes.put("head", OF_A_CONTROL_PLANE)
    cluster.nodes.put("gpu01", files)
    for name in ("kubeadm", "systemctl"):
        cluster.nodes.program("gpu01", name)
    for phase, resource in (
        ("entering", cluster.wanted("gpu01", WORKER)),
        ("leaving", cluster.dropped("gpu01", WORKER)),
    ):
        assert message in cluster.refusal("gpu01", WORKER, resource)
        done = cluster.write("gpu01", WORKER, resource, phase, cluster="another")
        assert (message in done["error"], cluster.nodes.calls) == (True, "")


def test_an_init_that_failed_is_tried_again_without_a_reset_or_a_version_lookup(cluster):
    nodes, wanted = cluster.nodes, cluster.wanted("head", CONTROL_PLANE)
    nodes.program("head", "systemctl")
    answers = '[ "$1" = version ] && echo v1.34.3 && exit\n'
    nodes.program(
        "head", "kubeadm", f"{answers}echo ours > {nodes.path('head', CA)}; echo 'error: no image' >&2; exit 1"
    )
    assert "kubeadm init failed: error: no image" in cluster.write("head", CONTROL_PLANE, wanted, "entering")["error"]
    assert cluster.refusal("head", CONTROL_PLANE) is None

    nodes.program("head", "kubeadm", f'{answers}/bin/cp "${{3#--config=}}" {nodes.root}/config')
    assert cluster.write("head", CONTROL_PLANE, wanted, "entering")["changed"] == ["kubernetes control-plane"]
    config = (nodes.root / "config").read_text()
    assert '"kubernetesVersion": "v1.34.3"' in config
    assert "DirAvailable--var-lib-etcd" in config
    assert "kubeadm reset" not in nodes.calls
    assert not nodes.path("head", probe.INIT_UNFINISHED).exists()


def test_a_complaint_names_the_cause_and_no_token():
    said = "[WARNING a]: b\nerror: cannot use abcdef.0123456789abcdef here\nTo see the stack trace of this error\n"
    assert kubeadm_errors(said) == "error: cannot use (token) here"
