"""Sends commands to one EOS switch, through NAPALM's driver."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from nornir.core.task import Task
from pyeapi.eapilib import CommandError

from lifecycle.errors import TargetError
from lifecycle.owners.napalm import napalm_of
from lifecycle.stages.fabric.vendor_config.secrets import scrubbed
from lifecycle.stages.fabric.vendor_config.transcript import Reply, send_logged

# eAPI's error codes.
_INVALID, _NO_JSON, _INCOMPATIBLE = 1002, 1003, 1004


class Eapi:
    """One switch's eAPI. Methods raise TargetError."""

    def __init__(self, task: Task) -> None:
        self.name = task.host.name
        self._connection = napalm_of(task)
        self._connection.send_through = self._send_logged
        self.napalm = self._connection.driver

    def translating_errors(self, sent: Sequence[str] = ()) -> AbstractContextManager[None]:
        """Raises the libraries' errors as TargetError, without the secrets in the commands that were `sent`."""
        return self._connection.translating_errors(lambda message: scrubbed(message, sent))

    def run(self, *commands: str, encoding: str = "text") -> list[Any]:
        """Runs commands in one request, and returns their results. The switch stops at the first that it refuses."""
        with self.translating_errors(commands):
            return list(self.napalm.device.run_commands([command.strip() for command in commands], encoding))

    def run_ignoring_refusal(self, command: str) -> None:
        """Runs a command, and ignores a refusal."""
        with self.translating_errors(), suppress(CommandError):
            self.napalm.device.run_commands([command], "text")

    def configure(self, lines: Sequence[str]) -> None:
        """Configures outside a session, so each line takes effect at once."""
        self.run("configure terminal", *lines, "end")

    def show(self, command: str) -> Any:
        """Returns a command's JSON."""
        return self.run(command, encoding="json")[0]

    def show_if_supported(self, command: str, *, none_if: Sequence[str] = ()) -> Any:
        """Returns a command's JSON, or None if the switch lacks the command or its error has a phrase of `none_if`."""
        with self.translating_errors():
            try:
                return self.napalm.device.run_commands([command])[0]
            except CommandError as error:
                if error.error_code in (_INVALID, _NO_JSON, _INCOMPATIBLE) or _mentions(error, none_if):
                    return None
                raise

    def json_or_text(self, command: str, table: str | None = None, *, none_if: Sequence[str] = ()) -> Any:
        """Returns a command's JSON. If it has none, returns the text of `table`, or else its own.

        Returns None if the switch's error has a phrase of `none_if`.
        """
        with self.translating_errors():
            try:
                return self.napalm.device.run_commands([command])[0]
            except CommandError as error:
                if _mentions(error, none_if):
                    return None
                if error.error_code != _NO_JSON:
                    raise
        return self.run(table or command)[0]["output"]

    def config(self, which: str) -> str:
        """Returns the "running" or the "startup" config."""
        with self.translating_errors():
            text = str(self.napalm.get_config(retrieve=which)[which])
        # A truncated config would seem to lack our sections. A startup config written by hand need not have `end`.
        if which == "running" and text.split()[-1:] != ["end"]:
            raise TargetError("its running config does not end with `end`, so it may be cut short")
        return text

    def _send_logged(self, request: Any, send: Callable[[], Any]) -> Any:
        # A command that takes input, such as the password for `enable`, is a mapping.
        commands = [command["cmd"] if isinstance(command, dict) else command for command in request["params"]["cmds"]]
        return send_logged(self.name, commands, send, _replies_in)


def _replies_in(answer: Any) -> list[Reply]:
    """Returns the reply to each command that the switch got to, from a JSON-RPC answer."""
    error = answer.get("error")
    results = (error.get("data") if error else answer.get("result")) or []
    replies = [
        Reply("\n".join([result.get("output", ""), *result.get("warnings", ()), *result.get("messages", ())]))
        for result in results
    ]
    if error:
        reasons = results[-1].get("errors") if results else None
        replies[-1:] = [Reply("\n".join(reasons or [error["message"]]), is_rejection=True)]
    return replies


def _mentions(error: CommandError, phrases: Sequence[str]) -> bool:
    return any(phrase in str(error) for phrase in phrases)
