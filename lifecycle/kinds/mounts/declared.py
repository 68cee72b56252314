"""Turns a declared mount into a resource."""

import base64
import re
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from lifecycle.kinds.files.model import FilePath
from lifecycle.kinds.mounts.resource import NAME, mount_resource
from lifecycle.node.mounts.matching import Spec, is_bind
from lifecycle.node.mounts.table import mount_drop_in_text
from lifecycle.sdk.document import Document
from lifecycle.sdk.kind import BuildInputs, Declaration, Entry, Settings
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, OneOrMany, matching

_TIMEOUT = 60.0
_SERVICES_THAT_RUN_JOBS = ("kubelet", "slurmd")
_SYSTEM = re.compile(
    r"/(usr|var|var/lib|var/log|tmp|root)"
    r"|(/(boot|efi|proc|sys|dev|run|var/run|etc)|(/usr)?/(s?bin|lib|lib64))(/.*)?"
)
_OVER_THE_NETWORK = ("nfs", "nfs4", "lustre", "cifs", "smb3", "ceph", "glusterfs", "beegfs", "gpfs", "wekafs")
_SOURCES = {"nfs": "server:/export", "nfs4": "server:/export", "lustre": "10.0.0.1@o2ib:10.0.0.2@o2ib:/name"}
_UNSUPPORTED_OPTIONS = {
    **dict.fromkeys(("noauto", "x-systemd.automount"), "A declared mount is mounted now and at every boot."),
    **dict.fromkeys(("remount", "move"), "It is an action, and not a state."),
    **dict.fromkeys(("pass", "password", "secret"), "Everyone can read fstab. Name a file that holds the secret."),
}


def _not_a_system_path(path: str) -> str:
    if _SYSTEM.fullmatch(path):
        raise ProblemError(f"{path} belongs to the node's system", "Mount it in the node's image.")
    return path


def _supported_option(option: str) -> str:
    if (name := option.partition("=")[0]) in _UNSUPPORTED_OPTIONS:
        raise ProblemError(f"the option {name} cannot be used", _UNSUPPORTED_OPTIONS[name])
    return option


def _split_at_commas(value: Any) -> Any:
    """Returns mount options as a list, whether they are one text with commas or a YAML list."""
    parts = [value] if isinstance(value, str) else value or []
    is_text = isinstance(parts, list) and all(isinstance(part, str) for part in parts)
    return [option for part in parts for option in part.split(",")] if is_text else value


MountPoint = Annotated[FilePath, AfterValidator(_not_a_system_path)]
Source = Annotated[
    str, matching(r"[^-#\x00-\x20][^\x00-\x1f\ud800-\udfff]*", "a mount's source", "Write it like server:/export.")
]
FileSystem = Annotated[str, matching(r"(?!swap$|autofs$)\w[\w.-]*", "a type of file system", "Give one, like nfs.")]
Option = Annotated[
    str,
    matching(r"\w[!#-\[\]-~]*", "a mount option", "Write them like vers=4.2,hard."),
    AfterValidator(_supported_option),
]
Service = Annotated[
    str,
    matching(r"\w[\w.@:-]*", "a service's name", "Write it like slurmd."),
    AfterValidator(lambda name: name.removesuffix(".service")),
]


class MountEntry(Entry):
    state: Literal["mounted", "absent"] = "mounted"
    source: Source = ""
    type: FileSystem = ""
    options: Annotated[list[Option], BeforeValidator(_split_at_commas)] = []  # noqa: RUF012
    timeout: Duration = _TIMEOUT
    required_by: Annotated[list[Service], OneOrMany] = []  # noqa: RUF012

    @classmethod
    def from_text(cls, text: str) -> Any:
        if text != "absent":
            raise ProblemError("a mount is a mapping, or `absent`", 'Write it like {source: "nas:/home", type: nfs}.')
        return {"state": text}


def _spec(settings: Settings) -> Spec:
    spec = {"source": settings.get("source"), "type": settings.get("type"), "options": settings.get("options", [])}
    if is_bind(spec):
        spec["type"] = "none"
    if missing := [name for name in ("source", "type") if not spec[name]]:
        raise ProblemError(f"the mount has no {' and no '.join(missing)}", "Give `source` and `type`.")
    if is_bind(spec) and not spec["source"].startswith("/"):
        raise ProblemError("the source of a bind mount is not an absolute path", "Start it with a slash.")
    if spec["type"] in _SOURCES and not re.fullmatch(r"[^/\s]+:/.*", spec["source"]):
        raise ProblemError(f"{spec['source']!r} names no server and path", f"Write it like {_SOURCES[spec['type']]}.")
    return spec


def _fstab_line(path: str, spec: Spec) -> str:
    is_remote = spec["type"] in _OVER_THE_NETWORK or ":/" in spec["source"]
    # With nofail, a dead server or disk cannot hang a boot. The services that need the mount wait for it themselves.
    added = ["_netdev", "nofail"] if is_remote else ["nofail"]
    options = dict.fromkeys((*spec["options"], *added))
    source, folder = (field.replace("\\", r"\134").replace(" ", r"\040") for field in (spec["source"], path))
    return f"{source} {folder} {spec['type']} {','.join(options)} 0 0"


def _declared_mount(path: str, settings: Settings, _: BuildInputs) -> Document:
    spec = None if settings.get("state") == "absent" else _spec(settings)
    lines = [[None, base64.b64encode(_fstab_line(path, spec).encode()).decode()]] if spec else []
    services = settings.get("required_by", _SERVICES_THAT_RUN_JOBS) if spec else ()
    drop_ins = dict.fromkeys(services, mount_drop_in_text(path))
    resource = mount_resource(path, spec, lines, drop_ins, declared=True, timeout=settings.get("timeout", _TIMEOUT))
    return {(NAME, path): replace(resource, claims=(f"mount:{path}",))}


DECLARATION = Declaration(MountPoint, MountEntry, _declared_mount)
