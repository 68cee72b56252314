import pytest

from tests.site.offline import OfflineSite


@pytest.fixture
def site(tmp_path):
    return OfflineSite(tmp_path).with_all_stages()


@pytest.mark.parametrize(
    ("entry", "texts"),
    [
        ("files: {/etc/slurm/slurm.conf: {content: x}}", ["file /etc/slurm/slurm.conf", "inventory/bootstrap.yaml"]),
        ("files: {/etc/munge/munge.key: absent}", ["file /etc/munge/munge.key", "inventory/bootstrap.yaml"]),
        ("services: {chrony.service: stopped}", ["service chrony", "inventory/bootstrap.yaml"]),
        ("packages: {munge: present}", ["package munge", "inventory/bootstrap.yaml"]),
        ("packages: {nvidia-driver-550: present}", ["inventory/imaging.yaml", "reserves nvidia-driver*"]),
        ("packages: {linux-image-amd64: absent}", ["inventory/imaging.yaml", "reserves linux-image-*"]),
        ("files: {/etc/machine-id: {content: x}}", ["inventory/imaging.yaml", "reserves /etc/machine-id"]),
    ],
)
def test_a_second_claim_is_reported_once_and_names_both_sources(site, entry, texts):
    site.write(day2=f"# comment\nall:\n  {entry}\n").expect(("day2.yaml:3", *texts))


def test_claims_on_different_nodes_do_not_conflict(site):
    site.write(day2="head:\n  services: {slurmd: stopped}\n").expect()


def test_a_stage_reserves_nothing_on_nodes_that_are_not_its_own(site):
    site.edit("imaging", "all: node-v1", "gpu: node-v1")
    site.write(day2="head:\n  packages: {linux-image-amd64: present}\n").expect()


def test_a_stage_that_is_not_in_use_reserves_nothing(site):
    site.path("imaging.yaml").unlink()
    site.write(day2="all:\n  packages: {linux-image-amd64: present}\n").expect()


def test_a_conflict_on_one_node_of_many_is_found(site):
    site.write(day2="gpu03:\n  packages: {munge: present}\n").expect(("day2.yaml:2", "package munge"))


def test_the_file_behind_a_kernel_parameter_has_one_owner(site):
    site.write(day2="all:\n  sysctl: {vm.swappiness: 1}\n")
    claims = site.desired()["day2"]["head"]["sysctl", "vm.swappiness"].claims
    (path,) = (claim.removeprefix("file:") for claim in claims if claim.startswith("file:"))
    site.write(day2=f"all:\n  files: {{{path}: {{content: x}}}}\n  sysctl: {{vm.swappiness: 1}}\n")
    site.expect(("day2.yaml:3", path, "day2.yaml:2"))


def test_a_file_is_the_same_under_lib_and_usr_lib(site):
    site.write(day2="all:\n  files:\n    /lib/x.conf: {content: a}\n    /usr/lib/x.conf: {content: b}\n")
    site.expect(("day2.yaml:4", "day2.yaml:3"))


@pytest.mark.parametrize("scheduling", ["partitions:\n  train: {nodes: gpu}\n", "partitions:\n", ""])
def test_scheduling_owns_its_file_with_or_without_partitions(site, scheduling):
    site.write(scheduling=scheduling, day2="head:\n  files: {/etc/slurm/partitions.conf: {content: x}}\n")
    (error,) = site.errors()
    assert "day2.yaml:2" in error
    assert "scheduling.yaml" in error


def test_the_other_source_is_named_as_it_is_spelt(site):
    site.path("bootstrap.yaml").rename(site.path("bootstrap.yml"))
    site.write(day2="all:\n  packages: {munge: present}\n").expect(("day2.yaml:2", "inventory/bootstrap.yml:"))


def test_a_conflict_is_found_while_the_other_file_has_errors(site):
    site.edit("bootstrap", "cpus: 16", "cpus: many").write(day2="head:\n  packages: {munge: present}\n")
    site.expect((site.line_of("bootstrap", "many"), "whole number"), ("day2.yaml:2", "package munge"))
