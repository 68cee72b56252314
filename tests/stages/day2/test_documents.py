"""From day2.yaml to each node's resources."""

import base64

import pytest

from lifecycle.compile.catalog import installed_stages, stage_files
from lifecycle.compile.site import validate_offline
from lifecycle.site.loader import load_site
from tests.commands import SiteFolder

SITE = """
name: pod1
nodes:
  gpu[01-03]: {address: "127.0.0.[1-3]", rack: r1, groups: [gpu, big]}
  head: {}
"""


@pytest.fixture
def folder(tmp_path):
    return SiteFolder(tmp_path).write(site=SITE)


def resources(folder, day2, *address):
    catalog = installed_stages()
    site, errors = load_site(folder.write(day2=day2).root, stage_files(catalog))
    assert not errors
    return {node: document[address] for node, document in validate_offline(site, catalog)["day2"].items()}


def content(resource):
    return base64.b64decode(resource.payload["content"]).decode()


def test_each_field_comes_from_the_most_specific_selector(folder):
    day2 = """
    gpu01: {files: {/f: {mode: "0601"}}}
    gpu[01-02]: {files: {/f: {mode: "0602", owner: range}}}
    gpu: {files: {/f: {mode: "0603", owner: group, content: group}}}
    all: {files: {/f: {mode: "0604", owner: all, content: all}}}
    """
    found = resources(folder, day2, "files", "/f")
    assert {
        node: (resource.fields["mode"], resource.fields["owner"], content(resource)) for node, resource in found.items()
    } == {
        "gpu01": ("0601", "range", "group"),
        "gpu02": ("0602", "range", "group"),
        "gpu03": ("0603", "group", "group"),
        "head": ("0604", "all", "all"),
    }


def test_a_node_can_have_a_file_that_its_group_must_not(folder):
    day2 = """
    all: {files: {/f: {content: all}}}
    gpu: {files: {/f: absent}}
    gpu01: {files: {/f: {state: present}}}
    gpu02: {files: {/f: {content: own}}}
    """
    found = {
        node: resource.fields and content(resource) for node, resource in resources(folder, day2, "files", "/f").items()
    }
    assert found == {"gpu01": "all", "gpu02": "own", "gpu03": None, "head": "all"}


def test_a_template_sees_its_node_the_site_and_vars(folder):
    (folder.root / "t.j2").write_bytes(
        b"{{ node.name }} {{ node.address }} {{ site.groups.gpu | length }} {{ vars.version }} {{ vars.text }}\r\n"
        b"{% if vars.debug %}\r\nverbose\r\n{% endif %}\r\n{{ vars.debug }}\r\n"
    )
    day2 = """
    all: {files: {/f: {template: t.j2}}, vars: {version: 550.90, debug: false, text: "{{ 1 }}"}}
    head: {vars: {debug: true}}
    """
    found = resources(folder, day2, "files", "/f")
    assert content(found["gpu02"]) == "gpu02 127.0.0.2 3 550.90 {{ 1 }}\r\nfalse\r\n"
    assert content(found["head"]) == "head head 3 550.90 {{ 1 }}\r\nverbose\r\ntrue\r\n"


def test_errors_are_reported_together_and_each_once(folder):
    (folder.root / "t.j2").write_text("fine\n{{ vars.missing }}\n")
    folder.write(
        day2="""
        all:
          files:
            /a: {template: t.j2}
            /a/b: {content: x}
            /c: {source: nowhere}
        gpu: {sysctl: {vm.swappiness: 1}}
        big: {sysctl: {vm.swappiness: 2}}
        """
    )
    errors = sorted(
        (error["line"], error["cause"]) for error in folder.run("validate", "--json", code=1).json["errors"]
    )
    assert [line for line, _ in errors] == [3, 4, 5, 7]
    for (_, cause), expected in zip(
        errors, ["t.j2:2", "is inside /a", "cannot read nowhere", "disagrees"], strict=True
    ):
        assert expected in cause
