"""Which files are read."""

import pytest

DAY2 = "all:\n  sysctl: {vm.swappiness: 1}\n"
REAL = """
    name: pod
    ssh: {user: ops, jump: bastion, known_hosts: hosts}
    state: {url: "env:DB", key: "env:KEY"}
    nodes:
      head: {ssh: {jump: other, port: 2222}}
    switches:
      leaf: {role: leaf, ssh: {user: cumulus}}
    """


@pytest.mark.parametrize("name", ["day2.yml", "Day2.YAML"])
def test_other_spellings_of_the_ending(site, name):
    site.path(name).write_text(DAY2)
    assert list(site.desired()) == ["day2"]


def test_a_stage_cannot_have_two_files(site):
    site.write(day2=DAY2).path("day2.yml").write_text(DAY2)
    site.expect(("day2.yml:1", "day2.yaml exists too"))


@pytest.mark.parametrize("name", ["day-2.yaml", "day_2.yml", "day2.yaml.txt", "day2.yam", "day2"])
def test_a_misspelt_stage_file_is_an_error_and_is_still_checked(site, name):
    site.path(name).write_text("all:\n  sysclt: {}\n")
    site.expect((f"{name}:1", "Rename it to day2.yaml"), (f"{name}:2", "'sysctl'"))


def test_other_yaml_files_are_warned_of_and_backups_are_passed_over(site):
    for name in ("hosts.yaml", "day2.yaml.bak", "day2.yaml~", ".day2.yaml", "README.md", "../fabric.yaml"):
        site.path(name).write_text(DAY2)
    assert [warning.place.file for warning in site.load().unread_files] == ["inventory/hosts.yaml", "fabric.yaml"]
    assert site.desired() == {}


def test_a_missing_site_file_does_not_hide_other_errors(site):
    site.write(day2="all:\n  sysclt: {}\n").path("site.yaml").unlink()
    site.expect(("day2.yaml:2", "sysclt"), ("site.yaml:1", "no such file"))


def test_site_pointed_at_the_inventory_folder(site):
    site.root /= "inventory"
    site.expect(("site.yaml:1", "the folder above"))


def overlay(site, text):
    (site.root / ".lifecycle").mkdir()
    (site.root / ".lifecycle/local.yaml").write_text(text)
    return site


def test_the_overlay_replaces_all_ssh_and_state_settings(site):
    loaded = overlay(site.write(site=REAL), "notice: Not real.\nstate_dir: other\nssh: {user: root}\n").load()
    assert loaded.ssh.model_dump(exclude_defaults=True) == {"user": "root"}
    assert [device.ssh.model_dump(exclude_none=True) for device in loaded.devices.values()] == [{}, {}]
    assert (loaded.state.url, loaded.state.key, loaded.state_dir) == (None, None, site.root / "other")
    assert loaded.notice == "Not real."


def test_an_empty_overlay_changes_nothing(site):
    loaded = overlay(site.write(site=REAL), "").load()
    assert (loaded.ssh.jump, loaded.nodes["head"].ssh.jump, loaded.state.key) == ("bastion", "other", "env:KEY")
    assert loaded.state_dir == site.root / ".lifecycle"


def test_a_broken_overlay_is_reported_with_the_other_errors(site):
    overlay(site, "ssh: [\n").write(day2="gpus: {}\n").expect((".lifecycle/local.yaml:1",), ("day2.yaml:1", "gpus"))
