"""Turns a fresh Debian into the root filesystem that nodes, switches and the deploy image share."""

from pathlib import Path

from lifecycle.host.programs import run
from lifecycle.lab.layout import ON_NODE_SHARED
from lifecycle.lab.spec import GATEWAY, HTTP_PORT, MANAGEMENT_PORT

FILES = {
    "etc/machine-id": "",
    "etc/hostname": "localhost\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "etc/motd": "",
    "etc/default/locale": "LANG=C.UTF-8\n",
    "etc/apt/sources.list": f"deb [trusted=yes] http://{GATEWAY}:{HTTP_PORT}/apt ./\n",
    "etc/sudoers.d/ops": "ops ALL=(ALL:ALL) NOPASSWD: ALL\n",
    "etc/systemd/network/10-management.network": f"""\
[Match]
Name={MANAGEMENT_PORT}

[Network]
DHCP=ipv4
LinkLocalAddressing=no
IPv6AcceptRA=no
# The address outlasts networkd, so that at a shutdown the other ends of connections hear that they are closed.
KeepConfiguration=dhcp-on-stop

[DHCPv4]
ClientIdentifier=mac
UseHostname=no
""",
    "etc/lldpd.d/lab.conf": f"""\
configure system hostname .
configure system interface pattern *,!{MANAGEMENT_PORT}
configure lldp portidsubtype ifname
configure lldp tx-interval 2
""",
    "etc/frr/frr.conf": "frr defaults datacenter\nservice integrated-vtysh-config\n",
    "etc/chrony/chrony.conf": """\
confdir /etc/chrony/conf.d
sourcedir /etc/chrony/sources.d
driftfile /var/lib/chrony/chrony.drift
""",
    # The clock is the host's: chronyd measures it (-x) and has no right to set it.
    "etc/default/chrony": 'DAEMON_OPTS="-F 1 -x"\n',
    "usr/lib/systemd/system/chrony.service.d/lab.conf": "[Unit]\nConditionCapability=\n",
    # irqbalance would be skipped in a container. It can run, because /proc/irq is read-only there.
    "usr/lib/systemd/system/irqbalance.service.d/lab.conf": "[Unit]\nConditionVirtualization=\nConditionCPUs=\n",
}
# The gateway's address differs from site to site, so the name server comes from outside the image.
LINKS = {"etc/resolv.conf": str(ON_NODE_SHARED / "resolv.conf")}
REMOVED = (
    "etc/ssh/ssh_host_*",
    "etc/munge/munge.key",
    "etc/apt/apt.conf.d/99mmdebstrap",
    "etc/apt/sources.list.d/*",
    "var/lib/dbus/machine-id",
    # Each has a unit too. With a script beside it, `systemctl enable` has systemd reload three times.
    "etc/init.d/*",
    "etc/rc?.d/*",
    "etc/update-motd.d/*",
)
MASKED = (
    *("systemd-networkd-wait-online.service", "console-getty.service", "e2scrub_reap.service"),
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "e2scrub_all.timer", "fstrim.timer"),
    # These would act on the host's kernel.
    *("sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-fs-fuse-connections.mount"),
    *("systemd-journald-audit.socket", "systemd-modules-load.service"),
)
COMMANDS = (
    ("useradd", "--create-home", "--shell=/bin/bash", "--password=*", "ops"),
    ("chmod", "0440", "/etc/sudoers.d/ops"),
    ("sed", "--in-place", "s/^bgpd=no/bgpd=yes/", "/etc/frr/daemons"),
    ("systemctl", "--root=/", "enable", "systemd-networkd.service"),
    ("systemctl", "--root=/", "disable", "frr", "chrony", "munge", "slurmd", "slurmctld"),
    ("systemctl", "--root=/", "mask", *MASKED),
)
RECIPE = (FILES, LINKS, REMOVED, COMMANDS)


def prepare(tarball: Path, root: Path) -> None:
    """Unpacks Debian into `root`, and configures it for the lab."""
    root.mkdir()
    run(
        *("tar", "--extract", "--file", tarball, "--directory", root),
        *("--numeric-owner", "--xattrs", "--xattrs-include=*", "--exclude=./dev/*"),
        purpose="unpack the lab's root filesystem",
    )
    for pattern in (*REMOVED, *LINKS):
        for path in root.glob(pattern):
            path.unlink()
    for name, target in LINKS.items():
        (root / name).symlink_to(target)
    for name, content in FILES.items():
        path = root / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
    for command in COMMANDS:
        run("chroot", root, *command, purpose="configure the lab's root filesystem")
