"""Puts a local account in a given state, with the shadow tools.

Ansible's `user` passes a password hash as an argument, where every user can see it, and cannot give back a removed
account's subordinate ids or the age of its password.
"""

import grp
from typing import Any, Dict, List

from lifecycle.node.changes import converge_all, run_tool
from lifecycle.node.groups.read import account_entry
from lifecycle.node.users.read import account_tables, local_user

USER_FLAGS = {"uid": "-u", "group": "-g", "groups": "-G", "shell": "-s", "home": "-d", "comment": "-c"}
AGEING_FLAGS = ("--lastday", "--mindays", "--maxdays", "--warndays", "--inactive", "--expiredate")


def write_users(items: List[Dict[str, Any]], check: bool) -> List[str]:
    return converge_all(_converge, items, check)


def _converge(item: Dict[str, Any], check: bool) -> bool:
    name, wanted = item["name"], item["fields"]
    now = local_user(name, account_tables())
    if wanted is None:
        if now is not None and not check:
            _remove(name, item)
        return now is not None
    differing = {field: value for field, value in wanted.items() if now is None or now[field] != value}
    if check or (now is not None and not differing):
        return now is None or bool(differing)
    if now is None:
        _create(name, item.get("all_fields", wanted), item.get("to_recreate"))
    elif user_arguments(differing):
        run_tool("usermod", *user_arguments(differing), name)
    if (now is None or "password" in differing) and item.get("to_recreate", {}).get("shadow"):
        _, hashed, *ageing = item["to_recreate"]["shadow"]
        run_tool("chpasswd", "--encrypted", given=name + ":" + hashed + "\n")
        run_tool("chage", *(flag + "=" + (days or "-1") for flag, days in zip(AGEING_FLAGS, ageing)), name)
    return True


def user_arguments(fields: Dict[str, Any]) -> List[str]:
    texts = {name: ",".join(value) if name == "groups" else str(value) for name, value in fields.items()}
    return [word for name, flag in USER_FLAGS.items() if name in texts for word in (flag, texts[name])]


def _create(name: str, fields: Dict[str, Any], earlier: Any) -> None:
    if not earlier:
        if "group" not in fields and account_entry(grp.getgrnam, name):
            fields = dict(fields, group=name)
        arguments = user_arguments(dict({"shell": "/bin/bash"}, **fields))
        # With useradd's own "!", an sshd without PAM takes the account for locked, and turns keys away too.
        run_tool("useradd", "--create-home", "--password", "*", *arguments, name)
        return
    if not account_entry(grp.getgrnam, fields["group"]) and not account_entry(grp.getgrgid, earlier["gid"]):
        run_tool("groupadd", "--gid", str(earlier["gid"]), fields["group"])
    home = "--create-home" if earlier["has_home"] else "--no-create-home"
    run_tool("useradd", home, "-K", "SUB_UID_COUNT=0", "-K", "SUB_GID_COUNT=0", *user_arguments(fields), name)
    for kind in ("subuids", "subgids"):
        for first, count in earlier[kind]:
            run_tool("usermod", "--add-" + kind, f"{first}-{int(first) + int(count) - 1}", name)


def _remove(name: str, item: Dict[str, Any]) -> None:
    """Removes the account, and never its home. Even a home that we created may since have moved to a file server."""
    own_group = account_entry(grp.getgrnam, name)
    run_tool("userdel", name)
    # userdel may take the group of the same name along.
    if own_group and not item.get("made_group") and not account_entry(grp.getgrnam, name):
        run_tool("groupadd", "--gid", str(own_group.gr_gid), name)
