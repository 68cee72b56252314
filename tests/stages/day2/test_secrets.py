"""Secrets stay out of sight, and nothing carries on after the command has gone."""

import base64
import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.hosts import wait_until
from tests.kinds.repository import publish

pytestmark = pytest.mark.sshd

# A multiple of three bytes, so that its Base64 form is the same whatever follows.
SECRET = "correct-horse-battery-st"
FORMS = (SECRET.encode(), base64.b64encode(SECRET.encode()))


def holding_the_secret(paths):
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file() and not path.is_symlink() and any(form in path.read_bytes() for form in FORMS):
                found.append(path)
    return found


def processes_with_home(site):
    """The command and all that it started, however they were orphaned."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"HOME={site.home}\0".encode() in (process / "environ").read_bytes():
                found.append(process)
    return found


def test_a_diff_is_shown_only_for_world_readable_files_with_no_secret(host, site):
    site.environment["TOKEN"] = SECRET
    site.put("token", f"{SECRET}\n")
    site.put("app.j2", "{{ secrets.token }} for {{ node.name }}\n")
    host.sh(f"cd /srv; echo before > public; echo {SECRET} > private; chmod 600 private")
    site.manage(gpu01=host).write(
        day2="""
        all:
          files:
            /srv/public: {content: "after\\n"}
            /srv/private: {content: "opened up", mode: "0644"}
            /srv/key: {secret: "env:TOKEN"}
            /srv/app: {template: app.j2, secrets: {token: "file:token"}, mode: "0644"}
        """
    )
    said = [site.run("plan", code=2), site.run("plan", "--json", code=2), site.run("apply", "--yes", "--json", code=0)]
    assert "-before\n      +after" in said[0].out
    assert host.sh("cat /srv/app /srv/key; stat -c ' %a' /srv/key") == f"{SECRET} for gpu01\n{SECRET} 600"
    host.sh("echo edited >> /srv/app")
    said += [site.run("drift", code=2), site.run("drift", "--json", code=2)]

    site.write(day2="all: {files: {/srv/app: {content: plain}, /srv/key: {content: plain, mode: '0644'}}}")
    said += [site.run("apply", "--yes", "--overwrite-drift", code=0), site.run("rollback", "--yes", code=0)]
    said += [site.run("runs", "1", "--json", code=0)]
    assert host.sh("cat /srv/key") == SECRET
    for ran in said:
        assert not any(form.decode() in ran.text for form in FORMS), ran.text
    assert holding_the_secret((site.root / ".lifecycle").rglob("*")) == []


@pytest.mark.parametrize("stop", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.soak)])
def test_a_stopped_apply_leaves_no_process_and_no_secret_and_can_be_rolled_back(network, site, stop):
    host = network.host()
    publish(host, "slow 1", postinst={"slow": "touch /tmp/waiting; until test -e /tmp/go; do sleep 0.1; done"})
    site.environment |= {"TOKEN": SECRET}
    site.manage(gpu01=host).write(day2='all: {packages: {slow: present}, files: {/srv/key: {secret: "env:TOKEN"}}}')
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(site.argv("apply", "--yes"), env=os.environ | site.environment, **quiet) as command:
        try:
            wait_until(lambda: host.exists("/tmp/waiting"), "the package is being configured")
            children = [process for process in processes_with_home(site) if process.name != str(command.pid)]
            assert children
            assert holding_the_secret(child / "environ" for child in children) == []
            assert holding_the_secret(Path("/proc").glob("[0-9]*/cmdline")) == []
            scratch = Path("/dev/shm").glob("lifecycle-run-*/**/*")
            on_node = Path(f"/proc/{host.pid}/root/tmp").rglob("*")
            assert holding_the_secret([*scratch, *on_node]) == []
        finally:
            # The first Ctrl-C waits for a safe point, and the second does not.
            command.send_signal(stop)
            assert stop == signal.SIGKILL or any("Ctrl-C again" in line for line in command.stderr)
            command.send_signal(stop)
            command.communicate()
    wait_until(lambda: not processes_with_home(site), "Ansible has ended")

    host.sh("touch /tmp/go")
    wait_until(lambda: "dpkg" not in host.sh("ps -e -o comm="), "dpkg has ended")
    assert not host.exists("/srv/key")
    site.run("rollback", "--yes", code=0)
    assert not host.exists("/etc/slow.conf")
