"""Kubernetes' entry point in the group `lifecycle.schedulers`."""

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.scheduler_plugin import SchedulerPlugin
from lifecycle.site.model import KubernetesAccess

KUBERNETES = "kubernetes"


def _connect(env: Environment, access: KubernetesAccess) -> Scheduler:
    from lifecycle.schedulers.kubernetes.scheduler import Kubernetes

    return Kubernetes(env, access)


PLUGIN = SchedulerPlugin(KubernetesAccess, _connect)
