"""Reads and changes Kubernetes through its API."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from lifecycle.errors import TargetError
from lifecycle.host.parallel import map_in_parallel
from lifecycle.schedulers.kubernetes.api import MANAGER, NAMESPACE, ApiError, Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_access
from lifecycle.schedulers.kubernetes.client import kubernetes_api
from lifecycle.schedulers.kubernetes.scheduling import contents, side_effects, writing
from lifecycle.schedulers.kubernetes.scheduling.comparing import manifest_to_apply, observed_fields
from lifecycle.schedulers.kubernetes.scheduling.fields import Object, cleaned, fields_of, hidden_in, identity_of
from lifecycle.schedulers.kubernetes.scheduling.node_marks import NodeMarks
from lifecycle.schedulers.kubernetes.scheduling.objects import (
    NODE_LABELS,
    NODE_TAINTS,
    OBJECTS,
    address_of,
    is_built_in,
    rank_of,
)
from lifecycle.schedulers.kubernetes.scheduling.ownership import cut_to, managers_of, owned_by, owned_by_anybody, union
from lifecycle.schedulers.kubernetes.scheduling.side_effects import Forecast
from lifecycle.schedulers.kubernetes.scheduling.unplanned import FORESEEN, ORDERS, Watch
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.sdk.backend import Backend
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.snapshot import Snapshot

ResultT = TypeVar("ResultT")
_AT_ONCE = 8
_READINGS = 5
_NOT_TRIED = Forecast(("Kubernetes refuses a dry run, so what else it changes is not known",))


class KubernetesBackend(Backend):
    """Manages objects with server-side apply, and the nodes' labels and taints with patches."""

    kinds = (OBJECTS, NODE_LABELS, NODE_TAINTS)

    @cached_property
    def _api(self) -> KubernetesApi:
        access = kubernetes_access(self._env.site)
        if not access or access.controller != self._node:
            raise TargetError("Kubernetes objects were applied here, and the site no longer names it as the controller")
        return kubernetes_api(self._env, access)

    @cached_property
    def _marks(self) -> NodeMarks:
        return NodeMarks(self._api, self._env.site)

    @cached_property
    def _baseline(self) -> Baseline:
        return self._env.baselines(SCHEDULING, [self._node]).get(self._node, Baseline())

    def observe(self, document: Document) -> Observation:
        # The uid of kube-system tells this cluster from one that is rebuilt at the same address.
        cluster = self._api.request("GET", NAMESPACE.path(None, "kube-system"))
        observation = Observation(incarnation=cluster["metadata"]["uid"])
        baseline = self._baseline

        def read(address: Address) -> None:
            try:
                last_applied = partial(self._last_applied, baseline, address)
                observation.state[address], observation.hidden[address] = self._read(document[address], last_applied)
            except ApiError as error:
                observation.unreadable[address] = str(error)

        _map_objects(document, read)
        observation.state.update(
            {address: self._marks.observed(address) for address in document if address[0] != OBJECTS}
        )
        return observation

    def snapshot(self, document: Document) -> Snapshot:
        snapshot, applied = Snapshot(), self._baseline.entries
        taken = _map_objects(document, lambda address: self._snapshot(document[address]))
        taken |= self._snapshot_marks(
            {address: resource.fields for address, resource in document.items() if address not in taken}
        )
        for address in document:
            before, forecast = taken[address]
            if isinstance(before, str):
                snapshot.refused[address] = before
                continue
            # None is set too, since a dropped resource still has the forecast from when it was adopted.
            foreseen = snapshot.instructions[address] = {FORESEEN: forecast.fields, ORDERS: forecast.orders}
            # The object may still hold a secret that the site has dropped or changed.
            hidden = before.hidden.union(applied[address].hidden if address in applied else ())
            snapshot.resources[address] = replace(before, payload=before.payload | foreseen, hidden=hidden)
            snapshot.notes.update({address: forecast.notes} if forecast.notes else {})
            snapshot.unpredictable_fields.update({address: forecast.undeclared} if forecast.undeclared else {})
        return snapshot

    def list_all(self, document: Document) -> Listing:
        watched = {address: resource for address, resource in document.items() if resource.payload.get(FORESEEN)}
        found = _map_objects(watched, lambda address: self._live(document[address])[1])
        found |= {address: self._marks.node_of(address) for address in watched if address not in found}
        # A node's labels and its taints are resources of their own.
        objects: dict[Address, tuple[Object, set[str], dict[str, list[str]]]] = {}
        for address, live in found.items():
            if live:
                _, foreseen, orders = objects.setdefault(address_of(live), (live, set(), {}))
                foreseen.update(document[address].payload[FORESEEN])
                orders.update(document[address].payload.get(ORDERS, {}))
        return Watch(self._memory).listing(objects.values())

    def removes_in_use(self, document: Document) -> dict[Address, str]:
        removed = {address for address, resource in document.items() if resource.fields is None}

        def what_is_lost(address: Address) -> str | None:
            manifest = document[address].payload["manifest"]
            if manifest["kind"] not in contents.HOLDERS or not (live := self._live(document[address])[1]):
                return None
            if address in removed:
                return contents.held_by(self._api, live, removed)
            stops_being_a_tenant = contents.is_tenant_namespace(live) and not contents.is_tenant_namespace(manifest)
            return contents.running_in(self._api, live) if stops_being_a_tenant else None

        return {address: what for address, what in _map_objects(document, what_is_lost).items() if what}

    def rank(self, address: Address) -> int:
        return rank_of(address)

    def put(self, address: Address, resource: Resource, consent: Consent) -> None:
        record = Watch(self._memory).record
        if address[0] != OBJECTS:
            self._marks.put(address, resource.fields, record)
        elif resource.fields is not None:
            writing.apply_object(self._api, resource, record)
        elif (found := self._live(resource))[0] and found[1]:
            writing.delete_object(self._api, found[0], found[1])

    def _read(
        self, wanted: Resource, last_applied: Callable[[], Resource | None]
    ) -> tuple[Fields | None, frozenset[str]]:
        """Returns the observed fields, and the names of those that are secret."""
        kind, live = self._live(wanted)
        for _ in range(_READINGS):
            if not (kind and live) or wanted.fields is None:
                return live and {"kind": live["kind"]}, frozenset()
            observed, before = observed_fields(self._api, kind, wanted, live, last_applied), cleaned(live)
            # What a controller writes between the reading and the dry run would look like a difference.
            if observed == wanted.fields or ((live := self._live(wanted)[1]) and cleaned(live) == before):
                break
        return observed, hidden_in(before, self._env.references.holds_secret)

    def _live(self, resource: Resource) -> tuple[Kind | None, Object | None]:
        manifest = resource.payload["manifest"]
        kind = self._api.kind_in_any_version(manifest["apiVersion"], manifest["kind"])
        metadata = manifest["metadata"]
        return kind, self._api.get(kind, metadata["name"], metadata.get("namespace")) if kind else None

    def _last_applied(self, baseline: Baseline, address: Address) -> Resource | None:
        entry = baseline.entries.get(address)
        return self._env.stored_resource(entry.applied) if entry and entry.applied else None

    def _snapshot(self, wanted: Resource) -> tuple[Resource | str, Forecast]:
        """Returns the object as it is, or why the change would fail, and what else the change does to it."""
        kind, live = self._live(wanted)
        would_own: dict[str, Any] | None = {}
        forecast = Forecast()
        if kind and wanted.fields is not None:
            manifest = manifest_to_apply(wanted, kind, live)
            try:
                trial = writing.dry_run_apply(self._api, kind, live, wanted)
                live, would_own = trial.before, owned_by(MANAGER, trial.after)
                if live:
                    forecast = side_effects.of_update(trial, side_effects.declared_in(manifest, live))
            except ApiError as error:
                if live and writing.needs_replacing(kind, error):
                    forecast = side_effects.of_replacement(live, manifest)
                # A custom object may be valid once this same change has updated its definition.
                elif is_built_in(manifest) and _is_invalid(error):
                    return str(error), forecast
                else:
                    forecast = _NOT_TRIED
                would_own = None
        if not live:
            return Resource(None, {"manifest": identity_of(wanted.payload["manifest"])}), Forecast()
        ours, before = owned_by(MANAGER, live), cleaned(live)
        scope = union(ours, owned_by_anybody(live) if would_own is None else would_own)
        payload = {"manifest": before, "scope": scope, "ours": ours, "managers": managers_of(live, but=MANAGER)}
        hidden = hidden_in(before, self._env.references.holds_secret)
        return Resource(fields_of(cut_to(before, scope)), payload, hidden=hidden), forecast

    def _snapshot_marks(self, wanted: dict[Address, Fields | None]) -> dict[Address, tuple[Resource | str, Forecast]]:
        marks = self._marks
        found = {
            address: (fields and marks.obstacle(address)) or Resource(marks.observed(address))
            for address, fields in wanted.items()
        }

        def with_forecast(address: Address) -> tuple[Resource | str, Forecast]:
            try:
                return found[address], marks.forecast(address, wanted[address])
            except ApiError:
                return found[address], _NOT_TRIED

        return _map_addresses(wanted, with_forecast)


def _is_invalid(error: ApiError) -> bool:
    return error.code in (400, 422) or "failed to create typed patch object" in str(error)


def _map_objects(document: Document, call: Callable[[Address], ResultT]) -> dict[Address, ResultT]:
    return _map_addresses([address for address in document if address[0] == OBJECTS], call)


def _map_addresses(addresses: Collection[Address], call: Callable[[Address], ResultT]) -> dict[Address, ResultT]:
    return dict(zip(addresses, map_in_parallel(call, addresses, _AT_ONCE), strict=True))
