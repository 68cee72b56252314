"""Sends single commands and requests through workers, for gates, checks, schedulers and other zones' owners."""

from collections.abc import Mapping, Sequence
from typing import Any

from lifecycle.access.zones import Commands
from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment


class Forwarding:
    """Lets the connections send single commands and requests through a device's worker."""

    def __init__(self, env: Environment, zone_of: Mapping[str, str]) -> None:
        self._env, self.zone_of = env, zone_of

    def run(self, commands: Commands) -> Mapping[str, Any]:
        results: Mapping[str, Any] = self._env.call_in_zones(run_commands, commands, lost=TargetError)
        return results

    def post(self, switch: str, path: str, request: Any, timeout: float) -> Any:
        return self._env.call_in_zone_of(post, switch, path, request, timeout, is_repeatable=False)


def run_commands(env: Environment, commands: Commands) -> dict[str, list[Any]]:
    """Runs on a worker: returns the result of each command, by target.

    After a worker's crash the commands are run again. One that changes something then succeeds or fails, and its
    caller reads the change back.
    """
    transport = env.connections.ssh
    listed = {
        f"{target} {index}": (target, command)
        for target, batch in commands.items()
        for index, command in enumerate(batch)
    }

    async def run_one(name: str) -> Any:
        target, command = listed[name]
        return await getattr(transport, command.method)(target, *command.arguments)

    results = transport.each(listed, run_one)
    return {target: [results[f"{target} {index}"] for index in range(len(batch))] for target, batch in commands.items()}


def post(env: Environment, switches: Sequence[str], path: str, request: Any, timeout: float) -> dict[str, Any]:
    """Runs on a worker: posts a request to one switch's API, and returns its answer or its error."""
    try:
        return {switches[0]: env.connections.switch_apis.post(switches[0], path, request, timeout)}
    except TargetError as error:
        return {switches[0]: error}
