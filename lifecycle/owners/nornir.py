"""Runs Nornir tasks on switches, over the transport's connections."""

import logging
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from nornir.core import Nornir
from nornir.core.inventory import ConnectionOptions, Defaults, Groups, Host, Hosts, Inventory
from nornir.core.plugins.connections import ConnectionPluginRegister
from nornir.core.task import Task
from nornir.plugins.runners import ThreadedRunner

from lifecycle.access.transport import Transport
from lifecycle.engine.context import Context
from lifecycle.errors import TargetError

ResultT = TypeVar("ResultT")
_PLUGIN = "lifecycle-ssh"
_WORKERS = 64

logging.getLogger("nornir").addHandler(logging.NullHandler())


class Shell:
    """A Nornir connection plugin."""

    def open(self, hostname: str | None, *_: Any, extras: dict[str, Any] | None = None, **__: Any) -> None:
        assert hostname is not None
        assert extras is not None
        self.connection = self
        self.name = hostname
        self.transport: Transport = extras["transport"]

    def close(self) -> None:
        """The connection is the transport's to close."""


def shell_of(task: Task) -> Shell:
    shell: Shell = task.host.get_connection(_PLUGIN, task.nornir.config)
    return shell


def on_switches(
    context: Context, switches: Collection[str], work: Callable[[Task], ResultT]
) -> dict[str, ResultT | TargetError]:
    """A new Nornir for every call, because one leaves hosts that have failed out of its later runs."""
    ConnectionPluginRegister.register(_PLUGIN, Shell)
    options = {_PLUGIN: ConnectionOptions(extras={"transport": context.transport})}
    hosts = Hosts(
        {
            name: Host(name, name, platform=context.site.switches[name].platform, connection_options=options)
            for name in switches
        }
    )
    nornir = Nornir(Inventory(hosts, Groups(), Defaults()), runner=ThreadedRunner(_WORKERS))
    results: dict[str, ResultT | TargetError] = {}
    for name, result in nornir.run(work, name="lifecycle").items():
        error = result[0].exception
        if error is None:
            results[name] = result[0].result
        else:
            results[name] = error if isinstance(error, TargetError) else TargetError(f"unexpected answer ({error!r})")
    return results
