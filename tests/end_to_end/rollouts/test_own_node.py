"""How the real command recognises the node that it runs on."""

import contextlib
import json

import pytest

from lifecycle.access import own_machine, power
from lifecycle.access.own_machine import is_own_address
from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.owners.reboot import reboot
from lifecycle.sdk.events import Events
from tests.hosts import PORT, run
from tests.kinds.kernel import give_kernel, reboots
from tests.stages.hardware.bmcs import PASSWORD, USER, LoopbackBmc, connected, small_server

pytestmark = pytest.mark.sshd
HERE, ELSEWHERE = "10.99.0.1", "10.99.0.2"
BIOS, SETTINGS = "Systems/1/Bios", "Systems/1/Bios/Settings"


@pytest.fixture
def bmc(network):
    """Of a server at which no sshd answers."""
    run(*network.enter, "ip", "address", "replace", f"{HERE}/32", "dev", "lo")
    with network.inside(lambda: LoopbackBmc(small_server(bios={"Cores": 4}))) as running:
        yield running


def place(site, bmc, address, cores):
    site.put("password", PASSWORD)
    node = {"address": address, "bmc": {"url": bmc.url, "user": USER, "password": "file:password"}}
    text = json.dumps({"name": "x", "ssh": {"port": PORT}, "nodes": {"n1": node}})
    return site.write(site=text, hardware=f"profiles: {{p: {{nodes: all, bios: {{Cores: {cores}}}}}}}")


def test_by_its_boot_id_and_a_kernel_argument_is_not_set_without_its_reboot(network, site):
    own, other = give_kernel(network.host()), give_kernel(network.host())
    own.share_boot_id()
    entries = own.read("/boot/entries.json")
    day2 = "all: {kernel_args: {iommu: {value: pt, trial_boot: false}}, files: {/srv/a: {content: a}}}"
    site.manage(gpu01=own, gpu02=other).write(day2=day2)
    ran = site.run("apply", "--yes", code=2)
    assert "gpu01  differs: left out: kernel_args iommu/running would reboot the machine" in ran.out
    assert "gpu01 is not as declared, and only an apply from another machine can reboot it." in ran.out
    assert (own.read("/srv/a"), own.read("/boot/entries.json")) == (b"a", entries)
    assert (own.read("/run/kernel/boot_id"), reboots(other)) == (b"b", 1)
    assert site.run("plan", "--json", code=2).statuses() == {"gpu01": "differs", "gpu02": "in_sync"}


def test_by_its_address_so_that_its_bmc_does_not_reset_it(site, bmc):
    assert "would reboot the machine" in place(site, bmc, HERE, 8).run("apply", "--yes", code=2).out
    assert (bmc.patches, bmc.resets) == ([], [])

    place(site, bmc, ELSEWHERE, 8).run("apply", "--yes", code=0)
    assert "roll back from another machine" in place(site, bmc, HERE, 8).run("rollback", "--yes", code=5).out
    assert (bmc[BIOS]["Attributes"], len(bmc.resets)) == ({"Cores": 8}, 1)


def test_a_setting_that_takes_no_reboot_is_made_and_undone(site, bmc):
    bmc[SETTINGS]["Attributes"] = {"Cores": 2}
    place(site, bmc, HERE, 4).run("apply", "--yes", code=0)
    assert bmc[SETTINGS]["Attributes"] == {"Cores": 4}
    site.run("rollback", "--yes", code=0)
    assert (bmc[SETTINGS]["Attributes"], bmc.resets) == ({"Cores": 2}, [])


def test_replace_does_not_power_it_off(site, bmc):
    image = {"url": f"http://{HERE}/a", "sha256": "a" * 64}
    deploy = {"url": f"http://{HERE}/d", "host_key": "file:keys/deploy.pub"}
    site.put("keys/deploy.pub", site.network.key.with_suffix(".pub").read_bytes())
    imaging = {"nodes": {"all": "a"}, "images": {"a": image}, "deploy": deploy, "disk": "/dev/vda"}
    place(site, bmc, HERE, 4).write(imaging=json.dumps(imaging))
    assert "n1 cannot be powered off" in site.run("replace", "n1", "--yes", "--blank", code=1).err
    assert "n1 cannot be powered off" in site.run("replace", "n1", "--yes", code=5).err
    assert bmc.resets == []


def test_an_address_that_can_only_be_bound_is_not_ours(network, host, bmc):
    run(*network.enter, "sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind")
    assert network.inside(lambda: [is_own_address(each) for each in (HERE, host.address)]) == [True, False]


@contextlib.contextmanager
def opened(site):
    with open_workspace(site.root, installed_stages(), Events()) as workspace:
        yield workspace


def test_a_reboot_that_no_plan_shows_is_refused_too(network, site):
    own = give_kernel(network.host())
    own.share_boot_id()
    site.manage(gpu01=own)

    def attempt():
        with opened(site) as workspace:
            return reboot(workspace.env, "day2", ["gpu01"])

    assert network.inside(attempt) == {"gpu01": "not rebooted: it is the machine that this command runs on"}
    assert own.read("/run/kernel/boot_id") == b"b"


def test_another_boot_id_at_our_own_address_is_our_host_unless_the_port_is_forwarded(network, site):
    host = network.loopback_host()
    host.sh("/usr/sbin/sshd -p 22")
    site.manage(gpu01=host)
    site.put("keys/known_hosts", f"{host.known_as()}{host.address} {host.key}\n")

    def own_nodes():
        with opened(site) as workspace:
            assert workspace.connections.ssh.run("gpu01", ["true"]).status == 0
            return workspace.own_nodes(["gpu01"])

    assert network.inside(own_nodes) == set()
    site.write(site=(site.root / "inventory/site.yaml").read_text().replace(f"port: {PORT}", "port: 22"))
    assert network.inside(own_nodes) == {"gpu01"}


@pytest.mark.parametrize(
    ("ours", "by_bmc", "resets"),
    [
        ("4c4c4544-0042-3510-8056-b4c04f383432", "4C4C4544-0042-3510-8056-B4C04F383432", []),
        ("4c4c4544-0042-3510-8056-b4c04f383432", "44454c4c-4200-1035-8056-b4c04f383432", []),
        ("4c4c4544-0042-3510-8056-b4c04f383432", "4c4c4544-0042-3510-8056-b4c04f383433", ["ForceOff"]),
        ("03000200-0400-0500-0006-000700080009", "03000200-0400-0500-0006-000700080009", ["ForceOff"]),
    ],
)
def test_our_own_bmc_resets_nothing_under_any_nodes_name(tmp_path, monkeypatch, ours, by_bmc, resets):
    (tmp_path / "uuid").write_text(f"{ours}\n")
    monkeypatch.setattr(own_machine, "_PRODUCT_UUID", tmp_path / "uuid")
    with LoopbackBmc(small_server(UUID=by_bmc)) as bmc, connected(tmp_path, bmc) as bmcs:
        result = bmcs.each(["n1"], lambda _, redfish: power.power_off(redfish))["n1"]
    assert bmc.resets == resets
    assert ("is never reset" in str(result)) == (not resets)
