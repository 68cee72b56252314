"""Drains nodes by cordon and eviction, which honours disruption budgets."""

import contextlib
from collections.abc import Collection, Iterator

from lifecycle.errors import TargetError
from lifecycle.schedulers.kubernetes import canary as canaries
from lifecycle.schedulers.kubernetes.api import NODE, POD, ApiError, Object
from lifecycle.schedulers.kubernetes.client import kubernetes_api
from lifecycle.schedulers.kubernetes.nodes import NodeList, has_joined, readiness
from lifecycle.schedulers.kubernetes.pods import (
    BUDGET,
    budgets_holding,
    controller_of,
    name_of,
    pods_on_nodes,
    runs_for_ever,
)
from lifecycle.schedulers.kubernetes.retries import Retries, job_of
from lifecycle.schedulers.kubernetes.services import Services
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Canary, Job, NodeState, Scheduler, SchedulerError
from lifecycle.site.model import KubernetesAccess

_MANAGER = "lifecycle-drain"
_REASON = "lifecycle/drain-reason"


class Kubernetes(Scheduler):
    """A client that drains nodes through the API server."""

    def __init__(self, env: Environment, access: KubernetesAccess) -> None:
        self._api = kubernetes_api(env, access)

    def states(self) -> dict[str, NodeState]:
        with self._errors():
            # Nodes are read first. Then a node that reads as cordoned gets no pod that the later list lacks.
            nodes, budgets = self._nodes(self.nodes), list(self._api.each(BUDGET))
            held: dict[str, list[Job]] = {}
            others: dict[str, list[Job]] = {}
            cordoned = {node["metadata"]["name"] for node in nodes.values() if node["spec"].get("unschedulable")}
            pods = list(pods_on_nodes(self._api))
            services, retries = Services(self._api), Retries(self._api, pods, cordoned)
            for pod in pods:
                holding, host = budgets_holding(pod, budgets), pod["spec"]["nodeName"]
                job = _job(pod, holding, services, retries) if host in cordoned else _job(pod, holding)
                (held if holding else others).setdefault(host, []).append(job)
        states = {}
        for name, node in nodes.items():
            host = node["metadata"]["name"]
            # Pods that a budget holds come first, since messages name only the first few.
            states[name] = _state(node, (*held.get(host, ()), *others.get(host, ())))
        return states

    def drain(self, nodes: Collection[str], reason: str) -> None:
        with self._errors():
            for node in self._require_nodes(nodes).values():
                # With the uid, a node that has just been removed is not created again.
                metadata = {key: node["metadata"][key] for key in ("name", "uid")} | {"annotations": {_REASON: reason}}
                cordoned = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": True}}
                self._api.apply(NODE, cordoned, manager=_MANAGER)

    def undrain(self, nodes: Collection[str]) -> None:
        patch = {"metadata": {"annotations": {_REASON: None}}, "spec": {"unschedulable": None}}
        with self._errors():
            for node in self._require_nodes(nodes).values():
                self._api.merge(NODE, node["metadata"]["name"], patch)

    def move_services(self, jobs: Collection[Job]) -> None:
        self._evict(job for job in jobs if job.is_service)

    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None:
        self._evict(job for job in jobs if job.can_requeue or not requeue)

    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        with self._errors():
            names = {name: node["metadata"]["name"] for name, node in self._nodes(nodes).items()}
            try:
                answers = canaries.run_pods(self._api, names, canary, drained_for)
            finally:
                canaries.remove_pods(self._api, drained_for)
        return {node: answers.get(node, "Kubernetes does not know it") for node in nodes}

    def clean_up_canary(self, drained_for: str) -> None:
        with self._errors():
            canaries.remove_pods(self._api, drained_for)

    def _evict(self, jobs: Iterator[Job]) -> None:
        for job in jobs:
            namespace, name, uid = job.id.split("/")
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            eviction["deleteOptions"] = {"preconditions": {"uid": uid}}
            with self._errors():
                try:
                    self._api.request("POST", f"{POD.path(namespace, name)}/eviction", eviction)
                except ApiError as error:
                    # The pod is gone, replaced, held by budgets, or ends with its namespace. `states` shows which.
                    is_expected = error.code in (404, 409, 429) or "PodDisruptionBudget" in str(error)
                    if not is_expected and not any(
                        cause.get("reason") == "NamespaceTerminating" for cause in error.causes
                    ):
                        raise

    def _nodes(self, names: Collection[str]) -> dict[str, Object]:
        listed = NodeList(self._api) if names else None
        return {name: node for name in names if listed and (node := listed.get(name)) and has_joined(node)}

    def _require_nodes(self, names: Collection[str]) -> dict[str, Object]:
        found = self._nodes(names)
        if missing := set(names) - found.keys():
            raise TargetError(f"it has no node {min(missing)}")
        return found

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except TargetError as error:
            raise SchedulerError(f"Kubernetes on {self.controller}: {error}") from None


def _job(pod: Object, budgets: list[str], services: Services | None = None, retries: Retries | None = None) -> Job:
    """Returns the pod as a job. `services` and `retries` cost requests, so they are given only for a drained node."""
    is_service, can_requeue = False, bool(controller_of(pod))
    remark: str | None = None
    if "deletionTimestamp" in pod["metadata"]:
        remark = "ending"
    elif not controller_of(pod):
        remark = "it has no controller to restart it"
    elif job_of(pod):
        remark = retries.why_not(pod) if retries else None
        can_requeue = bool(retries) and not remark
    elif services and runs_for_ever(pod):
        remark = services.why_not(pod)
        is_service = not remark
    if budgets:
        remark = f"held by the disruption budget {' and '.join(budgets)}"
    return Job(
        f"{name_of(pod)}/{pod['metadata']['uid']}",
        f"pod {name_of(pod)} ({remark})" if remark else f"pod {name_of(pod)}",
        is_service=is_service,
        can_requeue=can_requeue,
    )


def _state(node: Object, jobs: tuple[Job, ...]) -> NodeState:
    ready = readiness(node)
    return NodeState(down=ready != "True", responding=ready in ("True", "False"), reason=_reason(node), jobs=jobs)


def _reason(node: Object) -> str | None:
    """Returns why the node is cordoned. Our annotation outlasts `kubectl uncordon`, so the cordon must be ours too."""
    if not node["spec"].get("unschedulable"):
        return None
    managers = [
        entry["manager"]
        for entry in node["metadata"].get("managedFields", ())
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    ]
    ours: str | None = node["metadata"].get("annotations", {}).get(_REASON) if _MANAGER in managers else None
    return ours or f"cordoned by {', '.join(managers) or 'somebody'}"
