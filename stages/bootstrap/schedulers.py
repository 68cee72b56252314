"""The schedulers that the stage has set up."""

from lifecycle.schedulers.slurm.bootstrap.checks import installed_slurm
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.several_schedulers import together
from lifecycle.stages.bootstrap.clusters import built_kubernetes, kubernetes_access
from lifecycle.stages.bootstrap.documents import NAME


def installed(env: Environment) -> Scheduler | None:
    return together((installed_slurm(env), _installed_kubernetes(env)))


def _installed_kubernetes(env: Environment) -> Scheduler | None:
    site = env.site
    built, access = built_kubernetes(site), kubernetes_access(site)
    if not (built and access):
        return None
    applied = env.baselines(NAME)
    if built.controller not in applied and NAME not in site.observe_only:
        return None
    from lifecycle.schedulers.kubernetes.scheduler import Kubernetes

    # A node that is to leave has to be drained too.
    leaving = (node for node, baseline in applied.items() if node in site.nodes and _was_a_member(baseline))
    nodes = {built.controller, *site.select(built.nodes), *leaving}
    return Kubernetes(env, access, built.controller, nodes)


def _was_a_member(baseline: Baseline) -> bool:
    return any(kind == "kubernetes" for kind, _ in baseline.entries)
