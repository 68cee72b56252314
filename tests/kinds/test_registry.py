"""Which kinds are installed, in which order they run, and which are refused."""

import pytest

from lifecycle.kinds.registry import KINDS, InstalledKinds, ansible_folders_of, task_files_of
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


def test_tasks_run_by_position_and_then_by_name_wherever_they_are_installed(tmp_path):
    kinds = [like_sysctl(name="z", folder=tmp_path / "a"), like_sysctl(name="a", folder=tmp_path / "z"), KINDS["users"]]
    users = KINDS["users"].folder
    in_order = [users / "present.yaml", tmp_path / "z/tasks.yaml", tmp_path / "a/tasks.yaml", users / "absent.yaml"]
    assert task_files_of(kinds) == list(map(str, in_order))


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("other", {}, "must be the name of the entry point"),
        ("my-kind", {"name": "my-kind"}, "must start with a lower-case letter"),
        ("phases", {"name": "phases"}, "its name is reserved"),
        ("other", {"name": "other", "task_files": {}}, "it has no `task_files`"),
        ("other", {"name": "other", "probe_files": ("lost.py",)}, "lost.py is missing"),
    ],
)
def test_a_kind_that_cannot_work_is_refused(name, attributes, message):
    with pytest.raises(PluginError, match=f"the plug-in {name} in lifecycle.kinds cannot be used: .*{message}"):
        list(InstalledKinds({**KINDS, name: like_sysctl(**attributes)}))


def test_an_installation_without_its_entry_points_says_so():
    with pytest.raises(PluginError, match="reinstall lifecycle"):
        list(InstalledKinds({}))


def test_two_ansible_modules_of_one_name_are_refused(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/lifecycle_files.py").touch()
    with pytest.raises(PluginError, match=r"the kinds files and other both have library/lifecycle_files\.py"):
        ansible_folders_of([*KINDS.values(), like_sysctl(name="other", folder=tmp_path)], "library")
