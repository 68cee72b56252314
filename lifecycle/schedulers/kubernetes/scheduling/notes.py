"""Reports the checks and the chart hooks that a site has chosen to skip."""

from lifecycle.schedulers.kubernetes.scheduling.document import kubernetes_pools
from lifecycle.schedulers.kubernetes.scheduling.model import KubernetesSettings
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.site.site import Site


def why_not_checked(check: str, site: Site) -> str | None:
    """Returns why this check of the tenants' isolation does not run, or None if it does."""
    if reason := site.configs[SCHEDULING].kubernetes.waive.get(check):
        return f"it is waived ({reason})"
    return None if kubernetes_pools(site) else "Kubernetes has no tenant"


def kubernetes_notes(site: Site) -> list[str]:
    settings: KubernetesSettings = site.configs[SCHEDULING].kubernetes
    waived = [f"the check {check} is waived: {reason}" for check, reason in settings.waive.items()]
    return waived + [
        f"the chart {release} goes without its hooks {', '.join(skipped)}"
        for release, chart in settings.charts.items()
        if (skipped := [name for name, decision in chart.hooks.items() if decision == "skip"])
    ]
