"""Every error that is the user's is reported in one go, and none that only follows from another."""

import copy

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lifecycle.kinds.files.templates import Templates

# Each is the file, a text in it, what replaces that, and part of the one error that results.
MISTAKES = [
    ("site", "name: lab\n", "name: my lab\n", "not a valid name"),
    ("site", "nodes:", "node:", "Did you mean 'nodes'?"),
    ("site", "groups: [gpu]", "group: [gpu]", "Did you mean 'groups'?"),
    ("site", "groups: [gpu]", "groups: {gpu: 1}", "must be a list"),
    ("site", "gpu[01-04]:", "gpu[04-01]:", "backwards"),
    ("site", "10.77.0.[11-14]", "10.77.0.[11-13]", "same length"),
    ("site", '"file:.lifecycle/lab/bmc-password"', "hunter2", "reference"),
    ("site", '"file:.lifecycle/lab/bmc-password"', "!vault x", "tags"),
    ("site", "user: admin, password:", "user: admin, pass:", "Did you mean 'password'?"),
    ("site", "bmc:", "bmcc:", "Did you mean 'bmc'?"),
    ("site", "bmc:", "bcm:", "Did you mean 'bmc'?"),
    ("site", "role: spine", "role: core", "'spine' or 'leaf'"),
    ("site", "switches:", "switchs:", "Did you mean 'switches'?"),
    ("hardware", "nodes: gpu", "nodes: gpus", "Did you mean 'gpu'?"),
    ("hardware", "cpus: 2", "cpus: two", "whole number"),
    ("fabric", "nodes: gpu", "nodes: gpus", "Did you mean 'gpu'?"),
    ("fabric", "mtu: 9000", "mtu: 90000", "9216 or less"),
    ("fabric", "mtu: 9000", "loopbacks: 10.0.0.1/8", "first address"),
    ("imaging", "sha256: file:", "sha256: fil:", "SHA-256"),
    ("imaging", "all: node-v1", "all: node-v2", "Did you mean 'node-v1'?"),
    ("imaging", "boot_within: 2m", "boot_within: soon", "duration"),
    ("bootstrap", "controller: head", "controler: head", "Did you mean 'controller'?"),
    ("bootstrap", "controller: head", "controller: haed", "Did you mean 'head'?"),
    ("bootstrap", "gpu: {cpus", "gpus: {cpus", "Did you mean 'gpu'?"),
    ("bootstrap", "cpus: 16", "cpus: 0", "1 or more"),
    ("scheduling", "max_time: 2d", "max_time: 1h", "default_time is longer"),
    ("scheduling", '"gpu[01-02]"', "head", "not among Slurm's nodes"),
    ("day2", "gpu:", "gpus:", "Did you mean 'gpu'?"),
    ("day2", "  sysctl:", "  sysctls:", "Did you mean 'sysctl'?"),
    ("day2", "templates/motd.j2", "templates/gone.j2", "cannot read"),
]


@pytest.mark.parametrize(("file", "old", "new", "cause"), MISTAKES)
def test_one_mistake_gives_one_error(full_site, file, old, new, cause):
    place = full_site.line_of(file, old)
    full_site.edit(file, old, new).expect((place, cause))


def test_a_mistake_in_every_file(full_site):
    chosen = ("my lab", "[11-13]", "hunter2", "two", "90000", "node-v2", "haed", "1h", "sysctls:", "gone.j2")
    mistakes = [mistake for mistake in MISTAKES if any(word in mistake[2] for word in chosen)]
    expected = [(full_site.line_of(file, old), cause) for file, old, _, cause in mistakes]
    for file, old, new, _ in mistakes:
        full_site.edit(file, old, new)
    full_site.expect(*sorted(expected, key=lambda error: (error[0].split(":")[0], int(error[0].split(":")[1]))))


def test_selectors_are_checked_in_a_file_that_lacks_a_key(full_site):
    full_site.write(bootstrap="slurm:\n  nodes:\n    gpus: {cpus: 1, memory_mib: 1}\n")
    full_site.expect(("bootstrap.yaml:1", "'controller' is missing"), ("bootstrap.yaml:3", "'gpus'"))


def test_a_bad_value_is_not_replaced_by_its_default_for_later_checks(full_site):
    full_site.write(fabric="nodes: gpu\nrails: 2\nrail_network: nonsense\nloopbacks: 10.128.0.0/22\n")
    full_site.expect(("fabric.yaml:3", "IPv4 network"))


def test_errors_under_a_repeated_or_misspelt_key_are_found(site):
    site.write(day2="all:\n  fils:\n    x: {content: a}\nall:\n  services: {a: up}\n")
    site.expect(("day2.yaml:2", "fils"), ("day2.yaml:3", "absolute"), ("day2.yaml:4", "repeated"), ("day2.yaml:5",))


def test_a_repeated_node_keeps_its_groups_and_selectors_are_still_checked(site):
    site.edit("site", "  head:", "  gpu01: {groups: [ib]}\n  head:").write(day2="ib:\nstorage:\n")
    site.expect(("day2.yaml:2", "storage"), ("site.yaml:4", "already declared"))


def test_a_site_file_that_is_not_yaml_does_not_hide_errors_elsewhere(site):
    site.write(site="nodes: [\n", day2="gpu:\n  sysclt: {}\n").expect(("day2.yaml:2", "sysclt"), ("site.yaml:1",))


def test_a_broken_override_does_not_expose_the_overlap_that_it_settles(site):
    site.write(
        day2="""
        gpu[01-02]: {services: {a: running}}
        gpu[02-03]: {services: {a: stopped}}
        gpu02: {services: {a: stoped}}
        """
    ).expect(("day2.yaml:3", "not supported"))


def test_a_misspelt_selector_does_not_break_templates_that_need_its_variables(site):
    (site.root / "t.j2").write_text("{{ vars.zone }}")
    site.write(day2="gpu:\n  files: {/x: {template: t.j2}}\ngpus:\n  vars: {zone: a}\n")
    site.expect(("day2.yaml:3", "gpus"))


def test_slurm_settings_that_differ_only_in_case(full_site):
    full_site.edit("bootstrap", "    TaskPlugin:", "    taskplugin: x\n    TaskPlugin:")
    full_site.expect((full_site.line_of("bootstrap", "settings:"), "taskplugin and TaskPlugin"))


FILES = st.sampled_from(["site", "hardware", "fabric", "imaging", "bootstrap", "scheduling", "day2"])
WORDS = st.sampled_from(
    ["", "0", "-1", "9" * 5000, "all", "gpu", "leaf1", "a b", "[1-", "x[1-2]", "\0", "~\0", "²", "/", "nodes", "[key]"]
)
VALUES = st.recursive(
    st.none() | WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2)
)
FUZZ = settings(max_examples=250, suppress_health_check=list(HealthCheck))


@pytest.fixture
def shared_renderer(monkeypatch):
    """Hands the process that renders templates on to the next example with the same nodes. Its start costs most."""
    send, close, idle = Templates._send, Templates.close, {}

    def take_over_and_send(templates, name, request):
        if not templates._process and (last := idle.pop(repr(templates._facts), None)):
            templates._process, templates._last_received = last._process, last._last_received
            last._process = None
        send(templates, name, request)

    def keep(templates):
        is_running = templates._process and templates._process.poll() is None
        if not is_running or idle.setdefault(repr(templates._facts), templates) is not templates:
            close(templates)

    monkeypatch.setattr(Templates, "_send", take_over_and_send)
    monkeypatch.setattr(Templates, "close", keep)
    yield
    for templates in idle.values():
        close(templates)


def entries(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from entries(value[key])


def assert_loads_or_is_explained(site, file, text):
    path = site.path(f"{file}.yaml")
    original = path.read_bytes()
    path.write_text(text)
    try:
        for error in site.errors():
            message, _, suggestion = error.rpartition("\n")
            name, line, cause = message.split(":", 2)
            assert 1 <= int(line) <= len(site.path(name).read_text().splitlines()) + 1
            assert cause.strip()
            assert suggestion.strip()
    finally:
        path.write_bytes(original)


@FUZZ
@given(FILES, st.data())
def test_no_change_of_structure_crashes_validation(shared_renderer, full_site, file, data):
    document = yaml.load(full_site.path(f"{file}.yaml").read_text(), yaml.BaseLoader)
    for _ in range(data.draw(st.integers(1, 3))):
        places = list(entries(document))
        parent, key = places[data.draw(st.integers(0, len(places) - 1))]
        if isinstance(parent, dict) and data.draw(st.booleans()):
            parent[data.draw(WORDS | st.just(f"{key}s"))] = parent.pop(key)
        else:
            parent[key] = copy.deepcopy(data.draw(VALUES))
    assert_loads_or_is_explained(full_site, file, yaml.safe_dump(document, sort_keys=False))


@FUZZ
@given(FILES, st.data())
def test_no_slip_of_the_keyboard_crashes_validation(shared_renderer, full_site, file, data):
    text = full_site.path(f"{file}.yaml").read_text()
    for _ in range(data.draw(st.integers(1, 3))):
        start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 8))
        text = text[:start] + data.draw(st.text(" \t\n:-,[]{}&*!|>'\"#%?<\\a1", max_size=3)) + text[start + length :]
    assert_loads_or_is_explained(full_site, file, text)
