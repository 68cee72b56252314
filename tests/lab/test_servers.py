"""One lab with a blank server, driven through its BMC by the real sushy client."""

import asyncio
import json
import socket
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import asyncssh
import pytest
import requests
import sushy

from lifecycle.errors import LifecycleError
from lifecycle.host.programs import run
from lifecycle.lab import servers
from lifecycle.lab.layout import LabFolder, public_key_path
from lifecycle.lab.spec import GATEWAY
from lifecycle.site.site import Site
from tests.commands import SiteFolder
from tests.lab.driving import attempt, eventually, on_the_gateways_network, running, shell
from tests.lab.sites import imaging_file, make_site

pytestmark = pytest.mark.lab

NODE, BMC, READY = "10.77.0.11", "172.20.1.11", "10.77.0.12"
DEPLOY_URL = "http://10.77.0.1:8080/images/deploy.img"
SITE = f"""
name: t
nodes:
  gpu01:
    address: {NODE}
    bmc: {{url: "https://{BMC}", user: admin, password: "file:.lifecycle/lab/bmc-password"}}
  ready01: {{address: {READY}}}
switches:
  spine1: {{address: 10.77.2.1, role: spine}}
  leaf1: {{address: 10.77.2.11, role: leaf}}
"""
SYSTEM = "/redfish/v1/Systems/1"
DELAY = "AcPwrRcvryUserDelay"
ESP = "/dev/vda@@1M"
# Slot a gets the node image, with the deploy image's keys. Slot b stays empty, so it cannot start.
INSTALL = f"""
set -eo pipefail
a=AAAAAAAA-0000-4000-8000-000000000001 b=BBBBBBBB-0000-4000-8000-000000000002
printf '%s\\n' 'label: gpt' start=1M,size=63M,name=esp start=64M,size=1G,name=slot-a,uuid=$a \\
    size=1G,name=slot-b,uuid=$b | sfdisk -q /dev/vda
mkfs.vfat -F 32 -s 1 --offset 2048 /dev/vda $((63 * 1024)) >&2
mmd -i {ESP} ::/loader ::/loader/entries
echo "options root=PARTUUID=$a" | mcopy -i {ESP} - ::/loader/entries/os-1-a+1.conf
echo "options root=PARTUUID=$b panic=1" | mcopy -i {ESP} - ::/loader/b
curl -fsS http://lab-gateway:8080/images/node-v1.ext4.zst | zstd -d |
    dd of=/dev/vda bs=1M seek=64 conv=notrunc iflag=fullblock status=none
printf '%s\\n' 'cd /etc/ssh' 'write /etc/ssh/ssh_host_ed25519_key ssh_host_ed25519_key' 'cd /root/.ssh' \\
    'write /root/.ssh/authorized_keys authorized_keys' | debugfs -w -f - "/dev/vda?offset=$((64 << 20))"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    root = tmp_path_factory.mktemp("lab") / ("it's 100% a long, odd: path " * 4).strip()
    site = make_site(
        root,
        site=SITE,
        hardware="profiles: {p: {nodes: all, model: G2, cpus: 2, memory_gib: 64, gpus: 2, gpu_model: H100}}",
        fabric="{nodes: gpu01, rails: 1}",
        imaging=imaging_file(DEPLOY_URL, "gpu01"),
    )
    with running(site):
        folder = LabFolder.of_site(root)
        with folder.known_hosts.open("a") as pins:
            pins.write(f"{NODE} {public_key_path(folder.deploy_host_key).read_text()}")
        yield site


@pytest.fixture
def system(site: Site, monkeypatch: pytest.MonkeyPatch) -> Iterator[Any]:
    monkeypatch.setenv("no_proxy", "*")
    with on_the_gateways_network(site):
        auth = sushy.auth.SessionOrBasicAuth("admin", LabFolder.of_site(site.root).bmc_password.read_text())
        system = connect(site, auth).get_system(SYSTEM)
        yield system
        system.reset_system(sushy.ResetType.FORCE_OFF)
        auth.close()


def connect(site: Site, auth: Any) -> Any:
    certificate = LabFolder.of_site(site.root).certificates / f"{BMC}_443.pem"
    return sushy.Sushy(f"https://{BMC}", auth=auth, verify=str(certificate))


def cd_of(system: Any) -> Any:
    return system.managers[0].virtual_media.get_members()[0]


def power_of(system: Any) -> Any:
    system.refresh()
    return system.power_state


def answers_ping(site: Site) -> bool:
    return attempt(site, GATEWAY, f"ping -c 1 -W 1 {NODE}").returncode == 0


def next_boot(site: Site, previous: str = "") -> str:
    """Wait for a boot other than `previous` to finish with no failed unit, and return its id."""
    script = "systemctl is-system-running --wait >&2 && cat /proc/sys/kernel/random/boot_id"
    eventually(lambda: attempt(site, "gpu01", script).stdout.strip() not in ("", previous))
    return shell(site, "gpu01", script)


def boot_deploy_image(site: Site, system: Any) -> str:
    cd_of(system).insert_media(DEPLOY_URL)
    system.set_system_boot_options(sushy.BootSource.CD, enabled=sushy.BootSourceOverrideEnabled.ONCE)
    system.reset_system(sushy.ResetType.ON)
    return next_boot(site)


def test_the_bmc_reports_the_declared_hardware(system: Any) -> None:
    assert (system.model, system.memory_summary.size_gib) == ("G2", 64)
    assert (system.power_state, system.status.health_rollup) == (sushy.PowerState.OFF, sushy.Health.OK)
    processors = [(processor.processor_type.value, processor.model) for processor in system.processors.get_members()]
    assert processors == [("CPU", "Lab CPU")] * 2
    tray = system.root.get_system_collection().get_members()[0]
    assert [(processor.processor_type.value, processor.model) for processor in tray.processors.get_members()] == [
        ("GPU", "H100")
    ] * 2


def test_the_bmc_says_when_it_closes_a_connection(site: Site, system: Any) -> None:
    certificate = str(LabFolder.of_site(site.root).certificates / f"{BMC}_443.pem")
    for asked, said in (("close", "close"), ("keep-alive", None)):
        answer = requests.get(f"https://{BMC}/redfish/v1", headers={"Connection": asked}, verify=certificate)
        assert answer.headers.get("Connection") == said


def test_the_bmc_refuses_a_wrong_password_and_a_missing_image(site: Site, system: Any) -> None:
    for method in (sushy.auth.BasicAuth, sushy.auth.SessionAuth):
        with pytest.raises(sushy.exceptions.AccessError):
            connect(site, method("admin", "wrong")).get_system(SYSTEM)
    with pytest.raises(sushy.exceptions.BadRequestError, match="404"):
        cd_of(system).insert_media("http://lab-gateway:8080/images/missing.img")


def test_asyncssh_reaches_a_switch_through_the_gateway(site: Site) -> None:
    folder = LabFolder.of_site(site.root)
    options = {"config": [str(folder.ssh_config)], "known_hosts": str(folder.known_hosts)}

    async def running_configuration() -> str:
        async with (
            asyncssh.connect(GATEWAY, **options) as gateway,
            asyncssh.connect("10.77.2.11", tunnel=gateway, username="ops", **options) as switch,
        ):
            return str((await switch.run("sudo vtysh -c 'show running-config'", check=True)).stdout)

    assert "hostname leaf1\nno ip forwarding" in asyncio.run(running_configuration())


def test_the_deploy_image_boots_once_and_sees_its_hardware(site: Site, system: Any) -> None:
    boot_deploy_image(site, system)
    identity = shell(
        site, "gpu01", "cat /etc/lifecycle/deploy /sys/class/dmi/id/product_serial && ls /sys/class/net/*/"
    )
    assert identity.split()[0] == system.serial_number
    assert "/sys/class/net/rail0/:" in identity
    report = ElementTree.fromstring(shell(site, "gpu01", "test -c /dev/nvidia1 && sudo -u ops nvidia-smi -q -x"))
    assert [gpu.findtext("product_name") for gpu in report.iter("gpu")] == ["H100", "H100"]

    shell(site, "leaf1", "ip link set swp1 mtu 9216 up")
    shell(site, "gpu01", "ip link set rail0 up")
    eventually(lambda: "lldp.swp1.chassis.name=gpu01" in shell(site, "leaf1", "lldpcli -f keyvalue show neighbors"))

    system.reset_system(sushy.ResetType.FORCE_RESTART)
    assert power_of(system) == sushy.PowerState.ON
    assert not answers_ping(site)
    assert "NO-CARRIER" in shell(site, "leaf1", "ip link show swp1")


def test_the_published_digest_is_that_of_the_uncompressed_image(site: Site) -> None:
    # sha256sum takes five times as long.
    sha256 = "python3 -c 'import hashlib, sys; print(hashlib.file_digest(sys.stdin.buffer, \"sha256\").hexdigest())'"
    digest = shell(site, GATEWAY, f"curl -fsS http://lab-gateway:8080/images/node-v1.ext4.zst | zstd -d | {sha256}")
    assert digest == (LabFolder.of_site(site.root).images / "node-v1.sha256").read_text().strip()


def test_a_node_cannot_change_the_host(site: Site, system: Any) -> None:
    boot_deploy_image(site, system)
    host_forwarding = Path("/proc/sys/net/ipv4/ip_forward").read_text()
    # Each attempt would be harmless if it succeeded: it sets what is set already, or names no module.
    assert "not permitted" in attempt(site, "gpu01", "date --set now").stderr
    rewrite = 'value=$(cat /proc/sys/vm/swappiness); echo "$value" > /proc/sys/vm/swappiness'
    assert "Read-only" in attempt(site, "gpu01", rewrite).stderr
    unload = "import ctypes; libc = ctypes.CDLL(None); libc.delete_module(b'no_such_module', 0); libc.perror(None)"
    assert "not permitted" in attempt(site, "gpu01", f'python3 -c "{unload}"').stderr
    shell(site, "gpu01", f"sysctl net.ipv4.ip_forward={1 - int(host_forwarding)}")
    assert Path("/proc/sys/net/ipv4/ip_forward").read_text() == host_forwarding
    assert shell(site, GATEWAY, "ip route show default; ip -6 route show default") == ""


def test_a_written_disk_boots_counts_tries_and_falls_back(site: Site, system: Any) -> None:
    def entries() -> list[str]:
        listing = shell(site, "gpu01", f"mdir -b -i {ESP} ::/loader/entries")
        return sorted(line.rpartition("/")[2] for line in listing.split())

    boot = boot_deploy_image(site, system)
    shell(site, "gpu01", INSTALL)
    system.reset_system(sushy.ResetType.GRACEFUL_RESTART)
    boot = next_boot(site, boot)
    assert entries() == ["os-1-a+0-1.conf"]
    shell(site, "gpu01", "test ! -e /etc/lifecycle/deploy && apt-get update && apt-get install -y tree")

    shell(site, "gpu01", f"mren -i {ESP} ::/loader/entries/os-1-a+0-1.conf ::/loader/entries/os-1-a.conf")
    shell(site, "gpu01", f"mcopy -i {ESP} ::/loader/b ::/loader/entries/os-2-b+1.conf && sysctl net.ipv4.tcp_ecn=1")
    attempt(site, "gpu01", "systemctl reboot")
    next_boot(site, boot)
    assert entries() == ["os-1-a.conf", "os-2-b+0-1.conf"]
    assert shell(site, "gpu01", "command -v tree && sysctl -n net.ipv4.tcp_ecn").split() == ["/usr/bin/tree", "2"]

    attempt(site, "gpu01", "systemctl poweroff")
    eventually(lambda: power_of(system) == sushy.PowerState.OFF)
    assert not answers_ping(site)
    assert not loop_devices(site)

    system.reset_system(sushy.ResetType.ON)
    next_boot(site)
    assert loop_devices(site)
    system.reset_system(sushy.ResetType.GRACEFUL_SHUTDOWN)
    eventually(lambda: power_of(system) == sushy.PowerState.OFF)
    # The other tests expect a blank disk.
    with LabFolder.of_site(site.root).disk("gpu01").open("r+b") as disk:
        disk.write(bytes(2 << 20))


def delays(system: Any) -> tuple[int, int | None]:
    """The current and the pending value of one BIOS setting."""
    bios = system.bios
    bios.refresh()
    return bios.attributes[DELAY], bios.pending_attributes.get(DELAY)


def test_bios_settings_wait_for_a_boot_even_of_nothing(system: Any) -> None:
    system.reset_system(sushy.ResetType.ON)
    system.bios.set_attribute(DELAY, 70)
    system.reset_system(sushy.ResetType.FORCE_OFF)
    assert delays(system) == (60, 70)
    system.reset_system(sushy.ResetType.ON)
    assert delays(system) == (70, None)


def test_faults_show_at_once_and_a_reboot_ends_only_the_volatile_ones(site: Site, system: Any) -> None:
    def lab_fault(*words: str) -> list[tuple[str, int | None]]:
        report = SiteFolder(site.root).run("lab", "fault", *words, "--json", "--yes", code=0).json
        return [(entry["fault"], entry["slot"]) for entry in report["injected"]]

    with pytest.raises(LifecycleError, match="the node is off"):
        servers.inject(site.root, "gpu01", "ecc", None, None)
    with pytest.raises(LifecycleError, match="Did you mean 'gpu01'"):
        servers.inject(site.root, "gpu1", "ecc", None, None)
    boot_deploy_image(site, system)
    system.bios.set_attribute(DELAY, 80)
    for fault in ("ecc", "pcie", "bmc"):
        servers.inject(site.root, "gpu01", fault, None, None)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((BMC, 443))
    listed = lab_fault("gpu01", "xid", "--code", "48", "--slot", "1")
    assert listed == [("ecc", 0), ("pcie", 0), ("xid", 1), ("bmc", None)]
    assert "Xid (PCI:0000:11:00): 48," in seen_by(site, "gpu01")["kernel_log"][0]

    attempt(site, "gpu01", "systemctl reboot")
    eventually(lambda: [injected.fault for injected in servers.injected(site.root, None)["gpu01"]] == ["pcie", "bmc"])
    assert lab_fault("gpu01", "--clear") == []
    assert delays(system) == (80, None)


def test_a_swapped_tray_or_disk_changes_only_its_own_serials(site: Site) -> None:
    def changed_by(part: str) -> set[str]:
        before = seen_by(site, "ready01")
        servers.swap(site.root, "ready01", part)
        after = seen_by(site, "ready01")
        assert after["drives"][0] == before["drives"][0]
        return {field for field in before if before[field] != after[field]}

    servers.inject(site.root, "ready01", "missing-gpu", None, None)
    servers.inject(site.root, "ready01", "psu", None, None)
    assert changed_by("disk") == {"drives"}
    assert changed_by("gpu-tray") == {"tray_serial", "gpus"}
    assert [injected.fault for injected in servers.injected(site.root, "ready01")["ready01"]] == ["psu"]
    swapped = seen_by(site, "ready01")
    servers.clear_faults(site.root, "ready01")
    assert seen_by(site, "ready01")["gpus"] == swapped["gpus"]


def test_a_swapped_preinstalled_server_is_a_stranger(site: Site) -> None:
    folder = LabFolder.of_site(site.root)
    machine_id = shell(site, "ready01", "touch /root/used && cat /etc/machine-id")
    report = SiteFolder(site.root).run("lab", "swap", "ready01", "server", "--json", code=0).json
    assert "HOST IDENTIFICATION HAS CHANGED" in attempt(site, "ready01", "true").stderr
    with folder.known_hosts.open("a") as pins:
        pins.write(f"{READY} {public_key_path(folder.host_key('ready01')).read_text()}")
    assert shell(site, "ready01", "test ! -e /root/used && cat /etc/machine-id") != machine_id
    assert (
        shell(site, "ready01", "cat /sys/class/dmi/id/product_serial") == report["new_serial"] != report["old_serial"]
    )


def test_a_swapped_imaged_server_is_blank_off_and_not_pinned(site: Site, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("no_proxy", "*")
    folder = LabFolder.of_site(site.root)
    login = ("admin", folder.bmc_password.read_text())
    with on_the_gateways_network(site):
        old = connect(site, sushy.auth.BasicAuth(*login)).get_system(SYSTEM)
        old.bios.set_attribute(DELAY, 90)
        boot_deploy_image(site, old)
        shell(site, "gpu01", "echo 'label: gpt' | sfdisk -q /dev/vda")
        servers.inject(site.root, "gpu01", "psu", None, None)

        servers.swap(site.root, "gpu01", "server")
        pin, presented = folder.certificates / f"{BMC}_443.pem", ssl.get_server_certificate((BMC, 443))
        assert pin.read_text() != presented
        pin.write_text(presented)
        new = connect(site, sushy.auth.BasicAuth(*login)).get_system(SYSTEM)
        assert (new.power_state, new.status.health_rollup) == (sushy.PowerState.OFF, sushy.Health.OK)
        assert new.serial_number != old.serial_number
        assert (delays(new), cd_of(new).inserted) == ((60, None), False)
    with folder.disk("gpu01").open("rb") as disk:
        assert not any(disk.read(4096))


def seen_by(site: Site, node: str) -> Any:
    return json.loads(shell(site, node, "cat /run/lab/hardware.json"))


def loop_devices(site: Site) -> str:
    return run("losetup", "--associated", LabFolder.of_site(site.root).disk("gpu01"), purpose="list loop devices")
