"""Short-lived pods for the isolation checks. They ask for no resources, so a full node has room."""

import contextlib
import secrets
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll
from lifecycle.schedulers.kubernetes.api import POD, KubernetesApi
from lifecycle.schedulers.kubernetes.pods import name_of
from lifecycle.schedulers.kubernetes.scheduling.fields import Object

OUTSIDE = "kube-system"
"""The namespace of pods that belong to no tenant."""
_LABEL = "lifecycle/probe"
_NAME = "probe"
_WAIT_SECONDS = 120
_LONGEST_LIFE = timedelta(minutes=10)
_PAUSE_SECONDS = 0.3
_CANNOT_START = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
)
# What the Pod Security level `restricted` asks for.
_UNPRIVILEGED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class NodeFullError(TargetError):
    """The node runs as many pods as it may."""


class Probes:
    """Starts pods on one node, and deletes them at the end of a `with` block. Its methods raise TargetError."""

    def __init__(self, api: KubernetesApi, image: str, node: str) -> None:
        self._api, self._image, self._node = api, image, node
        self._started: list[Object] = []

    def __enter__(self) -> "Probes":
        return self

    def __exit__(self, *_: object) -> None:
        for pod in self._started:
            # `remove_leftovers` gets those that cannot be deleted now.
            with contextlib.suppress(TargetError):
                self._api.delete(POD, pod)

    def start(self, namespace: str, script: str, container: Object | None = None, **spec: object) -> Object:
        """Starts a pod that runs the script, and returns it. `container` and `spec` are added to its own settings."""
        own = {
            "name": _NAME,
            "image": self._image,
            # Kubernetes would expand $(NAME) and turn $$ into $.
            "command": ["sh", "-c", script.replace("$", "$$")],
            "resources": {"requests": {"cpu": "0", "memory": "0"}},
            "securityContext": _UNPRIVILEGED,
        }
        # `nodeName` would be invalid together with the scheduling gate that Kueue adds.
        here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self._node]}]}
        spec |= {
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
            },
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _LONGEST_LIFE.seconds,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "containers": [own | (container or {})],
        }
        metadata = {"name": f"lifecycle-probe-{secrets.token_hex(5)}", "labels": {_LABEL: "true"}}
        self._started.append(self._api.request("POST", POD.path(namespace), {"metadata": metadata, "spec": spec}))
        return self._started[-1]

    def address_of(self, pod: Object) -> str:
        """Waits until the pod is ready, and returns its IP address."""
        status = self._await(pod, lambda status: bool(_container(status).get("ready") and status.get("podIP")))
        return str(status["podIP"])

    def exit_code_of(self, pod: Object) -> int:
        """Waits until the pod's script has ended, and returns its exit code. A webhook's sidecar may run on."""
        status = self._await(pod, lambda status: _termination(status).get("reason") in ("Completed", "Error"))
        return int(_termination(status)["exitCode"])

    def _await(self, pod: Object, is_done: Callable[[Object], bool]) -> Object:
        status = poll(lambda: self._status(pod, is_done), until=is_done, every=_PAUSE_SECONDS, timeout=_WAIT_SECONDS)
        if not is_done(status):
            raise _did_not_finish(pod, status)
        return status

    def _status(self, pod: Object, is_done: Callable[[Object], bool]) -> Object:
        """Returns the pod's status. Raises TargetError if waiting any longer cannot help."""
        if not (live := self._api.get(POD, pod["metadata"]["name"], pod["metadata"]["namespace"])):
            raise TargetError(f"somebody deleted its pod {name_of(pod)}")
        status: Object = live["status"]
        if is_done(status):
            return status
        explanation = _explanation(status)
        if any("Too many pods" in part for part in explanation):
            raise NodeFullError(f"{self._node} has no room for another pod")
        if explanation[0] in _CANNOT_START:
            why = ": ".join(explanation)
            raise TargetError(f"its pod cannot start ({why}); `check_image` must name a BusyBox that nodes can get")
        if _termination(status) or status["phase"] == "Failed":
            raise _did_not_finish(pod, status)
        return status


def remove_leftovers(api: KubernetesApi) -> None:
    """Deletes the pods of a check that was killed. Younger ones may be those of a check that still runs."""
    for pod in list(api.each(POD, labelSelector=_LABEL)):
        if datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) + _LONGEST_LIFE < datetime.now(UTC):
            api.delete(POD, pod)


def _container(status: Object) -> Object:
    return next((container for container in status.get("containerStatuses", ()) if container["name"] == _NAME), {})


def _termination(status: Object) -> Object:
    ending: Object = _container(status).get("state", {}).get("terminated", {})
    return ending


def _did_not_finish(pod: Object, status: Object) -> TargetError:
    return TargetError(f"its pod in {pod['metadata']['namespace']} did not finish ({': '.join(_explanation(status))})")


def _explanation(status: Object) -> list[str]:
    """Returns Kubernetes' reason and message for the pod's state, as far as it gives them."""
    scheduling = (condition for condition in status.get("conditions", ()) if condition["type"] == "PodScheduled")
    for source in (status, *_container(status).get("state", {}).values(), *scheduling):
        if parts := [source[key] for key in ("reason", "message") if source.get(key)]:
            return parts
    return [f"it is {status['phase']}"]
