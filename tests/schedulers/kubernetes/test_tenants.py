"""The real command and Pulumi against Kubernetes' real control plane."""

import contextlib
import json
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.hosts import wait_until
from tests.schedulers.kubernetes.control_plane import pod

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"


def declare(site, gpus=8, priority=100, more=""):
    tenant = f"nodes: pool, gpus: {gpus}, mig: {{1g.10gb: 2}}, members: [alice], priority: {priority}{more}"
    waived = "kubernetes: {waive: {network-isolation: no pod runs here, gpu-isolation: nor here}}"
    site.write(scheduling=f"{waived}\ntenants:\n  {site.name}: {{{tenant}}}")


def as_alice(kubernetes, site, manifest, *flags):
    return kubernetes.refusal("create", "-f-", "-n", site.name, "--as=alice", *flags, stdin=json.dumps(manifest))


def naming_gpus(name, setting):
    manifest = pod(name)
    manifest["spec"]["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES"} | setting]
    return manifest


def quota(kubernetes, site):
    return kubernetes.get("quota/tenant", "-n", site.name)


def test_a_tenant_from_its_first_apply_to_its_removal(cluster_site, kubernetes):
    site, name = cluster_site, cluster_site.name
    declare(site)
    site.run("apply", "--yes", code=0)
    assert site.run("apply", "--yes", "--json", code=0).differences() == []
    assert "network-isolation is waived: no pod runs here" in site.run("verify", code=0).text

    wait_until(lambda: quota(kubernetes, site)["status"], "the quota counts")
    assert as_alice(kubernetes, site, pod("first", {GPU: 8}, priorityClassName=f"tenant-{name}")) is None
    placed = wait_until(lambda: kubernetes.get("pod/first", "-n", name)["spec"].get("nodeName"), "it is placed")
    assert placed in site.nodes[:2]
    assert kubernetes.get(f"node/{placed}")["metadata"]["labels"]["lifecycle/rack"] == "r1"
    assert "exceeded quota" in as_alice(kubernetes, site, pod("more", {GPU: 1}))
    assert "exceeded quota" in as_alice(kubernetes, site, pod("slices", {MIG: 3}))
    assert "has a quota only for" in as_alice(kubernetes, site, pod("other", {"nvidia.com/mig-7g.80gb": 1}))
    assert "priority class" in as_alice(kubernetes, site, pod("pushy", priorityClassName="system-node-critical"))
    assert "PodSecurity" in as_alice(kubernetes, site, pod("outside", hostNetwork=True))
    for setting in (
        {"value": "all"},
        {"value": "$(OTHER)"},
        {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ):
        assert "NVIDIA_VISIBLE_DEVICES" in (as_alice(kubernetes, site, naming_gpus("greedy", setting)) or "")
    assert as_alice(kubernetes, site, naming_gpus("modest", {"value": "void"}), "--dry-run=server") is None
    annotated = pod("annotated")
    annotated["metadata"]["annotations"] = {"cdi.k8s.io/mine": "nvidia.com/gpu=all"}
    assert "cdi.k8s.io" in as_alice(kubernetes, site, annotated)
    for forbidden in (("delete", "networkpolicy/tenant", "-n", name), ("get", "pods", "-n", "default")):
        assert "forbidden" in kubernetes.refusal(*forbidden, "--as=alice")

    kubernetes.patch("quota/tenant", {"spec": {"hard": {f"requests.{GPU}": "64"}}}, "-n", name)
    edited = quota(kubernetes, site)["metadata"]["uid"]
    path = ("objects", f"ResourceQuota/{name}/tenant", f"spec.hard.requests.{GPU}")
    assert site.run("drift", "--json", code=2).differences() == [("scheduling", "head", path, "drift")]
    assert quota(kubernetes, site)["spec"]["hard"][f"requests.{GPU}"] == "64"
    assert "--overwrite-drift" in site.run("apply", "--yes", code=1).text
    site.write(drift="repair: {stages: [scheduling], kinds: [objects]}").run("repair", "--yes", code=0)
    assert quota(kubernetes, site)["spec"]["hard"][f"requests.{GPU}"] == "8"
    assert quota(kubernetes, site)["metadata"]["uid"] == edited

    declare(site, gpus=16, priority=7)
    assert {cause for *_, cause in site.run("drift", "--json", code=0).differences()} == {"pending"}
    site.run("apply", "--yes", code=0)
    assert kubernetes.get(f"priorityclass/tenant-{name}")["value"] == 7
    site.run("rollback", "--yes", code=0)
    assert kubernetes.get(f"priorityclass/tenant-{name}")["value"] == 100
    assert quota(kubernetes, site)["spec"]["hard"][f"requests.{GPU}"] == "8"

    site.write(scheduling="tenants: {}")
    refused = site.run("apply", "--yes", code=1).text
    assert "1 running or waiting pod (first)" in refused
    assert "--force-delete" in refused
    assert kubernetes.get("pod/first", "-n", name)
    site.run("apply", "--yes", "--force-delete", code=0)
    assert kubernetes.get(f"namespace/{name}") is None
    node = kubernetes.get(f"node/{placed}")
    assert ("labels" in node["metadata"], "taints" in node["spec"]) == (False, False)


@pytest.mark.parametrize("way_on", ["resume", pytest.param("rollback", marks=pytest.mark.soak)])
def test_an_update_that_is_killed_needs_no_help(cluster_site, kubernetes, way_on):
    site = cluster_site
    site.declare(
        "".join(f"---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: NS-{n:02}}}}}\n" for n in range(30))
    )
    with site.started("apply", "--yes") as process:
        wait_until(lambda: kubernetes.get(f"configmap/{site.name}-00"), "the first object is there")
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert kubernetes.get(f"configmap/{site.name}-29") is None
    assert list(site.root.glob(".lifecycle/pulumi/.pulumi/locks/*/*/head/*.json"))
    site.run(way_on, "--yes", code=0)
    assert kubernetes.kubectl("get", "configmaps").count(f"{site.name}-") == (30 if way_on == "resume" else 0)


def test_the_stack_is_kept_where_the_site_says_under_its_secrets_provider(cluster_site, tmp_path_factory):
    site, shared = cluster_site, tmp_path_factory.mktemp("a team's")
    site.declare("{apiVersion: v1, kind: Secret, metadata: {name: NS}, stringData: {token: hunter2hunter2}}")
    with vault_stand_in() as (address, keys):
        site.environment = {"BACKEND": str(shared), "VAULT_SERVER_URL": address, "VAULT_SERVER_TOKEN": "token"}
        settings = 'state: {pulumi: {backend: "env:BACKEND", secrets_provider: "hashivault://stacks"}}\nssh:'
        ran = site.edit("site", "ssh:", settings).run("apply", "--yes", code=0)
    assert keys == {"stacks"}
    assert not (site.root / ".lifecycle/pulumi").exists()
    stack = (shared / f".pulumi/stacks/lifecycle-{site.name}-scheduling/head.json").read_text()
    assert json.loads(stack)["checkpoint"]["latest"]["secrets_providers"]["state"]["url"] == "hashivault://stacks"
    assert f"Secret/default/{site.name}" in stack
    for secret in ("hunter2", "aHVudGVy", "sha256:", "client-key"):
        assert secret not in stack + ran.text


@contextlib.contextmanager
def vault_stand_in():
    """Vault's transit engine, which here encrypts nothing."""
    keys = set()

    class Transit(BaseHTTPRequestHandler):
        def do_PUT(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            keys.add(self.path.rpartition("/")[2])
            data = {"ciphertext": sent["plaintext"]} if "plaintext" in sent else {"plaintext": sent["ciphertext"]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

    with HTTPServer(("127.0.0.1", 0), Transit) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", keys
        finally:
            server.shutdown()


@pytest.mark.soak
@pytest.mark.postgres
def test_a_team_shares_the_stack_through_its_database(cluster_site, kubernetes, database, monkeypatch):
    site = cluster_site.declare("{apiVersion: v1, kind: ConfigMap, metadata: {name: NS}}")
    monkeypatch.setenv("DB", database)
    monkeypatch.setenv("KEY", "passphrase")
    site.edit("site", "ssh:", 'state: {url: "env:DB", key: "env:KEY"}\nssh:').apply()

    def stack():
        with site.open() as workspace:
            return workspace.store.files.read(f"pulumi/.pulumi/stacks/lifecycle-{site.name}-scheduling/head.json")

    assert f"ConfigMap/default/{site.name}".encode() in stack()
    assert not (site.root / ".lifecycle/pulumi").exists()
    shutil.rmtree(site.root / ".lifecycle")
    assert site.roll_back() == []
    assert kubernetes.get(f"configmap/{site.name}") is None
    assert b"ConfigMap" not in stack()
