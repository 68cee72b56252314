"""Which kinds are installed, in which order they run, and which are refused."""

import pytest

from lifecycle.kinds.groups.kind import group_resource
from lifecycle.kinds.registry import KINDS, InstalledKinds, ansible_folders_of
from lifecycle.owners import tasks
from lifecycle.paths import PACKAGE_DIR
from lifecycle.sdk.plugins import PluginError


def like_sysctl(**attributes):
    return type("Other", (type(KINDS["sysctl"]),), {"folder": KINDS["sysctl"].folder} | attributes)()


def test_every_built_in_kind_is_registered_and_keeps_its_place():
    assert list(KINDS) == [
        *("packages", "files", "configs", "modules", "kernel_args", "sysctl", "nics", "mounts", "ssh_keys"),
        *("gpus", "users", "groups", "services", "kubernetes"),
    ]
    assert {path.parent.name for path in PACKAGE_DIR.glob("kinds/*/kind.py")} == set(KINDS)


def test_tasks_run_by_position_and_then_by_name_wherever_they_are_installed(tmp_path, monkeypatch):
    writer = KINDS["sysctl"].tasks[50]
    others = {
        name: like_sysctl(name=name, folder=tmp_path, tasks=its_tasks, variables=lambda *_, name=name: name)
        for name, its_tasks in {"z": {9: writer, 40: "z.yaml"}, "a": {40: writer, 70: "a.yaml"}}.items()
    }
    monkeypatch.setattr(tasks, "KINDS", others | {"groups": KINDS["groups"], "users": KINDS["users"]})
    in_order, variables = tasks.tasks_for({"gpu01": {("groups", "ml"): group_resource("ml")}})
    assert [task.orders["gpu01"] if isinstance(task, tasks.Batch) else task.name for task in in_order] == [
        *("z", "present.yaml", "a", "z.yaml", "absent.yaml", "a.yaml")
    ]
    assert set(variables["gpu01"]) == {"lifecycle_a", "lifecycle_groups", "lifecycle_z"}


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("other", {}, "must be the name of the entry point"),
        ("my-kind", {"name": "my-kind"}, "must start with a lower-case letter"),
        ("last_batch", {"name": "last_batch"}, "its name is reserved"),
        ("other", {"name": "other", "tasks": {}}, "it has no `tasks`"),
        ("other", {"name": "other", "probe": None}, "it has no `probe`"),
        ("other", {"name": "other", "tasks": {35: "lost.yaml"}}, "lost.yaml is missing"),
    ],
)
def test_a_kind_that_cannot_work_is_refused(name, attributes, message):
    with pytest.raises(PluginError, match=f"the plug-in {name} in lifecycle.kinds cannot be used: .*{message}"):
        list(InstalledKinds({**KINDS, name: like_sysctl(**attributes)}))


def test_an_installation_without_its_entry_points_says_so():
    with pytest.raises(PluginError, match="reinstall lifecycle"):
        list(InstalledKinds({}))


def test_two_ansible_modules_of_one_name_are_refused(tmp_path):
    kinds = [like_sysctl(name=name, folder=tmp_path / name) for name in ("one", "other")]
    for kind in kinds:
        (kind.folder / "library").mkdir(parents=True)
        (kind.folder / "library/same.py").touch()
    with pytest.raises(PluginError, match=r"the kinds one and other both have library/same\.py"):
        ansible_folders_of([*KINDS.values(), *kinds], "library")
