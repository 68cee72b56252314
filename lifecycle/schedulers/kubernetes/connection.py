"""Connects to the API server that a kubeconfig names: directly, or through SSH from the controller."""

import os
import ssl
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig

# lightkube's public client sends only requests for known kinds, and takes no Unix socket together with a kubeconfig's
# certificates. This module of it is not documented, so pyproject.toml allows only one minor version.
from lightkube.config import client_adapter

from lifecycle.access.transport import Transport
from lifecycle.access.tunnel import Tunnel
from lifecycle.errors import TargetError
from lifecycle.host import http
from lifecycle.site.files import decode_text, read_at_most
from lifecycle.site.model import KubernetesAccess
from lifecycle.units import MIB

# The API server gives an admission webhook up to 30 s.
_TIMEOUT = httpx2.Timeout(45, connect=15)
_LARGEST_KUBECONFIG = 4 * MIB


class Connection:
    """A logged-in client. It never reads KUBECONFIG or ~/.kube, which may name another cluster. Raises TargetError."""

    def __init__(self, access: KubernetesAccess, root: Path, transport: Transport, scratch: Callable[[], Path]) -> None:
        self._tunnel: Tunnel | None = None
        name = access.kubeconfig or access.kubeconfig_on_controller
        try:
            if access.kubeconfig:
                path = root / os.path.expanduser(name)
                config = _parse_kubeconfig(decode_text(read_at_most(path, _LARGEST_KUBECONFIG)), access.context, path)
                client = client_adapter.Client(config, client_adapter.ConnectionParams(_TIMEOUT))
            else:
                config = _parse_kubeconfig(_read_from_node(transport, access.controller, name), access.context, None)
                client = self._through_ssh(config, transport, access.controller, scratch())
        except (ConfigError, OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) else error
            raise TargetError(f"cannot use the kubeconfig {name}: {cause}") from None
        self.server = config.cluster.server
        self._client = http.Client(client, log_as="Kubernetes")

    def send(
        self, method: str, path: str, content: bytes | None, query: Mapping[str, str] | None, content_type: str
    ) -> http.Response:
        """Returns the answer, whatever its status. Of the bodies, only the cause of an error is logged."""
        try:
            return self._client.request(
                method,
                path,
                headers={"Content-Type": content_type},
                query=query,
                content=content,
                log_answer=lambda response: _describe_error(path, response),
            )
        except (http.HttpError, ConfigError, OSError, RuntimeError) as error:
            cause = (self._tunnel and self._tunnel.failure) or str(error)
        except (ValueError, LookupError, TypeError):  # lightkube parses the program's output without checking it.
            cause = "the kubeconfig's `exec` program printed no token"
        raise TargetError(f"cannot reach Kubernetes at {self.server}: {cause}")

    def close(self) -> None:
        self._client.close()
        if self._tunnel:
            self._tunnel.close()

    def _through_ssh(self, config: SingleConfig, transport: Transport, node: str, scratch: Path) -> httpx2.Client:
        user, cluster = config.user, config.cluster
        assert user
        # A file on a node must not make this machine run a program, or send one of its own files.
        if user.exec or user.token_file or user.client_cert or user.client_key or cluster.certificate_auth:
            raise ConfigError("it names programs or other files; `kubectl config view --raw --flatten` embeds files")
        url = urlsplit(cluster.server)
        verify = client_adapter.verify_cluster(cluster, user, config.abs_file)
        socket = Path(tempfile.mkdtemp(dir=scratch, prefix="k"), "api")
        self._tunnel = Tunnel(transport, node, (url.hostname or "", url.port or 443), socket)
        return httpx2.Client(
            base_url=cluster.server,
            auth=client_adapter.user_auth(user),
            transport=httpx2.HTTPTransport(verify=verify, uds=str(socket)),
            timeout=_TIMEOUT,
            trust_env=False,
        )


def _read_from_node(transport: Transport, node: str, path: str) -> str:
    done = transport.run(node, ["cat", "--", path])
    if done.status:
        # Without stdout, which may hold a part of the credentials.
        raise TargetError(f"cannot read Kubernetes' credentials: {replace(done, stdout='').complaint}")
    return done.stdout


def _describe_error(path: str, response: http.Response) -> str:
    """Returns what the log may show of an answer. An error about a Secret can quote its data, so it has no message."""
    if response.ok or not isinstance(status := response.json(), dict):
        return ""
    fields = ("reason",) if "secrets" in path.split("/") else ("reason", "message")
    return ": ".join(str(status[name])[:2000] for name in fields if status.get(name))


def _parse_kubeconfig(text: str, context: str | None, path: Path | None) -> SingleConfig:
    try:
        config = KubeConfig.from_dict(yaml.safe_load(text), path).get(context)
    except (yaml.YAMLError, msgspec.ValidationError, AttributeError, KeyError, TypeError):
        # These errors are not shown, since they may quote a private key.
        raise ConfigError("it is not a kubeconfig, or lacks a cluster or user that its context names") from None
    if not config or not config.user:
        raise ConfigError("its context has no user")
    return config
