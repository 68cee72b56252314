"""Files that their own program would reject or ignore, through the real command."""

import json

import pytest

from tests.kinds.repository import publish
from tests.owners.lock_outs.hosts import add_network_tools, with_drop_ins

pytestmark = pytest.mark.sshd
DROP_IN = "/etc/ssh/sshd_config.d/50-site.conf"
RULE = "nobody ALL=(ALL) /bin/true\n"
LISTING = "find /etc /run /tmp /var -xdev ! -type d ! -path '/run/layers/*' -printf '%p %s %m %C@\\n' | sort"


def declare(site, **files):
    return site.write(
        day2=json.dumps({node: {"files": by_path} for node, by_path in files.items()}), rollout="waves: [100%]"
    )


def refusals(ran):
    return {line.strip() for line in ran.text.splitlines() if "refused" in line}


def test_the_plan_refuses_what_a_program_rejects_or_ignores_and_writes_nothing(network, site):
    hosts = {name: with_drop_ins(network.host()) for name in ("syntax", "ignored", "removal", "firewall")}
    add_network_tools(hosts["syntax"])
    add_network_tools(hosts["firewall"])
    hosts["firewall"].sh("ln -sf xtables-nft-multi /usr/sbin/iptables-restore")
    hosts["ignored"].write("/etc/ssh/sshd_config.d/10-cloud.conf", "X11Forwarding yes\nLoginGraceTime 1m\n")
    hosts["removal"].sh("echo '@include /etc/sudoers.d/needed.rules' >> /etc/sudoers")
    hosts["removal"].write("/etc/sudoers.d/needed.rules", RULE)
    site.manage(**hosts)
    site.environment["WIFI"] = "network:\n  version: 2\n  ethernets: {eth0: {mtux: hunter2}}\n"
    expected = {
        "syntax": {
            "/etc/sudoers.d/ops": ({"content": "ops ALL=(ALL NOPASSWD: ALL\n"}, "/etc/sudoers.d/ops:1"),
            DROP_IN: ({"content": "PermitRootLogon no\n"}, "Bad configuration option: PermitRootLogon"),
            "/etc/netplan/60-site.yaml": ({"secret": "env:WIFI"}, "unknown key 'mtux'"),
        },
        "ignored": {
            "/etc/sudoers.d/ops.conf": ({"content": RULE}, "whose name has a dot"),
            "/etc/sudoers.d/open": ({"content": RULE, "mode": "0666"}, "anyone but root"),
            DROP_IN: ({"content": "X11Forwarding no\n"}, "line 1 of /etc/ssh/sshd_config.d/10-cloud.conf"),
            "/etc/ssh/sshd_config.d/limits": ({"content": "MaxAuthTries 2\n"}, "no Include"),
            "/etc/NetworkManager/system-connections/a.nmconnection": ({"content": "[connection]\n"}, "0600"),
            "/etc/netplan/70-site.yml": ({"content": "network: {version: 2}\n"}, "ends in .yaml"),
            "/etc/systemd/network/a.network": ({"content": "[Match]\n", "mode": "0600"}, "cannot read it"),
            "/etc/sudoers.d/README.md": ({"content": "# Managed.\n"}, None),
            "/etc/sudoers.d/usual": ({"content": RULE}, None),
            "/etc/ssh/sshd_config.d/60-same.conf": ({"content": "LoginGraceTime 60\n"}, None),
            "/etc/ssh/sshd_config.d/61-one.conf": ({"content": "Match User a\n  X11Forwarding no\n"}, None),
        },
        "removal": {
            "/etc/sudoers.d/needed.rules": ("absent", "needed.rules"),
            "/etc/ssh/ssh_host_ed25519_key": ("absent", "no hostkeys"),
        },
    }
    expected["firewall"] = {
        "/etc/nftables.conf": ({"content": "table inet t { chain c { dorp } }\n"}, "syntax error"),
        "/etc/iptables/rules.v4": ({"content": "*filter\n-A INPUT --dorp\nCOMMIT\n"}, "dorp"),
    }
    declare(
        site,
        **{node: {path: expectation[0] for path, expectation in by_path.items()} for node, by_path in expected.items()},
    )
    before = [host.sh(LISTING) for host in hosts.values()]

    ran = site.run("apply", "--yes", code=1)
    for node, by_path in expected.items():
        for path, (_, why) in by_path.items():
            said = [line for line in refusals(ran) if f"{node}: day2 files {path} is refused" in line]
            assert [why in line for line in said] == ([True] if why else []), (path, ran.text)
    assert "hunter2" not in ran.text
    assert [host.sh(LISTING) for host in hosts.values()] == before


def test_an_earlier_error_blocks_neither_its_fix_nor_the_rollback(network, site):
    host = with_drop_ins(network.host())
    host.write("/etc/sudoers.d/theirs", "not sudoers (\n")
    host.write(DROP_IN, "Nonsense yes\n")
    site.manage(gpu01=host)
    declare(site, gpu01={"/etc/sudoers.d/ours": {"content": RULE}, DROP_IN: {"content": "MaxAuthTries 5\n"}})
    site.run("apply", "--yes", code=0)
    site.run("rollback", "--yes", code=0)
    assert (host.read(DROP_IN), host.exists("/etc/sudoers.d/ours")) == (b"Nonsense yes\n", False)
    declare(site, gpu01={"/etc/sudoers.d/theirs": {"content": "still not sudoers (\n"}})
    assert "visudo rejects it" in site.run("plan", code=1).text


def test_a_setting_that_comes_to_be_overridden_is_drift(network, site):
    host = with_drop_ins(network.host())
    host.write(DROP_IN, "X11Forwarding no\n")
    declare(site.manage(gpu01=host), gpu01={DROP_IN: {"content": "X11Forwarding no\n"}}).run("apply", "--yes", code=0)
    host.write(theirs := "/etc/ssh/sshd_config.d/10-cloud.conf", "X11Forwarding yes\n")
    assert f"sshd takes X11Forwarding from line 1 of {theirs}" in site.run("drift", code=2).out
    declare(site, gpu01={DROP_IN: {"content": "X11Forwarding no\n"}, theirs: "absent"})
    site.run("apply", "--yes", "--overwrite-drift", code=0)
    assert "x11forwarding no" in host.sh("sshd -T")


@pytest.mark.soak
def test_a_file_whose_program_comes_with_the_same_change_is_checked_once_written(network, site):
    host = network.host()
    host.sh("mv /usr/sbin/visudo /usr/sbin/visudo.away")
    publish(host, "sudo-tools 1", postinst={"sudo-tools": "cp /usr/sbin/visudo.away /usr/sbin/visudo"})
    site.manage(gpu01=host).write(
        day2="all: {packages: {sudo-tools: present}, files: {/etc/sudoers.d/ops: {content: 'ops ALL=('}}}"
    )
    assert "visudo rejects it: /etc/sudoers.d/ops:1" in site.run("apply", "--yes", code=3).text
    assert not host.exists("/etc/sudoers.d/ops")
