"""Tells services, which a drain evicts at once, from work, which it waits for."""

import re
from functools import cached_property

from lifecycle.schedulers.kubernetes.api import ApiError, Kind, KubernetesApi, Object
from lifecycle.schedulers.kubernetes.pods import controller_of

# The cluster autoscaler's annotations, which many charts set already.
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = f"{_SAFE_TO_EVICT}-local-volumes"
_SERVICE_OWNERS = {
    (version, name): Kind(version, name, f"{name.lower()}s", True)
    for version, name in (
        ("apps/v1", "ReplicaSet"),
        ("apps/v1", "Deployment"),
        ("apps/v1", "StatefulSet"),
        ("v1", "ReplicationController"),
    )
}
_VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes", False)
# Such as kubernetes.io/hostname, topology.topolvm.io/node and openebs.io/nodeid.
_NAMES_A_NODE = re.compile(r"(node|host)[-_]?(name|id)?$", re.IGNORECASE)


class Services:
    """Judges pods by one reading of their owners and volumes. Methods raise TargetError."""

    def __init__(self, api: KubernetesApi) -> None:
        self._api = api
        self._owner_problems: dict[str, str | None] = {}

    def why_not(self, pod: Object) -> str | None:
        """For a pod that its controller would start elsewhere, returns what an eviction may still lose."""
        stated = pod["metadata"].get("annotations", {}).get(_SAFE_TO_EVICT)
        if stated in ("true", "false"):
            return None if stated == "true" else "it is marked as not safe to evict"
        try:
            return self._unknown_owner(pod) or self._local_data(pod)
        except ApiError as error:
            if error.code != 403:
                raise
            return "the login may not read its owner or its volumes"

    def _unknown_owner(self, found: Object) -> str | None:
        """Names an owner that is not a service's, up to the top one. Operators run training as StatefulSets."""
        if not (owner := controller_of(found)):
            return None
        uid = owner["uid"]
        if uid not in self._owner_problems:
            # Setting this first also ends the recursion if owners form a cycle.
            self._owner_problems[uid] = f"its owner, a {owner['kind']}, is not known to be a service"
            kind = _SERVICE_OWNERS.get((owner["apiVersion"], owner["kind"]))
            live = self._api.get(kind, owner["name"], found["metadata"]["namespace"]) if kind else None
            if live and live["metadata"]["uid"] == uid:
                self._owner_problems[uid] = self._unknown_owner(live)
        return self._owner_problems[uid]

    def _local_data(self, pod: Object) -> str | None:
        metadata, spec = pod["metadata"], pod["spec"]
        dispensable = {name.strip() for name in metadata.get("annotations", {}).get(_SAFE_VOLUMES, "").split(",")}
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        written = {
            mount["name"]
            for container in containers
            for mount in container.get("volumeMounts", ())
            if not mount.get("readOnly")
        }
        for volume in (volume for volume in spec.get("volumes", ()) if volume["name"] not in dispensable):
            claim = volume.get("persistentVolumeClaim", {}).get("claimName")
            if (
                volume.keys() & {"emptyDir", "ephemeral"}
                or ("hostPath" in volume and volume["name"] in written)
                or (claim and (metadata["namespace"], claim) in self._local_claims)
            ):
                return f"it has local data in the volume {volume['name']}"
        return None

    @cached_property
    def _local_claims(self) -> set[tuple[str, str]]:
        specs = (volume["spec"] for volume in self._api.each(_VOLUME))
        claims = (spec["claimRef"] for spec in specs if "claimRef" in spec and _is_on_one_node(spec))
        return {(claim.get("namespace"), claim.get("name")) for claim in claims}


def _is_on_one_node(volume: Object) -> bool:
    """Returns whether the volume is on a local disk. Each CSI driver ties that to its node by its own label."""
    terms = volume.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    keys = (rule["key"] for term in terms for rule in term.get("matchExpressions", ()))
    return bool(volume.keys() & {"local", "hostPath"}) or any(map(_NAMES_A_NODE.search, keys))
