"""Slurm's entry point in the group `lifecycle.schedulers`."""

from collections.abc import Collection

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.scheduler_plugin import SchedulerPlugin, connect_scheduler
from lifecycle.site.model import SchedulerSettings

SLURM = "slurm"


def connect_slurm(
    env: Environment, controller: str, nodes: Collection[str], expected: Collection[str] = ()
) -> Scheduler:
    """Returns a client for a Slurm that a stage knows of."""
    return connect_scheduler(env, SLURM, SchedulerSettings(controller=controller), nodes, expected)


def _connect(env: Environment, settings: SchedulerSettings) -> Scheduler:
    from lifecycle.schedulers.slurm.scheduler import Slurm

    return Slurm(env.connections.ssh, settings.controller)


PLUGIN = SchedulerPlugin(SchedulerSettings, _connect)
