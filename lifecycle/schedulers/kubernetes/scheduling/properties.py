"""Kubernetes' resources as Pulumi sees them."""

import copy
import json
import re
from dataclasses import replace
from typing import Any, Literal, Self

from lifecycle.schedulers.kubernetes.scheduling import manifests
from lifecycle.schedulers.kubernetes.scheduling.fields import (
    Path,
    fields_of,
    hidden_in,
    identity_of,
    paths_of,
    value_at,
)
from lifecycle.schedulers.kubernetes.scheduling.objects import NODE_LABELS, NODE_TAINTS, OBJECTS, address_of
from lifecycle.sdk.document import Fields, Resource
from lifecycle.sdk.properties import Conceal, Properties
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site

_ABSENT = "(absent)"


class Object(Properties):
    """Any Kubernetes object, written by server-side apply."""

    token = "lifecycle:kubernetes:Object"
    kind = OBJECTS
    computed = ("other_fields", "path")

    manifest: dict[str, Any] | None = None
    """As for kubectl."""
    path: str = ""
    """Its kind, namespace and name, such as ConfigMap/default/settings."""
    _concealed: frozenset[str] = frozenset()
    """The fields that Pulumi must not see, besides those of a Secret."""

    @property
    def key(self) -> str:
        return self.path

    @classmethod
    def from_state(cls, key: str, state: Any, resource: Resource | None) -> Self:
        """Returns the resource's manifest, with the values of `state` wherever they differ.

        Text that was found on the cluster may be secret, so it is concealed from Pulumi like the hidden fields.
        """
        if not isinstance(state, dict):  # Of a Secret, the first release's stack has only a digest.
            state = resource.fields if resource and resource.fields else {"digest": state}
        if resource is None:
            return super().from_state(key, state, resource)
        if resource.fields is None:
            return cls(path=key, manifest=identity_of(resource.payload["manifest"]))
        manifest, others = copy.deepcopy(resource.payload["manifest"]), {}
        differing = [name for name in resource.fields | state if resource.fields.get(name) != state.get(name)]
        paths = paths_of(manifest) if differing else {}
        for name in differing:
            found = state.get(name)
            if name not in paths or value_at(manifest, paths[name]) == found:
                others[name] = _ABSENT if found is None else found
            else:
                _set_value(manifest, paths[name], found)
        concealed = resource.hidden.union(name for name in differing if state.get(name) is not None)
        if "scope" in resource.payload:  # A snapshot, all of which was found on the cluster.
            concealed |= paths_of(manifest).keys() - {"kind"}
        properties = cls(path=key, manifest=manifest, other_fields=others or None)
        properties._concealed = concealed - hidden_in(manifest)
        return properties

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        # Flat fields are not enough for a manifest: they lack its apiVersion, and long values.
        return cls(path=key)

    def _typed_fields(self) -> Fields:
        return fields_of(self.manifest) if self.manifest else {}

    def to_resource(self) -> Resource:
        return Resource(self.to_fields(), {"manifest": self.manifest}, hidden=hidden_in(self.manifest or {}))

    def applied_to(self, journalled: Resource) -> Resource:
        return replace(journalled, payload=journalled.payload | {"manifest": self.manifest})

    def checked(self, site: Site) -> Self:
        found = manifests.objects_in(json.dumps(self.manifest, ensure_ascii=False).encode(), "manifest")
        if len(found) != 1:
            raise ProblemError("`manifest` must hold exactly one object", "Declare an Object for each.")
        (manifest,) = manifests.in_their_namespaces(found, "default", {})
        return type(self)(path=address_of(manifest)[1], manifest=manifest)

    def for_pulumi(self, conceal: Conceal) -> dict[str, Any]:
        properties: dict[str, Any] = {"path": self.path}
        if self.manifest:
            manifest = properties["manifest"] = copy.deepcopy(self.manifest)
            hidden = hidden_in(self.manifest) | self._concealed
            for name, path in paths_of(self.manifest).items():
                value = value_at(self.manifest, path)
                if (concealed := conceal(value, name in hidden)) is not value:
                    _set_value(manifest, path, concealed)
        if self.other_fields:
            is_secret = self.path.partition("/")[0] == "Secret"
            properties["other_fields"] = {
                name: conceal(value, is_secret or name in self._concealed) for name, value in self.other_fields.items()
            }
        return properties


class NodeLabels(Properties):
    """All of lifecycle's labels on one node. Other labels are left alone."""

    token = "lifecycle:kubernetes:NodeLabels"
    kind = NODE_LABELS

    node: str
    labels: dict[str, str]

    @property
    def key(self) -> str:
        return self.node

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        return cls(node=key, labels=fields)

    def _typed_fields(self) -> Fields:
        return self.labels

    def checked(self, site: Site) -> Self:
        raise ProblemError("NodeLabels is not supported in a site's own program", "The scheduling stage sets them.")


class NodeTaint(Properties):
    """One taint on one node."""

    token = "lifecycle:kubernetes:NodeTaint"
    kind = NODE_TAINTS

    node: str
    taint: str
    """The taint's key."""
    effect: Literal["NoSchedule"] = "NoSchedule"

    @property
    def key(self) -> str:
        return f"{self.node}/{self.taint}"

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        node, _, taint = key.partition("/")
        return cls(node=node, taint=taint)

    def _typed_fields(self) -> Fields:
        return {"effect": self.effect}

    def checked(self, site: Site) -> Self:
        if self.node not in site.nodes:
            raise ProblemError(f"the site has no node {self.node!r}", "Name one from site.yaml.")
        if not re.fullmatch(r"([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", self.taint, re.ASCII):
            raise ProblemError(f"{self.taint!r} is not the key of a taint", "Write it like example.com/reserved.")
        return self


KUBERNETES_TYPES = (Object, NodeLabels, NodeTaint)


def _set_value(manifest: dict[str, Any], path: Path, value: Any) -> None:
    """Replaces the value at `path`, or removes it for None. A path always ends in the key of a mapping."""
    if (parent := value_at(manifest, path[:-1])) is None:
        return  # A list's item that had only a name, and has lost it.
    if value is None:
        parent.pop(path[-1], None)
    else:
        parent[path[-1]] = value
