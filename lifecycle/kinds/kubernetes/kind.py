"""A node's part in a Kubernetes cluster.

The keys are `control-plane`, `cni`, `worker`, and `node/NAME` for a worker's Node object, which the controller keeps.
The stage's owner makes the checks that need two hosts, such as which cluster a worker is in.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from lifecycle.names import fold
from lifecycle.node.kubernetes.read import (
    CLUSTER_PKI,
    CNI,
    CNI_DIFFERS,
    CNI_MATCHES,
    CONTROL_PLANE,
    ETCD_DATA,
    INIT_SETTINGS,
    NODE_PREFIX,
    WORKER,
    read_kubernetes,
)
from lifecycle.node.kubernetes.write import write_kubernetes
from lifecycle.sdk.document import DRAINS, Address, Document, Fields, Resource
from lifecycle.sdk.kind import DELEGATE_TO, Kind, Probe, Reading, ResourceSnapshot, Writer

NAME = "kubernetes"
FORGETS_CPUS = ("forget the CPU manager's state", "")
_FIXED_AT_INIT = ("pod_network", "service_network", "kubeadm_settings")
_CNI_APPLIED = {"objects": CNI_MATCHES}
_Step = tuple[str, dict[str, Any]]
"""The phase, and what the writer gets."""


def control_plane(node: str, fixed: Mapping[str, str], init: Mapping[str, Any], *, takes_work: bool) -> Document:
    """Returns the resource for the control plane. `init` has kubeadm's `documents` and `patches`."""
    fields = {"state": "initialised", "api": "answers", "takes_work": takes_work, **fixed}
    return {(NAME, CONTROL_PLANE): Resource(fields, {"node": node, **init}, claims=("kubernetes:membership",))}


def worker(node: str, controller: str, join_configuration: Mapping[str, Any]) -> Document:
    """Returns the resources for a worker: its membership, and its Node object on the controller."""
    member = Resource(
        {"cluster": controller, "joined": True},
        {"node": node, "controller": controller, "document": join_configuration},
        triggers=(DRAINS,),
        claims=("kubernetes:membership",),
        # It is the worker's kubelet that brings a deleted Node object back.
        follows=frozenset({NAME}),
    )
    return {
        (NAME, WORKER): member,
        (NAME, NODE_PREFIX + node): Resource({"registered": True}, {DELEGATE_TO: controller}),
    }


def cni() -> Document:
    """Returns the resource for the objects in the CNI manifest."""
    return {(NAME, CNI): Resource(_CNI_APPLIED, follows=frozenset({"files"}), retain_on_delete=True)}


def _control_plane_fields(wanted: Resource, reading: Reading) -> Fields | None:
    if reading["state"] in ("none", "stopped"):
        return None
    if reading["state"] == "unfinished":
        return {"state": "half initialised"}
    if reading["missing"]:
        return (wanted.fields or {}) | {"state": f"lacks {', '.join(reading['missing'])}"}
    fields = {"state": "initialised"} | {name: reading[name] for name in _FIXED_AT_INIT}
    if wanted.fields and "api" in wanted.fields:
        fields["api"] = "answers" if "takes_work" in reading else "does not answer"
        fields["takes_work"] = reading.get("takes_work", wanted.fields["takes_work"])
    return fields


def _control_plane_refusal(wanted: Resource, reading: Reading) -> str | None:
    if not reading["finished"]:
        return None
    if wanted.fields is None:
        if "other_nodes" not in reading:
            return "its API server does not answer, so it may still have nodes"
        others = reading["other_nodes"]
        return f"the cluster still has {fold(others)}; take them out of `nodes` first" if others else None
    if reading["missing"]:
        return (
            f"the node has part of a cluster but lacks {', '.join(reading['missing'])}, and is never initialised "
            "again; restore what is missing, from a backup or with `kubeadm init phase`"
        )
    for name in ("pod_network", "service_network"):
        if reading[name] != wanted.fields[name]:
            return f"the cluster's {name} is {reading[name]}, and cannot be changed"
    if reading["kubeadm_settings"] != wanted.fields["kubeadm_settings"]:
        return (
            "kubeadm_config and kubeadm_patches count only when a cluster is made; reconfigure it with kubeadm, "
            f"then write {wanted.fields['kubeadm_settings']} into {INIT_SETTINGS}"
        )
    return None


def _control_plane_before(wanted: Resource, reading: Reading) -> Resource:
    # kubeadm's documents are left out, so that a rollback never creates a cluster.
    payload = {"node": wanted.payload["node"]}
    if reading["state"] != "present":
        return Resource(None, payload | {"was_stopped": reading["state"] == "stopped"})
    fields = {"state": "initialised"} | {name: reading[name] for name in _FIXED_AT_INIT}
    if "takes_work" in reading:
        fields |= {"api": "answers", "takes_work": reading["takes_work"]}
    return Resource(fields, payload)


def _notes(key: str, before: Fields | None, wanted: Resource) -> tuple[str, ...]:
    if before is None:
        return ("also restarts containerd",) if wanted.fields else ()
    if wanted.fields:
        return ()
    if key == WORKER:
        return ("`kubeadm reset` also ends every container, and deletes the pods' local volumes in /var/lib/kubelet",)
    return ("also stops the kubelet and ends every container; etcd's data and the certificates stay",)


def _steps_of(key: str, resource: Resource) -> Iterator[_Step]:
    fields, payload = resource.fields, resource.payload
    if key == WORKER:
        yield ("entering", payload | {"action": "join"}) if fields else ("leaving", payload | {"action": "leave"})
    elif key == CONTROL_PLANE and fields:
        yield "entering", payload | {"action": "start", "settings": fields["kubeadm_settings"]}
        if "api" in fields:
            yield "settling", {"action": "settle", "node": payload["node"], "takes_work": fields["takes_work"]}
    elif key == CONTROL_PLANE:
        yield "leaving", {"action": "stop"}
    elif key != CNI:
        action = "await node" if fields else "delete node"
        yield "settling", {"action": action, "node": key.removeprefix(NODE_PREFIX), "marks": payload.get("marks")}
    elif fields:
        yield "settling", {"action": "apply cni"}


class Kubernetes(Kind):
    name = NAME
    probe = Probe(read_kubernetes)
    # A node leaves while containerd still runs. It joins before services start, since the kubelet needs that.
    tasks: ClassVar = {
        8: Writer("Leave the cluster", write_kubernetes, "leaving"),
        59: Writer("Create or join the cluster", write_kubernetes, "entering"),
        65: Writer("Update the cluster's objects", write_kubernetes, "settling"),
    }

    def scan_request(self, wanted: Resource) -> bool:
        """Returns whether a Node object is to be deleted. The probe then also reads its labels and taints."""
        return wanted.fields is None and DELEGATE_TO in wanted.payload

    def data_left(self, wanted: Resource, reading: Reading) -> str | None:
        is_stopped = (
            wanted.fields is None and reading.get("state") == "stopped" and not wanted.payload.get("was_stopped")
        )
        return f"etcd's data in {ETCD_DATA}, and the certificates in {CLUSTER_PKI}" if is_stopped else None

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        new = (
            key
            for key, resource in self.resources_in(before).items()
            if key.startswith(NODE_PREFIX) and resource.fields is None
        )
        return {(NAME, key): {"set_by_hand": None} for key in new}

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if "state" in reading:
            return _control_plane_fields(wanted, reading)
        if "cluster" in reading:
            return reading["cluster"] and {"cluster": reading["cluster"], "joined": reading["joined"]}
        if "objects" in reading:
            return reading if reading["objects"] else None
        by_hand = reading.get("by_hand") if wanted.fields is None else None
        return {"registered": True} | ({"set_by_hand": by_hand} if by_hand else {}) if reading["registered"] else None

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        if "state" in reading:
            before, refused = _control_plane_before(wanted, reading), _control_plane_refusal(wanted, reading)
            return ResourceSnapshot(before, refused=refused, notes=_notes(CONTROL_PLANE, before.fields, wanted))
        if "cluster" in reading:
            fields = {"cluster": wanted.payload["controller"], "joined": True} if reading["joined"] else None
            traces = reading["control_plane"]
            refused = f"the node has a control plane ({traces[0]})" if traces else None
            return ResourceSnapshot(
                Resource(fields, wanted.payload), refused=refused, notes=_notes(WORKER, fields, wanted)
            )
        if "objects" in reading:
            is_lost = reading["objects"] == CNI_DIFFERS
            why = "the objects match no manifest on the node, and a CNI is never removed from running pods"
            return ResourceSnapshot(
                Resource(reading["objects"] and _CNI_APPLIED), irreversible=why if is_lost else None
            )
        registered = {"registered": True} if reading["registered"] else None
        return ResourceSnapshot(Resource(registered, wanted.payload | {"marks": reading.get("marks")}))

    def variables(self, work: Document) -> dict[str, Any]:
        steps: dict[str, list[dict[str, Any]]] = {}
        if any(FORGETS_CPUS in resource.triggers for resource in work.values()):
            steps["entering"] = [{"name": "the CPU manager's state", "action": "forget cpus"}]
        for key, resource in self.resources_in(work).items():
            for phase, step in _steps_of(key, resource):
                steps.setdefault(phase, []).append(step | {"name": f"{NAME} {key}"})
        return steps


KIND = Kubernetes()
