"""Finds what would be deleted along with an object, or would lose its limits."""

from collections.abc import Collection, Iterator

from lifecycle.names import brief, count_of
from lifecycle.schedulers.kubernetes.api import POD, Kind, KubernetesApi
from lifecycle.schedulers.kubernetes.pods import UNFINISHED
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.objects import address_of
from lifecycle.schedulers.kubernetes.scheduling.tenants import TENANT_LABEL
from lifecycle.sdk.document import Address

HOLDERS = ("Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume")
_MADE_BY_KUBERNETES = ("Event", "Endpoints", "EndpointSlice", "Lease")
_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))


def is_tenant_namespace(namespace: Object) -> bool:
    return namespace["kind"] == "Namespace" and TENANT_LABEL in namespace["metadata"].get("labels", {})


def running_in(api: KubernetesApi, namespace: Object) -> str | None:
    """Describes the namespace's unfinished pods. Returns None if it has none."""
    pods = [pod["metadata"]["name"] for pod in api.each(POD, namespace["metadata"]["name"], fieldSelector=UNFINISHED)]
    return f"{count_of(len(pods), 'running or waiting pod')} ({brief(pods)})" if pods else None


def held_by(api: KubernetesApi, live: Object, also_removed: Collection[Address]) -> str | None:
    """Describes what deleting the object would also delete, apart from `also_removed`. Returns None for nothing."""
    if live["kind"] == "Namespace":
        if is_tenant_namespace(live) and (running := running_in(api, live)):
            return running
        # An API that is removed too may not answer. That may be the very reason for the rollback.
        removed_groups = {key.partition(".")[2] for _, key in also_removed if key.startswith("APIService/")}
        kinds = [
            kind
            for kind in api.deletable_kinds(removed_groups)
            if kind.is_namespaced and kind.name not in _MADE_BY_KUBERNETES
        ]
        found = [content for kind in kinds for content in _objects(api, kind, live["metadata"]["name"])]
    elif live["kind"] == "CustomResourceDefinition":
        spec = live["spec"]
        served = [f"{spec['group']}/{version['name']}" for version in spec["versions"] if version["served"]]
        kind = api.kind(served[0], spec["names"]["kind"]) if served else None
        found = list(_objects(api, kind, None)) if kind else []
    else:
        return "a volume's data" if live.get("status", {}).get("phase") in ("Bound", "Released") else None
    # A kind whose scope was not known offline has the default namespace in its address.
    removed = {key for _, key in also_removed}
    names = [key for key in (address_of(content)[1] for content in found) if not _is_among(key, removed)]
    return f"{brief(names)} in it" if names else None


def _is_among(key: str, keys: Collection[str]) -> bool:
    return key in keys or key.replace("/", "/default/", 1) in keys


def _objects(api: KubernetesApi, kind: Kind, namespace: str | None) -> Iterator[Object]:
    """Yields the objects of this kind, except those that another object or Kubernetes itself has made."""
    for content in api.each(kind, namespace):
        metadata = content["metadata"]
        if not metadata.get("ownerReferences") and (kind.name, metadata["name"]) not in _IN_EVERY_NAMESPACE:
            yield content | {"apiVersion": kind.api_version, "kind": kind.name}
