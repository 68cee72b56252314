"""Commands, two workers, PostgreSQL and sshd, all real."""

import logging
import shutil
import signal

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

import lifecycle
from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from tests.hosts import wait_until
from tests.postgres import dump, execute
from tests.workers.conftest import SECRET
from tests.workers.functions import log_in

pytestmark = [pytest.mark.sshd, pytest.mark.postgres]
ALL = ["e1", "e2", "w1", "w2"]
WEST_IS_UNKNOWN = {"e1": "differs", "e2": "differs", "w1": "unknown", "w2": "unknown"}


def why_west_is_unknown(cluster):
    plan = cluster.run("plan", "--json", code=2)
    assert plan.statuses() == WEST_IS_UNKNOWN
    return plan.json["results"][-1]["reason"]


def test_a_rollout_over_two_zones_completes_and_rolls_back(cluster):
    gate = "{name: note, run: 'echo $LIFECYCLE_WAVE > /tmp/wave'}"
    cluster.write(rollout=f"{{waves: [1, 3], gates: [{gate}]}}")
    cluster.run("apply", "--yes", code=0)
    assert [host.read("/srv/token").decode() for host in cluster.hosts.values()] == [SECRET] * 4
    # Waves are counted over both zones, and the second has nodes of each.
    waves = {name: host.sh("cat /tmp/wave") for name, host in cluster.hosts.items()}
    assert sorted(waves.values()) == ["1", "2", "2", "3"]

    log = cluster.run("runs", "1", "--log", code=0).out
    assert ("[zone east] e1: " in log, "[zone west] w2: " in log, SECRET in log) == (True, True, False)

    cluster.hosts["w2"].write("/srv/motd", "edited")
    drift = cluster.run("drift", "--json", code=2)
    assert [target for _, target, _, cause in drift.differences() if cause == "drift"] == ["w2"]
    # A typo has reached some checkouts and not others. A rollback needs none of these files.
    cluster.controller.write(day2="all: {")
    cluster.workers["east"].site.write(day2="all: {", rollout="waves: [")
    cluster.run("rollback", "--yes", "--force", code=0)
    assert cluster.having("/srv/motd") == cluster.having("/srv/token") == []
    assert SECRET not in dump(cluster.database)
    assert execute(cluster.database, f"SELECT count(*) FROM {schema_of(cluster)}.tasks") == [(0,)]
    results = f"SELECT count(*) FROM {schema_of(cluster)}.operation_outputs"
    wait_until(lambda: execute(cluster.database, results) == [(0,)], "the workers have deleted their results")


def schema_of(cluster):
    return execute(cluster.database, "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'lifecycle%'")[0][0]


def test_a_workers_log_comes_back_without_its_secrets_also_after_an_error(cluster, monkeypatch, caplog):
    for worker in cluster.workers.values():
        worker.site.put("password", f"only-{worker.zone}-knows-this")

    def logged_at(level, *, fail):
        caplog.clear()
        with caplog.at_level(level, "lifecycle"):
            results = workspace.env.call_in_zones(log_in, ["e1", "w1"], fail, lost=str)
        return results, sorted(message for name, _, message in caplog.record_tuples if name == "lifecycle.example")

    with workspace_of(cluster, monkeypatch) as workspace:
        assert logged_at(logging.WARNING, fail=False) == ({"e1": False, "w1": False}, [])
        assert logged_at(logging.INFO, fail=False) == (
            {"e1": False, "w1": False},
            ["[zone east] e1: log in with (secret)", "[zone west] w1: log in with (secret)"],
        )
        assert logged_at(logging.DEBUG, fail=False)[0] == {"e1": True, "w1": True}
        results, messages = logged_at(logging.DEBUG, fail=True)
    assert results["w1"] == "the worker of the zone west reports: (secret) was refused"
    assert messages[2:] == ["[zone west] w1: log in with (secret)", "[zone west] w1: sent \\udcff"]
    assert "-> the worker of the zone" in caplog.text
    assert "w1: log in with (secret)" in cluster.workers["west"].log
    assert "knows-this" not in caplog.text + cluster.workers["west"].log


def test_the_commands_own_machine_reaches_no_zone(cluster, monkeypatch):
    monkeypatch.setitem(cluster.controller.environment, "LIFECYCLE_ZONE", "west")
    key = cluster.controller.put("keys/id_ed25519", cluster.workers["west"].site.network.key.read_bytes())
    assert why_west_is_unknown(cluster) == "cannot connect: Network is unreachable"
    key.unlink()


def test_killing_a_worker_in_the_middle_of_a_wave_loses_nothing(cluster):
    west = cluster.workers["west"]
    with cluster.ansible_held_up_on("w1") as (process, go):
        west.kill()
        go()
        west.start()
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "day2 apply on 2 targets" in west.log
    assert "repeated after a restart" in west.log
    assert cluster.having("/srv/token") == ALL
    cluster.run("rollback", "--yes", code=0)
    assert cluster.having("/srv/token") == []


def test_restarting_the_database_in_the_middle_of_a_wave_loses_nothing(cluster, postgres_server):
    with cluster.ansible_held_up_on("w1") as (process, go):
        postgres_server.stop()
        go()
        postgres_server.start()
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert [worker.process.poll() for worker in cluster.workers.values()] == [None, None]
    assert cluster.having("/srv/token") == ALL
    cluster.run("rollback", "--yes", code=0)
    assert cluster.having("/srv/token") == []


def test_a_restarted_worker_does_not_apply_a_shard_of_a_run_that_has_been_rolled_back(cluster, monkeypatch):
    west = cluster.workers["west"]
    with cluster.ansible_held_up_on("w1") as (process, _):
        west.kill()
        process.kill()
    # By hand, from the machine on which the worker ran.
    monkeypatch.setitem(west.site.environment, "LIFECYCLE_ZONE", "west")
    west.site.run("rollback", "--yes", code=0)
    assert cluster.having("/srv/motd") == []
    west.start()
    wait_until(lambda: "no longer has the site's lock" in west.log, "the worker has looked at its shard")
    assert cluster.having("/srv/motd") == []


@pytest.mark.soak
def test_a_worker_that_wakes_up_after_its_deadline_changes_nothing_more(cluster):
    west = cluster.workers["west"]
    cluster.reset(deadline="3s")
    cluster.write(day2="all: {groups: {ops: {gid: 4321}}, files: {/srv/motd: {content: new, group: ops}}}")
    with cluster.ansible_held_up_on("w1") as (process, go):
        west.process.send_signal(signal.SIGSTOP)
        try:
            output = process.communicate()[0]
            assert (process.returncode, "the zone west has had no live worker for 3 s" in output) == (5, True), output
            go()
        finally:
            west.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "refuses the work" in west.log, "the worker has given its shard up")
    assert not cluster.hosts["w1"].exists("/srv/motd")
    cluster.run("rollback", "--yes", code=0)
    assert cluster.having("/srv/motd") == []


def test_a_worker_with_other_files_or_secrets_refuses_the_work(cluster):
    west = cluster.workers["west"].site
    west.write(rollout="waves: [1]")
    assert why_west_is_unknown(cluster).endswith("its site files differ from this command's: inventory/rollout.yaml")
    cluster.write(rollout="waves: [1]  # Comments do not count.", day2='all: {files: {/srv/t: {secret: "file:t"}}}')
    west.write(rollout="waves: [1]")
    for site in (cluster.controller, cluster.workers["east"].site, west):
        site.put("t", "stale" if site is west else "current")
    assert why_west_is_unknown(cluster) == (
        "the worker of the zone west refuses the work: "
        "its copy of a file or secret for files /srv/t differs from this command's"
    )


@pytest.mark.soak
def test_an_own_playbook_runs_in_the_zones_and_is_not_undone_by_another_undo_playbook(cluster, request):
    *_, west = sites = [cluster.controller, *(worker.site for worker in cluster.workers.values())]
    play = "[{{hosts: all, gather_facts: false, tasks: [{{name: it, {}}}]}}]".format
    undo = play("file: {path: /srv/tuned, state: absent}")
    for site in sites:
        manifest = "{playbook: tune.yaml, way_back: undo.yaml, drift: check_mode, owns: {files: [/srv/tuned]}}"
        request.addfinalizer(site.put("stages/tune.yaml", manifest).unlink)
        site.put("tune.yaml", play("copy: {dest: /srv/tuned, content: x}"))
        site.put("undo.yaml", undo)
    cluster.run("apply", "--yes", "--stage", "tune", code=0)
    assert cluster.having("/srv/tuned") == ALL
    cluster.run("drift", "--stage", "tune", code=0)

    west.put("undo.yaml", play("debug: {}"))
    assert "its site files differ from this command's: undo.yaml" in cluster.run("rollback", "--yes", code=5).text
    west.put("undo.yaml", undo)
    cluster.run("rollback", "--yes", code=0)
    assert cluster.having("/srv/tuned") == []


@pytest.mark.soak
def test_a_worker_masks_what_its_playbook_decrypts(cluster, request):
    task = '{name: "log in with {{ word }}", shell: "echo {{ word }} >&2; false"}'
    for site in (cluster.controller, *(worker.site for worker in cluster.workers.values())):
        manifest = "{playbook: login.yaml, way_back: restore, drift: owns, owns: {files: [/srv/login]}}"
        request.addfinalizer(site.put("stages/login.yaml", manifest).unlink)
        request.addfinalizer(site.put("ansible.cfg", "[defaults]\nvault_password_file = password").unlink)
        site.put("password", "open sesame")
        site.put("vars.yaml", VaultLib().encrypt("word: planted", VaultSecret(b"open sesame")))
        site.put("login.yaml", f"[{{hosts: all, gather_facts: false, vars_files: [vars.yaml], tasks: [{task}]}}]")
    applied = cluster.run("apply", "--yes", "-vv", "--stage", "login", code=3).text
    assert "log in with (secret): (secret)" in applied
    assert "planted" not in applied


@pytest.mark.soak
def test_a_command_that_lives_on_sees_a_workers_checkout_change(cluster, monkeypatch):
    west = cluster.workers["west"].site
    cluster.write(day2='all: {files: {/srv/t: {secret: "file:t"}}}')
    for site in (cluster.controller, cluster.workers["east"].site, west):
        site.put("t", "current")
    with workspace_of(cluster, monkeypatch) as workspace:
        for content, status in (("current", "differs"), ("newer", "unknown"), ("current", "differs")):
            west.put("t", content)
            assert scan(workspace, select_in_use(workspace))[-1].status == status


@pytest.mark.soak
def test_the_machine_of_another_zones_worker_counts_as_the_commands_own(cluster, monkeypatch):
    west, boot_id = cluster.workers["west"].process, cluster.hosts["e2"].sh("cat /proc/sys/kernel/random/boot_id")
    with workspace_of(cluster, monkeypatch) as workspace:
        assert workspace.own_nodes(["e1", "e2"]) == set()
        west.send_signal(signal.SIGSTOP)
        try:
            execute(
                cluster.database, f"UPDATE {schema_of(cluster)}.workers SET boot_id = '{boot_id}' WHERE zone = 'west'"
            )
            assert workspace.own_nodes(["e1", "e2"]) == {"e2"}
        finally:
            west.send_signal(signal.SIGCONT)


def workspace_of(cluster, monkeypatch):
    for name, value in cluster.controller.environment.items():
        monkeypatch.setenv(name, value)
    return open_workspace(cluster.controller.root, installed_stages(), Events())


def test_a_worker_of_another_version_refuses_the_work(cluster, tmp_path, monkeypatch):
    shutil.copytree(lifecycle.__path__[0], tmp_path / "lifecycle")
    with (tmp_path / "lifecycle/errors.py").open("a") as code:
        code.write("# A later commit.\n")
    monkeypatch.chdir(tmp_path)
    findings = cluster.controller.run("doctor", "--json", code=2, fresh=True).json["findings"]
    of_workers = [entry for entry in findings if entry["check"] == "worker"]
    assert [entry["target"] for entry in of_workers] == ["east", "west"]
    assert all("refuses the work: it runs version" in entry["detail"] for entry in of_workers)


@pytest.mark.soak
def test_doctor_and_facts_go_through_the_workers(cluster):
    findings = cluster.run("doctor", "--json", code=0).json["findings"]
    assert [entry["target"] for entry in findings if entry["check"] in ("worker", "ssh")] == ["east", "west", *ALL]
    facts = cluster.controller.run("facts", "--json", "--stage", "hardware").json["results"]
    assert [entry["target"] for entry in facts if "zone" not in (entry.get("reason") or "")] == ALL
    assert cluster.controller.run("drift", "--outliers", "--json").json["not_compared"] == {}


def test_a_zone_has_one_worker_and_is_unknown_once_that_has_stopped(cluster):
    west = cluster.workers["west"]
    assert "the zone west is served by `worker` of" in west.site.run("worker", "--zone", "west", code=1).err
    west.process.terminate()
    assert west.process.wait() == 0
    cluster.reset(deadline="3s")
    assert why_west_is_unknown(cluster) == "the zone west has had no live worker for 3 s"
    facts = cluster.run("facts", "--json", "--limit", "w1", code=2).json["results"]
    assert {(entry["status"], *set(entry["facts"].values())) for entry in facts} == {("unknown", None)}
