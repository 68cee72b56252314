"""Changes to sshd and the network are in effect before they are confirmed, on hosts with systemd."""

import json

import pytest

from tests.hosts import PORT, wait_until
from tests.owners.lock_outs.hosts import add_network_tools, with_drop_ins

pytestmark = pytest.mark.sshd
DROP_IN = "/etc/ssh/sshd_config.d/50-site.conf"
SOCKET = "/etc/systemd/system/ssh.socket.d/20-site.conf"

_NETWORK_MANAGER = "[main]\ndns=none\nauth-polkit=false\nno-auto-default=*\n[device]\nmanaged=1\n"


def declare(site, rollout="", **files):
    day2 = {node: {"files": {path: {"content": text} for path, text in texts.items()}} for node, texts in files.items()}
    return site.write(day2=json.dumps(day2), rollout=f"waves: [100%]\n{rollout}")


def greeting(host, port=PORT):
    ask = f"exec 3<> /dev/tcp/127.0.0.1/{port} && head -n 1 <&3"
    return host.sh(f"bash -c '{ask}' 2> /dev/null || true")


def addresses(host):
    return {
        address["local"]
        for address in json.loads(host.sh("ip -j address show eth0"))[0]["addr_info"]
        if address["family"] == "inet"
    }


def test_sshd_loads_a_change_and_its_rollback_however_it_is_started(boot, network, site):
    hosts = {"socket": boot("ssh.socket"), "service": boot("ssh.service"), "plain": with_drop_ins(network.host())}
    hosts["plain"].sh("kill -HUP $(cat /run/sshd.pid)")
    files = {name: {DROP_IN: "VersionAddendum changed\n"} for name in hosts}
    files["socket"][SOCKET] = "[Socket]\nListenStream=2200\n"
    declare(site.manage(**hosts), **files).run("apply", "--yes", code=0)
    assert all(greeting(host).endswith(" changed") for host in hosts.values())
    assert greeting(hosts["socket"], 2200).startswith("SSH-2.0")
    site.run("rollback", "--yes", code=0)
    assert all(greeting(host).startswith("SSH-2.0") and "changed" not in greeting(host) for host in hosts.values())
    assert not greeting(hosts["socket"], 2200)


@pytest.mark.soak
def test_a_socket_that_moves_away_or_ignores_the_port_fails_the_change(boot, site):
    hosts = {"moved": boot("ssh.socket"), "deaf": boot("ssh.socket")}
    site.manage(**hosts)
    declare(site, moved={SOCKET: "[Socket]\nListenStream=\nListenStream=2200\n"})
    assert "the change locks us out" in site.run("apply", "--yes", code=3).text
    assert (bool(greeting(hosts["moved"])), greeting(hosts["moved"], 2200)) == (True, "")
    declare(site, deaf={DROP_IN: "Port 2200\n"})
    assert "does not listen on port 2200" in site.run("apply", "--yes", code=3).text


def networkd(*own_addresses):
    return {
        "/etc/systemd/network/10-eth0.network": "[Match]\nName=eth0\n[Network]\n"
        + "".join(f"Address={address}/24\n" for address in own_addresses)
    }


def netplan(*own_addresses):
    config = {
        "network": {"version": 2, "ethernets": {"eth0": {"addresses": [f"{address}/24" for address in own_addresses]}}}
    }
    return {"/etc/netplan/50-eth0.yaml": json.dumps(config)}


def network_manager(*own_addresses):
    listed = "".join(f"address{number}={address}/24\n" for number, address in enumerate(own_addresses, 1))
    link = "[connection]\nid=eth0\ntype=ethernet\ninterface-name=eth0\n"
    text = f"{link}[ipv4]\nmethod=manual\n{listed}[ipv6]\nmethod=ignore\n"
    return {"/etc/NetworkManager/system-connections/eth0.nmconnection": text}


def managed_by(boot, manager):
    def prepare(host):
        add_network_tools(host)
        host.write("/etc/NetworkManager/NetworkManager.conf", _NETWORK_MANAGER)

    def configure(host):
        for path, text in manager(host.address).items():
            host.write(path, text)
            host.sh(f"chmod {644 if manager is networkd else 600} {path}")

    host = boot("ssh.service", prepare=prepare)
    configure(host)
    host.sh("ip -4 address flush dev eth0")
    if manager is netplan:
        # A container has no udev to trigger.
        host.sh("ln -sf /bin/true /usr/bin/udevadm; systemctl start systemd-networkd; netplan apply")
    elif manager is networkd:
        host.sh("systemctl start systemd-networkd")
    else:
        host.sh("systemctl start NetworkManager; nm-online -s; nmcli connection up filename " + next(iter(manager())))
    if manager is not network_manager:
        wait_until(lambda: "configured" in (state := host.sh("networkctl list eth0")) or "failed" in state, "it is up")
        assert "configured" in host.sh("networkctl list eth0")
    return host


def test_each_network_manager_loads_a_change_and_its_rollback_on_a_drained_node(boot, site):
    managers = {manager.__name__.replace("_", "-"): manager for manager in (networkd, netplan, network_manager)}
    hosts = {name: managed_by(boot, manager) for name, manager in managers.items()}
    declare(site.manage(**hosts), **{name: managers[name](host.address, "10.99.0.1") for name, host in hosts.items()})
    assert site.run("apply", "--yes", code=0).out.count("(drain)") == len(hosts)
    assert [addresses(host) for host in hosts.values()] == [{host.address, "10.99.0.1"} for host in hosts.values()]
    site.run("rollback", "--yes", code=0)
    assert [addresses(host) for host in hosts.values()] == [{host.address} for host in hosts.values()]


@pytest.mark.soak
@pytest.mark.parametrize("manager", [netplan, networkd, network_manager])
def test_the_timer_brings_the_old_address_back(boot, site, manager):
    host = managed_by(boot, manager)
    declare(site.manage(gpu01=host), "revert_within: 20s", gpu01=manager("10.99.0.1"))
    with site.started("apply", "--yes") as apply:
        wait_until(
            lambda: apply.poll() is not None or host.exists("/var/lib/lifecycle-revert/order.json"), "it is armed"
        )
        wait_until(lambda: apply.poll() is not None or addresses(host) == {"10.99.0.1"}, "we are cut off")
        assert apply.poll() is None, apply.communicate()[0]
    wait_until(lambda: addresses(host) == {host.address}, "the timer has fired")
    site.run("rollback", "--yes", code=0)


def test_the_plan_refuses_a_masked_or_missing_unit(boot, site):
    host = boot("ssh.service")
    host.sh("systemctl mask --now systemd-networkd")
    unit = "[Service]\nExecStart=/bin/sleep 600\n[Install]\nWantedBy=multi-user.target\n"
    services = {"systemd-networkd": "running", "typo": "running", "gone": "stopped"}
    files = {"/srv/app.conf": {"content": "x", "restart": "ap"}}
    site.manage(gpu01=host).write(day2=json.dumps({"all": {"services": services, "files": files}}))
    said = site.run("apply", "--yes", code=1).text
    assert "services systemd-networkd is refused: the unit systemd-networkd is masked" in said
    assert "services typo is refused: there is no unit typo" in said
    assert "files /srv/app.conf is refused: there is no unit ap" in said
    assert "gone is refused" not in said
    files = {"/etc/systemd/system/app.service": {"content": unit}}
    site.write(day2=json.dumps({"all": {"services": {"app": "running"}, "files": files}})).run("plan", code=2)


@pytest.mark.soak
def test_a_port_reaches_a_socket_that_is_generated_from_sshd_config(boot, site):
    """As Ubuntu 24.04 does it, with a script in place of its sshd-socket-generator."""
    host = boot("ssh.socket")
    host.write(
        generator := "/usr/lib/systemd/system-generators/sshd-socket-generator",
        "#!/bin/sh\nmkdir $1/ssh.socket.d\n{ echo '[Socket]'; echo ListenStream=; "
        "cat /etc/ssh/sshd_config /etc/ssh/sshd_config.d/* | sed -n 's/^Port /ListenStream=/p'; "
        "} > $1/ssh.socket.d/addresses.conf\n",
    )
    host.write("/etc/systemd/system/ssh.service.d/00-socket.conf", "[Unit]\nAfter=ssh.socket\nRequires=ssh.socket\n")
    host.sh(f"chmod +x {generator}; systemctl daemon-reload")
    declare(site.manage(gpu01=host), gpu01={DROP_IN: "Port 2200\n"}).run("apply", "--yes", code=0)
    assert greeting(host, 2200).startswith("SSH-2.0")
    site.run("rollback", "--yes", code=0)
    assert (bool(greeting(host)), greeting(host, 2200)) == (True, "")


@pytest.mark.soak
def test_a_rollback_removes_a_new_bridge_and_gives_a_link_back_to_its_earlier_profile(boot, site):
    hosts = {"netplan": managed_by(boot, netplan), "profiles": managed_by(boot, network_manager)}
    [(path, text)] = network_manager(hosts["profiles"].address, "10.99.0.1").items()
    other = path.replace("eth0.", "other.")
    day2 = {
        "netplan": {"files": {"/etc/netplan/60-br.yaml": {"content": "network: {version: 2, bridges: {br9: {}}}\n"}}},
        "profiles": {"files": {other: {"content": text.replace("id=eth0", "id=other"), "mode": "0600"}}},
    }
    site.manage(**hosts).write(day2=json.dumps(day2), rollout="waves: [100%]").run("apply", "--yes", code=0)
    assert "br9" in hosts["netplan"].sh("ip -br link")
    assert "10.99.0.1" in addresses(hosts["profiles"])
    site.run("rollback", "--yes", code=0)
    assert "br9" not in hosts["netplan"].sh("ip -br link")
    assert addresses(hosts["profiles"]) == {hosts["profiles"].address}

    site.write(day2=json.dumps({"profiles": {"files": {other: {"content": "nonsense\n", "mode": "0600"}}}}))
    assert f"NetworkManager rejects {other}" in site.run("apply", "--yes", code=3).out


@pytest.mark.soak
def test_a_link_that_networkd_gives_up_fails_the_change(boot, site):
    host = managed_by(boot, networkd)
    [(path, text)] = networkd(host.address).items()
    declare(
        site.manage(gpu01=host),
        gpu01={path: text + "[Route]\nDestination=10.98.0.0/24\nScope=host\nGateway=10.77.99.1\nGatewayOnLink=yes\n"},
    )
    assert f"systemd-networkd has failed to set up the link of {path}" in site.run("apply", "--yes", code=3).out
    assert "configured" in host.sh("networkctl list eth0")
