"""Renders the configuration of containerd, the kubelet and kubeadm."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import yaml

from lifecycle.node.kubernetes.read import NO_SETTINGS
from lifecycle.schedulers.bootstrapping import HEADER
from lifecycle.schedulers.kubernetes.bootstrap.model import Kubernetes
from lifecycle.schedulers.kubernetes.bootstrap.overrides import Settings, merged
from lifecycle.site.site import Site

# kubeadm owns /var/lib/kubelet/config.yaml, and writes it anew at every upgrade. These files are read after it.
KUBELET_DROP_INS = "/etc/kubernetes/kubelet.conf.d"
CONTAINERD_START_PATH = "/etc/containerd/lifecycle-start.sh"
CONTAINERD_START = HEADER + Path(__file__).with_name("start-containerd.sh").read_text()
# These are not sysctl resources, because their revert timer would have to run for as long as kubeadm does.
CONTAINERD_UNIT = f"""{HEADER}[Service]
ExecStartPre=-/sbin/modprobe br_netfilter
ExecStartPre=/sbin/sysctl --write net.ipv4.ip_forward=1
ExecStart=
ExecStart=/bin/sh {CONTAINERD_START_PATH}
"""
_KUBEADM_API = "kubeadm.k8s.io/v1beta4"
_PLUGINS_FLAG = "enable-admission-plugins"
# kubeadm's default plugin, and the two that put a tenant's pods on its pool.
_PLUGINS = ("NodeRestriction", "PodNodeSelector", "PodTolerationRestriction")
_RUNC = {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": True}}
_CONTAINERD = {
    "version": 2,
    "imports": ["/etc/containerd/conf.d/*.toml"],
    "plugins": {"io.containerd.grpc.v1.cri": {"containerd": {"runtimes": {"runc": _RUNC}}}},
}


def containerd_config(config: Kubernetes) -> str:
    """Returns config.toml in the layout of go-toml 1, without comments.

    NVIDIA's toolkit rewrites the file in that layout, so any other would show as drift.
    """
    return "".join(_toml_table((), merged(_CONTAINERD, config.containerd_config)))


def _toml_table(path: tuple[str, ...], table: Mapping[str, Any]) -> Iterator[str]:
    indent, inner = "  " * len(path), []
    for key, value in sorted(table.items()):
        name = ".".join(map(_toml_key, (*path, key)))
        if isinstance(value, dict):
            inner.append((f"[{name}]", key, value))
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            inner += [(f"[[{name}]]", key, item) for item in value]
        else:
            yield f"{indent}{_toml_key(key)} = {_toml_value(value)}\n"
    for heading, key, value in inner:
        yield f"\n{indent}{heading}\n"
        yield from _toml_table((*path, key), value)


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml_value(key)


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml_key(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def ip_of(site: Site, node: str) -> str | None:
    """Returns the node's IP address, or None if the site has only a name. Kubernetes then uses the default route's."""
    try:
        return str(ip_address(site.nodes[node].address or ""))
    except ValueError:
        return None


def kubelet_arguments(address: str | None) -> str:
    node_ip = f" --node-ip={address}" if address else ""
    return f'{HEADER}KUBELET_EXTRA_ARGS="--config-dir={KUBELET_DROP_INS}{node_ip}"\n'


def kubelet_settings(config: Kubernetes, *, takes_work: bool) -> str:
    manager = config.topology_manager
    topology = {"topologyManagerPolicy": manager.policy, "topologyManagerScope": manager.scope} if takes_work else {}
    return _drop_in(topology | config.kubelet_config)


def cpu_manager_settings(config: Kubernetes) -> str:
    manager = config.cpu_manager
    reserved = {"reservedSystemCPUs": manager.reserved_cpus} if manager.reserved_cpus else {}
    return _drop_in({"cpuManagerPolicy": manager.policy} | reserved)


def _drop_in(settings: Mapping[str, Any]) -> str:
    kind = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    return HEADER + yaml.safe_dump({**settings, **kind})


def init_documents(site: Site, config: Kubernetes) -> list[Settings]:
    """Returns the configuration for `kubeadm init`."""
    address = ip_of(site, config.controller)
    # kubeadm always makes a token, which nothing here uses.
    init = _registration(config.controller) | {"bootstrapTokens": [{"ttl": "1s"}]}
    init |= {"localAPIEndpoint": {"advertiseAddress": address}} if address else {}
    networking = {"podSubnet": config.pod_network, "serviceSubnet": config.service_network}
    return [
        _kubeadm_document(config, "InitConfiguration", init),
        _with_admission_plugins(_kubeadm_document(config, "ClusterConfiguration", {"networking": networking})),
        _kubeadm_document(config, "KubeProxyConfiguration", {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1"}),
    ]


def _with_admission_plugins(cluster: Settings) -> Settings:
    """Adds the admission plugins that tenants need, and keeps the user's own arguments and plugins."""
    arguments = cluster.get("apiServer", {}).get("extraArgs", [])
    theirs = [
        name for argument in arguments if argument["name"] == _PLUGINS_FLAG for name in argument["value"].split(",")
    ]
    plugins = {"name": _PLUGINS_FLAG, "value": ",".join(dict.fromkeys((*_PLUGINS, *theirs)))}
    others = [argument for argument in arguments if argument["name"] != _PLUGINS_FLAG]
    return merged(cluster, {"apiServer": {"extraArgs": [*others, plugins]}})


def join_document(config: Kubernetes, node: str) -> Settings:
    """Returns the configuration for `kubeadm join`, without the token."""
    return _kubeadm_document(config, "JoinConfiguration", _registration(node))


def settings_digest(config: Kubernetes) -> str:
    """Returns a digest of the user's settings that take effect only when the cluster is created."""
    documents = {kind: document for kind, document in config.kubeadm_config.items() if kind != "JoinConfiguration"}
    if not documents and not config.kubeadm_patches:
        return NO_SETTINGS
    return hashlib.sha256(json.dumps([documents, config.kubeadm_patches], sort_keys=True).encode()).hexdigest()[:16]


def _registration(node: str) -> Settings:
    return {"nodeRegistration": {"name": node, "criSocket": "unix:///run/containerd/containerd.sock"}}


def _kubeadm_document(config: Kubernetes, kind: str, ours: Settings) -> Settings:
    return merged({"apiVersion": _KUBEADM_API, "kind": kind} | ours, config.kubeadm_config.get(kind, {}))
