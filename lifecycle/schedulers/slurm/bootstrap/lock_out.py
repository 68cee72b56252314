"""Finds the users who can no longer start jobs once Slurm accepts only the members of an account."""

from lifecycle.access.programs import Program
from lifecycle.names import brief
from lifecycle.node.slurm.users import list_users
from lifecycle.schedulers.slurm.bootstrap.parsing import setting_in
from lifecycle.schedulers.slurm.command_log import log_commands
from lifecycle.sdk.environment import Environment

# Each of these implies `associations`.
_ENFORCING = {"1", "2", "all", "associations", "limits", "qos", "safe", "wckeys"}
_MOST_NAMED = 100


def locked_out(env: Environment, controller: str, old: str, new: str) -> str | None:
    """Returns who can run jobs under the `old` slurm.conf and cannot under the `new` one. Raises TargetError."""
    if not old or _enforces(old) or not _enforces(new):
        return None
    users_on_host = env.connections.ssh.ask(controller, Program.of(list_users), None)
    log_commands(controller, users_on_host)
    allowed = {"root", setting_in(new, "SlurmUser"), *users_on_host["in_accounts"], *_future_members(env, controller)}
    # Users with jobs are named first, as they will notice first.
    users = [
        name
        for name in dict.fromkeys(sorted(users_on_host["with_jobs"]) + sorted(users_on_host["logins"]))
        if name not in allowed
    ]
    who = [brief(users, _MOST_NAMED)] if users else []
    # A directory service such as LDAP may not list its users.
    who += [f"any other user of {directory} who is in no account" for directory in users_on_host["directories"][:1]]
    return ", and ".join(who) or None


def _enforces(conf: str) -> bool:
    return not _ENFORCING.isdisjoint(setting_in(conf, "AccountingStorageEnforce").lower().split(","))


def _future_members(env: Environment, controller: str) -> list[str]:
    """Returns the users whom a later stage puts into an account."""
    documents = (
        by_target.get(controller, {}) for stage, by_target in env.desired.items() if stage not in env.site.observe_only
    )
    return [key.partition("/")[2] for document in documents for kind, key in document if kind == "members"]
