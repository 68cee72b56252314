"""Reads users."""

import grp
import os
import pwd

from lifecycle.node.digests import sha256
from lifecycle.node.groups.read import (
    account_entry,
    account_rows,
    account_tables_obstacle,
    default_home,
    useradd_default,
    verified_account_entry,
)
from lifecycle.node.reading import Readings, one_by_one, value_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional

_NO_PASSWORD = ("", "*", "!", "!!", "!*")
_SPOOL_FOLDERS = ("/var/mail/", "/var/spool/cron/crontabs/", "/var/spool/cron/")


def read_users(keys: "Dict[str, Any]", snapshot: bool) -> Readings:
    tables = account_tables()

    def read(name: str) -> "Dict[str, Any]":
        asked, fields = keys[name] or {}, local_user(name, tables)
        # Removing an account that we created must work while the directory is down.
        is_remote = (
            fields is None and not asked.get("is_undoing") and verified_account_entry(pwd.getpwnam, name) is not None
        )
        reading: Dict[str, Any] = {"fields": fields, "is_remote": is_remote}
        if fields and "group" in asked and fields["group"] == tables["passwd"][name][3] != asked["group"]:
            verified_account_entry(grp.getgrgid, int(fields["group"]))
        if asked.get("is_undoing") and fields:
            reading["given_since"] = _added_since_creation(name, tables)
        elif asked.get("is_undoing"):
            paths = [asked.get("home") or default_home(name), *_spool_files(name)]
            reading["left"] = [path for path in paths if path not in asked["found"] and os.path.lexists(path)]
        return dict(reading, **_details(name, fields or {}, asked, tables)) if snapshot else reading

    return one_by_one(keys, read)


def _spool_files(name: str) -> "List[str]":
    return [folder + name for folder in _SPOOL_FOLDERS if os.path.isfile(folder + name)]


def _added_since_creation(name: str, tables: "Dict[str, Any]") -> "Dict[str, Any]":
    """Returns the password and keys that an account has been given since we created it. Removing it loses them."""
    from lifecycle.node.ssh_keys.read import added_keys, options_by_key, read_ssh_keys

    shadow = tables["shadow"].get(name) or [""] * 9
    files = read_ssh_keys({name: {"saved": []}}, False)[name].get("files", ())
    lines = [line for file in files for line in file["lines"] or ()]
    return {
        "password": None if shadow[1] in _NO_PASSWORD else _digest_of_password(shadow[1]),
        "keys": sorted(set(options_by_key(lines)) - set(added_keys(lines))) or None,
    }


def _digest_of_password(text: str) -> str:
    return sha256(text.encode(errors="surrogateescape"))


def account_tables() -> "Dict[str, Dict[str, List[str]]]":
    return {
        table: {row[0]: row for row in reversed(account_rows("/etc/" + table)) if len(row) >= width}
        for table, width in (("passwd", 7), ("group", 4), ("shadow", 9))
    }


def local_user(name: str, tables: "Dict[str, Any]") -> "Optional[Dict[str, Any]]":
    """Returns the fields of an account in /etc/passwd, or None. The password is only a digest."""
    if name not in tables["passwd"]:
        return None
    _, _, uid, gid, comment, home, shell = tables["passwd"][name][:7]
    primary = account_entry(grp.getgrgid, int(gid))
    password = ":".join(tables["shadow"].get(name, ()))
    return {
        "uid": int(uid),
        "group": primary.gr_name if primary else gid,
        "groups": sorted(group for group, row in tables["group"].items() if name in row[3].split(",")),
        "shell": shell,
        "home": home,
        "comment": comment,
        "password": _digest_of_password(password),
    }


def _details(name: str, now: "Dict[str, Any]", wanted: "Dict[str, Any]", tables: "Dict[str, Any]") -> "Dict[str, Any]":
    holder = (
        verified_account_entry(pwd.getpwuid, wanted["uid"]) if wanted.get("uid") not in (None, now.get("uid")) else None
    )
    home = wanted.get("home") or now.get("home") or default_home(name)
    groups = {*filter(None, [wanted.get("group")]), *wanted.get("groups", ())} - {
        now.get("group"),
        *now.get("groups", ()),
    }
    shell = wanted.get("shell")
    is_new = not now and wanted.get("is_present")
    details = {
        "name": name,
        "uid_holder": holder.pw_name if holder else None,
        "home": home,
        "home_owner": os.stat(home).st_uid if os.path.exists(home) else None,
        "has_own_group": (verified_account_entry if is_new else account_entry)(grp.getgrnam, name) is not None,
        "missing_groups": [group for group in sorted(groups) if verified_account_entry(grp.getgrnam, group) is None],
        "remote_groups": [
            group for group in wanted.get("groups", ()) if group in groups and group not in tables["group"]
        ],
        "lacks_shell": bool(shell and shell != now.get("shell") and not os.access(shell, os.X_OK)),
        "spool_files": _spool_files(name),
        "gets_mailbox": useradd_default("CREATE_MAIL_SPOOL").lower() == "yes",
        "gets_groups": useradd_default("GROUPS"),
        "gets_subordinate_ids": os.path.exists("/etc/subuid"),
        "obstacle": account_tables_obstacle(),
    }
    if not now:
        return details
    to_recreate = {
        "gid": int(tables["passwd"][name][3]),
        "shadow": tables["shadow"].get(name),
        "subuids": [row[1:] for row in account_rows("/etc/subuid") if row[0] == name],
        "subgids": [row[1:] for row in account_rows("/etc/subgid") if row[0] == name],
        "has_home": os.path.exists(now["home"]),
    }
    is_login = now["uid"] in (os.getuid(), int(os.environ.get("SUDO_UID", 0)))
    return dict(details, to_recreate=to_recreate, is_login=is_login, processes=_processes_of(now["uid"]))


def _processes_of(uid: int) -> "List[Dict[str, Any]]":
    """Returns the user's first three processes in each systemd service, and outside any service."""
    import re

    found: Dict[Optional[str], List[str]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        status = dict(line.partition(":\t")[::2] for line in value_in(f"/proc/{pid}/status").splitlines())
        if str(uid) in status.get("Uid", "").split() and not status["State"].startswith("Z"):
            unit = re.search(r"(?m)/([^/\n]+)\.service(/|$)", value_in(f"/proc/{pid}/cgroup"))
            found.setdefault(unit.group(1) if unit else None, []).append("{} (pid {})".format(status["Name"], pid))
    return [{"name": name, "service": service} for service, names in found.items() for name in names[:3]]
