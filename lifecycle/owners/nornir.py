"""Runs Nornir tasks on switches, over the transport's connections."""

import logging
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from nornir.core import Nornir
from nornir.core.inventory import ConnectionOptions, Defaults, Groups, Host, Hosts, Inventory
from nornir.core.plugins.connections import ConnectionPluginRegister
from nornir.core.state import GlobalState
from nornir.core.task import AggregatedResult, Task

from lifecycle.access.transport import DEFAULT_TIMEOUT, Completed, Transport
from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.plugins import plugin_origin

log = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")
_PLUGIN = "lifecycle"
NAPALM_PLUGIN = "lifecycle-napalm"
_WORKERS = 64

logging.getLogger("nornir").addHandler(logging.NullHandler())


class Shell:
    """A Nornir connection plugin that runs commands over the transport's SSH connection."""

    def open(self, hostname: str | None, *_: Any, extras: dict[str, Any] | None = None, **__: Any) -> None:
        assert hostname is not None
        assert extras is not None
        self.connection = self
        self.name = hostname
        self.transport: Transport = extras["transport"]

    def close(self) -> None:
        """Does nothing, because the transport closes its own connections."""

    def run(self, argv: Sequence[str], stdin: str = "", timeout: float = DEFAULT_TIMEOUT) -> Completed:
        """Runs a command on the host. A site's own tasks use this."""
        return self.transport.run(self.name, argv, stdin.encode(), timeout)


class _Runner:
    """A Nornir runner plugin on the transport's threads.

    It waits for dead switches in parallel, and stays within the limit of open files.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def run(self, task: Task, hosts: list[Host]) -> AggregatedResult:
        results, by_name = AggregatedResult(task.name), {host.name: host for host in hosts}

        def start(name: str) -> None:
            results[name] = task.copy().start(by_name[name])
            if results[name].failed:
                raise TargetError(name)  # Keeps a failure's duration out of the transport's usual response time.

        self._transport.each_in_threads(by_name, start, _WORKERS)
        return results


def shell_of(task: Task) -> Shell:
    """Returns the SSH connection to the task's host."""
    shell: Shell = task.host.get_connection(_PLUGIN, task.nornir.config)
    return shell


def nornir_of(env: Environment, hosts: Sequence[Host], groups: Groups, *, dry_run: bool = False) -> Nornir:
    """Returns a new Nornir for the hosts. None is reused, because Nornir leaves failed hosts out of its later runs."""
    ConnectionPluginRegister.register(_PLUGIN, Shell)
    for host in hosts:
        host.connection_options = {
            _PLUGIN: ConnectionOptions(host.name, extras={"transport": env.connections.ssh}),
            NAPALM_PLUGIN: ConnectionOptions(host.name, extras={"apis": env.connections.switch_apis}),
        }
    inventory = Inventory(Hosts({host.name: host for host in hosts}), groups, Defaults())
    return Nornir(inventory, data=GlobalState(dry_run), runner=_Runner(env.connections.ssh))


def on_switches(
    env: Environment, switches: Collection[str], work: Callable[[Task], ResultT]
) -> dict[str, ResultT | TargetError]:
    """Runs `work` as a Nornir task on each switch. A switch that fails has its error as its result."""
    hosts = [Host(name, name, platform=env.site.switches[name].platform) for name in switches]
    nornir = nornir_of(env, hosts, Groups())
    results: dict[str, ResultT | TargetError] = {}
    ended = nornir.run(work, name="lifecycle")
    for name, result in ((name, ended[name]) for name in switches):
        error = result[0].exception
        if error is None:
            results[name] = result[0].result
        elif isinstance(error, TargetError):
            results[name] = error
        else:
            log.debug("%s: %s in:\n%s", name, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            results[name] = TargetError(f"unexpected answer ({error!r}{plugin_origin(error)})")
    return results
