"""The users who can start no more jobs once Slurm lets in only the members of an account."""

from pathlib import Path

from lifecycle.access.programs import lean_program
from lifecycle.names import brief
from lifecycle.schedulers.slurm.bootstrap import users_agent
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
    program = lean_program((Path(users_agent.__file__),), ("answer_of_users",)) + "\nanswer = answer_of_users"
    found = env.connections.ssh.ask(controller, program, None)
    log_commands(controller, found)
    allowed = {"root", setting_in(new, "SlurmUser"), *found["in_accounts"], *_members_to_be(env, controller)}
    # Those with jobs come first, as they will notice first.
    users = [
        name for name in dict.fromkeys(sorted(found["with_jobs"]) + sorted(found["logins"])) if name not in allowed
    ]
    who = [brief(users, _MOST_NAMED)] if users else []
    # A directory may not list its users.
    who += [f"any other user of {each} who is in no account" for each in found["directories"][:1]]
    return ", and ".join(who) or None


def _enforces(conf: str) -> bool:
    return not _ENFORCING.isdisjoint(setting_in(conf, "AccountingStorageEnforce").lower().split(","))


def _members_to_be(env: Environment, controller: str) -> list[str]:
    """Returns the users whom a later stage puts into an account."""
    documents = (
        by_target.get(controller, {}) for stage, by_target in env.desired.items() if stage not in env.site.observe_only
    )
    return [key.partition("/")[2] for document in documents for kind, key in document if kind == "members"]
