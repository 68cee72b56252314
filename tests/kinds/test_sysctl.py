import pytest

pytestmark = pytest.mark.sshd


def test_an_unknown_parameter_is_refused_and_a_rejected_value_is_rolled_back(host, site):
    site.manage(gpu01=host).write(day2="all: {sysctl: {net.ipv4.no_such: 1}}")
    assert "no such parameter" in site.run("plan", code=1).text
    look = "cat /proc/sys/net/ipv4/tcp_ecn /proc/sys/net/ipv4/ip_local_reserved_ports; ls /etc/sysctl.d"
    before = host.sh(look)
    site.write(day2="all: {sysctl: {net.ipv4.ip_local_reserved_ports: 8080, net.ipv4.tcp_ecn: maybe}}")
    assert "net.ipv4.tcp_ecn: Invalid argument" in site.run("apply", "--yes", code=3).text
    assert host.sh(look) == before


def test_a_parameter_can_be_dropped_after_its_interface_has_gone(host, site):
    host.sh("ip link add rail.100 type veth peer name peer")
    site.manage(gpu01=host).write(day2="all: {sysctl: {net.ipv4.conf.rail/100.arp_ignore: 2}}")
    site.run("apply", "--yes", code=0)
    assert host.sh("cat /proc/sys/net/ipv4/conf/rail.100/arp_ignore; ip link delete rail.100") == "2"
    site.write(day2="all: {}").run("apply", "--yes", code=0)
    assert "zz-lifecycle" not in host.sh("ls /etc/sysctl.d")
