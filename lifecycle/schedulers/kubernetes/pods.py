"""Finds the pods that a drain waits for, and the disruption budgets that block their eviction."""

from collections.abc import Iterator, Mapping

from lifecycle.schedulers.kubernetes.api import POD, Kind, KubernetesApi, Object

BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", True)
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def pods_on_nodes(api: KubernetesApi) -> Iterator[Object]:
    """Yields the unfinished pods that have a node, except those of a DaemonSet and the kubelet's static pods."""
    for pod in api.each(POD, fieldSelector=f"{UNFINISHED},spec.nodeName!="):
        if (controller_of(pod) or {}).get("kind") not in ("DaemonSet", "Node") and not _is_mirror(pod):
            yield pod


def name_of(found: Object) -> str:
    return f"{found['metadata']['namespace']}/{found['metadata']['name']}"


def controller_of(found: Object) -> Object | None:
    """Returns the reference to the owner that controls it."""
    owners = found["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), None)


def runs_for_ever(pod: Object) -> bool:
    """Returns whether the pod never ends by itself, and has a controller that would start another."""
    return bool(controller_of(pod)) and pod["spec"].get("restartPolicy", "Always") == "Always"


def budgets_holding(pod: Object, budgets: list[Object]) -> list[str]:
    """Returns the budgets that block the pod's eviction. Two budgets always do, whatever they allow."""
    if "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") == "Pending":
        return []
    covering = [
        budget
        for budget in budgets
        if budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and _selects(budget["spec"].get("selector"), pod["metadata"].get("labels", {}))
    ]
    is_held = len(covering) > 1 or any(not budget.get("status", {}).get("disruptionsAllowed") for budget in covering)
    return [name_of(budget) for budget in covering] if is_held else []


def _is_mirror(pod: Object) -> bool:
    return "kubernetes.io/config.mirror" in pod["metadata"].get("annotations", {})


def _selects(selector: Object | None, labels: Mapping[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        matches = labels.get(rule["key"]) in rule["values"] if rule.get("values") else rule["key"] in labels
        return matches == (rule["operator"] in ("In", "Exists"))

    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(map(holds, selector.get("matchExpressions", ())))
    )
