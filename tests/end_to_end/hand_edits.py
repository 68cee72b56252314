"""Changes that people make by hand, each with the one difference that it must cause and with its undoing."""

import json
from typing import NamedTuple

from tests.lab.driving import eventually

BGP = "vtysh -c configure -c 'router bgp' -c"
LIMITS, LLDP = "/etc/security/limits.d/90-rdma.conf", "/etc/lldpd.d/description.conf"
RAIL, MUNGE = "/etc/systemd/network/10-lifecycle-rail0.network", "/etc/munge/munge.key"
ECN_AT_BOOT = "/etc/sysctl.d/zz-lifecycle-net.ipv4.tcp_ecn.conf"
ENTRY = "mren -i /dev/vda@@1M '::/loader/entries/os-*-a*.conf'"


class Edit(NamedTuple):
    stage: str
    target: str
    path: tuple[str, ...]
    do: str
    undo: str


def of_file(stage, target, path, file, do):
    kept = f"/root/kept-{file.replace('/', '-')}"
    return Edit(stage, target, path, f"cp -a {file} {kept} && {do} {file}", f"rm -f {file}; mv {kept} {file}")


def of_managed_file(stage, target, file, field, do):
    return of_file(stage, target, ("files", file, *filter(None, [field])), file, do)


def of_switch(target, path, command, wrong, right):
    return Edit("fabric", target, path, command.format(wrong), command.format(right))


def of_service(stage, target, name, field, do, undo):
    return Edit(stage, target, ("services", name, field), f"systemctl {do} {name}", f"systemctl {undo} {name}")


HARDWARE = {
    "gpu01": (("server", "system", "bios_version"), lambda server: {"bios_version": "1.9"}),
    "gpu02": (("firmware", "BMC", "version"), lambda server: {"firmware": {"BMC": "0.9"}}),
    "gpu03": (("server", "memory", "gib"), lambda server: {"memory_gib": 1984}),
    "gpu04": (("server", "system", "health"), lambda server: {"health": "Critical"}),
}
IMAGING = [
    of_file(
        "imaging", "gpu01", ("image", "root", "digest"), "/etc/lifecycle/image.json", "sed -i 's/sha256:./sha256:x/'"
    ),
    Edit(
        "imaging",
        "head",
        ("image", "slot", "state"),
        f"MTOOLS_SKIP_CHECK=1 {ENTRY} ::/loader/entries/os-1-a+0-1.conf",
        f"MTOOLS_SKIP_CHECK=1 {ENTRY} ::/loader/entries/os-1-a.conf",
    ),
]
REPAIRABLE = [
    of_switch(
        "leaf1", ("config", "router bgp", "neighbor swp33 shutdown"), BGP + " '{}neighbor swp33 shutdown'", "", "no "
    ),
    of_switch("spine1", ("ports", "swp1", "mtu"), "ip link set swp1 mtu {}", 1500, 9000),
    of_switch("spine1", ("ports", "swp2", "state"), "ip link set swp2 {}", "down", "up"),
    of_switch(
        "leaf2",
        ("config", "interface swp1", "description"),
        "vtysh -c configure -c 'interface swp1' -c 'description {}'",
        "spare",
        "gpu01 rail1",
    ),
    of_file("fabric", "spine2", ("config", "router bgp", "saved"), "/etc/frr/frr.conf", "sed -i /multipath-relax/d"),
    of_managed_file("bootstrap", "gpu03", "/etc/slurm/slurm.conf", "content", "echo '# mine' >>"),
    of_managed_file("bootstrap", "gpu01", MUNGE, "mode", "chmod 400"),
    of_managed_file("bootstrap", "gpu02", RAIL, None, "rm"),
    of_service("bootstrap", "gpu04", "chrony", "state", "stop", "start"),
    of_service("bootstrap", "head", "munge", "enabled", "disable", "enable"),
    Edit(
        "scheduling",
        "head",
        ("partitions", "debug", "priority_tier"),
        "scontrol update PartitionName=debug PriorityTier=3",
        "scontrol update PartitionName=debug PriorityTier=10",
    ),
    of_file(
        "scheduling", "head", ("partitions", "train", "saved"), "/etc/slurm/partitions.conf", "sed -i s/=2-00/=3-00/"
    ),
    of_managed_file("day2", "head", "/etc/motd", "content", "sed -i s/rack/RACK/"),
    of_managed_file("day2", "gpu01", LIMITS, "mode", "chmod 664"),
    of_managed_file("day2", "gpu02", LLDP, None, "rm"),
    Edit(
        "day2",
        "gpu03",
        ("sysctl", "net.ipv4.tcp_ecn", "value"),
        "sysctl net.ipv4.tcp_ecn=0",
        "sysctl net.ipv4.tcp_ecn=1",
    ),
    of_file("day2", "gpu04", ("sysctl", "net.ipv4.tcp_ecn", "at_boot"), ECN_AT_BOOT, "rm"),
    Edit(
        "day2", "gpu04", ("packages", "numactl"), "dpkg --remove numactl", "apt-get update; apt-get install -y numactl"
    ),
    of_service("day2", "gpu03", "lldpd", "enabled", "disable", "enable"),
]
SWITCH_KERNEL = of_switch(
    "leaf2",
    ("sysctl", "net.ipv4.fib_multipath_hash_policy", "value"),
    "sysctl net.ipv4.fib_multipath_hash_policy={}",
    0,
    1,
)
# Defaults, order, spacing, other spellings and timestamps.
MEANINGLESS = [
    Edit("fabric", "leaf1", (), f"{BGP} 'bgp log-neighbor-changes'", "true"),
    of_file("fabric", "spine1", (), "/etc/frr/frr.conf", r"sed -i '/router-id/{h;d}; /multipath-relax/{s/$/  /;G}'"),
    of_file("scheduling", "head", (), "/etc/slurm/partitions.conf", "sed -i 's/MaxTime=2-00:00:00/maxtime=2880  /'"),
    of_file("day2", "gpu01", (), ECN_AT_BOOT, r"sed -i 's/ *= */  =\t/'"),
    Edit("day2", "gpu03", (), "touch /etc/motd; systemctl restart lldpd", "true"),
]


def make(lab, edits, side="do"):
    for target in dict.fromkeys(each.target for each in edits):
        lab.on(target, "set -e; " + "; ".join(getattr(each, side) for each in edits if each.target == target))


def refit(lab, node, change):
    """Returns how to undo it."""
    file = lab.root / f".lifecycle/lab/machines/{node}/hardware.json"
    before = json.loads(file.read_text())

    def put(server):
        file.write_text(json.dumps(server))
        eventually(lambda: json.loads(lab.on(node, "cat /run/lab/hardware.json")) == server)

    put(before | change(before))
    return lambda: put(before)
