"""Compares a live mount with a desired one. The kernel rewrites options and sources, and adds its own."""

import re
from typing import Any, Dict, List, Optional

Spec = Dict[str, Any]
"""A source, a type and a list of options."""

_NOT_FOR_THE_KERNEL = re.compile(r"defaults|nofail|_netdev|(no)?auto|[bf]g|retry=.*|comment=.*|[xX]-.*")
_ALWAYS_SHOWN = ("ro", "nosuid", "nodev", "noexec", "noatime", "nodiratime")
_OPPOSITES = {"rw": "ro", "hard": "soft", "soft": "hard"}
_NFS_SPELLINGS = {"tcp": "proto=tcp", "udp": "proto=udp", "rdma": "proto=rdma"}
_LARGEST_PAGE = 65536


def kernel_options(spec: Spec) -> List[str]:
    return [option for option in spec["options"] if not _NOT_FOR_THE_KERNEL.fullmatch(option)]


def is_bind(spec: Spec) -> bool:
    return "bind" in spec["options"] or "rbind" in spec["options"]


def spec_text(spec: Spec) -> str:
    """Returns a text that is equal for two specs that give the same mount."""
    options = ",".join(sorted(set(kernel_options(spec)) - {"rw"})) or "defaults"
    return f"{spec['source']} {'none' if is_bind(spec) else spec['type']} {options}"


def is_mounted_as(spec: Spec, live: Spec, in_fstab: Optional[Spec]) -> bool:
    """Returns whether the live mount matches the spec. For options that the kernel does not show, fstab decides."""
    was_made_otherwise = in_fstab and could_result_in(in_fstab, live) and spec_text(in_fstab) != spec_text(spec)
    return could_result_in(spec, live) and not was_made_otherwise


def could_result_in(spec: Spec, live: Spec) -> bool:
    """Returns whether mounting the spec could have resulted in the live mount."""
    options = kernel_options(spec)
    # A bind mount takes `ro` from its source, and some file systems know nothing else.
    may_be_read_only = "ro" in options or is_bind(spec) or live["type"] in ("squashfs", "iso9660", "erofs")
    return (
        (is_bind(spec) or _family(spec["type"]) in ("auto", _family(live["type"])))
        and _is_same_source(spec, live)
        and (may_be_read_only or "ro" not in live["options"])
        and all(_is_in_effect(option, live) for option in options)
    )


def _family(kind: str) -> str:
    return {"nfs4": "nfs", "smb3": "cifs"}.get(kind, re.sub(r"^fuse\.", "", kind))


def _is_same_source(spec: Spec, live: Spec) -> bool:
    source, shown = (mount["source"].replace('"', "").rstrip("/") + "/" for mount in (spec, live))
    if source in (alias.rstrip("/") + "/" for alias in live["aliases"]):
        return True
    if is_bind(spec):
        return False
    if live["type"] not in ("lustre", "ceph"):
        return bool(source == shown)
    # These show addresses for names, and Lustre drops the number of network 0.
    (servers, _, name), (shown_servers, _, shown_name) = source.partition(":/"), shown.partition(":/")
    nids, shown_nids = (
        set(re.split("[:,]", re.sub(r"(@[a-z2]+)0\b", r"\1", text))) for text in (servers, shown_servers)
    )
    has_addresses = live["type"] == "lustre" and all(re.match(r"[\d.]+@", nid) for nid in nids)
    return name == shown_name and (nids == shown_nids or not has_addresses)


def _is_in_effect(option: str, live: Spec) -> bool:
    is_nfs = _family(live["type"]) == "nfs"
    if is_nfs:
        option = _NFS_SPELLINGS.get(option, re.sub(r"^(nfsvers=|v(?=\d))", "vers=", option))
    name, _, value = option.partition("=")
    shown = dict(option.partition("=")[::2] for option in live["options"])
    if not value:
        opposite = _OPPOSITES.get(name, name[2:] if name.startswith("no") else "no" + name)
        return name in shown or (name not in _ALWAYS_SHOWN and opposite not in shown)
    if is_nfs and name == "vers":
        return bool((shown.get(name, "") + ".").startswith(value + "."))
    if is_nfs and name == "proto":
        return bool(shown.get(name, "").rstrip("6") == value.rstrip("6"))
    if is_nfs and name == "sec":
        return shown.get(name) in value.split(":")
    if is_nfs and name == "nconnect":
        return bool(shown.get(name, "1") == value)
    if live["type"] == "tmpfs" and name == "size":
        asked, given = _size_in_bytes(value), _size_in_bytes(shown.get(name, ""))
        return asked is None or given is None or 0 <= given - asked < _LARGEST_PAGE
    return True


def _size_in_bytes(text: str) -> Optional[int]:
    size = re.fullmatch(r"(\d+)([kmgt]?)", text.lower())
    return int(size.group(1)) << 10 * ["", "k", "m", "g", "t"].index(size.group(2)) if size else None
