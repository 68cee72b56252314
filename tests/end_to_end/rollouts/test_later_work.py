"""What people and programs do after a run survives its rollback, through the real command on real hosts."""

import json

import pytest

from tests.hosts import wait_until
from tests.soak import in_soak

pytestmark = pytest.mark.sshd
AS_BEFORE = "as it was before"
# A gate is the moment between a node's change and its confirmation.
WAITING_GATE = "gates: [{name: wait, run: 'touch /tmp/waiting; until test -e /tmp/go; do sleep 0.1; done'}]"


@pytest.fixture
def node(network, site):
    host = network.host()
    site.manage(gpu01=host)
    return host


def declare(site, files):
    return site.write(day2=json.dumps({"all": {"files": files}}))


def kill_at_the_gate(site, node):
    site.write(rollout=WAITING_GATE)
    with site.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or node.exists("/tmp/waiting"), "the gate runs")
    node.sh("touch /tmp/go")


def test_a_requested_rollback_refuses_and_force_saves_what_it_overwrites(node, site, tmp_path):
    node.sh("cd /srv; for name in mode owner gone plain; do echo old > $name; done")
    files = {f"/srv/{name}": {"content": "new"} for name in ("mode", "owner", "gone", "plain", "made")}
    declare(site, files | {"/srv/jobs.log": {"mode": "0640"}}).run("apply", "--yes", code=0)
    node.sh("cd /srv; echo job 1 > jobs.log; chmod 600 mode; chown 7 owner made; rm gone")

    refusal = site.run("rollback", "--yes", code=1).err
    assert [name for name in ("jobs.log", "mode", "owner", "made", "gone") if f"/srv/{name}" not in refusal] == []
    assert "/srv/plain" not in refusal
    assert node.sh("cd /srv; cat jobs.log plain; stat -c ' %a' mode") == "job 1\nnew 600"

    assert "runs 1 --overwritten" in site.run("rollback", "--yes", "--force", code=0).out
    assert node.sh("cd /srv; ls; stat -c '%a %u' mode owner") == "gone\nmode\nowner\nplain\n644 0\n644 0"
    site.run("runs", "1", "--overwritten", tmp_path / "saved", code=0)
    assert (tmp_path / "saved/gpu01/srv/jobs.log").read_text() == "job 1\n"
    assert json.loads((tmp_path / "saved/gpu01.json").read_text())["files /srv/mode"]["mode"] == "0600"
    assert "name a new folder" in site.run("runs", "1", "--overwritten", tmp_path / "saved", code=1).err


def test_force_leaves_what_it_cannot_save(node, site):
    declare(site, {"/srv/jobs.log": {"mode": "0640"}, "/srv/motd": {"content": "new"}}).run("apply", "--yes", code=0)
    node.sh("truncate -s 9M /srv/jobs.log")
    assert "cannot be saved first" in site.run("rollback", "--yes", "--force", code=5).out
    assert node.sh("ls /srv") == "jobs.log"


def test_an_automatic_rollback_restores_the_rest_and_lists_what_it_leaves(network, site, node):
    second = network.host()
    site.manage(gpu01=node, gpu02=second)
    for host in (node, second):
        host.sh("echo old > /srv/motd; echo old > /srv/issue")
    files = {"/srv/motd": {"content": "new"}, "/srv/issue": {"content": "new"}, "/srv/log/jobs": {"mode": "0640"}}
    gate = "touch /tmp/waiting; until test -e /tmp/go; do sleep 0.1; done; false"
    declare(site, files).write(rollout=f"gates: [{{name: last, run: '{gate}', nodes: gpu02}}]")
    with site.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or second.exists("/tmp/waiting"), "the second wave is changed")
        node.sh("echo fix > /srv/motd")
        second.sh("echo job > /srv/log/jobs; touch /tmp/go")
        output = apply.communicate()[0]
    assert apply.returncode == 5, output
    assert "gpu01: files /srv/motd not restored: changed after run 1 (content)" in output
    assert "gpu02: files /srv/log/jobs not restored" in output
    assert AS_BEFORE not in output
    assert node.sh("cat /srv/motd /srv/issue; ls /srv") == "fix\nold\nissue\nmotd"
    assert second.sh("cat /srv/motd /srv/issue /srv/log/jobs") == "old\nold\njob"
    assert ("day2", "gpu01", ("files", "/srv/motd", "content"), "drift") in site.run("drift", "--json").differences()


@pytest.mark.parametrize("ending", ["hold", "abandon", "automatic rollback"])
def test_the_next_apply_spares_an_edit_of_a_change_that_was_never_confirmed(node, site, ending):
    declare(site, {"/srv/motd": {"content": "new"}, "/srv/issue": {"content": "new"}})
    if ending == "automatic rollback":
        site.write(rollout="gates: [{name: edit, run: 'printf fix > /srv/motd; false'}]").run("apply", "--yes", code=5)
    else:
        kill_at_the_gate(site, node)
        node.sh("printf fix > /srv/motd")
    if ending == "hold":
        site.run("hold", "gpu01", "/srv/motd", "--reason", "a fix", code=0)
        site.run("rollback", "--yes", code=5)
        site.run("release", "gpu01", code=0)
    elif ending == "abandon":
        site.run("rollback", "1", "--yes", "--abandon", code=0)

    refusal = site.run("apply", "--yes", code=1).err
    assert ("--overwrite-drift" in refusal, "/srv/motd" in refusal, "/srv/issue" in refusal) == (True, True, False)
    assert node.sh("cat /srv/motd") == "fix"


def test_an_edit_between_the_write_and_the_read_back_is_not_taken_for_the_runs(network, node, site):
    site.manage(gpu01=node, gpu02=(second := network.host()))
    second.sh("cd /srv; printf old > motd; printf old > issue")
    second.after_each_write("cd /srv; if test $(cat motd issue) = newnew; then printf fix > issue; chmod 600 motd; fi")
    declare(site, {"/srv/motd": {"content": "new"}, "/srv/issue": {"content": "new"}})
    output = site.run("apply", "--yes", code=5).out
    assert "files /srv/motd not restored: changed after run 1 (mode)" in output
    assert "files /srv/issue not restored: changed after run 1 (content)" in output
    assert (node.sh("ls /srv"), second.sh("cat /srv/issue; stat -c ' %a' /srv/motd")) == ("", "fix 600")


@pytest.mark.parametrize("command", ["apply", *in_soak(["resume"])])
def test_an_edit_between_the_snapshot_and_the_write_is_not_overwritten(node, site, command):
    node.sh("cd /srv; printf old > b")
    declare(site, {f"/srv/{name}": {"content": "new"} for name in "abc"})
    if command == "resume":
        kill_at_the_gate(site, node)
        node.sh("cd /srv; rm a c; printf old > b")
    node.after_each_write("cd /srv; test -e /tmp/edited || { touch /tmp/edited; printf fix | tee b > c; }")
    output = site.run(command, "--yes", code=5).out
    assert "somebody has just written to it" in " ".join(output.split())
    assert node.sh("cd /srv; grep . *").split() == ["b:fix", "c:fix"]


def test_a_repeated_rollback_keeps_a_fix_on_a_node_that_was_down(node, site):
    node.write("/srv/motd", "old")
    declare(site, {"/srv/motd": {"content": "new"}}).run("apply", "--yes", code=0)
    node.sh("kill $(cat /run/sshd.pid); while test -e /run/sshd.pid; do sleep 0.05; done")
    site.run("rollback", "--yes", code=5)
    node.sh("printf fix > /srv/motd; /usr/sbin/sshd; until test -e /run/sshd.pid; do sleep 0.05; done")
    for command in ("rollback", "resume"):
        assert "files /srv/motd changed after run 1" in site.run(command, "--yes", code=1).err
    assert node.read("/srv/motd") == b"fix"
    node.write("/srv/motd", "new")
    assert AS_BEFORE in site.run("rollback", "--yes", code=0).out
    assert node.read("/srv/motd") == b"old"


def test_after_kill_9_neither_rollback_nor_resume_overwrites_a_fix(node, site, tmp_path):
    node.sh("printf old > /srv/motd; printf old > /srv/issue")
    kill_at_the_gate(declare(site, {"/srv/motd": {"content": "new"}, "/srv/issue": {"content": "new"}}), node)
    node.sh("printf fix > /srv/motd; chmod 600 /srv/issue")
    assert "/srv/issue" in site.run("rollback", "--yes", code=1).err
    refusal = site.run("resume", "--yes", code=1).err
    assert ("/srv/motd" in refusal, "/srv/issue" in refusal, node.read("/srv/motd")) == (True, False, b"fix")

    site.run("resume", "--yes", "--force", code=0)
    assert node.sh("cat /srv/motd; stat -c ' %a' /srv/issue") == "new 600"
    site.run("runs", "1", "--overwritten", tmp_path / "saved", code=0)
    assert (tmp_path / "saved/gpu01/srv/motd").read_text() == "fix"
    # The mode was somebody's before the resume, and still is.
    assert "files /srv/issue changed after run 1 (mode)" in site.run("rollback", "--yes", code=1).err


def test_a_file_is_restored_where_it_was_saved_whatever_becomes_of_a_link(node, site):
    node.sh("cd /srv; mkdir v1 v2; printf one > v1/app.conf; printf two > v2/app.conf; ln -s v1 current")
    declare(site, {"/srv/current": {"link": "v2"}}).run("apply", "--yes", code=0)
    declare(site, {"/srv/current/app.conf": {"content": "ours"}})
    assert "reached through /srv/current, a link that this apply changes" in site.run("apply", "--yes", code=1).err
    site.run("rollback", "--yes", code=0)

    site.run("apply", "--yes", code=0)
    node.sh("ln -sfn v2 /srv/current")
    site.run("rollback", "--yes", code=0)
    assert node.sh("cd /srv; cat v1/app.conf v2/app.conf; readlink current") == "onetwov2"


def test_dropping_a_file_keeps_what_was_never_declared(node, site):
    node.write("/srv/motd", "old")
    files = {"/srv/motd": {"content": "new"}, "/srv/jobs.log": {"mode": "0640"}, "/srv/empty.log": {"mode": "0640"}}
    declare(site, files).run("apply", "--yes", code=0)
    node.sh("echo job > /srv/jobs.log; chmod 600 /srv/motd")
    assert "files /srv/motd was changed by hand" in declare(site, {}).run("apply", "--yes", code=1).err
    node.sh("chmod 644 /srv/motd")
    site.run("apply", "--yes", code=0)
    assert node.sh("cd /srv; ls; cat jobs.log motd") == "jobs.log\nmotd\njob\nold"


def test_a_folder_that_has_to_stay_is_listed(node, site):
    declare(site, {"/srv/app/app.conf": {"content": "new"}}).run("apply", "--yes", code=0)
    node.write("/srv/app/data", "theirs")
    ran = site.run("rollback", "--yes", code=0)
    assert ("the folder /srv/app" in ran.out, AS_BEFORE in ran.out) == (True, False)
    assert node.sh("ls /srv/app") == "data"
