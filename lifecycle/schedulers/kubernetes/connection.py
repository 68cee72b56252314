"""From a kubeconfig to an HTTP client: straight to the API server, or through SSH from the controller."""

import os
import ssl
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import httpx2 as httpx
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config import client_adapter

from lifecycle.access.transport import Transport
from lifecycle.access.tunnel import Tunnel
from lifecycle.errors import TargetError
from lifecycle.site.files import decode_text, read_at_most
from lifecycle.site.model import KubernetesAccess

# The API server gives an admission webhook up to 30 s.
_TIMEOUT = httpx.Timeout(45, connect=15)
_LARGEST_KUBECONFIG = 2**22


class Connection:
    """Raises TargetError. Never consults KUBECONFIG or ~/.kube: they may name another cluster."""

    def __init__(self, access: KubernetesAccess, root: Path, transport: Transport, scratch: Callable[[], Path]) -> None:
        self._tunnel: Tunnel | None = None
        name = access.kubeconfig or access.kubeconfig_on_controller
        try:
            if access.kubeconfig:
                path = root / os.path.expanduser(name)
                config = _parsed(decode_text(read_at_most(path, _LARGEST_KUBECONFIG)), access.context, path)
                self.client = client_adapter.Client(config, client_adapter.ConnectionParams(_TIMEOUT))
            else:
                config = _parsed(_read_on(transport, access.controller, name), access.context, None)
                self.client = self._through_ssh(config, transport, access.controller, scratch())
        except (ConfigError, OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) else error
            raise TargetError(f"cannot use the kubeconfig {name}: {cause}") from None
        self.server = config.cluster.server

    def why_it_failed(self, error: Exception) -> str:
        cause = (self._tunnel and self._tunnel.failure) or str(error) or "it timed out"
        return f"cannot reach Kubernetes at {self.server}: {cause}"

    def close(self) -> None:
        self.client.close()
        if self._tunnel:
            self._tunnel.close()

    def _through_ssh(self, config: SingleConfig, transport: Transport, node: str, scratch: Path) -> httpx.Client:
        user, cluster = config.user, config.cluster
        assert user
        # What a node's file says must not make this machine run a program, or send one of its own files.
        if user.exec or user.token_file or user.client_cert or user.client_key or cluster.certificate_auth:
            raise ConfigError("it names programs or other files; `kubectl config view --raw --flatten` embeds files")
        url = urlsplit(cluster.server)
        verify = client_adapter.verify_cluster(cluster, user, config.abs_file)
        socket = Path(tempfile.mkdtemp(dir=scratch, prefix="k"), "api")
        self._tunnel = Tunnel(transport, node, (url.hostname or "", url.port or 443), socket)
        return httpx.Client(
            base_url=cluster.server,
            auth=client_adapter.user_auth(user),
            transport=httpx.HTTPTransport(verify=verify, uds=str(socket)),
            timeout=_TIMEOUT,
            trust_env=False,
        )


def _read_on(transport: Transport, node: str, path: str) -> str:
    done = transport.run(node, ["cat", "--", path])
    if done.status:
        raise TargetError(f"cannot read Kubernetes' credentials: {done.complaint}")
    return done.stdout


def _parsed(text: str, context: str | None, path: Path | None) -> SingleConfig:
    try:
        config = KubeConfig.from_dict(yaml.safe_load(text), path).get(context)
    except (yaml.YAMLError, msgspec.ValidationError, AttributeError, KeyError, TypeError):
        # Their messages may quote a key.
        raise ConfigError("it is not a kubeconfig, or lacks a cluster or user that its context names") from None
    if not config or not config.user:
        raise ConfigError("its context has no user")
    return config
