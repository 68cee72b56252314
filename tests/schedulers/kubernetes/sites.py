"""A site that names a Kubernetes which it did not build."""

import contextlib
import itertools
import textwrap

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.plan.consent import NO_WAIVERS
from lifecycle.engine.plan.plan import make_plan
from lifecycle.engine.run.apply import apply_plan
from lifecycle.engine.run.rollback import roll_back
from lifecycle.engine.runs import exclusive_writer, latest_change
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import describe
from lifecycle.sdk.events import Events
from lifecycle.state.rows import RunStatus
from tests.site.offline import OfflineSite

_NUMBERS = itertools.count(1)


class ClusterSite(OfflineSite):
    """A site with three nodes of its own, whose `name` is free to use as a namespace. Nothing answers SSH."""

    def __init__(self, root, kubernetes):
        super().__init__(root)
        self.name = f"site{next(_NUMBERS)}"
        self.nodes = [f"{self.name}-gpu{number}" for number in (1, 2, 3)]
        self.events = []
        kubernetes.add_nodes(*self.nodes)
        self.write(
            site=f"""
            name: {self.name}
            ssh: {{port: 1}}
            kubernetes: {{controller: head, kubeconfig: {kubernetes.kubeconfig}}}
            nodes:
              head: {{address: 127.0.0.1}}
              {self.name}-gpu[1-2]: {{address: "127.0.0.[2-3]", rack: r1, groups: [pool]}}
              {self.name}-gpu3: {{address: 127.0.0.4, rack: r2}}
            """
        )

    def put(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text).replace("NS", self.name))
        return self

    def declare(self, manifests):
        self.write(scheduling="kubernetes: {manifests: objects.yaml}")
        return self.put("objects.yaml", manifests)

    def open(self):
        return open_workspace(self.root, installed_stages(), Events(self.events.append))

    def plan(self):
        with self.open() as workspace:
            (result,) = make_plan(workspace, select_in_use(workspace, (), None)).results
            return result

    def differences(self):
        """Returns the cause and the observed value of each difference, by object and field."""
        result = self.plan()
        assert not result.reason
        return {
            (difference.address[1], difference.field): (difference.cause, difference.observed)
            for difference in result.differences
        }

    def apply(self, expected=RunStatus.APPLIED, after_the_plan=lambda: None):
        with self.open() as workspace, exclusive_writer(workspace, "apply"):
            plan = make_plan(workspace, select_in_use(workspace, (), None))
            after_the_plan()
            applied = apply_plan(workspace, plan, Consent(overwrite_drift=True), NO_WAIVERS)
        assert applied.status is expected, applied.failure
        return applied

    def roll_back(self, force_delete=False):
        with self.open() as workspace, exclusive_writer(workspace, "rollback"):
            return roll_back(workspace, latest_change(workspace).id, consent=Consent(force_delete=force_delete)).left


@contextlib.contextmanager
def without_pulumi(_env, _stage, _target, _models, changes):
    """Writes without Pulumi, whose ten seconds would add nothing to a test of what is written."""

    differing = [change for change in changes if change.wanted != change.found]

    class Direct:
        def preview(self):
            return [describe(change.address) for change in differing]

        def up(self):
            return [change.write(change.wanted) or describe(change.address) for change in differing]

    yield Direct()
