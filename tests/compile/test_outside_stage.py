"""A package that is installed elsewhere adds a stage to the real command, through its entry points alone."""

import json
import os

import pytest

from tests.commands import SiteFolder

MODULE = '''
import json

from lifecycle.sdk import StageCode, Manifest, Model, Observation, Outcome, Owner, Resource, Snapshot, Stage

TAG = ("assets", "tag")


class AssetsFile(Model):
    tag: str


class AssetsOwner(Owner):
    """Keeps each node's fields in a file beside the inventory."""

    def __init__(self, env):
        self._root = env.site.root

    def _read(self, node):
        return json.loads((self._root / node).read_text())

    def observe(self, work):
        return {node: Observation({TAG: self._read(node)}) for node in work}

    def snapshot(self, work):
        return {node: Snapshot({TAG: Resource(self._read(node))}) for node in work}

    def dry_run(self, work):
        return {node: Outcome(() if self._read(node) == work[node][TAG].fields else ("tag",)) for node in work}

    def apply(self, work, consent=None):
        outcomes = self.dry_run(work)
        for node, document in work.items():
            (self._root / node).write_text(json.dumps(document[TAG].fields))
        return outcomes


def desired(inputs):
    return {node: {TAG: Resource({"value": inputs.site.configs["assets"].tag})} for node in inputs.site.nodes}


manifest = Manifest(summary="Tags", owner="redfish", source="assets.yaml", scope="node", way_back="the earlier tag")
behaviour = StageCode(AssetsFile, desired, AssetsOwner)
ASSETS = Stage("assets", manifest, behaviour)
SECOND_DAY2 = Stage("day2", manifest, behaviour)
'''


def site_with(tmp_path, entry_point):
    metadata = tmp_path / "packages" / "asset_tags-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: asset-tags\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[lifecycle.stages]\n{entry_point}\n")
    (metadata.parent / "asset_tags.py").write_text(MODULE)
    path = os.pathsep.join(filter(None, (str(metadata.parent), os.environ.get("PYTHONPATH"))))
    return SiteFolder(tmp_path / "site", PYTHONPATH=path).write(
        site="name: pod1\nnodes: {gpu01: {}}", assets="tag: new"
    )


def test_an_outside_stage_is_applied_and_rolled_back(tmp_path):
    site, node = site_with(tmp_path, "assets = asset_tags:ASSETS"), tmp_path / "site" / "gpu01"
    node.write_text('{"value": "old"}')
    site.run("apply", "--yes", code=0)
    assert json.loads(node.read_text()) == {"value": "new"}
    site.run("rollback", "--yes", code=0)
    assert json.loads(node.read_text()) == {"value": "old"}


@pytest.mark.parametrize(
    ("entry_point", "message"),
    [
        ("day2 = asset_tags:SECOND_DAY2", "the plug-in day2 in lifecycle.stages is provided by both asset-tags and "),
        (
            "tags = asset_tags:ASSETS",
            "the plug-in tags in lifecycle.stages is a stage named assets; both names must be",
        ),
    ],
)
def test_a_stage_whose_name_is_taken_or_is_not_that_of_its_entry_point_is_refused(tmp_path, entry_point, message):
    assert message in " ".join(site_with(tmp_path, entry_point).run("validate", code=1).text.split())
