"""`validate` and `stages` as they are run, and the sites that the documentation shows."""

import re
import shutil
from pathlib import Path

from tests.site.offline import OfflineSite

REPOSITORY = Path(__file__).parents[2]


def test_a_site_with_every_common_key(site):
    site.write(
        site="""
        name: pod1
        ssh: {user: root, port: 22, key: keys/id_ed25519, known_hosts: keys/known_hosts}
        state: {url: "env:LIFECYCLE_DB", key: "env:LIFECYCLE_KEY"}
        nodes:
          gpu[01-04]: {address: "192.0.2.[11-14]", rack: r1, groups: [gpu]}
          gpu05:
            address: 192.0.2.15
            bmc: {url: "https://198.51.100.15", user: admin, password: "env:BMC_PASSWORD"}
        """,
        day2="gpu:\n  packages: {irqbalance: present}\n  services: {irqbalance: running}\n",
        rollout="waves: [1, 25%, 100%]\n",
    )
    ran = site.run("validate", "--json", code=0)
    assert (ran.json["nodes"], ran.json["stages"], ran.json["errors"]) == (5, ["day2"], [])
    assert (ran.err, ran.json["warnings"]) == ("", [])
    assert [path.name for path in site.root.iterdir()] == ["inventory"]


def test_errors_as_json(site):
    site.edit("site", "nodes:", "state: {key: hunter2}\nnodes:").write(day2="gpus:\n")
    before = sorted(site.root.rglob("*"))
    ran = site.run("validate", "--json", code=1)
    errors = ran.json["errors"]
    assert [(error["file"], error["line"]) for error in errors] == [
        ("inventory/day2.yaml", 1),
        ("inventory/site.yaml", 2),
    ]
    assert "'gpus'" in errors[0]["cause"]
    assert errors[0]["suggestion"] == "Did you mean 'gpu'?"
    assert "hunter2" not in ran.text
    assert sorted(site.root.rglob("*")) == before


def test_stages_shows_the_mode_of_each(site):
    site.edit("site", "nodes:", "observe_only: [day2]\nnodes:").write(day2="", scheduling="controller: head\n")
    modes = {stage["stage"]: stage["mode"] for stage in site.run("stages", "--json", code=0).json["stages"]}
    assert (modes["day2"], modes["scheduling"], modes["fabric"]) == ("observe", "manage", "unused")


def test_the_plain_ssh_example(tmp_path):
    site = OfflineSite(shutil.copytree(REPOSITORY / "examples/plain-ssh", tmp_path / "site"))
    assert site.run("validate", code=0).out == "plain-ssh is valid: 5 nodes, 0 switches; stages in use: day2.\n"
    assert "driver tests" in site.content("gpu04", "/etc/motd")


def test_the_errors_that_the_manual_shows(site):
    manual = (REPOSITORY / "docs/reference/site.md").read_text().partition("## Errors")[2]
    site.write(**dict(re.findall(r"```yaml\n(?=# inventory/(\w+)\.yaml)(.*?)```", manual, re.DOTALL)))
    shown = re.search(r"\$ lifecycle validate\n(.*?)```", manual, re.DOTALL)[1]
    assert site.run("validate", code=1).err == shown


def test_a_site_of_4096_nodes_with_all_six_stages(full_site):
    full_site.write(
        site="""
        name: big
        nodes:
          head: {groups: [control], bmc: {url: "https://head-bmc", user: admin, password: "env:P"}}
          gpu[01-4096]:
            address: 10.0.[0-31].[1-128]
            rack: r1
            groups: [gpu]
            bmc: {url: "https://10.1.[0-31].[1-128]", user: admin, password: "env:P"}
        switches:
          spine[01-32]: {role: spine}
          leaf[001-256]: {role: leaf}
        """
    )
    targets = {stage: len(documents) for stage, documents in full_site.desired().items()}
    assert targets == {
        "hardware": 4097,
        "fabric": 288,
        "imaging": 4097,
        "bootstrap": 4097,
        "day2": 4097,
        "scheduling": 1,
    }
