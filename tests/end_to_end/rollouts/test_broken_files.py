"""The commands for an emergency need only site.yaml and the state."""

import json
from pathlib import Path

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from lifecycle.state import tables

pytestmark = pytest.mark.sshd
BOOTSTRAP = "slurm: {controller: head, nodes: {gpu01: {cpus: 1, memory_mib: 1024}}}"
DAY2 = "gpu01: {files: {/srv/app: {template: app.j2, secrets: {token: 'file:token'}, disruption: drain}}}"
TYPO = "all: {files: {"


@pytest.fixture
def pod(network, site):
    """A Slurm that only bootstrap.yaml names. Its one node is idle."""
    head, node = network.host(), network.host()
    for name in ("scontrol", "squeue"):
        head.write(
            f"/usr/bin/{name}", "#!/usr/bin/python3\n" + Path(__file__).with_name("slurm_stand_in.py").read_text()
        )
    head.sh("chmod +x /usr/bin/scontrol /usr/bin/squeue; mkdir /srv/slurm; touch /srv/slurm/gpu01 /srv/jobs")
    site.manage(head=head, gpu01=node).write(bootstrap=BOOTSTRAP, day2=DAY2, rollout="drain: {timeout: 1s}")
    with (site.root / "inventory/site.yaml").open("a") as stream:
        stream.write("observe_only: [bootstrap]\n")
    site.put("app.j2", "{{ secrets.token }}")
    site.put("token", "the token")
    return head, node


def apply(site):
    return site.run("apply", "--yes", "--stage", "day2", code=0)


def test_with_every_other_file_broken_a_run_is_listed_held_and_rolled_back_behind_its_drain(pod, site, tmp_path):
    head, node = pod
    apply(site)
    site.write(**dict.fromkeys(("day2", "bootstrap", "rollout", "drift", "fabirc"), TYPO))
    site.put("stages/mine.yaml", TYPO)
    (site.root / "token").unlink()
    site.run("plan", code=1)

    listed = site.run("runs", "--json", code=0)
    assert [run["status"] for run in listed.json["runs"]] == ["applied"]
    assert "going on without inventory/day2.yaml, which has errors" in listed.err
    site.run("state", "export", tmp_path / "export", code=0)
    site.run("hold", "gpu01", "/srv/app", "--reason", "looking", code=0)
    assert "errors in inventory/" in site.run("hold", "gpu01", "/srv/other", "--reason", "looking", code=1).err
    site.run("release", "gpu01", code=0)

    # By the default of an hour, this would not end in time.
    head.write("/srv/jobs", "7|gpu01|ada|RUNNING|1|1")
    assert "busy with job 7 of ada" in site.run("rollback", "--yes", code=5, within=300).out
    assert node.read("/srv/app") == b"the token"

    head.write("/srv/jobs", "")
    for path in (site.root / "inventory").iterdir():
        if path.name != "site.yaml":
            path.unlink()
    site.run("rollback", "--yes", code=0)
    assert (node.exists("/srv/app"), head.read("/srv/slurm/gpu01")) == (False, b"")

    site.write(site=TYPO).run("runs", code=1)


def test_a_run_that_stored_no_settings_is_not_rolled_back_under_a_job(pod, site):
    head, node = pod
    apply(site)
    with open_workspace(site.root, installed_stages(), Events()) as workspace:
        store = workspace.store
        agenda = {
            key: value for key, value in store.vault.get(store.runs()[0].stored_plan).items() if key != "settings"
        }
        name = store.vault.put(agenda)
        with store.database.transaction(writing=True) as connection:
            store.vault.flush(connection)
            connection.execute(tables.runs.update().values(agenda=name))
    site.write(day2=TYPO, bootstrap=TYPO)
    assert "errors in inventory/bootstrap.yaml hide which scheduler" in site.run("rollback", "--yes", code=5).out
    assert node.exists("/srv/app")
    site.write(bootstrap=BOOTSTRAP).run("rollback", "--yes", code=0)
    assert (node.exists("/srv/app"), head.read("/srv/slurm/gpu01")) == (False, b"")


def test_a_stage_of_the_sites_own_is_rolled_back_although_its_manifest_is_broken(host, site):
    tasks = [{"copy": {"dest": "/srv/own", "content": "new"}}]
    site.put("own.yaml", json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    site.put("stages/own.yaml", "{playbook: own.yaml, owns: {files: /srv/own}, way_back: restore}")
    host.write("/srv/own", "old")
    site.manage(gpu01=host).run("apply", "--yes", code=0)
    site.put("stages/own.yaml", TYPO)
    (site.root / "own.yaml").unlink()
    site.run("rollback", "--yes", code=0)
    assert host.read("/srv/own") == b"old"


def test_progress_has_no_ok_for_a_gate_that_did_not_run(pod, site):
    gates = "[{name: canary, job: 'true'}, {name: calm, run: 'test $LIFECYCLE_WHEN = after', soak: 1s}]"
    site.write(day2="head: {files: {/srv/app: {content: new}}}", rollout=f"gates: {gates}")
    lines = [line.split()[:4] for line in site.run("apply", "--yes", "--stage", "day2", code=3).err.splitlines()]
    assert [line[0] for line in lines if line[1:] == ["gate", "canary", "head"]] == ["skip"]
    assert [line[0] for line in lines if line[1:] == ["gate", "soak", "calm"]] == ["wait"]
