"""Calls programs on a host over the connection, and with the `become`, of an Ansible task."""

import asyncio
import contextlib
import json
import shlex
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, TypeVar

from ansible.plugins.action import ActionBase

from lifecycle.access.programs import Program
from lifecycle.access.runtime import Call, answer_in, start_of
from lifecycle.errors import TargetError
from lifecycle.node.runtime import ACKNOWLEDGEMENT

ResultT = TypeVar("ResultT")


class TaskCaller:
    """Starts the runtime for each call, since Ansible's connections can only run a command to its end.

    It uses the methods that Ansible has for action plug-ins, whose names start with an underscore.
    """

    def __init__(self, action: ActionBase, python: str) -> None:
        self._action, self._python = action, python

    async def answer_of(self, target: str, program: Program, request: Any, timeout: float) -> Any:
        line = Call(program, request, timeout).line(program.sources)
        while "is_outdated" in (reply := self._reply_to(line)):
            pass
        return answer_in(reply)

    def ask_each(self, program: Program, requests: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        return self.each(requests, lambda target: self.answer_of(target, program, requests[target], timeout))

    def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]]
    ) -> dict[str, ResultT | TargetError]:
        async def result_of(target: str) -> ResultT | TargetError:
            try:
                return await work(target)
            except TargetError as error:
                return error

        return {target: asyncio.run(result_of(target)) for target in targets}

    def _reply_to(self, line: bytes) -> dict[str, Any]:
        (_, *arguments), script = start_of(self._python)
        command = f"{self._action._compute_environment_string()} {shlex.join([*shlex.split(self._python), *arguments])}"
        done = self._run(command.strip(), script + line)
        # A login may print before and after it, and a terminal changes the line ends.
        _, is_heard, said = done["stdout"].replace("\r\n", "\n").partition(ACKNOWLEDGEMENT.decode())
        if is_heard:
            with contextlib.suppress(ValueError):
                return dict(json.JSONDecoder().raw_decode(said)[0])
            raise TargetError(f"the answer of {self._python} is missing or garbled; its exit status was {done['rc']}")
        if done["rc"] == 127:
            raise TargetError(f"{self._python} is not installed; install it, or set ansible_python_interpreter")
        output = " ".join(f"{done['stdout']} {done['stderr']}".split())[-500:]
        raise TargetError(f"{self._python} did not start (exit status {done['rc']}): {output}")

    def _run(self, command: str, given: bytes) -> Any:
        """Runs a command with `given` on its standard input. That may be secret, so it is never an argument."""
        action = self._action
        if action._connection.is_pipelining_enabled():
            return self._run_unlogged(command, given)
        # The standard input then belongs to `become`, which may need a terminal. A module's arguments go this way too.
        folder = action._make_tmp_path()
        try:
            file = action._transfer_data(action._connection._shell.join_path(folder, "call"), given)
            action._fixup_perms2((folder, file), execute=False)
            return self._run_unlogged(f"{command} < {shlex.quote(file)}", None)
        finally:
            action._remove_tmp_path(folder)

    def _run_unlogged(self, command: str, given: bytes | None) -> Any:
        """Keeps answers out of `-vvv`. They have the present content of files, secret or not."""
        context = self._action._connection._play_context
        earlier, context.no_log = context.no_log, True
        try:
            return self._action._low_level_execute_command(command, in_data=given)
        finally:
            context.no_log = earlier
