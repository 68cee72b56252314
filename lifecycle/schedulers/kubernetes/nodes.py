"""Which of the cluster's nodes are which of the site's."""

from lifecycle.schedulers.kubernetes.api import NODE, KubernetesApi, Object


class NodeList:
    """As they were when it was made."""

    def __init__(self, api: KubernetesApi) -> None:
        # A list leaves these out of its items.
        identity = {"apiVersion": NODE.api_version, "kind": NODE.name}
        self._by_name = {each["metadata"]["name"]: identity | each for each in api.each(NODE)}
        self._by_host: dict[str, list[Object]] = {}
        for name, node in self._by_name.items():
            self._by_host.setdefault(name.partition(".")[0], []).append(node)

    def get(self, name: str) -> Object | None:
        """Kubernetes knows a node by its host name in lower case, with or without a domain."""
        with_domain = self._by_host.get(name.lower(), [])
        return self._by_name.get(name.lower()) or (with_domain[0] if len(with_domain) == 1 else None)


def readiness(node: Object) -> str | None:
    """Returns the status of its Ready condition: True, False, or Unknown once its kubelet is silent."""
    return next((each["status"] for each in node["status"].get("conditions", ()) if each["type"] == "Ready"), None)


def has_joined(node: Object) -> bool:
    """A Node can be registered ahead of its kubelet."""
    return bool(node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion"))
