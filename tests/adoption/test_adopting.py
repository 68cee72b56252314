"""From an Ansible inventory to a first drift report, and `adopt`, on real hosts."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.hosts import PORT, host, network, site  # noqa: F401

pytestmark = pytest.mark.sshd
GUIDE = Path(__file__).parents[2] / "docs/how-to/adopting.md"


def test_the_guide(network, site):  # noqa: F811
    (inventory,), (session, *_) = (
        re.findall(f"(?s)```{kind}\n(.*?)```", GUIDE.read_text()) for kind in ("ini", "console")
    )
    hosts = {name: network.host() for name in ("gpu01", "gpu02", "gpu03")}
    for name, each in hosts.items():
        each.write("/etc/nccl.conf", "NCCL_IB_TC=106\n")
        inventory = re.sub(rf"({name} ansible_host=)\S+", rf"\g<1>{each.address} ansible_port={PORT}", inventory)
    hosts["gpu03"].sh("chmod 600 /etc/nccl.conf")
    (site.home / "hosts.ini").write_text(inventory)
    (site.home / ".ssh/id_ed25519").write_bytes(network.key.read_bytes())
    untouched = "find /etc /var /usr /opt /srv /root -xdev -type f -newer /etc/nccl.conf -not -path '/var/log/*'"

    folder = site.home
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n|\n)*)", session):
        program, *arguments = shlex.split(command, comments=True)
        if program == "cd":
            folder /= arguments[0]
            continue
        argv = [*site.argv(*arguments)[:-2]]
        done = subprocess.run(argv, cwd=folder, env=site.environment, input="", capture_output=True, text=True)
        assert done.returncode == (2 if arguments == ["drift"] else 0), done.stdout + done.stderr
        assert [line for line in shown.splitlines() if line not in done.stdout.splitlines()] == [], done.stdout
    assert "0600, expected 0644" in shown
    assert [node.sh(untouched) for node in hosts.values()] == [""] * 3


@pytest.mark.soak
def test_a_switch_without_a_driver_holds_up_no_scan(site, host, network):  # noqa: F811
    leaf = network.host()
    rows = f"gpu01,{host.address},{PORT},root,,\nleaf1,{leaf.address},{PORT},root,leaf,junos"
    (site.home / ".ssh/id_ed25519").write_bytes(network.key.read_bytes())
    site.run("import", str(site.put("devices.csv", f"name,address,port,user,role,platform\n{rows}")), code=0)
    site.run("trust", "--yes", code=0)
    site.write(day2="all: {files: {/etc/passwd: {mode: '0644'}}}")
    assert "note     switch on leaf1: there is no driver for its platform, junos" in site.run("doctor", code=0).out
    assert "leaf1: there is no driver for its platform, junos" in site.run("facts", "--stage", "fabric", code=2).out
    assert site.run("drift", "--json", code=0).statuses() == {"gpu01": "in_sync"}


def test_a_hand_fix_gets_into_the_source_of_truth(site, host):  # noqa: F811
    entry = "    /etc/app.conf: {content: old, restart: app}  # See the runbook.\n"
    site.manage(gpu01=host).write(day2=f"# Ours.\ngpu:\n  files:\n{entry}")
    host.write("/etc/app.conf", b"fixed \xff {{ x }}\n")
    host.write("/etc/token", "hunter2")
    host.sh("chmod 600 /etc/token; ln -s token /etc/link")
    files = [argument for path in ("app.conf", "token", "link") for argument in ("--file", f"/etc/{path}")]
    adopt = ("adopt", "gpu01", *files, "--package", "bash", "--package", "no-such-package")
    assert "add --yes" in site.run(*adopt, code=1).err
    ran = site.run(*adopt, "--yes", code=0)

    day2 = (site.root / "inventory/day2.yaml").read_text()
    adopted = "{source: files/gpu/etc/app.conf, mode: '0644', owner: root, group: root, restart: app}"
    assert day2.startswith(f"# Ours.\ngpu:\n  files:\n{entry}".replace("{content: old, restart: app}", adopted))
    assert "no-such-package: absent" in day2
    assert "hunter2" not in day2 + ran.text
    assert (site.root / "secrets/all/etc/token").stat().st_mode & 0o777 == 0o600
    assert site.run("drift", "--json", code=0).statuses() == {"gpu01": "in_sync"}
    assert site.run(*adopt, "--json", code=0).json["written"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--file /etc/nothing", "there is no such file"),
        pytest.param("--file /etc", "it is a directory", marks=pytest.mark.soak),
        pytest.param("--sysctl no.such.thing", "there is none of that name", marks=pytest.mark.soak),
        ("--sysctl net.ipv4.tcp_ecn --for all", "another entry overrides that for gpu01"),
    ],
)
def test_what_cannot_be_adopted_leaves_the_site_as_it_was(site, host, arguments, message):  # noqa: F811
    site.manage(gpu01=host).write(day2="gpu01: {sysctl: {net.ipv4.tcp_ecn: 0}}")
    assert message in site.run("adopt", "gpu01", "--file", "/etc/passwd", *arguments.split(), code=1).err
    assert (site.root / "inventory/day2.yaml").read_text() == "gpu01: {sysctl: {net.ipv4.tcp_ecn: 0}}"
    assert not (site.root / "files/all/etc/passwd").exists()
