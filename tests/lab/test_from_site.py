import uuid
from pathlib import Path

import pytest

from lifecycle.errors import LifecycleError
from lifecycle.lab import api, factory
from lifecycle.lab.cables import recable
from lifecycle.lab.from_site import describe, hardware_of
from lifecycle.lab.spec import Hardware, LabSpec, Network
from lifecycle.stages.hardware.in_band.model import InBand
from lifecycle.stages.hardware.model import Profile
from tests.lab.sites import imaging_file, make_site

WITH_BMC = """
name: t
nodes:
  n1: {address: 10.5.0.1, bmc: {url: "https://10.5.1.1:8443", user: admin, password: "env:LAB_TEST_PASSWORD"}}
  n2: {address: 10.5.0.2}
"""


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("n1: {address: n1.example}", "n1 has the address n1.example, and the lab needs an IPv4 address"),
        ("n1: {}", "n1 has no address"),
        ("n1: {address: 'fd00::1'}", "needs an IPv4 address"),
        ("n1: {address: 127.0.0.2}", "loopback"),
        ("n_1: {address: 10.0.0.1}", "n_1 cannot be a host name"),
        ("lab-gateway: {address: 10.0.0.1}", "lab-gateway cannot be a host name"),
        ("'n[1-65]': {address: '10.0.0.[1-65]'}", "at most 64"),
        ("n1: {address: 10.0.0.1, bmc: {url: 'http://10.0.1.1', user: a, password: 'env:P'}}", "only HTTPS"),
        ("n1: {address: 10.0.0.1, bmc: {url: 'https://10.0.0.1', user: a, password: 'env:P'}}", "shares the address"),
    ],
)
def test_refusals(tmp_path: Path, nodes: str, reason: str) -> None:
    with pytest.raises(LifecycleError, match=reason):
        describe(make_site(tmp_path, site=f"name: t\nnodes:\n  {nodes}\n"))


def test_a_switch_that_is_not_frr_is_refused(tmp_path: Path) -> None:
    switches = "{'s[1-2]': {address: '10.0.1.[1-2]', role: spine, platform: nxos}}"
    with pytest.raises(LifecycleError, match=r"platform of s\[1-2\] is nxos, and the lab's switches run only FRR"):
        describe(make_site(tmp_path, site=f"name: t\nnodes: {{n1: {{address: 10.0.0.1}}}}\nswitches: {switches}"))


@pytest.mark.parametrize(
    ("action", "ports", "reason"),
    [
        ("cut", ["a:b"], "'cut' is not a cable action"),
        ("swap", ["a:b"], "DEVICE:PORT DEVICE:PORT"),
        ("swap", ["a:b"] * 2, "itself"),
    ],
)
def test_a_misused_cable_command_is_refused(tmp_path: Path, action: str, ports: list[str], reason: str) -> None:
    with pytest.raises(LifecycleError, match=reason):
        recable(tmp_path, action, ports)


def test_the_gateway_takes_a_free_address_in_each_network(tmp_path: Path) -> None:
    nodes = "{a: {address: 192.168.7.1}, b: {address: 10.1.0.9}, c: {address: 10.1.3.9}}"
    spec = describe(make_site(tmp_path, site=f"name: t\nnodes: {nodes}"))
    assert spec.networks == (Network("192.168.7.0/24", "192.168.7.2"), Network("10.1.0.0/16", "10.1.0.1"))


def test_imaging_places_the_gateway_and_blanks_its_nodes(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LAB_TEST_PASSWORD", "a real password")
    spec = describe(make_site(tmp_path, site=WITH_BMC, imaging=imaging_file("http://10.5.9.9/images/d.img", "n1")))
    assert (spec.gateway.address, spec.http_ports) == ("10.5.9.9", (80, 8080))
    assert [node.blank for node in spec.nodes] == [True, False]


def test_the_stored_spec_checks_the_password_without_holding_it(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LAB_TEST_PASSWORD", "a real password")
    stored = tmp_path / "spec.json"
    describe(make_site(tmp_path, site=WITH_BMC)).write(stored)
    bmc = LabSpec.read(stored).nodes[0].bmc
    assert bmc is not None
    assert bmc.accepts("admin", "a real password")
    assert not bmc.accepts("admin", "another")
    assert not bmc.accepts("root", "a real password")
    assert "a real password" not in stored.read_text()


def test_a_missing_password_is_named(tmp_path: Path) -> None:
    with pytest.raises(LifecycleError, match="BMC of n1 needs a password: the variable LAB_TEST_PASSWORD"):
        describe(make_site(tmp_path, site=WITH_BMC))


def test_hardware_follows_the_profile(tmp_path: Path) -> None:
    site = make_site(tmp_path, site=WITH_BMC, hardware="profiles: {p: {nodes: n1, gpus: 3, bios_version: 2.10}}")
    declared, undeclared = hardware_of(site, "n1"), hardware_of(site, "n2")
    assert (len(declared.gpus), declared.bios_version, undeclared.gpus) == (3, "2.10", ())
    assert declared.serial != undeclared.serial


def test_parts_follow_the_profile_and_survive_the_file(tmp_path: Path) -> None:
    profile = """{nodes: n1, gpus: 1, cpu_model: Zen, dimms: {slots: [DIMM A1, P2], gib: 96}, nics: {model: CX7},
        drives: {count: 3, gib: 894}, power_supplies: 4, bios_version: ">= 2.1", firmware: {CPLD: ">=1.4"}}"""
    server = hardware_of(make_site(tmp_path, site=WITH_BMC, hardware=f"profiles: {{p: {profile}}}"), "n1")
    assert ([dimm.slot for dimm in server.dimms], server.memory_gib) == (["DIMM A1", "P2"], 192)
    assert "DIMM A1" not in server.empty_dimm_slots
    assert ([drive.gib for drive in server.drives], len(server.power_supplies)) == ([894] * 3, 4)
    assert (server.cpu_model, server.nics[0].model) == ("Zen", "CX7")
    assert (server.bios_version, server.firmware["CPLD"]) == ("2.1", "1.4")
    server.write(tmp_path / "hardware.json")
    assert Hardware.read(tmp_path / "hardware.json") == server


def test_the_driver_follows_the_in_band_rules() -> None:
    rules = InBand(gpus=4, gpu_model=["A100"], driver=["580", "570"], vbios=["92.1"], rdma_ports={"count": 8})
    server = factory.build(Profile(nodes="all").model_copy(update={"in_band": rules}), uuid.uuid4())
    assert [(gpu.model, gpu.vbios_version) for gpu in server.gpus] == [("A100", "92.1")] * 4
    assert (server.gpu_driver, server.rdma_ports) == ("580.90.07", 8)


def test_down_keeps_an_overlay_that_is_not_the_labs(tmp_path: Path) -> None:
    overlay = tmp_path / ".lifecycle/local.yaml"
    overlay.parent.mkdir()
    overlay.write_text("notice: mine\n")
    assert not api.down(tmp_path)
    assert overlay.read_text() == "notice: mine\n"
