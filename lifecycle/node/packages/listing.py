"""Lists a node's packages, and finds in the logs who else changed them. It only reads."""

import contextlib
import glob
import os
import re
from typing import Any, Dict, List, Optional, Tuple

from lifecycle.node.distribution import os_family
from lifecycle.node.packages.apt import OUR_APT_RUN
from lifecycle.node.packages.builds import Build, version_text
from lifecycle.node.packages.database import DpkgDatabase, RpmDatabase
from lifecycle.node.packages.dnf import OUR_DNF_RUN, RPM_DATABASES
from lifecycle.node.reading import UnreadableError, output_of

_DPKG_LOG, _APT_HISTORY = "/var/log/dpkg.log", "/var/log/apt/history.log"
_DNF_HISTORY = "/var/lib/dnf/history.sqlite"
_DNF_CHANGES = """select trans.id, cmdline, name from trans left join trans_item on trans_id = trans.id
left join rpm using (item_id) where trans.id > ? order by trans.id"""


def list_packages(stamp: Optional[Dict[str, Any]]) -> Dict[str, Any]:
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
    if family == "debian":
        now["logs"] = [_log_end(_DPKG_LOG), _log_end(_APT_HISTORY)]
        node: Any = DpkgDatabase()
        by_others = _changed_with_dpkg(node, *stamp["logs"]) if stamp and "logs" in stamp else {}
    else:
        node = RpmDatabase()
        now["history"], by_others = _changed_with_rpm(stamp.get("history") if stamp else None)
    builds: Dict[str, List[Build]] = {}
    for build in node.installed:
        builds.setdefault(node.key_of(build), []).append(build)
    items = "".join(key + " " + version_text(versions) + "\n" for key, versions in builds.items())
    return {"stamp": now, "items": items, "by_others": by_others}


def _database_stamp(family: str) -> List[List[Any]]:
    if family == "debian":
        paths = ["/var/lib/dpkg/status", *glob.glob("/var/lib/dpkg/updates/*")]
    else:
        paths = [
            path for folder in RPM_DATABASES for path in glob.glob(folder + "/*") if not re.search("-shm|__db", path)
        ]
    stamp = []
    for path in sorted(paths):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(path)
            if status.st_size:
                stamp.append([status.st_ino, status.st_size, str(status.st_mtime_ns)])
    return stamp


def _log_end(path: str) -> List[int]:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        return [status.st_ino, status.st_size]
    return [0, 0]


def _log_since(path: str, end: List[int]) -> str:
    """Returns what was added to a log after `end`. A log that was rotated is read from its start."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
        inode, size = _log_end(path)
        stream.seek(end[1] if inode == end[0] and size >= end[1] else 0)
        return stream.read().decode(errors="replace")
    return ""


def _changed_with_dpkg(node: DpkgDatabase, dpkg_end: List[int], apt_end: List[int]) -> Dict[str, str]:
    def keys(pattern: str, text: str) -> List[str]:
        return [node.key_of(Build(name, "", arch)) for name, arch in re.findall(pattern, text)]

    changed = keys(
        r"(?m)^\S+ \S+ (?:install|upgrade|remove|status \S+) ([^\s:]+):(\S+) ", _log_since(_DPKG_LOG, dpkg_end)
    )
    by_apt: Dict[str, str] = {}
    for entry in _log_since(_APT_HISTORY, apt_end).split("Start-Date:"):
        fields = dict(re.findall(r"(?m)^([\w-]+): (.*)$", entry))
        who = " ".join(filter(None, (fields.get("Commandline", "apt")[:80], fields.get("Requested-By"))))
        for key in keys(r"([^\s:,]+):([\w-]+) \(", entry):
            by_apt[key] = by_apt.get(key, "") if OUR_APT_RUN in entry else who
    return {key: who for key, who in {**dict.fromkeys(changed, "dpkg"), **by_apt}.items() if who}


def _changed_with_rpm(since: Optional[List[int]]) -> Tuple[List[int], Dict[str, str]]:
    """Returns the last transactions of dnf and of rpm, and who changed what after `since`."""
    import sqlite3

    rows: List[Any] = []
    source = "file:" + _DNF_HISTORY + "?mode=ro"
    query = _DNF_CHANGES if since else "select coalesce(max(id), 0), '', '' from trans"
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(source, uri=True)) as history:
        rows = history.execute(query, (since or [])[:1]).fetchall()
    listing = output_of(["rpm", "--query", "--all", "--nodigest", "--nosignature", "--qf", "%{INSTALLTID} %{NAME}\\n"])
    installs = [(int(number), name) for number, name in map(str.split, listing.splitlines())]
    last = [max([since[0] if since else 0, *(row[0] for row in rows)]), max([0, *(number for number, _ in installs)])]
    if not since:
        return last, {}
    by_dnf: Dict[str, str] = {}
    for _, command, name in rows:
        by_dnf[name] = by_dnf.get(name, "") if OUR_DNF_RUN in (command or "") else "dnf " + (command or "")[:80]
    by_rpm = {name: "rpm" for number, name in installs if number > since[1]}
    return last, {name: who.strip() for name, who in {**by_rpm, **by_dnf}.items() if name and who}
