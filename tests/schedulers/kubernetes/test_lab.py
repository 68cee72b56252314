"""examples/kubernetes-lab on one lab, through the real command. Each test starts from what the one before left."""

import contextlib
import json
import re
import shlex
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.end_to_end.lab_site import LabSite
from tests.lab.driving import eventually
from tests.schedulers.kubernetes.control_plane import pod

pytestmark = [pytest.mark.lab, pytest.mark.story]

EXAMPLE = Path(__file__).parents[3] / "examples/kubernetes-lab"
IMAGE = "lab.invalid/busybox:1"
ROLLOUT = "waves: [100%]\ndrain: {timeout: 30s}"
# What a kubelet and a kube-proxy set where they can.
HOST_SETTINGS = (
    *("/proc/sys/vm/overcommit_memory", "/proc/sys/vm/panic_on_oom", "/proc/sys/kernel/panic"),
    *("/proc/sys/kernel/panic_on_oops", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv4/conf/all/route_localnet"),
    *("/proc/sys/net/netfilter/nf_conntrack_max", "/sys/module/nf_conntrack/parameters/hashsize"),
)


class KubernetesLab(LabSite):
    def kubectl(self, arguments, given=None):
        feed = "" if given is None else f"echo {shlex.quote(json.dumps(given))} | "
        return self.on("head", f"{feed}kubectl --kubeconfig /etc/kubernetes/admin.conf {arguments}")

    def get(self, what):
        return json.loads(self.kubectl(f"get {what} -o json"))

    def nodes(self):
        return {item["metadata"]["name"]: item for item in self.get("nodes")["items"]}

    def start_pod(self, name, gpus):
        manifest = pod(name, {"nvidia.com/gpu": gpus})
        manifest["spec"]["containers"][0] |= {"image": IMAGE, "imagePullPolicy": "Never"}
        self.kubectl("create -n vision --as=ann -f -", manifest)
        self.kubectl(f"wait -n vision --for=condition=Ready pod/{name} --timeout=60s")

    def quota(self):
        return self.get("quota/tenant -n vision")["spec"]["hard"]["requests.nvidia.com/gpu"]

    def kubelet_config(self, node):
        return json.loads(self.kubectl(f"get --raw /api/v1/nodes/{node}/proxy/configz"))["kubeletconfig"]


def isolation(lab, code):
    """Returns the verdict and the detail of each isolation check, with the example's waiver taken out."""
    declared = (lab.root / "inventory/scheduling.yaml").read_text()
    lab.write(scheduling=re.sub(r"(?m)^  waive:.*\n(    .*\n)*", "", declared))
    try:
        checks = lab.run("verify", "--stage", "scheduling", "--json", code=code).json["checks"]
    finally:
        lab.write(scheduling=declared)
    assert "lifecycle-probe" not in lab.kubectl("get pods -A")
    return {check["check"]: f"{check['verdict']}: {check['detail']}" for check in checks}


@contextlib.contextmanager
def filtering(lab, rules):
    """Stands in for a CNI's policy agent on gpu02. `rules` makes iptables rules from the tenant's pods' addresses."""
    stop = threading.Event()
    lab.on("gpu02", "iptables -N POLICY && iptables -I FORWARD -j POLICY")

    def follow():
        known = None
        while not stop.wait(0.2):
            addresses = lab.kubectl("get pods -n vision -o 'jsonpath={.items[*].status.podIP}'").split()
            if addresses != known:
                lines = "\n".join(
                    ["*filter", ":POLICY -", *(f"-A POLICY {rule}" for rule in rules(addresses)), "COMMIT"]
                )
                lab.on("gpu02", f"echo {shlex.quote(lines)} | iptables-restore --noflush")
                known = addresses

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            yield
        finally:
            stop.set()
            following.result()
            lab.on("gpu02", "iptables -D FORWARD -j POLICY && iptables -F POLICY && iptables -X POLICY")


def host_state():
    settings = {path: Path(path).read_text() for path in HOST_SETTINGS if Path(path).exists()}
    mounts = re.findall(r"\S*(?:kubelet|containerd)\S*", Path("/proc/self/mounts").read_text())
    cgroups = [*Path("/sys/fs/cgroup").glob("k[8u]*"), *Path("/sys/fs/cgroup").glob("*/k[8u]*")]
    return settings, mounts, cgroups


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = KubernetesLab(shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("kubernetes") / "a site"))
    site.write(rollout=ROLLOUT)
    site.host_before = host_state()
    with site.up():
        yield site


@pytest.fixture(scope="module")
def cluster(lab):
    lab.first_apply = lab.run("apply", "--yes", code=0)
    return lab


@pytest.mark.soak
def test_rolling_back_a_new_control_plane_stops_it_and_keeps_etcd(lab, request):
    lab.run("apply", "--yes", "--limit", "head", "--stage", "bootstrap", code=0)
    lab.kubectl("create configmap precious --from-literal=kept=yes")
    assert "etcd's data in /var/lib/etcd" in lab.run("rollback", "--yes", code=0).text
    assert not lab.succeeds("head", "pgrep -x 'etcd|kube-apiserver|kubelet|containerd|kube-proxy'")
    assert lab.succeeds("head", "test -s /var/lib/etcd/member/snap/db")

    assert request.getfixturevalue("cluster").get("configmap precious")["data"] == {"kept": "yes"}


def test_the_first_apply_brings_the_cluster_up(cluster):
    assert "gpu[01-02],head: Kubernetes has it as Ready" in cluster.first_apply.text
    gpus = {name: node["status"]["allocatable"].get("nvidia.com/gpu") for name, node in cluster.nodes().items()}
    assert gpus == {"head": None, "gpu01": "8", "gpu02": "8"}
    config = cluster.kubelet_config("gpu01")
    assert (config["topologyManagerPolicy"], config["topologyManagerScope"]) == ("best-effort", "pod")


def test_no_token_is_left_or_logged(cluster):
    tokens = cluster.get("secrets -n kube-system --field-selector type=bootstrap.kubernetes.io/token")["items"]
    assert tokens == []
    token = r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b"
    assert not re.search(token, cluster.first_apply.text)
    files = "/etc/kubernetes /var/lib/kubelet/*.* /tmp /root"
    search = f"{{ journalctl -o cat; grep -rhIs '' {files}; }} | grep -E {shlex.quote(token)} || true"
    assert cluster.on("gpu01", search) == ""


def test_a_second_apply_changes_nothing(cluster):
    assert cluster.run("apply", "--yes", "--json", code=0).json["run"] is None
    cluster.run("verify", "--stage", "bootstrap", code=0)


def test_verify_finds_that_the_cni_enforces_no_policy(cluster):
    found = isolation(cluster, code=2)
    assert found["network-isolation"].startswith("failed: vision: on gpu02, a pod in kube-system reached one of the")
    assert "and the tenant's reached one in kube-system" in found["network-isolation"]
    assert found["gpu-isolation"].startswith("passed")


@pytest.mark.soak
@pytest.mark.parametrize(
    ("dropped", "inside", "code", "said"),
    [
        (("-s", "-d"), "ACCEPT", 0, "passed: vision: on gpu02, connections in and out are refused"),
        (("-d",), "ACCEPT", 2, "failed: vision: on gpu02, the tenant's reached one in kube-system;"),
        (("-s", "-d"), "DROP", 2, "unknown: vision: on gpu02, a pod in vision could not reach another there"),
    ],
    ids=["enforced", "only ingress", "nothing gets through"],
)
def test_isolation_passes_only_where_both_ways_are_closed_and_the_control_works(cluster, dropped, inside, code, said):
    def rules(addresses):
        yield "-m conntrack --ctstate ESTABLISHED -j ACCEPT"
        yield from (f"-s {one} -d {other} -j {inside}" for one in addresses for other in addresses)
        yield from (f"{end} {address} -j DROP" for end in dropped for address in addresses)

    with filtering(cluster, rules):
        assert isolation(cluster, code)["network-isolation"].startswith(said)


@pytest.mark.soak
def test_verify_finds_a_runtime_that_gives_gpus_for_a_variable(cluster):
    runtime = shlex.quote(Path(__file__).with_name("nvidia_runtime_stand_in.py").read_text())
    settings = "/etc/nvidia-container-runtime/config.toml"
    cluster.on("gpu02", f"install -D /dev/null {settings} && cd /usr/sbin && cp runc runc.real")
    cluster.on("gpu02", f"cd /usr/sbin && printf %s {runtime} > new && chmod +x new && mv new runc")
    try:
        ran = cluster.run("verify", "--stage", "scheduling", code=2)
        assert "asked for no GPU got them through NVIDIA_VISIBLE_DEVICES" in " ".join(ran.text.split())
        cluster.on("gpu02", f"echo 'accept-nvidia-visible-devices-envvar-when-unprivileged = false' > {settings}")
        cluster.run("verify", "--stage", "scheduling", code=0)
    finally:
        cluster.on("gpu02", "mv /usr/sbin/runc.real /usr/sbin/runc")


def test_a_tenants_gpu_pod_runs_on_its_pool_and_the_quota_refuses_one_more(cluster):
    cluster.start_pod("within", gpus=4)
    assert cluster.get("pod/within -n vision")["spec"]["nodeName"] == "gpu02"
    assert cluster.kubectl("exec -n vision --as=ann within -- sh -c 'echo $NVIDIA_VISIBLE_DEVICES'").count("GPU-") == 4
    with pytest.raises(AssertionError, match="exceeded quota"):
        cluster.start_pod("past", gpus=1)


def test_a_hand_edit_of_the_quota_is_repaired_and_a_change_of_it_rolls_back(cluster):
    cluster.kubectl("""patch quota/tenant -n vision -p '{"spec": {"hard": {"requests.nvidia.com/gpu": "64"}}}'""")
    path = ("objects", "ResourceQuota/vision/tenant", "spec.hard.requests.nvidia.com/gpu")
    assert cluster.run("drift", "--json", code=2).differences() == [("scheduling", "head", path, "drift")]
    cluster.run("apply", "--yes", "--overwrite-drift", "--stage", "scheduling", code=0)
    assert cluster.quota() == "4"

    cluster.edit("scheduling", "gpus: 4", "gpus: 6")
    cluster.run("apply", "--yes", "--stage", "scheduling", code=0)
    assert cluster.quota() == "6"
    cluster.edit("scheduling", "gpus: 6", "gpus: 4")
    cluster.run("rollback", "--yes", code=0)
    assert cluster.quota() == "4"


def test_a_disruption_budget_holds_a_drain_and_is_named(cluster):
    cluster.kubectl("delete pod/within -n vision")
    cluster.kubectl(f"create deployment api -n vision --image={IMAGE}")
    cluster.kubectl("rollout status deployment/api -n vision --timeout=60s")
    cluster.kubectl("create poddisruptionbudget keep-it -n vision --selector=app=api --min-available=1")
    held = cluster.get("pods -n vision")["items"][0]["metadata"]["name"]
    cluster.write(
        rollout=f"""
        drain: {{timeout: 10s}}
        gates: [{{name: gpus, job: 'test -n "$NVIDIA_VISIBLE_DEVICES"', gpus: 8, image: '{IMAGE}'}}]
        """,
        day2="gpu02: {files: {/etc/motd: {content: changed, disruption: drain}}}",
    )
    paused = cluster.run("apply", "--yes", "--stage", "day2", code=4)
    assert f"pod vision/{held} (held by the disruption budget vision/keep-it)" in paused.text
    assert cluster.get(f"pod/{held} -n vision")["status"]["phase"] == "Running"
    assert not cluster.succeeds("gpu02", "grep changed /etc/motd")

    cluster.kubectl("delete poddisruptionbudget keep-it -n vision")
    gates = cluster.run("resume", "--yes", "--json", code=0).json["gates"]
    assert "gpus" in json.dumps(gates)
    assert held not in cluster.kubectl("get pods -n vision")
    assert (cluster.on("gpu02", "cat /etc/motd"), cluster.nodes()["gpu02"]["spec"].get("unschedulable")) == (
        "changed",
        None,
    )
    cluster.write(rollout=ROLLOUT)


def test_a_missing_admin_conf_is_no_reason_to_initialise_again(cluster):
    cluster.on("head", "mv /etc/kubernetes/admin.conf /root/")
    try:
        ran = cluster.run("apply", "--yes", "--overwrite-drift", "--stage", "bootstrap", code=1)
    finally:
        cluster.on("head", "mv /root/admin.conf /etc/kubernetes/")
    assert "lacks /etc/kubernetes/admin.conf, and is never initialised" in ran.text


def test_a_node_joins_and_leaves(cluster):
    cluster.edit("bootstrap", "nodes: gpu[01-02]", "nodes: gpu")
    cluster.edit("scheduling", "nodes: gpu02", "nodes: 'gpu[02-03]'")
    assert "gpu[01-03],head: Kubernetes has it as Ready" in cluster.run("apply", "--yes", code=0).text
    assert cluster.nodes()["gpu03"]["metadata"]["labels"]["tenant.lifecycle/vision"] == "true"

    cluster.edit("bootstrap", "nodes: gpu\n", "nodes: gpu[01-02]\n")
    cluster.edit("scheduling", "nodes: 'gpu[02-03]'", "nodes: gpu02")
    cluster.run("apply", "--yes", code=0)
    assert sorted(cluster.nodes()) == ["gpu01", "gpu02", "head"]
    assert not cluster.succeeds("gpu03", "pgrep -x 'kubelet|containerd|kube-proxy' || ls /etc/kubernetes/kubelet.conf")
    cluster.run("plan", code=0)


@pytest.mark.soak
def test_a_node_that_left_comes_back_into_its_pool_by_a_rollback(cluster):
    cluster.run("rollback", "--yes", code=0)
    back = cluster.nodes()["gpu03"]
    assert back["status"]["nodeInfo"]["kubeletVersion"]
    assert (back["metadata"]["labels"]["tenant.lifecycle/vision"], back["spec"].get("unschedulable")) == ("true", None)
    assert "nvidia.com/gpu" in [taint["key"] for taint in back["spec"]["taints"]]
    cluster.run("apply", "--yes", code=0)
    assert sorted(cluster.nodes()) == ["gpu01", "gpu02", "head"]


@pytest.mark.soak
def test_the_cpu_manager_policy_changes_and_rolls_back(cluster):
    def policy():
        return json.loads(cluster.on("gpu02", "cat /var/lib/kubelet/cpu_manager_state"))["policyName"]

    static = "  cpu_manager: {policy: static, reserved_cpus: 0}\n"
    cluster.edit("bootstrap", "  cni:", f"{static}  cni:")
    cluster.run("apply", "--yes", "--limit", "gpu02", code=0)
    eventually(lambda: policy() == "static", within_s=10)
    cluster.edit("bootstrap", static, "")
    cluster.run("rollback", "--yes", code=0)
    eventually(lambda: policy() == "none", within_s=10)


def test_the_host_is_as_it_was(cluster):
    assert host_state() == cluster.host_before
