"""Finds whether a Job would start a pod again after its eviction, which it counts as a failure."""

from collections import Counter
from collections.abc import Collection, Iterable

from lifecycle.schedulers.kubernetes.api import ApiError, Kind, KubernetesApi, Object
from lifecycle.schedulers.kubernetes.pods import controller_of

_JOB = Kind("batch/v1", "Job", "jobs", True)
_NOT_COUNTED_YET = "batch.kubernetes.io/job-tracking"
_FAILURES_OF_INDEX = "batch.kubernetes.io/job-index-failure-count"
_ONCE_EVICTED = {"DisruptionTarget": "True", "Ready": "False", "ContainersReady": "False"}
# The exit codes of a program that handles SIGTERM with an error, is killed, or dies of SIGTERM.
_EXIT_CODES = (1, 137, 143)


class Retries:
    """Judges the pods of drained nodes by one reading of their Jobs. Methods raise TargetError."""

    def __init__(self, api: KubernetesApi, pods: Iterable[Object], drained: Collection[str]) -> None:
        self._api = api
        self._jobs: dict[str, Object | None] = {}
        # Pods that are evicted together use up a retry each.
        self._being_evicted = Counter(
            owner["uid"] for pod in pods if (owner := job_of(pod)) and _is_being_evicted(pod, drained)
        )

    def why_not(self, pod: Object) -> str | None:
        """Returns why an eviction may end the pod's work for good, if it is a Job's."""
        if not (owner := job_of(pod)):
            return None
        if not (job := self._read(owner, pod["metadata"]["namespace"])):
            return "its Job cannot be read"
        spec, status = job["spec"], job.get("status", {})
        if "deletionTimestamp" in job["metadata"] or (status.get("succeeded") and "completions" not in spec):
            return "its Job starts no more pods"
        actions = {_action(spec, pod, code) for code in _EXIT_CODES}
        if actions - {"Ignore", "Count"}:
            return "its Job's podFailurePolicy allows no retry"
        failed = status.get("failed", 0) + len(status.get("uncountedTerminatedPods", {}).get("failed", ()))
        of_index = int(pod["metadata"].get("annotations", {}).get(_FAILURES_OF_INDEX, 0))
        is_last_of_index = "backoffLimitPerIndex" in spec and of_index >= spec["backoffLimitPerIndex"]
        if "Count" in actions and (
            is_last_of_index or failed + self._being_evicted[owner["uid"]] > spec["backoffLimit"]
        ):
            return "its Job has too few retries left"
        return None

    def _read(self, owner: Object, namespace: str) -> Object | None:
        uid = owner["uid"]
        if uid not in self._jobs:
            try:
                job = self._api.get(_JOB, owner["name"], namespace)
            except ApiError:
                job = None
            self._jobs[uid] = job if job and job["metadata"]["uid"] == uid else None
        return self._jobs[uid]


def job_of(pod: Object) -> Object | None:
    """Returns the reference to the Job that controls the pod, if one does."""
    owner = controller_of(pod)
    return owner if owner and (owner["apiVersion"], owner["kind"]) == (_JOB.api_version, _JOB.name) else None


def _is_being_evicted(pod: Object, drained: Collection[str]) -> bool:
    if "deletionTimestamp" in pod["metadata"]:
        return _NOT_COUNTED_YET in pod["metadata"].get("finalizers", ())
    return pod["spec"]["nodeName"] in drained


def _action(spec: Object, pod: Object, exit_code: int) -> str:
    """Returns what the Job's podFailurePolicy does on this exit code. The first rule that matches decides."""
    conditions = {
        condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())
    } | _ONCE_EVICTED

    def matches(rule: Object) -> bool:
        if codes := rule.get("onExitCodes"):
            return bool((exit_code in codes["values"]) == (codes["operator"] == "In"))
        return any(
            conditions.get(pattern["type"]) == pattern.get("status", "True")
            for pattern in rule.get("onPodConditions") or ()
        )

    rules = spec.get("podFailurePolicy", {}).get("rules") or ()
    return next((rule["action"] for rule in rules if matches(rule)), "Count")
