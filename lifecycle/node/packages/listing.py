"""Lists a node's packages before and after every change. It only reads, and imports more only where it must."""

import os
from _blake2 import blake2b  # `hashlib` would load OpenSSL.

from lifecycle.node.distribution import os_family
from lifecycle.node.reading import UnreadableError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional

RPM_DATABASES = ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
DPKG_STATUS, DPKG_JOURNAL = "/var/lib/dpkg/status", "/var/lib/dpkg/updates"
DPKG_LOGS = ("/var/log/dpkg.log", "/var/log/apt/history.log")


def list_packages(stamp: "Optional[Dict[str, Any]]") -> "Dict[str, Any]":
    try:
        family = os_family()
    except UnreadableError:
        family = ""
    if family not in ("debian", "rhel"):
        return {"stamp": None, "items": "", "by_others": {}}
    # The stamp is taken first, so that a change while the list is read is seen again next time.
    now: Dict[str, Any] = {"database": _database_stamp(family)}
    if stamp and stamp["database"] == now["database"]:
        return {"stamp": stamp, "items": None, "by_others": {}}
    if family == "rhel":
        return _list_rpms(stamp, now)
    now["logs"] = [_file_stamp(path)[:2] for path in DPKG_LOGS]
    log_ends = stamp and stamp.get("logs")
    # Only dpkg knows how to replay its journal.
    status = b"" if log_ends or _files_in(DPKG_JOURNAL) else _status_file()
    # Most nodes of a fleet have the same file, and its digest takes a quarter as long as its list.
    listed = {"stamp": now, "items": None, "by_others": {}, "digest": blake2b(status).hexdigest()}
    if status and stamp is None:
        return listed
    listed["items"] = _listed_in(status)
    if listed["items"]:
        return listed

    from lifecycle.node.packages.history import list_with_dpkg

    items, by_others = list_with_dpkg(list(zip(DPKG_LOGS, log_ends or ())))
    return {"stamp": now, "items": items, "by_others": by_others}


def _list_rpms(stamp: "Optional[Dict[str, Any]]", now: "Dict[str, Any]") -> "Dict[str, Any]":
    from lifecycle.node.packages.rpm_index import installed_headers, last_dnf_transaction

    files = _files_in(*RPM_DATABASES)
    headers = installed_headers(files)
    if headers and stamp is None:
        now["history"] = [last_dnf_transaction(), headers[1]]
        return {"stamp": now, "items": None, "by_others": {}, "digest": headers[0]}

    from lifecycle.node.packages.history import list_with_rpm

    items, now["history"], by_others = list_with_rpm(stamp.get("history") if stamp else None)
    # Other nodes will be given this list, so nothing may have changed while it was read.
    is_steady = installed_headers(files) == headers and _database_stamp("rhel") == now["database"]
    digest = headers[0] if headers and is_steady else None
    return {"stamp": now, "items": items, "by_others": by_others, "digest": digest}


def _status_file() -> bytes:
    try:
        with open(DPKG_STATUS, "rb") as stream:
            return stream.read()
    except OSError:
        return b""


def _listed_in(status: bytes) -> str:
    """Returns what `list_with_dpkg` would, in a tenth of the time, or nothing if the file is not as dpkg writes it."""
    rows = []
    try:
        for record in (b"\n" + status).split(b"\nPackage: ")[1:]:
            if not _field(record, b"\nStatus: ").endswith((b" not-installed", b" config-files")):
                rows.append((_field(record, b""), _field(record, b"\nVersion: "), _field(record, b"\nArchitecture: ")))
        (native,) = (arch for name, _, arch in rows if name == b"dpkg")
    except ValueError:
        return ""
    bare = (native, b"all")
    lines = [
        b"%s %s\n" % (name if arch in bare else name + b":" + arch, version) for name, version, arch in sorted(rows)
    ]
    return b"".join(lines).decode(errors="replace")


def _field(record: bytes, label: bytes) -> bytes:
    start = record.index(label) + len(label)
    return record[start : record.index(b"\n", start)]


def _database_stamp(family: str) -> "List[List[Any]]":
    if family == "debian":
        paths = [DPKG_STATUS, *_files_in(DPKG_JOURNAL)]
    else:
        paths = [path for path in _files_in(*RPM_DATABASES) if "-shm" not in path and "__db" not in path]
    return [stamp for stamp in map(_file_stamp, paths) if stamp[1]]


def _files_in(*folders: str) -> "List[str]":
    readable = (folder for folder in folders if os.access(folder, os.R_OK))
    return sorted(folder + "/" + name for folder in readable for name in os.listdir(folder) if name[0] != ".")


def _file_stamp(path: str) -> "List[Any]":
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return [0, 0, ""]
    return [status.st_ino, status.st_size, str(status.st_mtime_ns)]
