"""`lifecycle render`, and the examples."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.stages.fabric.intent.plans import FabricSite

REPOSITORY = Path(__file__).parents[4]
FILES = ["cabling.csv", "leaf1.cfg", "leaf2.cfg", "spine1.cfg", "spine2.cfg"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new folder" / "out"


def contents(folder):
    return {path.name: path.read_text() for path in sorted(folder.iterdir()) if not path.name.startswith(".")}


def actions(site, out, *more):
    report = site.run("render", "--out", out, "--json", *more, code=0).json
    return {each["file"]: each["action"] for each in report["files"]}


@pytest.mark.parametrize(
    ("example", "configs", "cables", "file", "line"),
    [
        ("eos-1024", 288, 16384, "su32-leaf8.cfg", "description gpu1024 ens8np0"),
        ("nxos-pod", 9, 304, "leaf5.cfg", "description store4 rail3"),
        ("infiniband", 0, 16, "cabling.csv", "ib-leaf2,36,r1,,ib-spine1,8,r2,"),
    ],
)
def test_each_example_renders_with_no_secret_and_leaves_no_state(tmp_path, out, example, configs, cables, file, line):
    site = FabricSite(shutil.copytree(REPOSITORY / "examples" / example, tmp_path / "site"))
    assert list(actions(site, out).values()) == ["written"] * (configs + 1)
    assert len(list(csv.DictReader((out / "cabling.csv").read_text().splitlines()))) == cables
    assert line in map(str.strip, (out / file).read_text().splitlines())
    assert [path.name for path in site.root.iterdir()] == ["inventory"]


def test_the_lab_says_that_it_is_not_lossless(site):
    ran = site.with_all_stages().run("validate", "--json", code=0)
    assert ran.json["notes"] == ["RoCE is not lossless on leaf[1-2],spine[1-2]: frr has no PFC."]
    assert ran.json["notes"][0] in ran.err


def test_the_cabling_list_read_back_gives_the_same_configs_and_is_then_left_alone(site):
    stated = "rails: 2\nroce: true\ndevices: {gpu02: {addresses: {rail1: 10.129.9.9}}}"
    out = site.root / "out"
    actions(site.declare(f"nodes: gpu\nuplinks: 3\n{stated}"), out)
    generated = contents(out)
    site.declare("cabling: out/cabling.csv\nrails: 2\nroce: true")
    assert actions(site, out) == dict.fromkeys(FILES, "unchanged") | {"cabling.csv": "kept"}
    (out / "cabling.csv").write_text(noted := generated["cabling.csv"] + "# checked\n")
    actions(site, out, "--force")
    assert contents(out) == generated | {"cabling.csv": noted}


def test_only_our_own_unedited_files_are_replaced_or_removed(site, out):
    actions(site.declare("nodes: gpu", spines="spine[1-4]"), out)
    (out / "notes.txt").write_text("mine")
    (out / "spine4.cfg").write_text("edited")
    site.declare("nodes: gpu")
    assert actions(site, out, "--limit", "leaf1") == {"leaf1.cfg": "written", "cabling.csv": "written"}
    assert actions(site, out) == {
        **dict.fromkeys(FILES, "unchanged"),
        "leaf2.cfg": "written",
        "spine3.cfg": "removed",
        "spine4.cfg": "kept",
    }
    assert list(contents(out)) == sorted([*FILES, "notes.txt", "spine4.cfg"])

    (out / "leaf2.cfg").write_text("edited")
    before = contents(out)
    assert "leaf2.cfg" in site.declare("{nodes: gpu, mtu: 4200}").run("render", "--out", out, code=1).err
    assert contents(out) == before
    actions(site, out, "--force")
    assert "mtu 4200" in contents(out)["leaf2.cfg"]


def test_neither_a_link_nor_a_damaged_record_leads_out_of_the_folder(site, out):
    actions(site.declare("nodes: gpu"), out)
    record = json.loads((out / ".lifecycle-render.json").read_text())
    outside = (out / "leaf1.cfg").rename(out.parent / "outside.cfg")
    text = outside.read_text()
    (out / "leaf1.cfg").symlink_to(outside)
    (out / ".lifecycle-render.json").write_text(json.dumps(record | {"../outside.cfg": record["leaf1.cfg"]}))
    actions(site.declare("{nodes: gpu, mtu: 4200}"), out, "--force")
    assert outside.read_text() == text != (out / "leaf1.cfg").read_text()


@pytest.mark.parametrize(
    ("fabric", "leaves", "more", "cause"),
    [
        ("{nodes: gpu, rails: 4}", "leaf[1-2]", (), "need 4 leaves"),
        ("nodes: gpu", "leaf1", ("--limit", "gpu01"), "nothing to render for this selection"),
        ("nodes: gpu", "leaf1", ("--limit", "os:rhel"), "offline"),
        ("{manage: [qos], roce: {dscp: 24}}", ["leaf1", "Leaf1"], (), "one file where case is ignored"),
    ],
)
def test_what_cannot_be_rendered_writes_nothing(site, out, fabric, leaves, more, cause):
    assert cause in site.declare(fabric, leaves=leaves).run("render", "--out", out, *more, code=1).err
    assert not out.parent.exists()


def test_a_file_is_no_folder(site):
    assert "is not a folder" in site.declare("nodes: gpu").run("render", "--out", site.path("site.yaml"), code=1).err


def test_the_manual_s_first_site_and_its_addresses(site, out):
    manual = (REPOSITORY / "docs/reference/fabric.md").read_text()
    site.write(**dict(re.findall(r"```yaml\n(?=# inventory/(\w+)\.yaml)(.*?)```", manual, re.DOTALL)))
    assert len(actions(site, out)) == 24 + 1
    cabling = (out / "cabling.csv").read_text()
    assert "leaf02,Ethernet1/2,,10.129.0.2/31,gpu02,rail1,,10.129.0.3/31" in cabling
    assert "leaf02,Ethernet1/37,,10.144.1.3/31,spine2,Ethernet1/5,,10.144.1.2/31" in cabling
