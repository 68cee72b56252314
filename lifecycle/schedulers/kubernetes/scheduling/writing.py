"""Applies, restores and deletes one object."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll, retry
from lifecycle.schedulers.kubernetes.api import ApiError, Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.scheduling.comparing import request_for
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.managers import handed_back, without_items
from lifecycle.schedulers.kubernetes.scheduling.ownership import Member, managers_of
from lifecycle.schedulers.kubernetes.scheduling.side_effects import Write
from lifecycle.sdk.document import Resource

ResultT = TypeVar("ResultT")
# These hold no state, and have a field that cannot be changed.
_REPLACEABLE = ("PriorityClass", "RoleBinding", "ClusterRoleBinding")
_NEW_KIND_SECONDS = 10
# Long enough for a webhook's first pod to pull its image, and for a namespace's pods to end.
_WAIT_SECONDS = 300
_PAUSE_SECONDS = 0.2
_ATTEMPTS_IF_UNCHANGED = 5


class _Applied(NamedTuple):
    write: Write
    borrowed: list[Member]
    """Other managers' items, which the request named only to keep their position."""


def needs_replacing(kind: Kind, error: ApiError) -> bool:
    """Returns whether the apply failed on an immutable field, of a kind that is safe to delete and create again."""
    is_immutable = re.search("may not be changed|cannot change roleRef|is immutable", str(error))
    return error.code == 422 and kind.name in _REPLACEABLE and bool(is_immutable)


def dry_run_apply(api: KubernetesApi, kind: Kind, live: Object | None, resource: Resource) -> Write:
    """Returns what `apply_object` would do, and changes nothing. Raises ApiError."""
    write, borrowed = _apply_once(api, kind, live, resource, dry_run=True)
    entries = without_items(write.after, borrowed)
    return replace(write, after=_with_metadata(write.after, {"managedFields": entries}))


def apply_object(api: KubernetesApi, resource: Resource, record: Callable[[Write], None]) -> None:
    """Creates, updates or restores the object, and calls `record` for each write. Raises TargetError."""
    stated: Object = resource.payload["manifest"]
    kind = _wait_for(lambda: api.kind(stated["apiVersion"], stated["kind"]), _NEW_KIND_SECONDS)
    if not kind:
        raise TargetError(f"Kubernetes has no {stated['kind']} in {stated['apiVersion']}; install its CRD")

    def read() -> Object | None:
        return api.get(kind, stated["metadata"]["name"], stated["metadata"].get("namespace"))

    if (live := read()) and "deletionTimestamp" in live["metadata"]:
        delete_object(api, kind, live)
        live = None
    try:
        applied = _apply(api, kind, live, resource)
    except ApiError as error:
        if not (live and needs_replacing(kind, error)):
            raise
        delete_object(api, kind, live)
        applied = _apply(api, kind, None, resource)
        record(Write(live, applied.write.after))
    else:
        record(applied.write)
    _give_up_fields(api, kind, applied, resource, record)
    if kind.name == "CustomResourceDefinition" and not _wait_for(lambda: _is_established(read()), _NEW_KIND_SECONDS):
        raise TargetError("Kubernetes has not accepted its names")


def delete_object(api: KubernetesApi, kind: Kind, live: Object) -> None:
    """Deletes the object, and waits until it is gone. Raises TargetError."""
    metadata = live["metadata"]

    def is_gone() -> bool:
        current = _read_again(api, kind, live)
        return not current or current["metadata"]["uid"] != metadata["uid"]

    if "deletionTimestamp" not in metadata:
        api.delete(kind, live)
    if not _wait_for(is_gone, _WAIT_SECONDS):
        holding = ", ".join(metadata.get("finalizers", ())) or "what it contains"
        raise TargetError(f"it is still being deleted after {_WAIT_SECONDS} s, and waits for {holding}")


def write_if_unchanged(
    api: KubernetesApi, kind: Kind, live: Object | None, send: Callable[[Object, Object], Object], attempts: int
) -> Write | None:
    """Writes on condition that the object is still as it was read, and reads it again after a conflict.

    So every difference afterwards comes from this request. `send` takes the object, and the metadata that states the
    condition. Returns None if the object does not exist. Raises ApiError, also for the last attempt's conflict.
    """
    is_stale = False

    def attempt() -> Write | None:
        nonlocal live, is_stale
        if live and is_stale:
            live = _read_again(api, kind, live)
        is_stale = True
        if not live:
            return None
        return Write(live, send(live, {"resourceVersion": live["metadata"].get("resourceVersion")}))

    return retry(attempt, on=ApiError, when=_is_conflict, every=0, attempts=attempts)


def _give_up_fields(
    api: KubernetesApi, kind: Kind, applied: _Applied, resource: Resource, record: Callable[[Write], None]
) -> None:
    """Gives up the ownership of borrowed items, and of the fields that a snapshot has as somebody else's."""
    borrowed, payload = applied.borrowed, resource.payload
    if not (borrowed or "scope" in payload):
        return

    def send(live: Object | None, version: Object) -> Object:
        if not live:
            raise TargetError("somebody has deleted it meanwhile")
        entries = without_items(live, borrowed)
        if "scope" in payload:
            # An earlier release's snapshot names no managers. A field that has none is free for any.
            released = _with_metadata(live, {"managedFields": entries})
            entries = handed_back(released, payload["ours"], payload.get("managers", ()))
        if len(entries) == len(managers_of(live)) and all(entry in entries for entry in managers_of(live)):
            return live
        # The server takes an empty list as no change.
        patch = {"metadata": version | {"managedFields": entries or [{}]}}
        return api.merge(kind, live["metadata"]["name"], patch, namespace=live["metadata"].get("namespace"))

    record(_retry_for_webhooks(lambda: _write(api, kind, applied.write.after, send)))


def _apply(api: KubernetesApi, kind: Kind, live: Object | None, resource: Resource) -> _Applied:
    return _retry_for_webhooks(lambda: _apply_once(api, kind, live, resource))


def _apply_once(
    api: KubernetesApi, kind: Kind, live: Object | None, resource: Resource, dry_run: bool = False
) -> _Applied:
    borrowed: list[Member] = []

    def send(current: Object | None, version: Object) -> Object:
        request = request_for(resource, kind, current)
        borrowed[:] = request.borrowed
        return api.apply(kind, _with_metadata(request.body, version), dry_run=dry_run)

    return _Applied(_write(api, kind, live, send), borrowed)


def _write(
    api: KubernetesApi, kind: Kind, live: Object | None, send: Callable[[Object | None, Object], Object]
) -> Write:
    """Writes on condition that the object is unchanged, or else without one if it is missing or keeps changing."""
    try:
        if write := write_if_unchanged(api, kind, live, send, _ATTEMPTS_IF_UNCHANGED):
            return write
        live = None
    except ApiError as error:
        # The status of a large DaemonSet may never stand still for long enough.
        if not (live and _is_conflict(error)):
            raise
        live = _read_again(api, kind, live)
    return Write(live, send(live, {}), is_alone=False)


def _read_again(api: KubernetesApi, kind: Kind, live: Object) -> Object | None:
    return api.get(kind, live["metadata"]["name"], live["metadata"].get("namespace"))


def _is_conflict(error: ApiError) -> bool:
    return error.code == 409


def _retry_for_webhooks(write: Callable[[], ResultT]) -> ResultT:
    """Repeats the write while a webhook does not answer. The same change may just have installed it."""
    return retry(
        write, on=ApiError, when=lambda error: "failed calling webhook" in str(error), every=2, timeout=_WAIT_SECONDS
    )


def _with_metadata(found: Object, more: Object) -> Object:
    return found | {"metadata": found["metadata"] | more}


def _is_established(definition: Object | None) -> bool:
    conditions = (definition or {}).get("status", {}).get("conditions") or ()
    return any((condition["type"], condition["status"]) == ("Established", "True") for condition in conditions)


def _wait_for(read: Callable[[], ResultT], seconds: float) -> ResultT:
    return poll(read, every=_PAUSE_SECONDS, timeout=seconds)
