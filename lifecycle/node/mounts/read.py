"""Reads mounts. Network mounts can hang, so they are checked in a separate process."""

import base64
import os
import stat
from typing import Any, Dict, List, Optional

from lifecycle.node.mounts.answering import SECONDS_FOR_A_MOUNT, mount_error, mount_errors
from lifecycle.node.mounts.matching import could_result_in, is_bind
from lifecycle.node.mounts.table import (
    FOLDER_NOT_EMPTY,
    FSTAB,
    Mount,
    fstab_numbers,
    has_service,
    is_on_local_disk,
    mount_drop_ins,
    mount_table,
    mounts_at,
    path_prefixes,
    table_text,
)

_NEED_A_HELPER = ("nfs", "nfs4", "lustre", "glusterfs")


def read_mounts(keys: Dict[str, Any], snapshot: bool) -> Dict[str, Dict[str, Any]]:
    table, lines = mount_table(table_text("/proc/self/mountinfo")), table_text(FSTAB).split("\n")
    readings, to_ask = {}, []
    for path, asked in keys.items():
        own = [(number, lines[number].encode(errors="surrogateescape")) for number in fstab_numbers(path, lines)]
        live = mounts_at(path, table)
        folder = _inspect_folder(path, table) if snapshot and not live and is_on_local_disk(path, table) else {}
        readings[path] = dict(
            folder, live=live, lines=[[number, base64.b64encode(line).decode()] for number, line in own]
        )
        if asked:
            readings[path].update(_details(path, asked, table, snapshot))
            # One that is to be replaced or removed need not answer.
            if asked["spec"] and live and could_result_in(asked["spec"], live[-1]):
                to_ask.append(path)
    errors = {path: mount_error(path) for path in to_ask if is_on_local_disk(path, table)}
    for path, error in dict(mount_errors([path for path in to_ask if path not in errors]), **errors).items():
        if error is None:
            readings[path] = {"unreadable": f"it is mounted, and does not answer within {SECONDS_FOR_A_MOUNT} s"}
        elif error:
            readings[path]["error"] = os.strerror(error)
    return readings


def _details(path: str, asked: Dict[str, Any], table: List[Mount], snapshot: bool) -> Dict[str, Any]:
    details = {
        "path": path,
        "known_lines": asked["known_lines"],
        "drop_ins": mount_drop_ins(path),
        "missing_services": [service for service in asked["services"] if not has_service(service)],
    }
    if snapshot:
        details["is_fstab_writable"] = os.access(os.path.dirname(os.path.realpath(FSTAB)), os.W_OK)
        details["lacks"] = asked["spec"] and _lacking_for(asked["spec"], table)
    return details


def _lacking_for(spec: Dict[str, Any], table: List[Mount]) -> Optional[List[str]]:
    """Returns what is missing for the mount, `client` or `source`, with a message. None if nothing is."""
    kind, source = spec["type"], spec["source"]
    if not is_bind(spec) and kind not in ("auto", "none"):
        names = ("mount." + kind, "mount." + kind.partition(".")[0])
        if not any(os.path.exists(folder + name) for folder in ("/sbin/", "/usr/sbin/") for name in names):
            if kind in _NEED_A_HELPER and not any(option.startswith("addr=") for option in spec["options"]):
                return ["client", f"mount.{kind} is not installed; declare the client under `packages`"]
            if not _kernel_knows(kind.partition(".")[0]):
                return ["client", f"the node has no driver and no mount.{kind} for the type {kind}"]
    if is_bind(spec) and is_on_local_disk(source, table):
        is_missing = "missing_folders" in _inspect_folder(source, table)
    else:
        is_missing = source.startswith("/dev/") and not os.path.exists(source.encode())
    return ["source", f"there is no {source}"] if is_missing else None


def _kernel_knows(kind: str) -> bool:
    aliases = table_text(f"/lib/modules/{os.uname().release}/modules.alias")
    return kind in table_text("/proc/filesystems").split() or f"alias fs-{kind} " in aliases


def _inspect_folder(path: str, table: List[Mount]) -> Dict[str, Any]:
    prefixes = path_prefixes(path)
    for position, prefix in enumerate(prefixes):
        if prefix == "/" or mounts_at(prefix, table):
            continue
        try:
            mode = os.lstat(prefix.encode()).st_mode
        except FileNotFoundError:
            return {"missing_folders": prefixes[position:]}
        if not stat.S_ISDIR(mode):
            what = " is a symbolic link; name the real path" if stat.S_ISLNK(mode) else " is not a folder"
            return {"obstacle": prefix + what}
    return {"obstacle": FOLDER_NOT_EMPTY} if os.listdir(path.encode()) else {}
