"""The engine's drains against Kubernetes' real eviction API and disruption controller."""

import itertools
import threading

import pytest

from lifecycle.sdk.scheduler import Canary
from lifecycle.state.rows import RunStatus
from tests.engine.fakes import Cluster, Node
from tests.hosts import wait_until
from tests.schedulers.kubernetes.control_plane import pod

_NUMBERS = itertools.count(1)
DEPLOYMENT, STATEFUL_SET = ("apps/v1/ReplicaSet", "apps/v1/Deployment"), "apps/v1/StatefulSet"
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"


class Drained(Cluster):
    """Made-up stages on two nodes. A change of `driver` needs a drain."""

    def __init__(self, root, kubernetes):
        super().__init__(root)
        self.kubernetes, self.name = kubernetes, f"drain{next(_NUMBERS)}"
        self.nodes = {f"N{self.name}-{number}": Node() for number in (1, 2)}
        self.first, self.second = self.nodes
        # The site's names, as Kubernetes would know them.
        self.known_as = f"{self.first.lower()}.example.com"
        kubernetes.add_nodes(self.known_as, self.second.lower())
        kubernetes.kubectl("create", "namespace", self.name)
        access = {"controller": "head", "nodes": ",".join(self.nodes), "kubeconfig": str(kubernetes.kubeconfig)}
        self.declare(site={"name": "x", "nodes": dict.fromkeys(["head", *self.nodes]), "kubernetes": access})

    def change(self, on_timeout="defer", timeout=1):
        drain = {"timeout": timeout, "on_timeout": on_timeout}
        self.declare(config={self.first: {"driver": "new"}}, rollout={"drain": drain})
        return self.apply()

    def start(self, name, *owners, annotations=None, **spec):
        """`owners` are its controller, then that one's, and so on."""
        manifest = pod(name, nodeName=self.known_as, **spec)
        manifest["metadata"] |= {"annotations": annotations, "ownerReferences": self._owned_by(name, *owners)}
        self.kubernetes.create(manifest, "-n", self.name)
        self.kubernetes.mark_running(self.name, name)

    def _owned_by(self, name, owner=None, *above):
        if not owner:
            return []
        version, _, kind = owner.rpartition("/")
        # The garbage collector leaves an object alone whose owner is of a kind that it cannot look up.
        reference = {"apiVersion": version or "example.com/v1", "kind": kind, "name": name, "uid": name}
        if version == "apps/v1":
            labels, named = {"app": name}, (f"{kind}/{name}", "-n", self.name)
            template = {"metadata": {"labels": labels}, "spec": pod(name)["spec"]}
            metadata = {"name": name, "ownerReferences": self._owned_by(name, *above), "finalizers": ["example.com/a"]}
            spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
            self.kubernetes.create(
                {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}, *named[1:]
            )
            # While a finalizer keeps it, its controller neither starts nor stops a pod.
            self.kubernetes.kubectl("delete", "--wait=false", *named)
            reference["uid"] = self.kubernetes.get(*named)["metadata"]["uid"]
        return [reference | {"controller": True}]

    def claim(self, name, **source):
        """Returns a pod's volume, bound to a PersistentVolume with that source."""
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], **source}
        spec["claimRef"] = {"namespace": self.name, "name": name}
        metadata = {"name": f"{self.name}-{name}"}
        self.kubernetes.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
        return {"name": "data", "persistentVolumeClaim": {"claimName": name}}

    def protect(self, name):
        self.kubernetes.kubectl(
            "create", "pdb", "keep-one", f"--selector=app={name}", "--min-available=1", "-n", self.name
        )
        wait_until(
            lambda: self.kubernetes.get("pdb/keep-one", "-n", self.name)["status"]["currentHealthy"], "it counts"
        )

    def pods(self):
        return self.kubernetes.kubectl("get", "pods", "-n", self.name, "-o=jsonpath={.items[*].metadata.name}").split()

    def is_cordoned(self):
        return self.kubernetes.get(f"node/{self.known_as}")["spec"].get("unschedulable", False)


@pytest.fixture
def site(tmp_path, kubernetes):
    return Drained(tmp_path, kubernetes)


def test_a_node_is_cordoned_and_emptied_of_services_before_its_change_and_returns_after(site):
    site.start("web", *DEPLOYMENT)
    site.start("plugin", "DaemonSet")
    seen = []
    site.when("apply", site.first, lambda: seen.append((site.is_cordoned(), site.pods())))
    assert site.change(timeout=60).status is RunStatus.APPLIED
    assert seen == [(True, ["plugin"])]
    assert not site.is_cordoned()


def test_a_disruption_budget_holds_the_drain_whatever_the_policy_and_is_named(site, kubernetes, monkeypatch):
    monkeypatch.setattr("lifecycle.engine.drain.manager._EVICTION_SECONDS", 0.5)
    site.start("web", *DEPLOYMENT)
    site.protect("web")
    paused = site.change("cancel")
    assert paused.status is RunStatus.PAUSED
    assert f"pod {site.name}/web (held by the disruption budget {site.name}/keep-one)" in paused.deferred[site.first]
    assert (site.pods(), site.written_to()) == (["web"], set())
    kubernetes.kubectl("delete", "pdb/keep-one", "-n", site.name)
    assert site.resume().status is RunStatus.APPLIED
    assert (site.pods(), site.is_cordoned()) == ([], False)


@pytest.mark.parametrize(
    ("on_timeout", "has_bare_pod", "left"),
    [
        ("defer", True, ["bare", "training"]),
        ("requeue", True, ["bare", "training"]),
        ("requeue", False, []),
        ("cancel", True, []),
    ],
)
def test_work_that_would_be_lost_is_evicted_only_as_the_policy_says(site, monkeypatch, on_timeout, has_bare_pod, left):
    monkeypatch.setattr("lifecycle.engine.drain.manager._EVICTION_SECONDS", 0.5 if left else 60)
    site.start("training", "Job", restartPolicy="Never")
    if has_bare_pod:
        site.start("bare")
    assert site.change(on_timeout).status is (RunStatus.PAUSED if left else RunStatus.APPLIED)
    assert site.pods() == left


def test_only_a_known_service_without_local_data_is_evicted_at_once(site):
    scratch = [{"name": "scratch", "emptyDir": {}}]
    host = [{"name": "host", "hostPath": {"path": "/raid"}}]

    def tied_by(key):
        rule = {"key": key, "operator": "In", "values": [site.known_as]}
        return {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}

    def of_a_driver(name, key):
        return [site.claim(name, csi={"driver": "example.com", "volumeHandle": name}, nodeAffinity=tied_by(key))]

    def mounting(**how):
        return [pod("x")["spec"]["containers"][0] | {"volumeMounts": [{"name": "host", "mountPath": "/a", **how}]}]

    site.start("ray-head", "ray.io/v1/RayCluster")
    site.start("lookalike", "apps.kruise.io/v1beta1/StatefulSet")
    site.start("notebook", STATEFUL_SET, "kubeflow.org/v1/Notebook")
    site.start("cache", *DEPLOYMENT, volumes=scratch)
    site.start("writer", *DEPLOYMENT, volumes=host, containers=mounting())
    pinned = tied_by("kubernetes.io/hostname")
    site.start("on-zfs", STATEFUL_SET, volumes=of_a_driver("zfs", "openebs.io/nodeid"))
    site.start("on-nvme", STATEFUL_SET, volumes=[site.claim("nvme", local={"path": "/raid"}, nodeAffinity=pinned)])
    site.start("precious", *DEPLOYMENT, annotations={SAFE: "false"})
    site.start("training", "Job", restartPolicy="Never", annotations={SAFE: "true"})
    work = site.pods()
    site.start("web", *DEPLOYMENT)
    site.start("reader", *DEPLOYMENT, volumes=host, containers=mounting(readOnly=True))
    site.start("on-nfs", STATEFUL_SET, volumes=[site.claim("nfs", nfs={"server": "nfs.invalid", "path": "/"})])
    site.start("in-a-zone", STATEFUL_SET, volumes=of_a_driver("zonal", "topology.kubernetes.io/zone"))
    site.start("operated", STATEFUL_SET, "Prometheus", volumes=scratch, annotations={SAFE: "true"})
    site.start("metrics", *DEPLOYMENT, volumes=scratch, annotations={f"{SAFE}-local-volumes": "tmp,scratch"})

    paused = site.change("defer")
    assert (paused.status, site.pods(), site.written_to()) == (RunStatus.PAUSED, work, set())
    assert f"pod {site.name}/cache (it has local data in the volume scratch)" in paused.deferred[site.first]
    with site.open() as workspace:
        workspace.scheduler().drain([site.first], "a test")
        told = [job.description for job in workspace.scheduler().states()[site.first].jobs]
    assert f"pod {site.name}/notebook (its owner, a Notebook, is not known to be a service)" in told


def test_somebody_elses_cordon_stays_even_over_an_old_annotation_of_ours(site, kubernetes):
    with site.open() as workspace:
        workspace.scheduler().drain([site.first], "lifecycle run 1")
        assert workspace.scheduler().states()[site.first].reason == "lifecycle run 1"
    kubernetes.kubectl("uncordon", site.known_as)
    kubernetes.kubectl("cordon", site.known_as)
    assert site.change().status is RunStatus.APPLIED
    assert site.is_cordoned()


@pytest.mark.parametrize(("code", "failure"), [(0, None), (3, "exit code 3: no GPU")])
def test_a_canary_is_a_pod_on_the_node_whose_end_is_the_verdict(site, kubernetes, code, failure):
    specs = []

    def canaries():
        return kubernetes.get("pods", "-n", "kube-system", f"--field-selector=spec.nodeName={site.known_as}")

    def kubelet():
        (started,) = wait_until(lambda: (canaries() or {}).get("items"), "the canary is there")
        specs.append(started["spec"]["containers"][0])
        ended = {"terminated": {"exitCode": code, "message": "looking\nno GPU\n"}}
        container = {"name": "canary", "state": ended, "image": "x", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        kubernetes.patch(
            f"pod/{started['metadata']['name']}", {"status": status}, "-nkube-system", "--subresource=status"
        )

    with site.open() as workspace:
        scheduler = workspace.scheduler()
        assert "needs an `image`" in scheduler.run_canary([site.first], Canary("true", 0, 60), "run 1")[site.first]
        threading.Thread(target=kubelet).start()
        assert scheduler.run_canary([site.first], Canary("echo $$", 2, 60, "tools"), "run 1") == {site.first: failure}
    assert (specs[0]["command"][2], specs[0]["resources"]["limits"]) == ("echo $$$$", {"nvidia.com/gpu": "2"})
    assert not (canaries() or {}).get("items")
