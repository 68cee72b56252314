"""Applies, restores and deletes one object."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from lifecycle.errors import TargetError
from lifecycle.schedulers.kubernetes.api import ApiError, Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.scheduling.comparing import request_for
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.managers import handed_back, without_items
from lifecycle.schedulers.kubernetes.scheduling.ownership import managers_of
from lifecycle.schedulers.kubernetes.scheduling.side_effects import Write
from lifecycle.sdk.document import Resource

ResultT = TypeVar("ResultT")
# These hold no state, and have a field that cannot be changed.
_REPLACEABLE = ("PriorityClass", "RoleBinding", "ClusterRoleBinding")
_NEW_KIND_SECONDS = 10
# For a webhook's first pod to pull its image, and for a namespace's pods to end.
_PATIENCE_SECONDS = 300
_PAUSE_SECONDS = 0.2
_TRIES_ALONE = 5


def needs_replacing(kind: Kind, error: ApiError) -> bool:
    is_fixed = re.search("may not be changed|cannot change roleRef|is immutable", str(error))
    return error.code == 422 and kind.name in _REPLACEABLE and bool(is_fixed)


def try_out(api: KubernetesApi, kind: Kind, live: Object | None, resource: Resource) -> Write:
    write = _apply_once(api, kind, live, resource, dry_run=True)
    entries = without_items(write.after, request_for(resource, kind, write.before).borrowed)
    return replace(write, after=_with_metadata(write.after, {"managedFields": entries}))


def apply_object(api: KubernetesApi, resource: Resource, record: Callable[[Write], None]) -> None:
    stated: Object = resource.payload["manifest"]
    kind = _awaited(lambda: api.kind(stated["apiVersion"], stated["kind"]), _NEW_KIND_SECONDS)
    if not kind:
        raise TargetError(f"Kubernetes has no {stated['kind']} in {stated['apiVersion']}; install its CRD")

    def read() -> Object | None:
        return api.get(kind, stated["metadata"]["name"], stated["metadata"].get("namespace"))

    if (live := read()) and "deletionTimestamp" in live["metadata"]:
        delete_object(api, kind, live)
        live = None
    try:
        write = _apply(api, kind, live, resource)
    except ApiError as error:
        if not (live and needs_replacing(kind, error)):
            raise
        delete_object(api, kind, live)
        write = _apply(api, kind, None, resource)
        record(Write(live, write.after))
    else:
        record(write)
    _give_up_fields(api, kind, write, resource, record)
    if kind.name == "CustomResourceDefinition" and not _awaited(lambda: _is_established(read()), _NEW_KIND_SECONDS):
        raise TargetError("Kubernetes has not accepted its names")


def delete_object(api: KubernetesApi, kind: Kind, live: Object) -> None:
    metadata = live["metadata"]

    def is_gone() -> bool:
        now = api.get(kind, metadata["name"], metadata.get("namespace"))
        return not now or now["metadata"]["uid"] != metadata["uid"]

    if "deletionTimestamp" not in metadata:
        api.delete(kind, live)
    if not _awaited(is_gone, _PATIENCE_SECONDS):
        holding = ", ".join(metadata.get("finalizers", ())) or "what it contains"
        raise TargetError(f"it is still being deleted after {_PATIENCE_SECONDS} s, and waits for {holding}")


def _give_up_fields(
    api: KubernetesApi, kind: Kind, applied: Write, resource: Resource, record: Callable[[Write], None]
) -> None:
    """Those that the request named only for their place, and those that a snapshot has as somebody else's."""
    borrowed, payload = request_for(resource, kind, applied.before).borrowed, resource.payload
    if not (borrowed or "scope" in payload):
        return

    def send(live: Object | None, pin: Object) -> Object:
        if not live:
            raise TargetError("somebody has deleted it meanwhile")
        entries = without_items(live, borrowed)
        if "scope" in payload:
            # An earlier release's snapshot names no managers. A field that has none is free for any.
            released = _with_metadata(live, {"managedFields": entries})
            entries = handed_back(released, payload["ours"], payload.get("managers", ()))
        if len(entries) == len(managers_of(live)) and all(each in entries for each in managers_of(live)):
            return live
        # The server takes an empty list as no change.
        patch = {"metadata": pin | {"managedFields": entries or [{}]}}
        return api.merge(kind, live["metadata"]["name"], patch, namespace=live["metadata"].get("namespace"))

    record(_patiently(lambda: _write(api, kind, applied.after, send)))


def _apply(api: KubernetesApi, kind: Kind, live: Object | None, resource: Resource) -> Write:
    return _patiently(lambda: _apply_once(api, kind, live, resource))


def _apply_once(
    api: KubernetesApi, kind: Kind, live: Object | None, resource: Resource, dry_run: bool = False
) -> Write:
    def send(now: Object | None, pin: Object) -> Object:
        return api.apply(kind, _with_metadata(request_for(resource, kind, now).body, pin), dry_run=dry_run)

    return _write(api, kind, live, send)


def _write(
    api: KubernetesApi, kind: Kind, live: Object | None, send: Callable[[Object | None, Object], Object]
) -> Write:
    """Asks that the object is still as it was read, so that all that differs afterwards is this request's doing."""
    for _ in range(_TRIES_ALONE):
        if not live:
            break
        metadata = live["metadata"]
        try:
            return Write(live, send(live, {"resourceVersion": metadata.get("resourceVersion")}))
        except ApiError as error:
            if error.code != 409:
                raise
        live = api.get(kind, metadata["name"], metadata.get("namespace"))
    # The status of a large DaemonSet may never stand still for long enough.
    return Write(live, send(live, {}), is_alone=False)


def _patiently(write: Callable[[], Write]) -> Write:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return write()
        except ApiError as error:
            if "failed calling webhook" not in str(error) or time.monotonic() > deadline:
                raise
        time.sleep(10 * _PAUSE_SECONDS)


def _with_metadata(found: Object, more: Object) -> Object:
    return found | {"metadata": found["metadata"] | more}


def _is_established(definition: Object | None) -> bool:
    conditions = (definition or {}).get("status", {}).get("conditions") or ()
    return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)


def _awaited(look: Callable[[], ResultT], seconds: float) -> ResultT:
    deadline = time.monotonic() + seconds
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    return found
