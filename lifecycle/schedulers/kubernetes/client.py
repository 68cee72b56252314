"""Creates the client of the site's Kubernetes cluster, once for each command."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.schedulers.kubernetes.api import KubernetesApi
from lifecycle.schedulers.kubernetes.connection import Connection
from lifecycle.sdk.environment import Environment
from lifecycle.site.model import KubernetesAccess


def kubernetes_api(env: Environment, access: KubernetesAccess) -> KubernetesApi:
    """Returns the client. A site has one cluster at most, which is not contacted before the first request."""

    def create() -> KubernetesApi:
        connections = env.connections
        connect = partial(Connection, access, env.site.root, connections.ssh, lambda: connections.scratch)
        needs_worker = access.controller in connections.ssh.zone_of and not access.kubeconfig
        return KubernetesApi(
            connect, connections.lease, partial(_through_worker, env, access) if needs_worker else None
        )

    return env.connections.client("kubernetes", create)


def _through_worker(env: Environment, access: KubernetesAccess, method: str, path: str, options: dict[str, Any]) -> Any:
    return env.call_in_zone_of(_send, access.controller, access, method, path, options, is_repeatable=method != "POST")


def _send(
    env: Environment, _: Sequence[str], access: KubernetesAccess, method: str, path: str, options: dict[str, Any]
) -> dict[str, Any]:
    try:
        response = kubernetes_api(env, access).send(method, path, **options)
    except TargetError as error:
        return {access.controller: error}
    return {access.controller: (response.status, response.headers.get("Content-Type", ""), response.body)}
