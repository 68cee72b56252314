"""`init`, `export`, schemas, completion, and edits to YAML."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lifecycle.adoption.schemas import models, schema_of
from lifecycle.adoption.site_text import imported_site
from lifecycle.adoption.yaml_editing import CannotEditError, set_yaml_value
from lifecycle.names import expand
from tests.site.offline import OfflineSite

PROJECT = Path(__file__).parents[2]


def test_init_writes_a_valid_site_once(tmp_path):
    site = OfflineSite(tmp_path / "My pod")
    assert site.run("init", "--json", code=0).json["written"] == [
        "inventory/site.yaml",
        "inventory/day2.yaml",
        ".gitignore",
    ]
    assert (site.load().name, list(site.desired()["day2"])) == ("My_pod", ["gpu01", "gpu02"])
    site.edit("site", "gpu[01-02]", "mine[1-2]")
    assert "Nothing was written" in site.run("init", code=1).err
    assert list(site.load().nodes) == ["mine1", "mine2"]


def test_an_export_spells_out_jump_hosts_and_overwrites_only_its_own_file(tmp_path):
    site = OfflineSite(tmp_path).small().edit("site", "nodes:", "ssh: {user: ops, jump: head}\nnodes:")
    hosts = yaml.safe_load(site.run("export", "--format", "ansible", code=0).out)["all"]["hosts"]
    assert hosts["head"] == {"ansible_host": "192.0.2.10", "ansible_user": "ops"}
    assert hosts["gpu04"]["ansible_ssh_common_args"] == "-o ProxyJump=ops@192.0.2.10"
    for _ in range(2):
        site.run("export", "--out", str(tmp_path / "hosts.yaml"), code=0)
    assert "is not an earlier export" in site.run("export", "--out", str(site.path("site.yaml")), code=1).err


def test_groups_hold_groups_but_not_themselves(tmp_path):
    site = OfflineSite(tmp_path).small().edit("site", "nodes:", "groups: {pod: [gpu, spare], top: pod}\nnodes:")
    assert (site.load().select("top"), site.load().groups["spare"]) == (["gpu01", "gpu02", "gpu03", "gpu04"], [])
    site.edit("site", "spare", "top").expect(("site.yaml:2", "contain each other"))


@pytest.fixture(scope="module")
def validators():
    return {name: jsonschema.Draft202012Validator(schema_of(name)) for name in models()}


def test_the_schemas_take_every_example(validators):
    files = [*PROJECT.glob("inventory/*.yaml"), *PROJECT.glob("examples/*/inventory/*.yaml")]
    named = [(path.stem, path) for path in files] + [("stage", path) for path in PROJECT.glob("examples/*/stages/*")]
    assert {name for name, _ in named} == validators.keys()
    for validator in validators.values():
        jsonschema.Draft202012Validator.check_schema(validator.schema)
    for name, path in named:
        data = json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))
        assert [error.message for error in validators[name].iter_errors(data)] == [], path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("site", "{name: a, nodes: {a: {adress: b}}}"),
        ("site", "{name: a}"),
        ("site", "{name: a, nodes: {}, ssh: {port: many}}"),
        ("day2", "all: {files: {/a: {state: gone}}}"),
        ("stage", "playbook: a.yaml"),
    ],
)
def test_the_schemas_mark_mistakes(validators, name, text):
    assert not validators[name].is_valid(yaml.safe_load(text))


def test_the_shell_completes_commands_stages_and_groups(tmp_path):
    site = OfflineSite(tmp_path).small()

    def offered(line):
        asking = {"_LIFECYCLE_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        argv = [sys.executable, "-m", "lifecycle"]
        return subprocess.run(argv, env=os.environ | asking, capture_output=True, text=True).stdout.split()

    assert offered("lifecycle ro") == ["rollback"]
    assert offered(f"lifecycle plan --site {site.root} --stage fa") == ["fabric"]
    assert offered(f"lifecycle plan --site {site.root} --limit head,con") == ["head,control"]


@given(
    st.lists(
        st.tuples(st.from_regex(r"[ab]0?[0189]{1,2}x?", fullmatch=True), st.integers(8, 11)),
        unique_by=lambda row: row[0],
    )
)
def test_hosts_that_are_written_as_ranges_read_back_the_same(hosts):
    entries = {name: {"address": f"192.0.2.{number}"} for name, number in sorted(hosts)}
    written = yaml.safe_load(imported_site("a", {"nodes": entries, "switches": {}}, {}))["nodes"]
    pairs = [pair for key, it in written.items() for pair in zip(expand(key), expand(it["address"]), strict=True)]
    assert pairs == [(name, entry["address"]) for name, entry in entries.items()]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "all:\n  sysctl:\n    a.b: '1'\n"),
        ("# mine", "# mine\nall:\n  sysctl:\n    a.b: '1'\n"),
        ("all:  # why\ngpu: {}\n", "all:  # why\n  sysctl:\n    a.b: '1'\ngpu: {}\n"),
        ("all: {sysctl: {c.d: 550.90}} # x", "all: {sysctl: {c.d: 550.90, a.b: '1'}} # x"),
        (
            "all:\n    sysctl:\n        a.b:\n          value: 0  # old\n",
            "all:\n    sysctl:\n        a.b: '1'  # old\n",
        ),
        (
            "all:\n  files:\n    /a:\n      content: |\n        x\n\n# GPUs\ngpu:\n",
            "all:\n  files:\n    /a:\n      content: |\n        x\n  sysctl:\n    a.b: '1'\n\n# GPUs\ngpu:\n",
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_entry_is_written_and_all_else_stays(before, after, encoding):
    def saved(text):
        return (text.replace("\n", "\r\n") if encoding == "utf-16" and "\n" in before else text).encode(encoding)

    assert set_yaml_value(saved(before), ("all", "sysctl", "a.b"), "1") == saved(after)


@pytest.mark.parametrize("text", ["all: &a\n  sysctl: {c.d: 2}\ngpu: *a", "gpu: &a {sysctl: {c.d: 2}}\nall: {<<: *a}"])
def test_no_entry_is_written_where_it_would_change_another(text):
    with pytest.raises(CannotEditError):
        set_yaml_value(text.encode(), ("all", "sysctl", "a.b"), "1")
