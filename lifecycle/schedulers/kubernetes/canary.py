"""A gate's job, as one pod on each node."""

import math
import re
import time
from collections.abc import Mapping

from lifecycle.schedulers.kubernetes.api import POD, KubernetesApi, Object
from lifecycle.sdk.scheduler import Canary

_NAMESPACE = "kube-system"
_LABEL = "lifecycle/canary-of"
_PAUSE_SECONDS = 0.3
_GONE_WITHIN = 60


def run_pods(api: KubernetesApi, nodes: Mapping[str, str], canary: Canary, run: str) -> dict[str, str | None]:
    """`nodes` gives Kubernetes' name for each. A pod that names its node starts there despite a cordon."""
    if not canary.image:
        return dict.fromkeys(nodes, "on Kubernetes the gate needs an `image` to run in")
    created = {
        node: api.request("POST", POD.path(_NAMESPACE), _pod(name, canary, run))["metadata"]["name"]
        for node, name in nodes.items()
    }
    deadline = time.monotonic() + canary.timeout
    while True:
        statuses = {pod["metadata"]["name"]: pod["status"] for pod in _pods_of(api, run)}
        if time.monotonic() > deadline or all(each["phase"] in ("Succeeded", "Failed") for each in statuses.values()):
            return {node: _failure(statuses.get(name), canary.timeout) for node, name in created.items()}
        time.sleep(_PAUSE_SECONDS)


def remove_pods(api: KubernetesApi, run: str) -> None:
    """Waits a while for them to go, since they hold GPUs. One on a dead node stays as long as that does."""
    deadline = time.monotonic() + _GONE_WITHIN
    for pod in (ending := [each for each in _pods_of(api, run) if "deletionTimestamp" not in each["metadata"]]):
        api.delete(POD, pod)
    while ending and _pods_of(api, run) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)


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
    state: Object = next((each["state"] for each in status.get("containerStatuses", ())), {})
    if ended := state.get("terminated"):
        last_line = ended.get("message", "").strip().rpartition("\n")[2]
        return f"exit code {ended['exitCode']}" + f": {last_line}" * bool(last_line)
    said = state.get("waiting") or status
    why = ": ".join(filter(None, (said.get("reason"), said.get("message"))))
    return why if status["phase"] == "Failed" else f"did not finish within {timeout:g} s" + f" ({why})" * bool(why)
