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
_SET_BY_LIFECYCLE = "lifecycle sets it for each node."
_RESERVED_KUBEADM_KEYS = {
    "InitConfiguration": {
        "bootstrapTokens": "lifecycle makes a token for each join, and deletes it afterwards.",
        "nodeRegistration.name": _SET_BY_LIFECYCLE,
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
        "controlPlane": "More than one control-plane node is not supported.",
        "discovery": _SET_BY_LIFECYCLE,
        "nodeRegistration.name": _SET_BY_LIFECYCLE,
    },
    "KubeProxyConfiguration": {},
}
_MAPPINGS = ("nodeRegistration", "localAPIEndpoint", "networking", "apiServer")


def merged(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Returns the defaults with the overrides. Mappings are merged key by key, and any other value is replaced."""
    both = (key for key, value in overrides.items() if isinstance(value, dict) and isinstance(defaults.get(key), dict))
    return {**defaults, **overrides} | {key: merged(defaults[key], overrides[key]) for key in both}


def yaml_mappings(text: str) -> list[Settings]:
    """Returns the documents of a YAML text. Raises ProblemError unless each is a mapping."""
    try:
        documents = [document for document in yaml.safe_load_all(text) if document is not None]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ProblemError(f"this is not YAML: {' '.join(str(error).split())}", "Fix its syntax.") from None
    if not all(isinstance(document, dict) for document in documents):
        raise ProblemError("this YAML is not a mapping", "Write lines like `key: value`.")
    return documents


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ProblemError("this must be a block of text", "Put `|` after the key, so that values keep their types.")
    return value


def _as_json(settings: Settings) -> Settings:
    try:
        return dict(json.loads(json.dumps(settings, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ProblemError(f"a value is not text, a number or a boolean ({error})", "Quote it.") from None


def _one_mapping(value: Any) -> Settings:
    documents = yaml_mappings(_text(value))
    if len(documents) > 1:
        raise ProblemError("this holds several YAML documents", "Merge them into one.")
    return _as_json(documents[0]) if documents else {}


def _kubelet(value: Any) -> Settings:
    settings = _one_mapping(value)
    for name in settings.keys() & _OWN_KEYS_FOR_THE_KUBELET.keys():
        raise ProblemError(f"{name} cannot be set here", f"Use `{_OWN_KEYS_FOR_THE_KUBELET[name]}`.")
    return settings


def _containerd(value: Any) -> Settings:
    try:
        settings = _as_json(tomllib.loads(_text(value)))
    except tomllib.TOMLDecodeError as error:
        raise ProblemError(f"this is not TOML: {error}", "Write it as in containerd's config.toml.") from None
    if settings.get("version", 2) != 2:
        raise ProblemError("this must be in version 2 of containerd's format", "containerd 2 reads that too.")
    return settings


def _kubeadm(value: Any) -> dict[str, Settings]:
    by_kind: dict[str, Settings] = {}
    for document in map(_as_json, yaml_mappings(_text(value))):
        kind = str(document.get("kind"))
        if kind == "KubeletConfiguration":
            raise ProblemError(f"a {kind} cannot be given here", "Use `kubelet_config`.")
        if kind not in _RESERVED_KUBEADM_KEYS:
            raise ProblemError(f"kubeadm has no document of kind {kind!r}", suggest(kind, _RESERVED_KUBEADM_KEYS))
        for path, advice in _RESERVED_KUBEADM_KEYS[kind].items():
            if _has(document, path):
                raise ProblemError(f"{kind}'s {path} cannot be set here", advice)
        for name in (key for key in _MAPPINGS if not isinstance(document.get(key, {}), dict)):
            raise ProblemError(f"{kind}'s {name} must be a mapping", "Give it keys, or leave it out.")
        if not _are_arguments(document.get("apiServer", {}).get("extraArgs", [])):
            raise ProblemError(f"{kind}'s apiServer.extraArgs is malformed", 'Write it like [{name: v, value: "2"}].')
        by_kind[kind] = merged(by_kind.get(kind, {}), document)
    return by_kind


def _are_arguments(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(argument, dict) and all(isinstance(argument.get(key), str) for key in ("name", "value"))
        for argument in value
    )


def _has(settings: Any, path: str) -> bool:
    first, _, rest = path.partition(".")
    return isinstance(settings, dict) and first in settings and (not rest or _has(settings[first], rest))


KubeletConfig = Annotated[Settings, BeforeValidator(_kubelet)]
ContainerdConfig = Annotated[Settings, BeforeValidator(_containerd)]
KubeadmConfig = Annotated[dict[str, Settings], BeforeValidator(_kubeadm)]
Patch = Annotated[Settings, BeforeValidator(_one_mapping)]
