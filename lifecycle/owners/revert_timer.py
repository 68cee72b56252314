"""Makes a change that could lock us out of a node under a timer on that node."""

import asyncio
import contextlib
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.kinds.configs.kind import ACTIVATION_PARTS, activations
from lifecycle.kinds.files.module_utils import lifecycle_copies
from lifecycle.kinds.registry import KINDS
from lifecycle.owners import leftovers_agent, revert_agent, revert_guard_agent
from lifecycle.sdk.document import MAY_LOCK_OUT, Document, Work
from lifecycle.sdk.environment import Environment

Errors = dict[str, str]
_AGENT_TIMEOUT = 600
_LOGIN_TRIES = 3
_RENEWALS_PER_PERIOD = 4


def may_lock_out(changes: Document) -> bool:
    return any(MAY_LOCK_OUT in resource.triggers for resource in changes.values()) or any(
        kind.may_lock_out(changes) for kind in KINDS.values()
    )


class RevertTimers:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self.tokens: dict[str, str] = {}
        """By node, the name of the timer that this owner has armed there and not ended yet."""
        self._renewals: set[asyncio.Task[None]] = set()

    def arm(self, work: Work) -> Errors:
        common = {"action": "arm", "source": _program(), "seconds": self._env.site.rollout.revert_within}
        requests: dict[str, Any] = {target: common | _order(document) for target, document in work.items()}
        errors = self._call(requests)
        self.tokens.update({target: each["token"] for target, each in requests.items() if target not in errors})
        return {target: f"cannot arm the revert timer: {error}" for target, error in errors.items()}

    def keep_waiting(self, targets: Collection[str]) -> Errors:
        """Prolongs the timers of the nodes that let us in, again and again, until they are ended or this process is."""
        errors = self._over_a_new_login("prolong", targets)

        async def start() -> None:
            for target in (each for each in targets if each not in errors):
                self._renewals.add(task := asyncio.create_task(self._renew(target, self.tokens[target])))
                task.add_done_callback(self._renewals.discard)

        if targets:
            self._env.connections.ssh.wait(start())
        return errors

    def confirm(self, targets: Collection[str]) -> Errors:
        """Where that fails, the timer is left to run out."""
        errors = self._over_a_new_login("disarm", targets)
        self.abandon(targets)
        return errors

    def abandon(self, targets: Collection[str]) -> None:
        """Stops prolonging their timers."""
        for target in targets:
            self.tokens.pop(target, None)

    def revert_now(self, targets: Collection[str]) -> Errors:
        return self._call({target: {"action": "revert_now"} for target in targets})

    async def _renew(self, target: str, token: str) -> None:
        period = self._env.site.rollout.revert_within
        request = {"action": "prolong", "token": token}
        with contextlib.suppress(LifecycleError):  # The command has lost its lock, and may do nothing any more.
            while True:
                await asyncio.sleep(period / _RENEWALS_PER_PERIOD)
                if self.tokens.get(target) != token:
                    return
                # It may get through next time. If none does, the node reverts, and confirming fails.
                with contextlib.suppress(TargetError):
                    if (await self._env.connections.ssh.answer_of(target, _program(), request)).get("error"):
                        return

    def _over_a_new_login(self, action: str, targets: Collection[str]) -> Errors:
        """The login that made the change would outlast a lock-out."""
        transport = self._env.connections.ssh

        async def log_in(target: str) -> None:
            for tries_left in reversed(range(_LOGIN_TRIES)):
                try:
                    await transport.log_in_again(target)
                    return
                except TargetError:
                    if not tries_left:
                        raise
                    await asyncio.sleep(1)

        logins = transport.each(targets, log_in) if targets else {}
        errors = {target: f"the change locks us out: {error}" for target, error in logins.items() if error}
        inside = (target for target in targets if target not in errors)
        return errors | self._call({target: {"action": action, "token": self.tokens[target]} for target in inside})

    def _call(self, requests: Mapping[str, Any]) -> Errors:
        answers = self._env.connections.ssh.ask_each(_program(), requests, _AGENT_TIMEOUT) if requests else {}
        errors = {name: str(it) if isinstance(it, TargetError) else it.get("error") for name, it in answers.items()}
        return {target: error for target, error in errors.items() if error}


def _order(document: Document) -> dict[str, Any]:
    footprints = [kind.revert_scope(document) for kind in KINDS.values()]
    files, values, units = (
        [item for each in footprints for item in getattr(each, name)] for name in ("files", "values", "units")
    )
    whole = KINDS["files"]
    declared = dict(
        zip(
            whole.revert_scope(document).files, (it.fields for it in whole.resources_in(document).values()), strict=True
        )
    )
    return {
        "token": secrets.token_hex(8),
        "files": files,
        "values": values,
        "units": units,
        # Another kind that edits the same file makes something else of it.
        "expected": {path: fields for path, fields in declared.items() if files.count(path) == 1},
        "has_installs": any(kind in ("packages", "users") for kind, _ in document),
        "bystanders": [unit for unit in units if ("services", unit) not in document],
        # Sorted so that a restart overrides a reload of the same unit.
        "triggers": {unit: action for action, unit in sorted(t for each in document.values() for t in each.triggers)},
        "activations": activations(document),
    }


def _program() -> str:
    files = KINDS["files"]
    own = (Path(str(each.__file__)) for each in (lifecycle_copies, leftovers_agent, revert_guard_agent, revert_agent))
    return read_program(*ACTIVATION_PARTS, *(files.folder / part for part in files.probe_files), *own)
