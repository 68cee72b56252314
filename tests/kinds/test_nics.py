import json
import os
import shutil
from pathlib import Path

import pytest

from tests.kinds.nic_host import add_nic, install, with_fabric

pytestmark = pytest.mark.sshd
CAPTURE = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"), "gpu-node/ib/mlnx_qos-partial.txt")
DAY2 = "all: {nics: {ens1np0: from_fabric}}"
UNIT = "/etc/systemd/system/lifecycle-nic-ens1np0.service"
CLASS, CNP = "/sys/class/infiniband/mlx5_0/tc/1/traffic_class", "/sys/class/net/ens1np0/ecn/roce_np"
# The driver prints a traffic class in other words than it takes one.
TRAFFIC_CLASS_DRIVER = f"""
mkdir -p $(dirname {CLASS}); : > {CLASS}
(while sleep 0.01; do case $(cat {CLASS}) in
    -1) : > {CLASS};; [0-9]*) sed -i 's/^/Global tclass=/' {CLASS};;
esac; done) </dev/null >/dev/null 2>&1 &
echo $! > /run/driver.pid
"""


@pytest.fixture
def host(network, site):
    made = network.host()
    add_nic(made)
    site.manage(gpu01=made).write(day2=DAY2)
    return made


def qos(host):
    nic = json.loads(host.read("/run/qos-ens1np0"))
    return [priority for priority, is_on in enumerate(nic["pfc"]) if is_on], sorted(map(tuple, nic["map"]))


def mtu(host):
    return json.loads(host.sh("ip -j link show ens1np0"))[0]["mtu"]


@pytest.mark.parametrize("tool", ["dcb", pytest.param("mlnx_qos", marks=pytest.mark.soak)])
def test_the_intent_reaches_the_nic_returns_after_a_boot_and_is_rolled_back(host, site, tool):
    install(host, tool)
    found = json.dumps({"pfc": [True] + [False] * 7, "map": [[10, 7], [26, 1]]})
    host.write("/run/qos-ens1np0", found)
    host.sh(f"mkdir -p /sys/class/net/ens1np0/device/infiniband/mlx5_0 {CNP}; {TRAFFIC_CLASS_DRIVER}")
    reset_markings = f"echo 48 > {CNP}/cnp_dscp; echo 6 > {CNP}/cnp_802p_prio; : > {CLASS}"
    host.sh(reset_markings)
    with_fabric(site, "mtu: 4200\nroce: {dscp: 24, priority: 4, cnp_dscp: 46, cnp_priority: 7}")

    def state():
        return mtu(host), qos(host), host.sh(f"sleep 0.2; cat {CLASS} {CNP}/cnp_dscp {CNP}/cnp_802p_prio").splitlines()

    before = state()
    priorities = {dscp: dscp // 8 for dscp in range(64)} | {24: 4, 46: 7}
    intended = (4200, ([4], sorted(priorities.items())), ["Global tclass=98", "46", "7"])
    assert "drain" in site.run("plan", code=2).out
    site.run("apply", "--yes", code=0)
    assert state() == intended

    host.sh(f"rm /run/qos-ens1np0; ip link set ens1np0 mtu 1500; {reset_markings}")
    drifted = {path[2] for _, _, path, _ in site.run("drift", "--json", code=2).differences()}
    assert drifted == {"mtu", "trust", "dscp_map", "pfc", "traffic_class", "cnp_dscp", "cnp_priority"}
    unit = "/etc/systemd/system/multi-user.target.wants/lifecycle-nic-ens1np0.service"
    host.sh(f"PATH=/usr/local/bin:$PATH $(sed -n 's/^ExecStart=//p' {unit})")
    assert state() == intended
    if shutil.which("systemd-analyze"):
        assert host.sh(f"systemd-analyze verify {unit} 2>&1") == ""

    host.sh(f"rm {unit}")
    assert [path[2] for _, _, path, _ in site.run("drift", "--json", code=2).differences()] == ["at_boot"]
    site.run("rollback", "--yes", "--overwrite-drift", code=0)
    assert state() == before
    assert host.sh("kill $(cat /run/driver.pid); find /etc -name '*ens1np0*'") == ""


def test_the_real_dcb_says_that_a_veth_has_no_dcb(host, site):
    assert "does not support DCB" in with_fabric(site).run("apply", "--yes", code=1).text
    assert mtu(host) == 1500


def test_nics_that_cannot_or_must_not_be_set_are_refused_in_the_plan(host, site):
    install(host, "mlnx_qos")
    add_nic(host, "inbox")
    host.write("/run/qos-ens1np0", json.dumps({"pfc": [False] * 8, "map": [], "dcbx": "Firmware"}))
    host.sh(
        "mkdir -p /sys/class/net/inbox/device/infiniband/mlx5_0; ip link add br0 type bridge; ip address flush eth0; "
        f"ip link set eth0 master br0; ip address add {host.address}/24 dev br0; ip link set br0 up"
    )
    site.write(day2="all: {nics: {eth0: from_fabric, ens1np0: from_fabric, inbox: from_fabric, rails: from_fabric}}")
    said = " ".join(with_fabric(site).run("apply", "--yes", code=1).text.split())
    assert "nics eth0 is refused: it carries lifecycle's own SSH session" in said
    assert "nics ens1np0 is refused: its firmware takes PFC from the switch" in said
    assert "nics inbox is refused: its driver has no setting for traffic_class, cnp_dscp, cnp_priority" in said
    assert "nics rail0 is refused: the node has no such NIC" in said
    site.write(day2="all: {nics: {inbox: {rdma_marking: false}}}").run("plan", code=2)


def test_output_that_is_not_understood_is_unknown(host, site):
    install(host, "mlnx_qos", "#!/bin/sh\necho 'Priority trust state: dscp'")
    assert with_fabric(site).run("drift", "--json", code=2).statuses() == {"gpu01": "unknown"}


@pytest.mark.parametrize("source", ["capture", "own"])
def test_output_without_a_dscp_map_is_read_and_leaves_no_way_back(host, site, source):
    if source == "capture" and not CAPTURE.exists():
        pytest.skip("LIFECYCLE_DEVICE_DATA names no captures")
    own = "Priority trust state: dscp\n\tenabled 0 0 0 0 0 1 0 0 \n\tbuffer 1 1 0 0 0 0 0 0\n"
    host.write("/run/shown", CAPTURE.read_text() if source == "capture" else own)
    install(host, "mlnx_qos", "#!/bin/sh\ncat /run/shown")
    (result,) = with_fabric(site).run("drift", "--json", code=2).json["results"]
    found = {difference["path"][2]: difference["observed"] for difference in result["differences"]}
    assert found == {"mtu": 1500, "pfc": [5], "dscp_map": None, "at_boot": None}
    assert "does not show the DSCP map" in site.run("apply", "--yes", code=1).text


@pytest.mark.soak
def test_a_link_above_and_an_edited_unit_come_back_with_a_rollback(host, site):
    install(host, "dcb")
    host.sh("ip link set ens1np0 mtu 9000; ip link add link ens1np0 name storage mtu 9000 type macvlan")
    host.write(UNIT, "[Service]\nExecStart=/opt/site/roce.sh\n")
    look = "ip link show storage | grep -o 'mtu [0-9]*'; find /etc -name '*ens1np0*' -print -exec cat {} ';'"
    before = host.sh(look)
    said = with_fabric(site, "mtu: 4200\nroce: true").run("apply", "--yes", code=0).text
    assert "also lowers the MTU of storage: 9000 -> 4200" in said
    site.run("rollback", "--yes", code=0)
    assert host.sh(look) == before
