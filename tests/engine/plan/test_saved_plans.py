import pytest

from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.plan.plan import make_plan
from lifecycle.engine.plan.saved_plan import replan_saved, sign_plan
from lifecycle.engine.run.apply import apply_plan
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.errors import LifecycleError
from lifecycle.report.plan_file import markdown, read_plan, write_plan
from tests.engine.fakes import ANYTHING_GOES, Cluster

CHANGE = {"all": {"motd": "v1"}, "n[1-3]": {"motd": "v2"}}


def save(cluster, name="plan.json"):
    cluster.declare(config=CHANGE)
    with cluster.open() as workspace:
        plan = make_plan(workspace, select_in_use(workspace))
        text = markdown("x", plan, ["      +``` v2"]) if name.endswith(".md") else ["v2"]
        write_plan(cluster.root / name, sign_plan(workspace, plan, text, include_down=False))
    return cluster.root / name


def carry_out(cluster, path):
    with cluster.open() as workspace:
        return apply_plan(workspace, replan_saved(workspace, read_plan(path), "p"), ANYTHING_GOES)


@pytest.mark.parametrize("name", ["plan.json", "plan.md"])
def test_a_plan_is_applied_once_however_it_was_saved_since(applied, name):
    path = save(applied, name)
    path.write_bytes(path.read_text().replace("\n", " \r\n").encode("utf-16"))
    source = applied.root / "inventory/config.yaml"
    source.write_text(f"# A comment changes nothing.\n{source.read_text()}")
    assert carry_out(applied, path).status == "applied"
    assert applied.values("motd") == ["v2", "v2", "v2", "v1"]
    with pytest.raises(LifecycleError, match=r"config on n\[1-3\]: .* no longer differs"):
        carry_out(applied, path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.declare(config=CHANGE | {"n4": {"issue": "x"}}), "config.yaml.* changed: config issue on n4"),
        (lambda c: c.declare(rollout={"waves": ["100%"]}), "rollout.yaml is new"),
        (
            lambda c: c.declare(site={"name": "fake", "nodes": {"n[1-3]": None, "n4": {"address": "a"}}}),
            "site.yaml.*: n4",
        ),
        (lambda c: c.nodes["n2"].config.update(motd="fix"), "config on n2: .* is fix"),
        (lambda c: c.nodes["n4"].config.update(motd="fix"), "config on n4: .* is fix"),
        (lambda c: c.down.add("n2"), "config on n2: no route"),
        (lambda c: c.hold("n2"), "config on n2: held"),
        (lambda c: c.slurm_down.add("n2"), "config on n2: .* down"),
        (lambda c: c.drained.update(n1="fan"), "the canary n1 has been taken out of service"),
    ],
)
def test_a_void_plan_is_refused_with_what_changed(scheduled, change, message):
    path = save(scheduled)
    change(scheduled)
    with pytest.raises(LifecycleError, match=message):
        carry_out(scheduled, path)
    assert not scheduled.written_to()


def test_nodes_that_the_plan_does_not_change_may_come_and_go(applied):
    applied.down.add("n1")
    path = save(applied)
    applied.down = {"n4"}
    assert carry_out(applied, path).left_out == {"n1", "n4"}
    assert applied.values("motd") == ["v1", "v2", "v2", "v1"]


@pytest.mark.parametrize(
    ("name", "old", "new"), [("p.json", '"v2"', '"v3"'), ("p.json", '"n3"', '"n4"'), ("p.md", "v2", "v3")]
)
def test_an_edited_plan_is_refused(applied, name, old, new):
    path = save(applied, name)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(LifecycleError, match="has been edited"):
        carry_out(applied, path)


def test_a_plan_of_another_site_is_refused(applied, tmp_path):
    with pytest.raises(LifecycleError, match="another site's state"):
        carry_out(applied, save(Cluster(tmp_path / "other")))


def test_content_cannot_close_the_markdown_fence(applied):
    assert "````diff\n+      ``` v2\n````\n" in save(applied, "p.md").read_text()


@pytest.mark.parametrize(
    "content", [b"notes", b"{", b'{"format": 1}', b"[]", b"\xff\xfe\x00", b"<!-- lifecycle-plan AAAA -->"]
)
def test_a_file_that_is_no_plan_is_neither_applied_nor_overwritten(applied, content):
    (path := applied.root / "plan.json").write_bytes(content)
    with pytest.raises(LifecycleError, match="not a saved plan"):
        read_plan(path)
    with pytest.raises(LifecycleError, match="left alone"):
        save(applied)
    assert path.read_bytes() == content


def test_a_plan_is_void_once_a_setting_of_the_schedulers_plug_in_has_changed(applied):
    applied.declare(site={"name": "fake", "nodes": dict.fromkeys(applied.nodes), "scheduler": {"controller": "n1"}})
    with applied.open() as workspace:
        settings = workspace.site.sources["site"].data["scheduler"]
        settings["queue"] = "batch"
        fingerprint = Fingerprint.of(workspace, [])
        assert fingerprint.changed_sources(workspace) == []
        settings["queue"] = "debug"
        (line,) = fingerprint.changed_sources(workspace)
    assert line == "inventory/site.yaml, or a file or secret that it refers to, has changed: scheduler queue"
