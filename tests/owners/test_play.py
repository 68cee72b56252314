"""One Ansible for a command, and one Python for a node."""

import logging
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.errors import LifecycleError
from lifecycle.owners import ansible
from lifecycle.owners.play import Batch, run_play
from lifecycle.sdk.events import Events
from lifecycle.sdk.kind import Writer
from lifecycle.sdk.owner import Outcome
from tests.hosts import wait_until
from tests.owners.writers import run_script

pytestmark = pytest.mark.sshd
WAITING = "touch /srv/begun; until test -e /srv/go; do sleep 0.05; done"


@pytest.fixture(scope="module")
def hosts(network):
    return {"a": network.host(), "b": network.host()}


@pytest.fixture
def env(network, hosts, site):
    for host in hosts.values():
        host.sh("rm -rf /srv/*")
    with open_workspace(site.manage(**hosts).root, installed_stages(), Events()) as workspace:
        network.inside(lambda: workspace.connections.ssh)
        yield workspace.env
    hosts["a"].sh("touch /srv/go")


def play(env, *scripts, check=False):
    """Each of `scripts` is a batch, with a shell script for each host."""
    batches = [Batch(Writer(f"Task {number}", run_script), orders) for number, orders in enumerate(scripts, 1)]
    return run_play(env, "day2", batches, {"a": {}, "b": {}}, check=check)


def test_plays_share_one_ansible_and_a_host_that_fails_goes_no_further(env, hosts, monkeypatch):
    starts, real = [], ansible.run
    monkeypatch.setattr(ansible, "run", lambda *arguments: starts.append(1) or real(*arguments))
    outcomes = play(env, {"a": "echo {{ one }}", "b": "echo no >&2; false"}, dict.fromkeys("ab", "touch /srv/two"))
    assert outcomes == {"a": Outcome(("{{", "one", "}}")), "b": Outcome(error="task 1: sh failed: no")}
    assert [host.exists("/srv/two") for host in hosts.values()] == [True, False]
    assert play(env, {"b": "echo three"}) == {"a": Outcome(), "b": Outcome(("three",))}
    assert len(starts) == 1
    assert play(env, {"b": "touch /srv/four"}, check=True)["b"] == Outcome(("checked",))
    assert not hosts["b"].exists("/srv/four")


def test_a_result_that_is_too_large_for_ansible_runners_default_comes_back_whole(env, caplog):
    caplog.set_level(logging.ERROR)
    assert play(env, {"a": "head -c 800000 /dev/zero | tr '\\0' x"})["a"] == Outcome(("x" * 800_000,))


def test_no_host_succeeds_if_ansible_is_killed_and_the_next_play_starts_another(env, hosts):
    with ThreadPoolExecutor(1) as thread:
        playing = thread.submit(play, env, {"a": WAITING}, dict.fromkeys("ab", "touch /srv/two"))
        wait_until(lambda: hosts["a"].exists("/srv/begun"), "the first task has begun")
        found = subprocess.check_output(["pgrep", "-f", f"ansible_resident.py .*{env.connections.scratch}/"])
        for pid in found.split():
            os.kill(int(pid), signal.SIGKILL)
        hosts["a"].sh("touch /srv/go")
        errors = {outcome.error for outcome in playing.result().values()}
    assert errors == {"Ansible ended before it was done with this node. It was killed."}
    assert not hosts["b"].exists("/srv/two")
    assert play(env, {"b": "echo again"})["b"] == Outcome(("again",))


def test_a_long_task_is_not_waited_for_once_the_lease_is_revoked(env, hosts):
    with ThreadPoolExecutor(1) as thread:
        playing = thread.submit(play, env, {"a": WAITING})
        wait_until(lambda: hosts["a"].exists("/srv/begun"), "the task has begun")
        env.connections.lease.revoke(lambda: LifecycleError("the lock is lost"))
        with pytest.raises(LifecycleError, match="the lock is lost"):
            playing.result()


def test_an_apply_of_several_waves_starts_one_python_on_each_node(network, site):
    hosts = {name: network.host() for name in "abc"}
    for host in hosts.values():
        host.run_as_python_starts("import os; os.system('echo >> /srv/starts')")
    site.manage(**hosts).write(day2="all: {files: {/srv/x: {content: x}}}").run("apply", "--yes", code=0)
    assert [host.read("/srv/starts") for host in hosts.values()] == [b"\n"] * 3


CUT = 'p=$$; while test $(cut -c-4 /proc/$p/comm) != sshd; do p=$(ps -o ppid= -p $p | tr -d " "); done; kill -9 $p'


def test_what_a_node_writes_after_its_session_is_cut_is_rolled_back_too(network, site):
    host = network.host()
    host.write("/etc/hook", f"mkdir /run/once || exit 0\n{CUT}\nsleep 1\n")
    host.after_each_write("exec sh /etc/hook")
    host.write("/srv/a", "old")
    site.manage(gpu01=host).write(day2="all: {files: {/srv/a: {content: a}, /srv/b: {content: b}}}")
    assert "the connection was lost" in site.run("apply", "--yes", code=3).text
    assert (host.sh("ls /srv"), host.read("/srv/a")) == ("a", b"old")


def test_a_session_that_is_cut_during_a_stock_module_is_named_as_the_cause(network, site):
    host = network.host()
    host.write("/usr/sbin/groupadd", f"#!/bin/sh\n{CUT}\n")
    ran = site.manage(gpu01=host).write(day2="all: {groups: {late: 5600}}").run("apply", "--yes", code=3)
    assert "create and change groups (late): Task failed: the connection was lost" in ran.text
