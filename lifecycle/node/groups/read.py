"""Reads groups."""

import grp
import os

from lifecycle.node.reading import Readings, one_by_one, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional


def account_rows(path: str) -> "List[List[str]]":
    """Returns the rows of a file like /etc/passwd, without comments and the + and - lines for NIS."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as stream:
            return [line.rstrip("\n").split(":") for line in stream if ":" in line and line[0] not in "#+-"]
    except FileNotFoundError:
        return []


def account_entry(lookup: "Callable[[Any], Any]", key: "Any") -> "Optional[Any]":
    """Returns an account from any source, including a directory server, or None."""
    try:
        return lookup(key)
    except KeyError:
        return None


def verified_account_entry(lookup: "Callable[[Any], Any]", key: "Any") -> "Optional[Any]":
    """Like `account_entry`, but raises UnreadableError if a directory that is down may have the account."""
    entry = account_entry(lookup, key)
    if entry is None:
        from lifecycle.node.groups.directory import require_directories

        require_directories("group" if lookup in (grp.getgrnam, grp.getgrgid) else "passwd", key)
    return entry


def useradd_default(name: str) -> str:
    lines = (text_of("/etc/default/useradd") or "").splitlines()
    return next((line[len(name) + 1 :].strip() for line in reversed(lines) if line.startswith(name + "=")), "")


def default_home(user: str) -> str:
    return os.path.join(useradd_default("HOME") or "/home", user)


def account_tables_obstacle() -> "Optional[str]":
    """Returns why the account files cannot be written, or None."""
    return None if os.access("/etc", os.W_OK) else "/etc is read-only, or the login may not write there"


def read_groups(keys: "Dict[str, Any]", snapshot: bool) -> Readings:
    local = {row[0] for row in account_rows("/etc/group")}

    def read(name: str) -> "Dict[str, Any]":
        asked = keys[name] or {}
        # Removing a local group must work while the directory is down.
        lookup = account_entry if asked.get("must_go") else verified_account_entry
        group = None if asked.get("must_go") and name not in local else lookup(grp.getgrnam, name)
        reading = {
            "gid": group.gr_gid if group else None,
            "members": group.gr_mem if group and (snapshot or asked.get("must_go")) else [],
            "is_local": name in local,
        }
        return dict(reading, **_details(group, asked.get("gid"))) if snapshot else reading

    return one_by_one(keys, read)


def _details(group: "Any", gid: "Optional[int]") -> "Dict[str, Any]":
    now = group.gr_gid if group else None
    holder = None if gid in (None, now) else verified_account_entry(grp.getgrgid, gid)
    return {
        "gid_holder": holder.gr_name if holder else None,
        "primary_of": [row[0] for row in account_rows("/etc/passwd") if row[3:4] == [str(now)]],
        "obstacle": account_tables_obstacle(),
    }
