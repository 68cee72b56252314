"""Runs a gate's canary job as one pod on each node."""

import math
import re
from collections.abc import Mapping

from lifecycle.host.waiting import poll
from lifecycle.schedulers.kubernetes.api import POD, KubernetesApi, Object
from lifecycle.sdk.scheduler import Canary

_NAMESPACE = "kube-system"
_LABEL = "lifecycle/canary-of"
_PAUSE_SECONDS = 0.3
_DELETION_SECONDS = 60


def run_pods(api: KubernetesApi, nodes: Mapping[str, str], canary: Canary, run: str) -> dict[str, str | None]:
    """Returns why each node's pod failed, or None. `nodes` has Kubernetes' name for each of the site's nodes.

    A pod that names its node starts there despite a cordon.
    """
    if not canary.image:
        return dict.fromkeys(nodes, "on Kubernetes the gate needs an `image` to run in")
    created = {
        node: api.request("POST", POD.path(_NAMESPACE), _pod(name, canary, run))["metadata"]["name"]
        for node, name in nodes.items()
    }
    statuses = poll(
        lambda: {pod["metadata"]["name"]: pod["status"] for pod in _pods_of(api, run)},
        until=lambda found: all(status["phase"] in ("Succeeded", "Failed") for status in found.values()),
        every=_PAUSE_SECONDS,
        timeout=canary.timeout,
    )
    return {node: _failure(statuses.get(name), canary.timeout) for node, name in created.items()}


def remove_pods(api: KubernetesApi, run: str) -> None:
    """Deletes the run's canary pods, and waits a while for their GPUs to be free. A dead node's pod never goes."""
    pods = [pod for pod in _pods_of(api, run) if "deletionTimestamp" not in pod["metadata"]]
    for pod in pods:
        api.delete(POD, pod)
    if pods:
        poll(lambda: not _pods_of(api, run), every=_PAUSE_SECONDS, timeout=_DELETION_SECONDS)


def _pods_of(api: KubernetesApi, run: str) -> list[Object]:
    return list(api.each(POD, _NAMESPACE, labelSelector=f"{_LABEL}={_label(run)}"))


def _label(run: str) -> str:
    return re.sub(r"\W+", "-", run)


def _pod(node: str, canary: Canary, run: str) -> Object:
    container = {
        "name": "canary",
        "image": canary.image,
        # Kubernetes would expand $(NAME) and turn $$ into $.
        "command": ["sh", "-c", canary.script.replace("$", "$$")],
        "resources": {"limits": {"nvidia.com/gpu": str(canary.gpus)} if canary.gpus else {}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "metadata": {"generateName": "lifecycle-canary-", "labels": {_LABEL: _label(run)}},
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": math.ceil(canary.timeout),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
        },
    }


def _failure(status: Object | None, timeout: float) -> str | None:
    if status is None:
        return "somebody deleted its pod"
    if status["phase"] == "Succeeded":
        return None
    state: Object = next((container["state"] for container in status.get("containerStatuses", ())), {})
    if ended := state.get("terminated"):
        last_line = ended.get("message", "").strip().rpartition("\n")[2]
        return f"exit code {ended['exitCode']}" + (f": {last_line}" if last_line else "")
    source = state.get("waiting") or status
    why = ": ".join(filter(None, (source.get("reason"), source.get("message"))))
    if status["phase"] == "Failed":
        return why or "its pod failed"
    return f"did not finish within {timeout:g} s" + (f" ({why})" if why else "")
