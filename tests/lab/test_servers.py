"""One lab with a blank server, driven through its BMC by the real sushy client."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import asyncssh
import pytest
import sushy

from lifecycle.lab.layout import LabFolder, public_half
from lifecycle.lab.programs import run
from lifecycle.lab.spec import GATEWAY
from lifecycle.site.site import Site
from tests.lab.driving import attempt, eventually, on_the_gateways_network, running, shell
from tests.lab.sites import imaging_file, make_site

pytestmark = pytest.mark.lab

NODE, BMC = "10.77.0.11", "172.20.1.11"
DEPLOY_URL = "http://10.77.0.1:8080/images/deploy.img"
SITE = f"""
name: t
nodes:
  gpu01:
    address: {NODE}
    bmc: {{url: "https://{BMC}", user: admin, password: "file:.lifecycle/lab/bmc-password"}}
switches:
  spine1: {{address: 10.77.2.1, role: spine}}
  leaf1: {{address: 10.77.2.11, role: leaf}}
"""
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
        imaging=imaging_file(DEPLOY_URL),
    )
    with running(site):
        folder = LabFolder.of_site(root)
        with folder.known_hosts.open("a") as pins:
            pins.write(f"{NODE} {public_half(folder.deploy_host_key).read_text()}")
        yield site


@pytest.fixture
def system(site: Site, monkeypatch: pytest.MonkeyPatch) -> Iterator[Any]:
    monkeypatch.setenv("no_proxy", "*")
    with on_the_gateways_network(site):
        auth = sushy.auth.SessionOrBasicAuth("admin", LabFolder.of_site(site.root).bmc_password.read_text())
        system = connect(site, auth).get_system()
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
    processors = [(each.processor_type.value, each.model) for each in system.processors.get_members()]
    assert processors == [("CPU", "Lab CPU")] * 2 + [("GPU", "H100")] * 2


def test_the_bmc_refuses_a_wrong_password_and_a_missing_image(site: Site, system: Any) -> None:
    for method in (sushy.auth.BasicAuth, sushy.auth.SessionAuth):
        with pytest.raises(sushy.exceptions.AccessError):
            connect(site, method("admin", "wrong")).get_system()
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
    digest = shell(site, GATEWAY, "curl -fsS http://lab-gateway:8080/images/node-v1.ext4.zst | zstd -d | sha256sum")
    assert digest.split()[0] == (LabFolder.of_site(site.root).images / "node-v1.sha256").read_text().strip()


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


def loop_devices(site: Site) -> str:
    return run("losetup", "--associated", LabFolder.of_site(site.root).disk("gpu01"), purpose="list loop devices")
