"""Finds the site's workload schedulers: in site.yaml, through the stages, and in a run's stored settings."""

from collections.abc import Iterator, Sequence

from lifecycle.engine.options import StoredScheduler
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.several_schedulers import together
from lifecycle.sdk.stage import Catalog
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.model import KubernetesAccess, SchedulerSettings


def find_scheduler(env: Environment, catalog: Catalog, of_run: Sequence[StoredScheduler] | None) -> Scheduler | None:
    """Returns all schedulers as one. A run can install one, so the result must not be cached."""
    found: list[Scheduler | None] = list(stated_schedulers(env))
    for name, stage in catalog.items():
        if stage.behaviour.scheduler and name in env.site.configs:
            try:
                found.append(stage.behaviour.scheduler(env))
            except ProblemError:
                # A stored file can name nodes that have left site.yaml.
                if of_run is None:
                    raise
    today = together(found)
    stored = list(filter(None, (_from_stored(env, scheduler) for scheduler in of_run or ())))
    if not today or not stored:
        return today or together(stored)
    for part in today.parts:
        # A slip in a selector must not let a node go undrained.
        part.nodes = part.nodes.union(*(other.nodes - today.nodes for other in stored if type(other) is type(part)))
    return together((today, *stored))


def schedulers_to_store(env: Environment) -> Iterator[StoredScheduler]:
    from lifecycle.schedulers.kubernetes.scheduler import Kubernetes

    for part in whole.parts if (whole := env.scheduler()) else ():
        access = part.access.model_dump(mode="json") if isinstance(part, Kubernetes) else None
        yield StoredScheduler(part.controller, sorted(part.nodes), sorted(part.expected), access)


def stated_schedulers(env: Environment) -> Iterator[Scheduler]:
    """Yields the schedulers that site.yaml names."""
    site = env.site

    def pool(stated: SchedulerSettings | KubernetesAccess) -> tuple[str, list[str], list[str]]:
        nodes = site.select(stated.nodes or "all")
        return stated.controller, nodes, [node for node in nodes if stated.nodes or node != stated.controller]

    if site.scheduler:
        from lifecycle.schedulers.slurm.scheduler import Slurm

        yield Slurm(env.connections.ssh, *pool(site.scheduler))
    if site.kubernetes:
        from lifecycle.schedulers.kubernetes.scheduler import Kubernetes

        yield Kubernetes(env, site.kubernetes, *pool(site.kubernetes))


def _from_stored(env: Environment, stored: StoredScheduler) -> Scheduler | None:
    nodes = env.site.nodes.keys()
    if stored.controller not in nodes:
        return None
    pool = stored.controller, nodes & stored.nodes, nodes & stored.expected
    if stored.kubernetes is None:
        from lifecycle.schedulers.slurm.scheduler import Slurm

        return Slurm(env.connections.ssh, *pool)
    from lifecycle.schedulers.kubernetes.scheduler import Kubernetes

    return Kubernetes(env, KubernetesAccess(**stored.kubernetes), *pool)
