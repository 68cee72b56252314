"""What a shard holds, and what a site may say of zones."""

from types import SimpleNamespace

import pytest

from lifecycle.compile.catalog import stages_of
from lifecycle.engine.workspace import open_workspace
from lifecycle.engine.zones.declared import DeclaredContent
from lifecycle.engine.zones.owner import ZonedOwner
from lifecycle.engine.zones.shard import Reply, pack, unpack
from lifecycle.errors import TargetError
from lifecycle.sdk.events import Events
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.snapshot import RestoreEffects
from tests.commands import SiteFolder

STATE = 'state: {url: "env:DB", key: "env:KEY"}'


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("workers: {zones: {a: all}}", "workers get their work through a shared state"),
        (f"{STATE}\nworkers: {{zones: {{a: all, b: gpu2}}}}", "gpu2 is in the zone a already"),
        (f"{STATE}\nworkers: {{zones: {{a: gpu3}}}}", "'gpu3' is not a node, switch or group"),
        (f"{STATE}\nworkers: {{zones: {{a: []}}}}", "the zone a has no device"),
        (f"{STATE}\nworkers: {{deadline: 1s}}", "only once a second"),
    ],
)
def test_zones_that_cannot_work_are_refused(tmp_path, settings, cause):
    site = SiteFolder(tmp_path).write(site=f"name: pod1\nnodes: {{'gpu[1-2]': {{}}}}\n{settings}")
    assert cause in site.run("validate", code=1).err


def test_a_worker_needs_a_zone_of_the_site_and_prints_its_unit(tmp_path):
    site = SiteFolder(tmp_path).write(site=f"name: p\nnodes: {{a: {{}}}}\n{STATE}\nworkers: {{zones: {{east: a}}}}")
    assert "Did you mean 'east'?" in site.run("worker", "--zone", "eats", code=1).err
    unit = site.run("worker", "--zone", "east", "--systemd-unit", code=0).out
    assert f"lifecycle worker --site {tmp_path} --zone east\n" in unit


def test_a_declared_secret_is_in_no_shard_even_before_that_is_sealed(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "correct horse")
    SiteFolder(tmp_path).write(
        site="name: pod1\nnodes: {'gpu[1-500]': {}}", day2='all: {files: {/srv/token: {secret: "env:TOKEN"}}}'
    )

    def workspace():
        return open_workspace(tmp_path, stages_of(tmp_path), Events())

    with workspace() as sender, workspace() as worker:
        work = sender.desired["day2"]
        (resource,) = work["gpu1"].values()
        sent = pack(Reply(DeclaredContent(sender.env, "day2").strip(work), []), str)
        assert resource.payload["content"].encode() in pack(Reply(work, []), str)
        assert resource.payload["content"].encode() not in sent
        assert sent.count(b"/srv/token") < 5
        assert DeclaredContent(worker.env, "day2").fill(unpack(sent).results) == work


def test_a_workers_errors_leave_without_its_secrets():
    results = {"a": TargetError("login hunter2"), "b": Observation(error="said hunter2")}
    arrived = unpack(pack(Reply(results, []), lambda text: text.replace("hunter2", "(secret)"))).results
    assert (str(arrived["a"]), arrived["b"]) == ("login (secret)", Observation(error="said (secret)"))
    for model in (Listing, RestoreEffects):
        packed = pack(Reply({"a": model(error="said hunter2")}, []), lambda text: text.replace("hunter2", "(secret)"))
        assert unpack(packed).results == {"a": model(error="said (secret)")}


def test_the_parts_of_a_change_go_to_their_zones_one_after_another():
    class Ordered:
        def ordered_batches(self, work):
            return [{name: work[name]} for name in ("head", "gpu1")]

        def target_caches(self):
            return ()

    sent = []
    env = SimpleNamespace(
        compiled=SimpleNamespace(is_compiled=False),
        owner=lambda _: Ordered(),
        call_in_zones=lambda _, asked, *a, **k: sent.append([*asked]) or {},
    )
    ZonedOwner(env, {"gpu1": "west", "head": "east"}, "x").apply({"gpu1": {}, "head": {}})
    assert sent == [["head"], ["gpu1"]]
