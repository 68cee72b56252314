"""Finds the Slurm that the bootstrap stage has installed."""

from lifecycle.node.slurm.gres import SLURM_CONF
from lifecycle.schedulers.bootstrapping import BOOTSTRAP
from lifecycle.schedulers.slurm.bootstrap.files import compute_nodes
from lifecycle.schedulers.slurm.bootstrap.parsing import nodes_in, text_in
from lifecycle.schedulers.slurm.plugin import connect_slurm
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Scheduler


def installed_slurm(env: Environment) -> Scheduler | None:
    """Returns a client, or None if bootstrap.yaml has no Slurm or its controller is not installed yet."""
    if not (slurm := env.site.configs[BOOTSTRAP].slurm):
        return None
    controller = slurm.controller
    if controller not in env.applied_to(BOOTSTRAP) and BOOTSTRAP not in env.site.observe_only:
        return None
    # A node that has been dropped from bootstrap.yaml runs jobs until the controller has been told.
    return connect_slurm(env, controller, {*compute_nodes(env.site), *_last_applied_nodes(env, controller)})


def _last_applied_nodes(env: Environment, controller: str) -> list[str]:
    baseline = env.baselines(BOOTSTRAP, [controller]).get(controller)
    entry = baseline.entries.get(("files", SLURM_CONF)) if baseline else None
    applied = env.stored_resource(entry.applied) if entry and entry.applied else None
    return list(nodes_in(text_in(applied)))
