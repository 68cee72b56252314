"""Sends commands to one NX-OS switch, through NAPALM's driver."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from napalm.nxapi_plumbing import NXAPICommandError
from nornir.core.task import Task

from lifecycle.errors import TargetError
from lifecycle.owners.napalm import napalm_of
from lifecycle.stages.fabric.nxos.dialect import NXOS, is_chained
from lifecycle.stages.fabric.vendor_config.secrets import masked, scrubbed
from lifecycle.stages.fabric.vendor_config.transcript import Reply, send_logged

_LINES_AT_ONCE = 100
_SHOWS_AT_ONCE = 10
_WHOLE_CONFIG_SECONDS = 300


class RefusedError(TargetError):
    """The switch has rejected a command. `reason` holds its own words, without secrets."""

    def __init__(self, command: str, reason: str) -> None:
        super().__init__(f"the switch refused `{masked(command)}`: {reason}")
        self.command, self.reason = masked(command), reason

    def __reduce__(self) -> tuple[Any, ...]:
        return RefusedError, (self.command, self.reason)  # A worker sends errors pickled.


class Nxapi:
    """One switch's NX-API. Methods raise TargetError, and RefusedError if the switch rejects a command."""

    def __init__(self, task: Task) -> None:
        self.name = task.host.name
        self._connection = napalm_of(task)
        self._connection.send_through = self._send_logged
        self.napalm = self._connection.driver

    @contextlib.contextmanager
    def translating_errors(self, sent: Sequence[str] = ()) -> Iterator[None]:
        """Raises the libraries' errors as TargetError, without the secrets in the commands that were `sent`."""
        with self._connection.translating_errors(lambda message: scrubbed(message, sent)):
            try:
                yield
            except NXAPICommandError as error:
                raise self._refusal(error.command, str(error.message), sent) from None

    @contextlib.contextmanager
    def long_timeout(self) -> Iterator[None]:
        """Raises the timeout within the block, for commands that go through the whole config."""
        usual = self.napalm.timeout
        self.napalm.timeout = max(usual, _WHOLE_CONFIG_SECONDS)
        try:
            with self.translating_errors():
                yield
        finally:
            self.napalm.timeout = usual

    def run(self, *commands: str) -> str:
        """Runs commands in one request, with prompts switched off. Returns what they print."""
        with self.translating_errors():
            answers = self.napalm.device.show_list(["terminal dont-ask", *commands], raw_text=True)
        return "".join(answer["result"] or "" for answer in answers)

    def text(self, command: str) -> str:
        """Returns a command's output as text."""
        with self.translating_errors():
            return self.napalm.cli([command])[command] or ""

    def show(self, command: str) -> Any:
        """Returns a command's JSON, or its text if this release has no JSON for it."""
        try:
            return self.show_each([command])[0]
        except RefusedError as error:
            if "structured output" not in error.reason.lower():
                raise
        return self.text(command)

    def show_each(self, commands: Sequence[str]) -> list[Any]:
        """Returns the JSON of each command."""
        with self.translating_errors():
            batches = (commands[start : start + _SHOWS_AT_ONCE] for start in range(0, len(commands), _SHOWS_AT_ONCE))
            return [answer["result"] or {} for batch in batches for answer in self.napalm.device.show_list(list(batch))]

    def running_config(self) -> str:
        if "\ninterface " not in (text := self.text("show running-config")):
            raise TargetError("its running config has no interface, so it may be incomplete")
        return text

    def startup_config(self) -> str:
        """Returns the startup config, which is empty on a switch that has never saved one."""
        try:
            return self.text("show startup-config")
        except RefusedError as error:
            if "no startup" not in error.reason.lower():
                raise
        return ""

    def configure(self, lines: Sequence[str]) -> None:
        """Sends indented config lines. If one is rejected, those before it stay in effect."""
        if chained := next((line for line in lines if is_chained(line)), None):
            raise TargetError(f"NX-API would take `{NXOS.quoted(chained.strip())}` for two commands")
        for batch in _batches(lines):
            with self.translating_errors(batch):
                answers = self.napalm.device.config_list(batch)
            # Some refusals come as the output of a command that is said to have worked.
            for answer in answers:
                if _is_error(output := str(answer["result"] or "")):
                    raise self._refusal(answer["command"], output, batch)

    def _send_logged(self, request: Any, send: Callable[[], Any]) -> Any:
        return send_logged(self.name, [call["params"]["cmd"] for call in request], send, _replies_in)

    def _refusal(self, command: str, reason: str, sent: Sequence[str]) -> RefusedError:
        return RefusedError(command, scrubbed(reason, sent)[:400])


def _is_error(output: str) -> bool:
    return output.strip().upper().startswith(("ERROR", "% INVALID"))


def _replies_in(answer: Any) -> list[Reply]:
    """Returns the reply to each command, from a JSON-RPC answer."""
    replies = []
    for reply in answer if isinstance(answer, list) else [answer]:
        if error := reply.get("error"):
            replies.append(Reply(str((error.get("data") or {}).get("msg") or error.get("message")), is_rejection=True))
        else:
            result = reply.get("result") or {}
            output = result.get("msg") or result.get("body")
            replies.append(Reply(output, _is_error(output)) if isinstance(output, str) else Reply())
    return replies


def _batches(lines: Sequence[str]) -> Iterator[list[str]]:
    """Yields the lines in batches that end between sections, because each request starts at the top level."""
    batch: list[str] = []
    for line in lines:
        if len(batch) >= _LINES_AT_ONCE and not line.startswith(" "):
            yield batch
            batch = []
        batch.append(line.strip())
    if batch:
        yield batch
