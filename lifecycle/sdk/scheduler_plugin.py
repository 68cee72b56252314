"""How a package adds a workload scheduler. This module has all the names that such a package needs.

The package publishes a `SchedulerPlugin` in the entry point group `lifecycle.schedulers`. A site then uses it by the
entry point's name, in site.yaml:

    scheduler: {type: pbs, controller: head, nodes: gpu, server_port: 15001}
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.plugins import Plugins
from lifecycle.sdk.scheduler import AnySchedulerSettings, Canary, Job, NodeState, Scheduler, SchedulerError
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import SecretReference, matching
from lifecycle.site.model import SchedulerSettings

__all__ = [
    "SCHEDULERS",
    "Canary",
    "Environment",
    "Job",
    "NodeState",
    "ProblemError",
    "Scheduler",
    "SchedulerError",
    "SchedulerPlugin",
    "SchedulerSettings",
    "SecretReference",
    "TargetError",
    "connect_scheduler",
    "matching",
]


@dataclass(frozen=True)
class SchedulerPlugin:
    """What a package publishes in the entry point group `lifecycle.schedulers`."""

    settings: type[AnySchedulerSettings]
    """The model of `scheduler` in site.yaml: a subclass of `SchedulerSettings` with the scheduler's own keys.

    Values arrive as text, and the model converts them. A validator raises `ProblemError`, which is reported at its
    line. Each run stores the settings as JSON, so the model must accept its own dump, and a secret must be a
    `SecretReference`, which `env.references.text` resolves.
    """
    connect: Callable[[Environment, Any], Scheduler]
    """Takes the environment and the settings, and returns a client. It must not contact the scheduler yet.

    It is called often, and also by `doctor` for a site without state. `env.connections.ssh.run` runs a command on a
    node. That raises `TargetError`, which the client must turn into a `SchedulerError`.
    """


SCHEDULERS = Plugins("lifecycle.schedulers", SchedulerPlugin)


def connect_scheduler(
    env: Environment,
    plugin: str,
    settings: AnySchedulerSettings,
    nodes: Collection[str],
    expected: Collection[str] = (),
    *,
    controller: str | None = None,
) -> Scheduler:
    """Returns the plug-in's client for a scheduler that may run jobs on `nodes`, and must know the `expected` ones.

    `controller` is for a scheduler that runs on another node than the one through which it is reached.
    """
    scheduler = SCHEDULERS[plugin].connect(env, settings)
    scheduler.plugin, scheduler.settings, scheduler.controller = plugin, settings, controller or settings.controller
    scheduler.nodes, scheduler.expected = frozenset(nodes), frozenset(expected)
    return scheduler
