"""Kubernetes objects as resources, and the order in which they are created."""

from collections.abc import Collection
from functools import partial

from lifecycle.schedulers.kubernetes.scheduling.fields import Object, fields_of, hidden_in
from lifecycle.sdk.document import Address, Resource
from lifecycle.site.diagnostics import Place
from lifecycle.site.secret_parts import holds_any

OBJECTS, NODE_LABELS, NODE_TAINTS = "objects", "node_labels", "node_taints"
KUEUE = "kueue.x-k8s.io"

_BUILT_IN, _CUSTOM = "any other of Kubernetes' own", "any other"
_ORDER = (
    "Namespace",
    "CustomResourceDefinition",
    *("PriorityClass", "ResourceQuota", "LimitRange", "NetworkPolicy"),
    *("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
    *(NODE_LABELS, NODE_TAINTS),
    *("ServiceAccount", "Secret", "ConfigMap", "ClusterRole", "Role"),
    # A tenant's members get access after its limits exist, and lose it before those are deleted.
    *("ClusterRoleBinding", "RoleBinding"),
    _BUILT_IN,
    *("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
    _CUSTOM,
    # Kueue blocks the deletion of each of these while a later one refers to it.
    *(f"{kind}.{KUEUE}" for kind in ("ResourceFlavor", "ClusterQueue", "LocalQueue")),
)


def is_built_in(manifest: Object) -> bool:
    """Returns whether the object's kind is one of Kubernetes' own."""
    group = manifest["apiVersion"].rpartition("/")[0]
    return "." not in group or group.endswith(".k8s.io")


def address_of(manifest: Object) -> Address:
    """Returns the object's address, with a key like `ResourceQuota/vision/tenant` or `ClusterQueue.GROUP/vision`."""
    metadata, group = manifest["metadata"], manifest["apiVersion"].rpartition("/")[0]
    kind = manifest["kind"] if is_built_in(manifest) else f"{manifest['kind']}.{group}"
    return OBJECTS, "/".join(filter(None, (kind, metadata.get("namespace"), metadata["name"])))


def rank_of(address: Address) -> int:
    """Returns the resource's place in the order of creation."""
    kind = address[1].partition("/")[0] if address[0] == OBJECTS else address[0]
    return _ORDER.index(kind if kind in _ORDER else _CUSTOM if "." in kind else _BUILT_IN)


def object_resource(manifest: Object, place: Place, secrets: Collection[str] = ()) -> Resource:
    """Returns the object as a resource, in which each field that holds one of `secrets` is hidden."""
    hidden = hidden_in(manifest, partial(holds_any, secrets=secrets) if secrets else None)
    claims = (f"kubernetes:{address_of(manifest)[1]}",)
    return Resource(fields_of(manifest), {"manifest": manifest}, hidden=hidden, claims=claims, place=place)


def manifest_for(api_version: str, kind: str, name: str, namespace: str | None = None, **rest: object) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}
