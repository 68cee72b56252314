"""Checks that the workloads in the user's manifests and charts have rolled out."""

from lifecycle.errors import TargetError
from lifecycle.names import count_of
from lifecycle.schedulers.kubernetes.api import Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_access
from lifecycle.schedulers.kubernetes.client import kubernetes_api
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.objects import OBJECTS
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import finding, poll_findings
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_PATIENCE_SECONDS = 300
_KINDS = {name: Kind("apps/v1", name, f"{name.lower()}s", True) for name in ("Deployment", "StatefulSet", "DaemonSet")}


def workloads(env: Environment, scope: CheckScope) -> list[Finding]:
    access = kubernetes_access(env.site)
    if not access or access.controller not in scope.targets:
        return []
    node, api = access.controller, kubernetes_api(env, access)
    declared = {
        key: resource.payload["manifest"]
        for (kind, key), resource in env.desired[SCHEDULING][node].items()
        if kind == OBJECTS and key.partition("/")[0] in _KINDS
    }

    def check() -> list[Finding]:
        try:
            problems = [
                f"{key} {why}" for key, manifest in declared.items() if (why := _rollout_problem(api, manifest))
            ]
        except TargetError as error:
            return [Finding(node, Verdict.UNKNOWN, str(error))]
        return [finding(node, problems, f"{count_of(len(declared), 'workload')} rolled out")]

    return poll_findings(scope, _PATIENCE_SECONDS, check) if declared else []


def _rollout_problem(api: KubernetesApi, manifest: Object) -> str | None:
    live = api.get(_KINDS[manifest["kind"]], manifest["metadata"]["name"], manifest["metadata"]["namespace"])
    if not live:
        return "does not exist"
    status, spec = live["status"], live["spec"]
    if status.get("observedGeneration", 0) < live["metadata"]["generation"]:
        return "has not been processed by its controller yet"
    if manifest["kind"] == "DaemonSet":
        wanted = status["desiredNumberScheduled"]
        new, ready = status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)
    else:
        wanted, new = spec["replicas"], status.get("updatedReplicas", 0)
        # While a Deployment's new pods fail, its old ones stay, and count as available.
        ready = max(0, status.get("availableReplicas", 0) - max(0, status.get("replicas", 0) - wanted))
    is_updated_by_hand = spec.get("updateStrategy", {}).get("type") == "OnDelete"
    good = ready if is_updated_by_hand else min(new, ready)
    return f"has {good} of {count_of(wanted, 'pod')} up to date and available" if good < wanted else None
