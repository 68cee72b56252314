"""NAPALM's drivers as a Nornir connection. Their requests go through our client, so pins and jump hosts apply.

Importing NAPALM takes a second, so import this module only where a switch is first contacted.
"""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator
from typing import Any

from napalm.base.exceptions import NapalmException, UnsupportedVersion
from napalm.eos import EOSDriver
from napalm.nxapi_plumbing import Device, NXAPICommandError, NXAPIError
from napalm.nxos import NXOSDriver
from nornir.core.plugins.connections import ConnectionPluginRegister
from nornir.core.task import Task
from pyeapi.client import Node
from pyeapi.eapilib import CommandError, EapiConnection, EapiError

from lifecycle.access.switch_api import SwitchApis
from lifecycle.errors import TargetError
from lifecycle.names import count_of
from lifecycle.owners.nornir import NAPALM_PLUGIN

_Post = Callable[[str, Any], Any]

for _library in ("napalm", "pyeapi"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class _EapiConnection(EapiConnection):  # type: ignore[misc]
    """A pyeapi transport, which NAPALM takes as its `transport` option."""

    def __init__(self, post: _Post, **_: Any) -> None:
        super().__init__()
        self._post = post

    def send(self, data: str) -> Any:
        answer = self._post("/command-api", json.loads(data))
        if "error" in answer:
            error, results = answer["error"], answer["error"].get("data")
            # pyeapi would quote the output of every command before the refused one, and that can be a config.
            reasons = results[-1].get("errors", ()) if results else ()
            raise CommandError(error["code"], error["message"], command_error="; ".join(reasons), output=results)
        return answer


class _EosDriver(EOSDriver):  # type: ignore[misc]
    def __init__(self, hostname: str, timeout: float, post: _Post, accepted: set[str]) -> None:
        super().__init__(hostname, "", "", timeout, {"transport": _EapiConnection, "post": post})
        self._post, self._accepted = post, accepted

    def open(self) -> None:
        """NAPALM's own sends a request to check the switch's version. That is not repeated for every task."""
        if self.hostname in self._accepted:
            self.device = Node(_EapiConnection(self._post), enablepwd=self.enablepwd)
        else:
            super().open()
            self._accepted.add(self.hostname)

    def close(self) -> None:
        """Does nothing. NAPALM calls this when the driver is collected, and its own aborts a commit under its timer."""


class _NxapiDevice(Device):  # type: ignore[misc]
    """NAPALM's NX-API client. All its other methods send their commands through the two that are replaced here."""

    def __init__(self, hostname: str, post: _Post) -> None:
        super().__init__(hostname, "", "")
        self._post = post

    def show_list(self, commands: list[str], raw_text: bool = False) -> list[Any]:
        return self._call(commands, "cli_ascii", "msg") if raw_text else self._call(commands, "cli", "body")

    def config_list(self, commands: list[str]) -> list[Any]:
        return self._call(commands, "cli", "body")

    def _call(self, commands: list[str], method: str, result_key: str) -> list[Any]:
        calls = [
            {"jsonrpc": "2.0", "method": method, "params": {"cmd": command, "version": 1.0}, "id": number}
            for number, command in enumerate(commands, 1)
        ]
        answer = self._post("/ins", calls)
        replies = answer if isinstance(answer, list) else [answer]
        results = []
        for command, reply in zip(commands, replies, strict=False):
            if error := reply.get("error"):
                raise NXAPICommandError(command, (error.get("data") or {}).get("msg", "Invalid command."))
            results.append({"command": command, "result": (reply.get("result") or {}).get(result_key)})
        if len(replies) != len(commands):
            raise NXAPIError(
                f"the switch gave {count_of(len(replies), 'answer')} to {count_of(len(commands), 'command')}"
            )
        return results


class _NxosDriver(NXOSDriver):  # type: ignore[misc]
    def __init__(self, hostname: str, timeout: float, post: _Post) -> None:
        super().__init__(hostname, "", "", timeout)
        self._post = post

    def open(self) -> None:
        self.device = _NxapiDevice(self.hostname, self._post)

    def load_replace_candidate(self, filename: str | None = None, config: str | None = None) -> None:
        """Raises TargetError. This is the one method for which NAPALM 5 logs in over SSH."""
        raise TargetError("NAPALM asks for an SSH login of its own, which would check no host key")


class Napalm:
    """A Nornir connection plugin whose `driver` is NAPALM's.

    The driver is never told the password, and its `timeout` is the time to wait for an answer. Nothing stays open
    between requests.
    """

    driver: Any

    def __init__(self) -> None:
        self.send_through: Callable[[Any, Callable[[], Any]], Any] = lambda request, send: send()
        """Gets each request and the function that sends it. A platform, which knows what is secret, logs them here."""

    def open(self, hostname: str | None, *_: Any, platform: Any = None, extras: Any = None, **__: Any) -> None:
        assert hostname is not None
        self.connection = self
        self.name = hostname
        self._apis: SwitchApis = extras["apis"]
        with self.translating_errors():
            if platform == "eos":
                self.driver = _EosDriver(hostname, self._apis.timeout, self.post, self._apis.with_supported_version)
            elif platform == "nxos":
                self.driver = _NxosDriver(hostname, self._apis.timeout, self.post)
            else:
                raise TargetError(f"NAPALM is supported only for eos and nxos, not for {platform}")
            self.driver.open()

    def close(self) -> None:
        pass

    def post(self, path: str, request: Any) -> Any:
        """Sends a request to the switch's API, also one that NAPALM has no method for, and returns the answer."""
        return self.send_through(request, lambda: self._apis.post(self.name, path, request, self.driver.timeout))

    @contextlib.contextmanager
    def translating_errors(self, mask: Callable[[str], str] = str) -> Iterator[None]:
        """Raises the libraries' errors as TargetError. They quote config lines, whose secrets `mask` takes out."""
        try:
            yield
        except UnsupportedVersion as error:
            raise TargetError(f"NAPALM does not support version {error.args[0].version}") from None
        except (NapalmException, NXAPIError, EapiError) as error:
            message = self._apis.redact(mask(str(error)))
            raise TargetError(" ".join(message.split())[:500] or type(error).__name__) from None


def napalm_of(task: Task) -> Napalm:
    """Returns the NAPALM connection to the task's switch, and opens it on first use."""
    ConnectionPluginRegister.register(NAPALM_PLUGIN, Napalm)
    connection: Napalm = task.host.get_connection(NAPALM_PLUGIN, task.nornir.config)
    return connection
