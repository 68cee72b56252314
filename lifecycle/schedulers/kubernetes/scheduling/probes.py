"""Short-lived pods with which a check tries something out. They ask for no resources, so a full node has room."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from lifecycle.errors import TargetError
from lifecycle.schedulers.kubernetes.api import POD, KubernetesApi
from lifecycle.schedulers.kubernetes.pods import name_of
from lifecycle.schedulers.kubernetes.scheduling.fields import Object

OUTSIDE = "kube-system"
"""The namespace of pods that belong to no tenant."""
_LABEL = "lifecycle/probe"
_NAME = "probe"
_PATIENCE_SECONDS = 120
_LONGEST_LIFE = timedelta(minutes=10)
_PAUSE_SECONDS = 0.3
_HOPELESS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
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
    """Pods on one node. Methods raise TargetError."""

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
        """`container` and `spec` are added to the pod's own."""
        own = {
            "name": _NAME,
            "image": self._image,
            # Kubernetes would expand $(NAME) and turn $$ into $.
            "command": ["sh", "-c", script.replace("$", "$$")],
            "resources": {"requests": {"cpu": "0", "memory": "0"}},
            "securityContext": _UNPRIVILEGED,
        }
        # Not `nodeName`, which is invalid beside the scheduling gate that Kueue adds.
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
        """Waits until it is ready."""
        status = self._await(pod, lambda status: bool(_container(status).get("ready") and status.get("podIP")))
        return str(status["podIP"])

    def exit_code_of(self, pod: Object) -> int:
        """Waits until its script has ended. A sidecar that a webhook added may run on."""
        status = self._await(pod, lambda status: _ending(status).get("reason") in ("Completed", "Error"))
        return int(_ending(status)["exitCode"])

    def _await(self, pod: Object, is_there: Callable[[Object], bool]) -> Object:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while live := self._api.get(POD, pod["metadata"]["name"], pod["metadata"]["namespace"]):
            status: Object = live["status"]
            if is_there(status):
                return status
            why = ": ".join(next(filter(None, _explanations(status)), ["it is " + status["phase"]]))
            if "Too many pods" in why:
                raise NodeFullError(f"{self._node} has no room for another pod")
            if why.startswith(_HOPELESS):
                raise TargetError(f"its pod cannot start ({why}); `check_image` must name a BusyBox that nodes can get")
            if _ending(status) or status["phase"] == "Failed" or time.monotonic() > deadline:
                raise TargetError(f"its pod in {pod['metadata']['namespace']} did not get through ({why})")
            time.sleep(_PAUSE_SECONDS)
        raise TargetError(f"somebody deleted its pod {name_of(pod)}")


def remove_leftovers(api: KubernetesApi) -> None:
    """Deletes the pods of a check that was killed. Younger ones may be those of a check that still runs."""
    for pod in list(api.each(POD, labelSelector=_LABEL)):
        if datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) + _LONGEST_LIFE < datetime.now(UTC):
            api.delete(POD, pod)


def _container(status: Object) -> Object:
    return next((each for each in status.get("containerStatuses", ()) if each["name"] == _NAME), {})


def _ending(status: Object) -> Object:
    ending: Object = _container(status).get("state", {}).get("terminated", {})
    return ending


def _explanations(status: Object) -> Iterator[list[str]]:
    unscheduled = (each for each in status.get("conditions", ()) if each["type"] == "PodScheduled")
    for said in (status, *_container(status).get("state", {}).values(), *unscheduled):
        yield [said[key] for key in ("reason", "message") if said.get(key)]
