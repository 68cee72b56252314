"""Reads Kubernetes."""

import base64
import json
import os
import re
from typing import Any, Dict, List, Optional

from lifecycle.node.digests import sha256
from lifecycle.node.reading import Readings, UnreadableError, one_by_one, output_of, text_of

CONTROL_PLANE = "control-plane"
WORKER = "worker"
CNI = "cni"
NODE_PREFIX = "node/"

ADMIN_CONF = "/etc/kubernetes/admin.conf"
KUBELET_CONF = "/etc/kubernetes/kubelet.conf"
CLUSTER_PKI = "/etc/kubernetes/pki"
STATIC_PODS = "/etc/kubernetes/manifests"
STOPPED_PODS = "/etc/kubernetes/manifests.stopped"
CNI_MANIFEST = "/etc/kubernetes/lifecycle/cni.yaml"
ETCD_DATA = "/var/lib/etcd/member"
# These two are in the certificates' folder, so that a manual `kubeadm reset` removes them too.
INIT_UNFINISHED = CLUSTER_PKI + "/lifecycle-unfinished"
INIT_SETTINGS = CLUSTER_PKI + "/lifecycle-settings"
NO_SETTINGS = "none"
CNI_MATCHES, CNI_DIFFERS = "as in the manifest", "not as in the manifest"
CONTROL_PLANE_PODS = ("etcd.yaml", "kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml")
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane"
CNI_ARGUMENTS = ("--server-side", "--force-conflicts", "--field-manager=lifecycle-bootstrap", "-f", CNI_MANIFEST)
_OTHER_DISTRIBUTIONS = ("/var/lib/rancher/k3s/agent", "/var/lib/rancher/rke2/agent", "/var/lib/k0s/kubelet.conf")
_KUBECTL_BY_HAND = ("kubectl-label", "kubectl-taint", "kubectl-edit", "kubectl-patch", "kubectl-client-side-apply")


def kubectl_argv(*arguments: str, config: str = ADMIN_CONF) -> List[str]:
    return ["kubectl", "--kubeconfig=" + config, "--request-timeout=10s", "--cache-dir=/dev/null", *arguments]


def read_kubernetes(keys: Dict[str, Any], snapshot: bool) -> Readings:
    readers = {CONTROL_PLANE: read_control_plane, WORKER: read_membership, CNI: _read_cni}
    readings = one_by_one({key: None for key in keys if key in readers}, lambda key: readers[key]())
    if len(readings) < len(keys):
        known = registered_nodes() if control_plane_state() in ("present", "unfinished") else {}
        readings.update({key: {"registered": key[len(NODE_PREFIX) :] in known} for key in keys if key not in readers})
        for name, marks in _marks().items() if known and (snapshot or any(keys.values())) else ():
            readings.get(NODE_PREFIX + name, {}).update(by_hand=marks.pop("by_hand"), marks=marks)
    return readings


def _marks() -> Dict[str, Dict[str, Any]]:
    """Returns each node's labels and taints, which are lost with its Node object, without Kubernetes' own taints."""
    return {
        node["metadata"]["name"]: {
            "labels": node["metadata"].get("labels", {}),
            "taints": [
                taint for taint in node["spec"].get("taints", ()) if not taint["key"].startswith("node.kubernetes.io/")
            ],
            "by_hand": _marks_by_hand(node),
        }
        for node in json.loads(output_of(kubectl_argv("get", "--raw", "/api/v1/nodes")))["items"]
    }


def _marks_by_hand(node: Dict[str, Any]) -> List[str]:
    """Returns the labels and taints that were set with kubectl. Those of controllers come back by themselves."""
    found = []
    for entry in node["metadata"].get("managedFields", ()):
        fields = entry.get("fieldsV1", {}) if entry.get("manager") in _KUBECTL_BY_HAND else {}
        found += ["label " + key[2:] for key in fields.get("f:metadata", {}).get("f:labels", ()) if key != "."]
        if "f:taints" in fields.get("f:spec", ()):
            taints = (taint["key"] for taint in node["spec"].get("taints", ()))
            found += ["taint " + key for key in taints if not key.startswith("node.kubernetes.io/")]
    return sorted(set(found))


def registered_nodes() -> Dict[str, List[str]]:
    """Returns the keys of each node's taints. A Node object whose kubelet has not registered is left out."""
    row = '{.metadata.name}|{.status.nodeInfo.kubeletVersion}|{.spec.taints[*].key}{"\\n"}'
    listing = output_of(kubectl_argv("get", "nodes", "-o=jsonpath={range .items[*]}" + row + "{end}"))
    rows = (line.split("|") for line in listing.splitlines() if line)
    return {name: taints.split() for name, version, taints in rows if version}


def _control_plane_traces() -> List[str]:
    pods = (STATIC_PODS + "/" + name for name in CONTROL_PLANE_PODS)
    return [path for path in (ETCD_DATA, CLUSTER_PKI + "/ca.key", ADMIN_CONF, *pods) if os.path.lexists(path)]


def read_membership() -> Dict[str, Any]:
    return {
        "cluster": _cluster_identity(),
        "joined": os.path.exists(KUBELET_CONF),
        "control_plane": _control_plane_traces(),
    }


def _cluster_identity() -> Optional[str]:
    """Returns a name for the node's cluster, made from its certificate authority, or None if it has no cluster."""
    kubeconfig = text_of(KUBELET_CONF)
    embedded = re.search(r"certificate-authority-data: *(\S+)", kubeconfig or "")
    certificate = (
        base64.b64decode(embedded.group(1)).decode(errors="replace") if embedded else text_of(CLUSTER_PKI + "/ca.crt")
    )
    if certificate:
        return "the cluster with CA " + sha256("".join(certificate.split()).encode())[:16]
    others = [path for path in (KUBELET_CONF, *_OTHER_DISTRIBUTIONS) if os.path.exists(path)]
    return "the cluster of " + others[0] if others else None


def control_plane_state() -> str:
    """Returns `present`, `unfinished`, `stopped` (after a rollback) or `none` (nothing is left of a cluster)."""
    if not _control_plane_traces() and not _cluster_identity():
        return "none"
    if os.path.isdir(STOPPED_PODS) and not any(os.path.exists(STATIC_PODS + "/" + pod) for pod in CONTROL_PLANE_PODS):
        return "stopped"
    return "unfinished" if os.path.exists(INIT_UNFINISHED) else "present"


def read_control_plane() -> Dict[str, Any]:
    state = control_plane_state()
    folder = STOPPED_PODS if state == "stopped" else STATIC_PODS
    pods = (folder + "/" + name for name in CONTROL_PLANE_PODS)
    needed = (ETCD_DATA, CLUSTER_PKI + "/ca.crt", CLUSTER_PKI + "/ca.key", ADMIN_CONF, KUBELET_CONF, *pods)
    reading: Dict[str, Any] = {
        "state": state,
        "finished": state != "none" and not os.path.exists(INIT_UNFINISHED),
        "missing": [path for path in needed if not os.path.exists(path)],
        "pod_network": _flag_in(folder + "/kube-controller-manager.yaml", "cluster-cidr"),
        "service_network": _flag_in(folder + "/kube-apiserver.yaml", "service-cluster-ip-range"),
        "kubeadm_settings": (text_of(INIT_SETTINGS) or NO_SETTINGS).strip(),
    }
    if state == "present":
        try:
            nodes = registered_nodes()
        except UnreadableError:
            return reading
        own = re.search(r"system:node:([\w.-]+)", text_of(KUBELET_CONF) or "")
        name = own.group(1) if own else ""
        reading["takes_work"] = name in nodes and CONTROL_PLANE_TAINT not in nodes[name]
        reading["other_nodes"] = sorted(set(nodes) - {name})
    return reading


def _flag_in(manifest: str, name: str) -> Optional[str]:
    found = re.search("--" + name + r"=([^\s\"']+)", text_of(manifest) or "")
    return found.group(1) if found else None


def _read_cni() -> Dict[str, Any]:
    if control_plane_state() != "present":
        return {"objects": None}
    try:
        return {"objects": CNI_MATCHES if cni_is_applied() else CNI_DIFFERS}
    except UnreadableError:
        # A difference and not `unreadable`, which would keep an apply from starting a stopped kubelet.
        return {"objects": "not known: kubectl diff fails"}


def cni_is_applied() -> bool:
    """Returns whether the cluster matches the CNI manifest, according to a dry run in the API server."""
    if not os.path.exists(CNI_MANIFEST):
        return False
    from lifecycle.node.commands import run_to_end

    done = run_to_end(kubectl_argv("diff", *CNI_ARGUMENTS), 60, UnreadableError)
    output = done.errors.strip()
    # An object cannot be tried before its namespace or its kind exists.
    if done.status not in (0, 1) and not re.search(r"\(NotFound\)|no matches for kind", output):
        raise UnreadableError("kubectl diff failed: " + output[-300:])
    return done.status == 0
