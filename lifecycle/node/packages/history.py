"""Has dpkg or rpm list a node's packages, and finds in their logs who else changed them. It only reads."""

import contextlib
import os
import re
from typing import Dict, Iterable, List, Optional, Tuple

from lifecycle.node.packages.builds import Build, version_text
from lifecycle.node.packages.database import RPM_BUILD, DpkgDatabase, rpm_builds
from lifecycle.node.reading import output_of

OUR_APT_RUN = "Lifecycle::Transaction=true"
"""An option that means nothing to apt, by which our runs are known in its history."""
OUR_DNF_RUN = "lifecycle-transaction-"
"""In the name of the shell's script, by which our runs are known in dnf's history."""


def list_with_dpkg(log_ends: List[Tuple[str, List[int]]]) -> Tuple[str, Dict[str, str]]:
    """Returns the list, and who changed what after dpkg's and apt's logs had these ends, if they are known."""
    node = DpkgDatabase()
    by_others = _changed_with_dpkg(node, *(_log_since(path, *end) for path, end in log_ends)) if log_ends else {}
    return _list_of((node.key_of(build), build) for build in node.installed), by_others


def list_with_rpm(since: Optional[List[int]]) -> Tuple[str, List[int], Dict[str, str]]:
    """Returns the list, the last transactions of dnf and of rpm, and who changed what after `since`."""
    from lifecycle.node.packages.rpm_index import dnf_changes_after, last_dnf_transaction

    rows = dnf_changes_after(since[0]) if since else []
    last_of_dnf = max([since[0], *(row[0] for row in rows)]) if since else last_dnf_transaction()
    listing = output_of(
        ["rpm", "--query", "--all", "--nodigest", "--nosignature", "--qf", "%{INSTALLTID} " + RPM_BUILD]
    )
    lines = [line.split(" ", 1) for line in listing.splitlines()]
    installs = [(int(number), build) for number, line in lines for build in rpm_builds(line)]
    items = _list_of(sorted((build.name, build) for _, build in installs))
    last = [last_of_dnf, max([0, *(number for number, _ in installs)])]
    if not since:
        return items, last, {}
    by_dnf: Dict[str, str] = {}
    for _, command, name in rows:
        by_dnf[name] = by_dnf.get(name, "") if OUR_DNF_RUN in (command or "") else "dnf " + (command or "")[:80]
    by_rpm = {build.name: "rpm" for number, build in installs if number > since[1]}
    return items, last, {name: who.strip() for name, who in {**by_rpm, **by_dnf}.items() if name and who}


def _list_of(installed: Iterable[Tuple[str, Build]]) -> str:
    builds: Dict[str, List[Build]] = {}
    for key, build in installed:
        builds.setdefault(key, []).append(build)
    return "".join(key + " " + version_text(versions) + "\n" for key, versions in builds.items())


def _log_since(path: str, inode: int, size: int) -> str:
    """Returns what was added to a log since it had this inode and size. One that was rotated is read from its start."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
        status = os.fstat(stream.fileno())
        stream.seek(size if status.st_ino == inode and status.st_size >= size else 0)
        return stream.read().decode(errors="replace")
    return ""


def _changed_with_dpkg(node: DpkgDatabase, dpkg_log: str, apt_log: str) -> Dict[str, str]:
    def keys(pattern: str, text: str) -> List[str]:
        return [node.key_of(Build(name, "", arch)) for name, arch in re.findall(pattern, text)]

    changed = keys(r"(?m)^\S+ \S+ (?:install|upgrade|remove|status \S+) ([^\s:]+):(\S+) ", dpkg_log)
    by_apt: Dict[str, str] = {}
    for entry in apt_log.split("Start-Date:"):
        fields = dict(re.findall(r"(?m)^([\w-]+): (.*)$", entry))
        who = " ".join(filter(None, (fields.get("Commandline", "apt")[:80], fields.get("Requested-By"))))
        for key in keys(r"([^\s:,]+):([\w-]+) \(", entry):
            by_apt[key] = by_apt.get(key, "") if OUR_APT_RUN in entry else who
    return {key: who for key, who in {**dict.fromkeys(changed, "dpkg"), **by_apt}.items() if who}
