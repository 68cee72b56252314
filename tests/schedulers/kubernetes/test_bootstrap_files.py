"""`kubernetes` in bootstrap.yaml: what is refused, and what the nodes get."""

import base64
import shutil
import textwrap
import tomllib
from pathlib import Path

import pytest
import yaml

from lifecycle.errors import LifecycleError
from lifecycle.kinds.kubernetes.kind import FORGETS_CPUS
from lifecycle.lab import from_site
from lifecycle.sdk.document import DRAINS
from tests.site.offline import OfflineSite

EXAMPLE = Path(__file__).parents[3] / "examples/kubernetes-lab"
SETTINGS = "/etc/kubernetes/kubelet.conf.d/50-lifecycle.conf"
CPU_MANAGER = "/etc/kubernetes/kubelet.conf.d/51-lifecycle-cpu-manager.conf"
CONTROL_PLANE, WORKER = ("kubernetes", "control-plane"), ("kubernetes", "worker")


@pytest.fixture
def site(tmp_path):
    return OfflineSite(tmp_path).small()


def declare(site, more="", nodes="gpu", before=""):
    more = textwrap.indent(textwrap.dedent(more), "  ")
    return site.write(bootstrap=f"{before}kubernetes:\n  controller: head\n  nodes: {nodes}\n{more}\n")


def text_of(document, path):
    return base64.b64decode(document["files", path].payload["content"]).decode()


def test_policies_reach_the_workers_only_and_need_a_drain(site):
    policies = "topology_manager: {policy: restricted, scope: pod}\ncpu_manager: {policy: static, reserved_cpus: 0}"
    documents = declare(site, policies).desired()["bootstrap"]
    worker = documents["gpu01"]
    settings, cpus = (yaml.safe_load(text_of(worker, path)) for path in (SETTINGS, CPU_MANAGER))
    assert (settings["topologyManagerPolicy"], settings["topologyManagerScope"]) == ("restricted", "pod")
    assert (cpus["cpuManagerPolicy"], cpus["reservedSystemCPUs"]) == ("static", "0")
    assert {DRAINS, FORGETS_CPUS, ("restart", "kubelet")} == set(worker["files", CPU_MANAGER].triggers)
    assert DRAINS in worker["files", SETTINGS].triggers
    assert DRAINS in worker[WORKER].triggers
    assert "--node-ip=192.0.2.11" in text_of(worker, "/etc/default/kubelet")
    assert "topologyManager" not in text_of(documents["head"], SETTINGS)
    assert ("files", CPU_MANAGER) not in documents["head"]


def test_a_controller_among_the_nodes_takes_work_and_joins_nothing(site):
    assert declare(site).desired()["bootstrap"]["head"][CONTROL_PLANE].fields["takes_work"] is False
    head = declare(site, nodes="all").desired()["bootstrap"]["head"]
    assert head[CONTROL_PLANE].fields["takes_work"] is True
    assert ("files", CPU_MANAGER) in head
    assert WORKER not in head


def test_overrides_keep_their_types_and_text_and_our_other_settings(site):
    more = """
        kubelet_config: |
          maxPods: 64
          providerID: "64 {{ no }}"
        containerd_config: |
          [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
          options = {BinaryName = 'a "b" \\c é'}
          list = [{a = 1}, {"b.c" = false}]
        kubeadm_config: |
          kind: ClusterConfiguration
          networking: {dnsDomain: pod.example}
          apiServer: {extraArgs: [{name: enable-admission-plugins, value: AlwaysPullImages}, {name: v, value: "2"}]}
          ---
          kind: JoinConfiguration
          nodeRegistration: {imagePullPolicy: Never}
    """
    documents = declare(site, more).desired()["bootstrap"]
    settings = yaml.safe_load(text_of(documents["gpu02"], SETTINGS))
    assert (settings["maxPods"], settings["providerID"]) == (64, "64 {{ no }}")
    cri = tomllib.loads(text_of(documents["gpu02"], "/etc/containerd/config.toml"))["plugins"]
    assert cri["io.containerd.grpc.v1.cri"]["containerd"]["runtimes"] == {
        "runc": {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": True}},
        "nvidia": {"options": {"BinaryName": 'a "b" \\c é'}, "list": [{"a": 1}, {"b.c": False}]},
    }
    init = {document["kind"]: document for document in documents["head"][CONTROL_PLANE].payload["documents"]}
    assert init["InitConfiguration"]["localAPIEndpoint"] == {"advertiseAddress": "192.0.2.10"}
    assert init["ClusterConfiguration"]["networking"] == {
        "podSubnet": "10.244.0.0/16",
        "serviceSubnet": "10.96.0.0/12",
        "dnsDomain": "pod.example",
    }
    assert {
        argument["name"]: argument["value"] for argument in init["ClusterConfiguration"]["apiServer"]["extraArgs"]
    } == {
        "v": "2",
        "enable-admission-plugins": "NodeRestriction,PodNodeSelector,PodTolerationRestriction,AlwaysPullImages",
    }
    registration = documents["gpu02"][WORKER].payload["document"]["nodeRegistration"]
    assert (registration["name"], registration["imagePullPolicy"]) == ("gpu02", "Never")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("cpu_manager: static", "no reserved CPUs"),
        ("cpu_manager: {reserved_cpus: 3-1}", "runs backwards"),
        ("cpu_manager: {reserved_cpus: all}", "not a list of CPUs"),
        ("topology_manager: strict", "restricted"),
        ("pod_network: 10.244.0.1/16", "not an IPv4 network"),
        ("pod_network: 10.96.0.0/16", "overlaps the service network"),
        ("pod_network: 192.0.0.0/16", "holds the address of gpu[01-04],head"),
        ("pod_network: 10.244.0.0/22", "has room for 4"),
        ("service_network: 10.0.0.0/9", "/12 to a /28"),
        ("cni: calico.yaml", "cannot read calico.yaml"),
        ("cni: inventory/site.yaml", "not a Kubernetes manifest"),
        ("kubelet_config: {maxPods: 64}", "block of text"),
        ("kubelet_config: 'a: [b'", "not YAML"),
        ("kubelet_config: 'a: 2026-01-01'", "Quote it"),
        ("kubelet_config: 'cpuManagerPolicy: static'", "Use `cpu_manager`"),
        ("containerd_config: 'a: b'", "not TOML"),
        ("containerd_config: version = 3", "version 2"),
        ("kubeadm_config: 'kind: ClusterConfig'", "ClusterConfiguration"),
        ("kubeadm_config: '{kind: ClusterConfiguration, etcd: {local: {dataDir: /x}}}'", "dataDir cannot be set"),
        ("kubeadm_config: '{kind: InitConfiguration, nodeRegistration: }'", "must be a mapping"),
        ("kubeadm_config: '{kind: ClusterConfiguration, apiServer: {extraArgs: {v: 2}}}'", "extraArgs is malformed"),
        ("kubeadm_patches: {../etcd: 'a: b'}", "kube-scheduler"),
    ],
)
def test_bad_input_is_named_with_its_line(site, more, message):
    declare(site, more).expect(("bootstrap.yaml:4", message))


def test_a_name_that_kubernetes_would_not_take_is_refused(site):
    declare(site.edit("site", "gpu[01-04]", "GPU_[01-04]")).expect(
        ("bootstrap.yaml:3", "does not accept a node named GPU_[01-04]")
    )


def test_slurm_and_kubernetes_share_a_controller_but_no_worker(site):
    slurm = "slurm: {controller: head, nodes: {'gpu[01-02]': {cpus: 2, memory_mib: 64}}}\n"
    declare(site, nodes="gpu[02-04]", before=slurm).expect(
        ("bootstrap.yaml:4", "both Slurm and Kubernetes", "GPUs of gpu02\n")
    )

    documents = declare(site, nodes="gpu[03-04]", before=slurm).desired()["bootstrap"]
    services = {node: {key for kind, key in document if kind == "services"} for node, document in documents.items()}
    assert services["gpu02"] == {"chrony", "munge", "slurmd"}
    assert services["gpu03"] == {"chrony", "containerd", "kubelet"}
    assert services["head"] == {"chrony", "munge", "slurmctld", "containerd", "kubelet"}


def test_a_scheduler_that_site_yaml_names_shares_no_worker_either(site):
    declare(site.edit("site", "nodes:", "scheduler: {controller: head}\nnodes:"), nodes="gpu04")
    site.expect(("bootstrap.yaml:3", "both Slurm and Kubernetes", "GPUs of gpu04\n"))
    site.edit("site", "scheduler: {controller: head}", "scheduler: {controller: head, nodes: gpu9}")
    site.expect((site.line_of("site", "scheduler:"), "gpu9"))
    site.edit("site", "scheduler: {controller: head, nodes: gpu9}", "kubernetes: {controller: head, nodes: gpu01}")
    site.write(bootstrap="slurm: {controller: head, nodes: {gpu: {cpus: 2, memory_mib: 64}}}")
    site.expect(("bootstrap.yaml:1", "both Slurm and Kubernetes", "GPUs of gpu01\n"))


def test_only_a_site_with_kubernetes_gets_a_lab_with_it(tmp_path):
    assert (
        from_site.describe(OfflineSite(shutil.copytree(EXAMPLE, tmp_path / "a")).load()).kubernetes_controller == "head"
    )
    slurm = OfflineSite(tmp_path / "b").small()
    slurm.write(bootstrap="slurm: {controller: head, nodes: {gpu: {cpus: 2, memory_mib: 64}}}")
    assert from_site.describe(slurm.load()).kubernetes_controller is None


def test_the_lab_refuses_to_image_a_kubernetes_node(tmp_path):
    site = declare(OfflineSite(tmp_path).with_all_stages())
    site.path("scheduling.yaml").unlink()
    with pytest.raises(LifecycleError, match=r"names gpu\[01-04\],head, and the lab's node image has no Kubernetes"):
        from_site.check(site.load())
