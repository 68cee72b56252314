"""Compares a live object with a manifest.

The server is asked what an apply would make of it, in a dry run. That accounts for its defaults and its spellings,
such as 1 for 1000m, and shows what somebody has added to a list that an apply would replace.
"""

from collections.abc import Callable

from lifecycle.names import brief
from lifecycle.schedulers.kubernetes.api import MANAGER, ApiError, Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.scheduling.fields import Object, Path, cleaned, contains, paths_of, shown, value_at
from lifecycle.schedulers.kubernetes.scheduling.ordering import Request
from lifecycle.schedulers.kubernetes.scheduling.ownership import cut_to, owned_by, union
from lifecycle.sdk.document import Fields, Resource


def manifest_to_apply(resource: Resource, kind: Kind, live: Object | None) -> Object:
    """Returns the manifest to send. Of a snapshot's whole object, that is the fields that we set, then or since."""
    manifest: Object = resource.payload["manifest"]
    if "scope" in resource.payload and live:
        manifest = cut_to(manifest, union(resource.payload["scope"], owned_by(MANAGER, live)))
    if kind.is_namespaced:
        return manifest
    return manifest | {"metadata": {key: value for key, value in manifest["metadata"].items() if key != "namespace"}}


def request_for(resource: Resource, kind: Kind, live: Object | None) -> Request:
    """Returns the apply request for the resource, with its lists in the order that `live` needs."""
    earlier = resource.payload["manifest"] if "scope" in resource.payload else None
    return Request(manifest_to_apply(resource, kind, live), live, earlier)


class _DryRun:
    """What an apply of the resource would make of the live object."""

    def __init__(self, api: KubernetesApi, kind: Kind, resource: Resource, live: Object) -> None:
        request = request_for(resource, kind, live)
        self._live, self._manifest = live, request.manifest
        self.fields = resource.fields or {}
        payload = resource.payload
        self.paths = paths_of(cut_to(payload["manifest"], payload["scope"]) if "scope" in payload else self._manifest)
        self._result: Object | None
        try:
            self._result = cleaned(api.apply(kind, request.body, dry_run=True))
        except ApiError:
            self._result = None  # A read-only login, a webhook that is down, or a field that cannot be changed.

    @property
    def has_succeeded(self) -> bool:
        return self._result is not None

    def keeps(self, path: Path) -> bool:
        """Returns whether the apply would leave this field as it is."""
        found, declared = value_at(self._live, path), value_at(self._manifest, path)
        if self._result:
            return bool(found == value_at(self._result, path))
        # Whoever edits a field takes it over. While it is ours, what it has besides is the server's doing.
        is_ours = value_at(cut_to(self._live, owned_by(MANAGER, self._live)), path) == found
        return bool(found == declared or (is_ours and contains(found, declared)))

    def would_change(self) -> list[str]:
        live = cleaned(self._live)
        if not self._result or self._result == live:
            return []
        paths = paths_of(live) | paths_of(self._result)
        return [name for name, path in paths.items() if not self.keeps(path)] or ["the order of a list"]


def observed_fields(
    api: KubernetesApi, kind: Kind, wanted: Resource, live: Object, last_applied: Callable[[], Resource | None]
) -> Fields:
    """Returns the live object's fields.

    A field that is still as it was last applied gets the value that was applied, so that its change reads as pending.
    """
    dry_run = _DryRun(api, kind, wanted, live)
    differing = {name: path for name, path in dry_run.paths.items() if not dry_run.keeps(path)}
    others = dry_run.would_change()
    applied = last_applied() if differing or others or not dry_run.has_succeeded else None
    earlier = _DryRun(api, kind, applied, live) if applied and applied.fields not in (None, wanted.fields) else None
    if earlier:
        dropped = {name: path for name, path in earlier.paths.items() if name not in dry_run.paths}
        differing |= {name: path for name, path in dropped.items() if not dry_run.keeps(path)}
    observed = dict(dry_run.fields)
    for name, path in differing.items():
        is_as_applied = earlier and name in earlier.paths and earlier.keeps(path)
        value = earlier.fields[name] if earlier and is_as_applied else shown(live, path)
        observed[name] = shown(live, path) if value == dry_run.fields.get(name) else value
    observed = {name: value for name, value in observed.items() if value is not None}
    if observed == dry_run.fields and (others or differing):
        observed["other fields"] = brief(others or list(differing))
    if "deletionTimestamp" in live["metadata"]:
        observed["being deleted"] = True
    return observed
