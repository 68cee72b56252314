"""Arms a revert timer on a node before a change that could lock us out, and cancels it once we can log in again."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Collection, Mapping
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.waiting import pause_async, poll_async, retry_async
from lifecycle.kinds.configs.kind import activations
from lifecycle.kinds.registry import KINDS
from lifecycle.node.revert.timer import run_action, watch
from lifecycle.sdk.document import MAY_LOCK_OUT, Document, Work
from lifecycle.sdk.environment import Environment

log = logging.getLogger(__name__)

Errors = dict[str, str]
_PROGRAM = Program.of(run_action)
_AGENT_TIMEOUT = 600
_LOGIN_TRIES = 3
_RENEWALS_PER_PERIOD = 4


def may_lock_out(changes: Document) -> bool:
    """Returns whether these changes could keep us from logging in to the node."""
    return any(MAY_LOCK_OUT in resource.triggers for resource in changes.values()) or any(
        kind.may_lock_out(changes) for kind in KINDS.values()
    )


def accounts_in(changes: Document) -> list[str]:
    """Returns the users whom these changes could keep from logging in."""
    return [name for kind in KINDS.values() if kind.keys_are_accounts for name in kind.resources_in(changes)]


class RevertTimers:
    """The revert timers of one owner. Its methods return an error for each node on which they failed."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.tokens: dict[str, str] = {}
        """The token of the running timer on each node."""
        self._renewals: set[asyncio.Task[None]] = set()

    def arm(self, work: Work) -> Errors:
        """Has each node copy what is about to change. Its timer starts with the first part of the change."""
        if not work:
            return {}
        common = {
            "action": "arm",
            "source": Program.of(watch).script(),
            "seconds": self._env.site.rollout.revert_within,
        }
        requests: dict[str, Any] = {target: common | _order(document) for target, document in work.items()}
        for target, request in requests.items():
            covered = ", ".join((*request["files"], *request["values"], *request["units"]))
            log.info("%s: arming a revert timer of %g s for %s", target, request["seconds"], covered)
        errors = self._call(requests)
        self.tokens.update({target: request["token"] for target, request in requests.items() if target not in errors})
        return {target: f"cannot arm the revert timer: {error}" for target, error in errors.items()}

    def keep_waiting(self, targets: Collection[str]) -> Errors:
        """Keeps restarting the timers of the nodes that let us in, until they are cancelled or this process ends."""
        errors = self._over_a_new_login("prolong", targets)

        async def start() -> None:
            for target in (name for name in targets if name not in errors):
                self._renewals.add(task := asyncio.create_task(self._renew(target, self.tokens[target])))
                task.add_done_callback(self._renewals.discard)

        if targets:
            self._env.connections.ssh.wait(start())
        return errors

    def confirm(self, targets: Collection[str]) -> Errors:
        """Cancels the timers over a new login. Where that fails, the timer is left to run out."""
        errors = self._over_a_new_login("disarm", targets)
        self.abandon(targets)
        return errors

    def abandon(self, targets: Collection[str]) -> None:
        """Stops restarting the timers, so that those which are still armed run out."""
        for target in targets:
            self.tokens.pop(target, None)

    def revert_now(self, targets: Collection[str]) -> Errors:
        """Has the nodes undo an unconfirmed change at once, if they have one."""
        return self._call({target: {"action": "revert_now"} for target in targets})

    async def _renew(self, target: str, token: str) -> None:
        interval = self._env.site.rollout.revert_within / _RENEWALS_PER_PERIOD
        request = {"action": "prolong", "token": token}

        async def has_ended() -> bool:
            if self.tokens.get(target) != token:
                return True
            error = (await self._env.connections.ssh.answer_of(target, _PROGRAM, request)).get("error")
            _log_step(target, "prolong", error)
            return bool(error)

        # Any error but a TargetError means that the command has lost its lock, and must send nothing more.
        with contextlib.suppress(LifecycleError):
            await pause_async(interval)
            # If no renewal gets through, the node reverts, and confirming fails.
            await poll_async(has_ended, every=interval, retry_on=TargetError)

    def _over_a_new_login(self, action: str, targets: Collection[str]) -> Errors:
        """Sends the action after logging in again, since the login that made the change would survive a lock-out."""
        transport = self._env.connections.ssh

        async def log_in(target: str) -> None:
            await retry_async(lambda: transport.log_in_again(target), on=TargetError, every=1, attempts=_LOGIN_TRIES)

        logins = transport.each(targets, log_in) if targets else {}
        errors = {target: f"the change locks us out: {error}" for target, error in logins.items() if error}
        for target, error in errors.items():
            _log_step(target, action, f"{error}; the timer is left to run out")
        inside = (target for target in targets if target not in errors)
        return errors | self._call({target: {"action": action, "token": self.tokens[target]} for target in inside})

    def _call(self, requests: Mapping[str, Any]) -> Errors:
        answers = self._env.connections.ssh.ask_each(_PROGRAM, requests, _AGENT_TIMEOUT) if requests else {}
        errors = {
            name: str(answer) if isinstance(answer, TargetError) else answer.get("error")
            for name, answer in answers.items()
        }
        for target, error in errors.items():
            _log_step(target, requests[target]["action"], error)
        return {target: error for target, error in errors.items() if error}


def _log_step(target: str, action: str, error: str | None) -> None:
    log.info("%s: revert timer: %s -> %s", target, action.replace("_", " "), f"failed: {error}" if error else "done")


def _order(document: Document) -> dict[str, Any]:
    """Returns what the node must know to undo these changes."""
    scopes = [kind.revert_scope(document) for kind in KINDS.values()]
    files = [path for scope in scopes for path in scope.files]
    units = [unit for scope in scopes for unit in scope.units]
    file_kind = KINDS["files"]
    file_fields = (resource.fields for resource in file_kind.resources_in(document).values())
    declared = dict(zip(file_kind.revert_scope(document).files, file_fields, strict=True))
    triggers = sorted(trigger for resource in document.values() for trigger in resource.triggers)
    return {
        "token": secrets.token_hex(8),
        "files": files,
        "values": [path for scope in scopes for path in scope.values],
        "units": units,
        # If another kind edits the same file, its final state is not known.
        "expected": {path: fields for path, fields in declared.items() if files.count(path) == 1},
        "has_installs": any(kind in ("packages", "users") for kind, _ in document),
        "bystanders": [unit for unit in units if ("services", unit) not in document],
        # Sorted so that a restart overrides a reload of the same unit.
        "triggers": {unit: action for action, unit in triggers},
        "activations": activations(document),
    }
