"""A chart's hooks, rendered by the real helm."""

import pytest

from lifecycle.schedulers.kubernetes.scheduling import charts
from tests.schedulers.kubernetes.test_declaring import manifests, put
from tests.site.offline import SMALL, OfflineSite


def hook(kind, name, events, key="name"):
    version = "batch/v1" if kind == "Job" else "v1"
    metadata = f"  {key}: {name}\n  annotations:\n    helm.sh/hook: {events}"
    return f"---\napiVersion: {version}\nkind: {kind}\nmetadata:\n{metadata}\n"


@pytest.fixture
def site(tmp_path):
    charts.install_helm()
    site = OfflineSite(tmp_path).write(site=SMALL + "kubernetes: {controller: head, nodes: 'gpu[01-03]'}\n")
    put(site, "chart/Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}")
    # Helm installs what is in this folder, whatever its annotations.
    put(site, "chart/crds/a.yaml", hook("ConfigMap", "early", "pre-install"))
    hooks = (
        hook("Secret", "token", "pre-install,pre-upgrade"),
        hook("Job", "migrate-{{ randNumeric 9 }}", "post-upgrade,test"),
        hook("Job", "prune-", "post-delete", key="generateName"),
        hook("Pod", "smoke", "test"),
    )
    put(site, "chart/templates/a.yaml", "".join(hooks))
    return site


def decide(site, hooks):
    return site.write(scheduling=f"kubernetes: {{charts: {{a: {{chart: chart, namespace: a, hooks: {{{hooks}}}}}}}}}")


def test_hooks_that_the_site_has_not_decided_on_are_refused_by_name(site):
    site.write(scheduling="kubernetes: {charts: {a: {chart: chart, namespace: a}}}")
    said = site.run("validate", code=1).text
    for name in ("Secret/token (pre-install, pre-upgrade)", "Job/migrate-", "Job/prune- (post-delete)"):
        assert name in " ".join(said.split())
    assert "smoke" not in said
    assert "early" not in said


def test_a_hook_is_applied_or_skipped_as_the_site_says_and_the_skipped_are_noted(site):
    decide(site, "'*': skip, Secret/token: apply")
    assert sorted(manifests(site)) == ["ConfigMap/a/early", "Namespace/a", "Secret/a/token"]
    assert site.run("validate", "--json", code=0).json["notes"] == ["the chart a goes without its hooks *"]


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ("Secret/token: skip, 'Job/*': apply", "has to run at a certain moment"),
        ("'*': skip, Secret/tokn: apply", "has no hook Secret/tokn"),
    ],
)
def test_a_decision_that_cannot_hold_is_refused(site, hooks, cause):
    decide(site, hooks).expect(("scheduling.yaml:1", cause))
