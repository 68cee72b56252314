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


ECN = "net.ipv4.tcp_ecn"
BOOT_FILE = f"/etc/sysctl.d/zz-lifecycle-{ECN}.conf"
OTHER_FILES = {
    "later": f"echo '{ECN} = 0' > /etc/sysctl.d/zzz.conf",
    "slashes": "mkdir /run/sysctl.d; echo ' -net/ipv4//tcp_ecn=0' > /run/sysctl.d/zzz.conf",
    "linked": f"echo '{ECN}=0' >> /etc/sysctl.conf; ln -s ../sysctl.conf /etc/sysctl.d/zzz.conf",
    "unset": f"echo '-{ECN}' > /usr/lib/sysctl.d/zzz.conf",
    "earlier": f"echo '{ECN}=0' | tee -a /etc/sysctl.conf /etc/sysctl.d/zzz.conf.old /etc/sysctl.d/99-x.conf",
    "glob": "echo 'net.ipv4.tcp_ec? = 0' > /etc/sysctl.d/zzz.conf",
    "masked": f"echo '{ECN}=0' > /usr/lib/sysctl.d/zzz.conf; ln -s /dev/null /etc/sysctl.d/zzz.conf",
    "equal": f"printf '{ECN}=0\\n{ECN}=1\\n#{ECN}=0\\n' > /etc/sysctl.d/zzz.conf",
}


def value_after_boot(host):
    """By systemd's own program, held to this parameter of the host's own network namespace."""
    return host.sh(
        f"sysctl -qw {ECN}=2; /usr/lib/systemd/systemd-sysctl --prefix={ECN}; sysctl -n {ECN}; sysctl -qw {ECN}=1"
    )


def test_a_file_that_wins_at_boot_is_drift_and_is_named_in_the_plan(network, site):
    hosts = {name: network.host() for name in OTHER_FILES}
    for name, host in hosts.items():
        host.sh(f"echo '{ECN} = 1' > {BOOT_FILE}; {OTHER_FILES[name]}")
    overridden = {name for name, host in hosts.items() if value_after_boot(host) != "1"}
    assert overridden == {"later", "slashes", "linked", "unset"}
    site.manage(**hosts).write(day2=f"all: {{sysctl: {{{ECN}: 1}}}}")
    drift = site.run("drift", "--json", code=2)
    assert {(target, path[2]) for _, target, path, _ in drift.differences()} == {
        (line, "at_boot") for line in overridden
    }
    assert "0 (from /run/sysctl.d/zzz.conf)" in drift.out
    said = " ".join(site.run("apply", "--yes", code=1).text.split())
    assert "/etc/sysctl.d/zzz.conf comes later at boot and sets it to 0" in said
    assert "/usr/lib/sysctl.d/zzz.conf comes later at boot and leaves it unset" in said

    site.write(day2=f"all: {{sysctl: {{{ECN}: 1}}, files: {{/etc/sysctl.d/zzz.conf: {{content: '# none'}}}}}}")
    site.run("apply", "--yes", "--limit", "later,slashes", code=0)
    assert [value_after_boot(hosts[name]) for name in ("later", "slashes")] == ["1", "1"]


def test_what_the_kernel_changes_too_is_planned_and_restored_and_a_hand_edit_is_spared(network, site):
    host = network.host()
    look = "cd /proc/sys/net/ipv4; grep . tcp_ecn conf/*/forwarding conf/all/accept_redirects; ls -A /etc/sysctl.d"
    host.sh("cd /proc/sys/net/ipv4; echo 0 > ip_forward; echo 1 | tee conf/lo/forwarding conf/all/accept_redirects")
    before = host.sh(look)
    site.manage(gpu01=host).write(day2=f"all: {{sysctl: {{{ECN}: 1, net.ipv4.ip_forward: 1}}}}")
    said = site.run("apply", "--yes", code=0).text
    assert "also changes sysctl net.ipv4.conf.all.accept_redirects" in said
    assert "on every interface" in said

    host.sh(f"echo 'net.ipv4.tcp_sack = 0' >> {BOOT_FILE}")
    assert "other_lines" in site.run("rollback", "--yes", code=1).text
    host.sh(f"grep -q sack {BOOT_FILE}; sed -i /sack/d {BOOT_FILE}")
    site.run("rollback", "--yes", code=0)
    assert host.sh(look) == before


def test_a_read_only_parameter_and_a_change_for_good_are_named_in_the_plan(network, site):
    host = network.host()
    # Plain files stand in for the parameters that all hosts share with this machine.
    host.sh("mount -t tmpfs none /proc/sys/vm; cd /proc/sys/vm; echo 0 > dirty_bytes; echo 20 > dirty_ratio")
    host.sh("echo 0 > /run/bpf; mount --bind /run/bpf /proc/sys/kernel/unprivileged_bpf_disabled")
    parameters = "vm.dirty_bytes: 65536, kernel.unprivileged_bpf_disabled: 1"
    parameters += ", net.ipv4.tcp_available_congestion_control: x"
    said = " ".join(
        site.manage(gpu01=host).write(day2=f"all: {{sysctl: {{{parameters}}}}}").run("plan", code=1).text.split()
    )
    assert "tcp_available_congestion_control is read-only" in said
    assert "the kernel keeps it at 1 until the next boot" in said
    assert "also changes sysctl vm.dirty_ratio" in said
