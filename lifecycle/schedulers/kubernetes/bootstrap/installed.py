"""Finds the Kubernetes that the bootstrap stage has installed."""

from lifecycle.kinds.kubernetes.kind import NAME as KIND
from lifecycle.schedulers.bootstrapping import BOOTSTRAP
from lifecycle.schedulers.kubernetes.bootstrap.cluster import built_kubernetes, kubernetes_access
from lifecycle.schedulers.kubernetes.plugin import KUBERNETES
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.scheduler_plugin import connect_scheduler


def installed_kubernetes(env: Environment) -> Scheduler | None:
    """Returns a client, or None if bootstrap.yaml has no Kubernetes or its controller is not installed yet."""
    site = env.site
    built, access = built_kubernetes(site), kubernetes_access(site)
    if not (built and access):
        return None
    baselines = env.baselines(BOOTSTRAP)
    if built.controller not in baselines and BOOTSTRAP not in site.observe_only:
        return None
    # A node that is to leave the cluster has to be drained too.
    members = (node for node, baseline in baselines.items() if node in site.nodes and _was_a_member(baseline))
    nodes = {built.controller, *site.select(built.nodes), *members}
    return connect_scheduler(env, KUBERNETES, access, nodes, controller=built.controller)


def _was_a_member(baseline: Baseline) -> bool:
    return any(kind == KIND for kind, _ in baseline.entries)
