"""Reads who uses Slurm, on its controller."""

import pwd
import re
from typing import Any, Dict, List

from lifecycle.node.reading import text_of
from lifecycle.node.slurm.commands import SlurmError, scontrol, slurm_command, slurm_config, with_commands_run

_NO_LOGIN = ("nologin", "false", "sync")
_LOCAL_SOURCES = ("files", "compat", "systemd", "altfiles", "cache", "db")


def list_users(_: Any) -> Dict[str, Any]:
    first_uid = int((*re.findall(r"(?m)^UID_MIN\s+(\d+)", text_of("/etc/login.defs") or ""), 1000)[0])
    logins = [
        user.pw_name for user in pwd.getpwall() if user.pw_uid >= first_uid and not user.pw_shell.endswith(_NO_LOGIN)
    ]
    sources = "".join(re.findall(r"(?m)^passwd:([^#\n]*)", text_of("/etc/nsswitch.conf") or ""))
    directories = [source for source in re.sub(r"\[.*?\]", "", sources).split() if source not in _LOCAL_SOURCES]
    with_jobs: List[str] = []
    in_accounts: List[str] = []
    try:
        with_jobs = slurm_command("squeue", "--all", "--noheader", "--states=all", "--format=%u").split()
        config = slurm_config(scontrol("show", "config"))
        if config["AccountingStorageType"].endswith("slurmdbd"):
            which = ("show", "association", "Cluster=" + config["ClusterName"], "format=User")
            in_accounts = slurm_command("sacctmgr", "--noheader", "--parsable2", *which).split()
    except SlurmError:
        pass  # This change may be what repairs a Slurm that is down, so go on with the logins alone.
    users = {"logins": logins, "with_jobs": with_jobs, "in_accounts": in_accounts, "directories": directories}
    return with_commands_run(users)
