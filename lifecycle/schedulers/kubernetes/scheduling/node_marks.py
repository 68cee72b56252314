"""Reads and writes our labels and taints on nodes. It uses patches, since to an apply all taints are one field."""

from collections.abc import Callable
from functools import cached_property

from lifecycle.errors import TargetError
from lifecycle.schedulers.kubernetes.api import NODE, ApiError, KubernetesApi
from lifecycle.schedulers.kubernetes.bootstrap.cluster import built_kubernetes
from lifecycle.schedulers.kubernetes.nodes import NodeList, has_joined
from lifecycle.schedulers.kubernetes.scheduling.fields import Object, paths_of
from lifecycle.schedulers.kubernetes.scheduling.objects import NODE_LABELS, manifest_for
from lifecycle.schedulers.kubernetes.scheduling.side_effects import Forecast, Write, of_update
from lifecycle.schedulers.kubernetes.scheduling.tenants import POOL_LABEL_PREFIX
from lifecycle.schedulers.kubernetes.scheduling.writing import write_if_unchanged
from lifecycle.sdk.document import Address, Fields
from lifecycle.site.site import Site

_OUR_PREFIXES = ("lifecycle/", POOL_LABEL_PREFIX)
_ATTEMPTS = 10


class NodeMarks:
    """The labels and taints of all nodes. Its methods raise TargetError."""

    def __init__(self, api: KubernetesApi, site: Site) -> None:
        self._api = api
        self._may_register = built_kubernetes(site) is not None and "bootstrap" not in site.observe_only

    @cached_property
    def _nodes(self) -> NodeList:
        return NodeList(self._api)

    def observed(self, address: Address) -> Fields | None:
        name, _, taint = address[1].partition("/")
        node = self._nodes.get(name)
        if not node:
            return None
        if address[0] == NODE_LABELS:
            return _our_labels(node) or None
        return {"effect": "NoSchedule"} if _without(node, taint) != node["spec"].get("taints", []) else None

    def obstacle(self, address: Address) -> str | None:
        """Returns why the label or taint cannot be set, if its node is missing and may not be registered."""
        name = address[1].partition("/")[0]
        if self._nodes.get(name) or self._may_register:
            return None
        return f"Kubernetes has no node {name}; list its nodes under `kubernetes` in site.yaml"

    def node_of(self, address: Address) -> Object | None:
        return self._nodes.get(address[1].partition("/")[0])

    def forecast(self, address: Address, fields: Fields | None) -> Forecast:
        """Returns what else the change would do, from a dry run. Raises ApiError.

        A node that has not joined only holds its labels and taints, and may be deleted with them.
        """
        node, taint = self.node_of(address), address[1].partition("/")[2]
        if not (node and has_joined(node)) or self.observed(address) == fields:
            return Forecast()
        ours = {"spec": {"taints": {f"{taint}:NoSchedule": ""}}}
        declared = ours if taint else {"metadata": {"labels": _our_labels(node) | (fields or {})}}
        trial = self._merge(node, taint, fields, dry_run=True)
        return of_update(trial, paths_of(declared)) if trial else Forecast()

    def put(self, address: Address, fields: Fields | None, record: Callable[[Write], None]) -> None:
        name, _, taint = address[1].partition("/")
        listed = self._nodes.get(name)
        known_as = listed["metadata"]["name"] if listed else name.lower()
        node = self._api.get(NODE, known_as) or (self._register(address, known_as) if fields else None)
        if write := self._merge(node, taint, fields):
            record(write)
            if self._may_register and not (fields or has_joined(write.after) or _our_labels(write.after)):
                self._api.delete(NODE, write.after)

    def _merge(self, node: Object | None, taint: str, fields: Fields | None, *, dry_run: bool = False) -> Write | None:
        def send(live: Object, version: Object) -> Object:
            patch = _patch(live, version, taint, fields)
            return self._api.merge(NODE, live["metadata"]["name"], patch, dry_run=dry_run)

        return write_if_unchanged(self._api, NODE, node, send, _ATTEMPTS)

    def _register(self, address: Address, name: str) -> Object | None:
        """Creates the Node object of a node that is down or left out of this run, so that it joins with its marks."""
        if obstacle := self.obstacle(address):
            raise TargetError(obstacle)
        try:
            return self._api.request("POST", NODE.path(), manifest_for("v1", "Node", name))
        except ApiError as error:
            if error.code != 409:
                raise
        return self._api.get(NODE, name)


def _patch(node: Object, version: Object, taint: str, fields: Fields | None) -> Object:
    if not taint:
        return {"metadata": version | {"labels": dict.fromkeys(_our_labels(node)) | (fields or {})}}
    taints = _without(node, taint) + ([{"key": taint, "value": "present", **fields}] if fields else [])
    return {"metadata": version, "spec": {"taints": taints}}


def _our_labels(node: Object) -> Fields:
    return {key: value for key, value in node["metadata"].get("labels", {}).items() if key.startswith(_OUR_PREFIXES)}


def _without(node: Object, taint: str) -> list[Object]:
    return [
        other for other in node["spec"].get("taints", ()) if (other["key"], other["effect"]) != (taint, "NoSchedule")
    ]
