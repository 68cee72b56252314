"""A typo gets a suggestion. Something that is not supported says so, and gets none."""

import pytest

from lifecycle.site.diagnostics import suggest
from lifecycle.site.typos import correct_typo


@pytest.mark.parametrize(
    ("typed", "intended"),
    [
        ("controler", "controller"),
        ("contorler", "controller"),
        ("MaxTime", "max_time"),
        ("max-time", "max_time"),
        ("max_tmie", "max_time"),
        ("fabrik", "fabric"),
        ("nodws", "nodes"),
        ("gpus", "gpu"),
        ("bcm", "bmc"),
        ("pass", "password"),
        ("gpu1", "gpu01"),
    ],
)
def test_a_typo_is_corrected(typed, intended):
    assert correct_typo(typed, ["all", intended]) == intended


@pytest.mark.parametrize(
    ("typed", "look_alike"),
    [
        ("backup_controller", "controller"),
        ("min_time", "max_time"),
        ("max_cpus", "max_gpus"),
        ("exclude", "include"),
        ("ingress", "egress"),
        ("ios", "eos"),
        ("exos", "eos"),
        ("nvos", "nxos"),
        ("jump", "jump_key"),
        ("disabled", "enabled"),
        ("slack", "stack"),
        ("state", "stage"),
        ("group", "cgroup"),
        ("check", "checkpoint"),
        ("3", "1"),
    ],
)
def test_another_word_gets_the_list_of_choices(typed, look_alike):
    assert suggest(typed, [look_alike]) == f"Use one of: {look_alike}."


@pytest.mark.parametrize(
    ("file", "before", "key"),
    [
        ("site", "    groups: [gpu]", "    ipv6_address"),
        ("hardware", "    cpus: 2", "    gpu_firmware"),
        ("fabric", "mtu: 9000", "super_spines"),
        ("imaging", "boot_within: 2m", "boot_mode"),
        ("bootstrap", "  controller: head", "  backup_controller"),
        ("bootstrap", "  controller: head", "  controllers"),
        ("day2", "  sysctl:", "  firewall"),
    ],
)
def test_an_unsupported_key_says_so_and_lists_the_supported_ones(full_site, file, before, key):
    place = full_site.line_of(file, before)
    full_site.edit(file, before, f"{key}: x\n{before}")
    full_site.expect((place, f"the key {key.strip()!r} is not supported", "The supported keys are: "))
    assert before.strip().partition(":")[0] in full_site.errors()[0].partition("are: ")[2]


def test_an_unsupported_key_does_not_hide_that_its_look_alike_is_missing(full_site):
    full_site.edit("bootstrap", "controller: head", "backup_controller: head")
    full_site.expect(
        (full_site.line_of("bootstrap", "slurm:"), "'controller' is missing"),
        (full_site.line_of("bootstrap", "backup_controller"), "is not supported in slurm"),
    )


def test_a_broken_override_does_not_hide_errors_in_other_entries(site):
    site.write(day2="gpu:\n  files:\n    /a: {source: gone}\n    /b: {source: gone}\ngpus:\n  files: {/a: {mode: 600}}")
    site.expect(("day2.yaml:4", "/b: cannot read"), ("day2.yaml:5", "gpus"))
