"""The user's own configuration of the kubelet, containerd and kubeadm.

Each is a block of text in the tool's own syntax. Site files read every value as text, and these tools tell 0 from "0".
"""

import json
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator

from lifecycle.site.diagnostics import ProblemError, suggest

Settings = dict[str, Any]

_OWN_KEYS_FOR_THE_KUBELET = {
    "topologyManagerPolicy": "topology_manager",
    "topologyManagerScope": "topology_manager",
    "cpuManagerPolicy": "cpu_manager",
    "reservedSystemCPUs": "cpu_manager",
}
_GUARDED = "The guards against a second cluster rely on kubeadm's own place."
_BY_US = "lifecycle sets it for each node."
_KEPT_FROM_KUBEADM = {
    "InitConfiguration": {
        "bootstrapTokens": "lifecycle makes a token for each join, and deletes it afterwards.",
        "nodeRegistration.name": _BY_US,
        "patches": "Use `kubeadm_patches`.",
    },
    "ClusterConfiguration": {
        "certificatesDir": _GUARDED,
        "etcd.external": _GUARDED,
        "etcd.local.dataDir": _GUARDED,
        "networking.podSubnet": "Use `pod_network`.",
        "networking.serviceSubnet": "Use `service_network`.",
    },
    "JoinConfiguration": {
        "caCertPath": _GUARDED,
        "controlPlane": "A cluster has one control-plane node.",
        "discovery": _BY_US,
        "nodeRegistration.name": _BY_US,
    },
    "KubeProxyConfiguration": {},
}
_MAPPINGS = ("nodeRegistration", "localAPIEndpoint", "networking", "apiServer")


def merged(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Settings:
    """Mappings are merged key by key. Anything else of theirs replaces ours."""
    both = (key for key, value in theirs.items() if isinstance(value, dict) and isinstance(ours.get(key), dict))
    return {**ours, **theirs} | {key: merged(ours[key], theirs[key]) for key in both}


def yaml_mappings(text: str) -> list[Settings]:
    try:
        documents = [each for each in yaml.safe_load_all(text) if each is not None]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ProblemError(f"this is not YAML: {' '.join(str(error).split())}", "Mend its syntax.") from None
    if not all(isinstance(each, dict) for each in documents):
        raise ProblemError("this YAML is not a mapping", "Write lines like `key: value`.")
    return documents


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ProblemError("this must be a block of text", "Put `|` after the key, so that values keep their types.")
    return value


def _plain(settings: Settings) -> Settings:
    try:
        return dict(json.loads(json.dumps(settings, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ProblemError(f"a value is no text, number or boolean ({error})", "Quote it.") from None


def _one_mapping(value: Any) -> Settings:
    documents = yaml_mappings(_text(value))
    if len(documents) > 1:
        raise ProblemError("this holds several YAML documents", "Merge them into one.")
    return _plain(documents[0]) if documents else {}


def _kubelet(value: Any) -> Settings:
    settings = _one_mapping(value)
    for name in settings.keys() & _OWN_KEYS_FOR_THE_KUBELET.keys():
        raise ProblemError(f"{name} cannot be set here", f"Use `{_OWN_KEYS_FOR_THE_KUBELET[name]}`.")
    return settings


def _containerd(value: Any) -> Settings:
    try:
        settings = _plain(tomllib.loads(_text(value)))
    except tomllib.TOMLDecodeError as error:
        raise ProblemError(f"this is not TOML: {error}", "Write it as in containerd's config.toml.") from None
    if settings.get("version", 2) != 2:
        raise ProblemError("this must be in version 2 of containerd's format", "containerd 2 reads that too.")
    return settings


def _kubeadm(value: Any) -> dict[str, Settings]:
    by_kind: dict[str, Settings] = {}
    for document in map(_plain, yaml_mappings(_text(value))):
        kind = str(document.get("kind"))
        if kind == "KubeletConfiguration":
            raise ProblemError(f"a {kind} cannot be given here", "Use `kubelet_config`.")
        if kind not in _KEPT_FROM_KUBEADM:
            raise ProblemError(f"kubeadm has no document of kind {kind!r}", suggest(kind, _KEPT_FROM_KUBEADM))
        for path, advice in _KEPT_FROM_KUBEADM[kind].items():
            if _has(document, path):
                raise ProblemError(f"{kind}'s {path} cannot be set here", advice)
        for name in (each for each in _MAPPINGS if not isinstance(document.get(each, {}), dict)):
            raise ProblemError(f"{kind}'s {name} must be a mapping", "Give it keys, or leave it out.")
        if not _are_arguments(document.get("apiServer", {}).get("extraArgs", [])):
            raise ProblemError(f"{kind}'s apiServer.extraArgs is malformed", 'Write it like [{name: v, value: "2"}].')
        by_kind[kind] = merged(by_kind.get(kind, {}), document)
    return by_kind


def _are_arguments(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(each, dict) and all(isinstance(each.get(key), str) for key in ("name", "value")) for each in value
    )


def _has(settings: Any, path: str) -> bool:
    first, _, rest = path.partition(".")
    return isinstance(settings, dict) and first in settings and (not rest or _has(settings[first], rest))


KubeletConfig = Annotated[Settings, BeforeValidator(_kubelet)]
ContainerdConfig = Annotated[Settings, BeforeValidator(_containerd)]
KubeadmConfig = Annotated[dict[str, Settings], BeforeValidator(_kubeadm)]
Patch = Annotated[Settings, BeforeValidator(_one_mapping)]
