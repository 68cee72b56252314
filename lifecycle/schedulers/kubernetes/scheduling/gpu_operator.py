"""Sets the GPU Operator up so that a pod gets only the GPUs that it was given.

By default NVIDIA's runtime hands a container whichever GPUs its environment names, and CUDA's images name all.
"""

import re
from typing import Any

from lifecycle.schedulers.kubernetes.scheduling.fields import Object, value_at

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
ACCEPTS_VARIABLE = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
_ACCEPTS_MOUNTS = "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS"
_STRATEGY = "DEVICE_LIST_STRATEGY"
# From this release on, CDI is the default, and containerd hands out the GPUs without NVIDIA's runtime.
_NATIVE_CDI = (25, 10)


def with_quotas_enforced(manifest: Object) -> Object:
    """Returns a ClusterPolicy with the settings that enforce GPU quotas, and any other object as it is.

    Nothing is added where the site has chosen for itself, or where pods might then get no GPU at all.
    """
    if (manifest["apiVersion"].partition("/")[0], manifest["kind"]) != ("nvidia.com", "ClusterPolicy"):
        return manifest

    def stated(part: str, *path: Any) -> Any:
        return value_at(manifest, ("spec", part, *path))

    strategy = stated("devicePlugin", "env", (_STRATEGY,), "value")
    if (
        False in (stated("toolkit", "enabled"), stated("devicePlugin", "enabled"))
        or stated("toolkit", "env", (ACCEPTS_VARIABLE,))
        or "envvar" in str(strategy)
    ):
        return manifest
    release, uses_cdi = _release_of(manifest), stated("cdi", "enabled")
    is_native = release >= _NATIVE_CDI
    if uses_cdi is None and release:
        uses_cdi = is_native
    if uses_cdi is not False and not is_native:
        return manifest
    enforced = _with_default(manifest, "toolkit", ACCEPTS_VARIABLE, "false")
    if uses_cdi and "volume-mounts" not in str(strategy):
        return enforced
    # Without CDI the device plugin names the GPUs in that same variable, so it needs another way.
    enforced = _with_default(enforced, "toolkit", _ACCEPTS_MOUNTS, "true")
    return _with_default(enforced, "devicePlugin", _STRATEGY, "volume-mounts")


def _release_of(policy: Object) -> tuple[int, ...]:
    """Returns the operator's year and month from its chart's label. It is empty if there is no such label."""
    found = re.match(r"v?(\d+)\.(\d+)", str(value_at(policy, ("metadata", "labels", "app.kubernetes.io/version"))))
    return tuple(map(int, found.groups())) if found else ()


def _with_default(policy: Object, part: str, name: str, value: str) -> Object:
    """Returns the policy with this environment variable in one of its parts, unless that sets it already."""
    spec = policy.get("spec", {})
    settings = spec.get(part, {}) if isinstance(spec, dict) else None
    variables = settings.get("env", []) if isinstance(settings, dict) else None
    # What is malformed is left for the API server to refuse.
    if not isinstance(settings, dict) or not isinstance(variables, list) or value_at(variables, ((name,),)):
        return policy
    return policy | {"spec": spec | {part: settings | {"env": [*variables, {"name": name, "value": value}]}}}
