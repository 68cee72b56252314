"""Matches the cluster's Node objects with the site's nodes."""

from lifecycle.schedulers.kubernetes.api import NODE, KubernetesApi, Object


class NodeList:
    """The cluster's nodes, as they were when the list was made."""

    def __init__(self, api: KubernetesApi) -> None:
        # A list leaves these out of its items.
        identity = {"apiVersion": NODE.api_version, "kind": NODE.name}
        self._by_name = {node["metadata"]["name"]: identity | node for node in api.each(NODE)}
        self._by_host: dict[str, list[Object]] = {}
        for name, node in self._by_name.items():
            self._by_host.setdefault(name.partition(".")[0], []).append(node)

    def get(self, name: str) -> Object | None:
        """Returns the site's node. Kubernetes knows it by its host name in lower case, with or without a domain."""
        with_domain = self._by_host.get(name.lower(), [])
        return self._by_name.get(name.lower()) or (with_domain[0] if len(with_domain) == 1 else None)


def readiness(node: Object) -> str | None:
    """Returns the status of its Ready condition: True, False, or Unknown once its kubelet is silent."""
    return next(
        (condition["status"] for condition in node["status"].get("conditions", ()) if condition["type"] == "Ready"),
        None,
    )


def has_joined(node: Object) -> bool:
    """Returns whether a kubelet has reported for the node. A Node object can exist before that."""
    return bool(node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion"))
