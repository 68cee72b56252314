"""Against sushy-tools' emulator, a Redfish service that others wrote."""

import subprocess
import sys
from types import SimpleNamespace
from typing import get_args

import bcrypt
import pytest

from lifecycle.access import power
from lifecycle.errors import TargetError
from lifecycle.stages.hardware.bmc.bios import read_bios, stage
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.bmc.translation import translate
from lifecycle.stages.hardware.server import Part, PartKind
from lifecycle.stages.imaging.slots.power import boot_from_disk
from tests.stages.hardware.bmcs import PASSWORD, USER, connected, on, site_with

UUID = "11111111-2222-3333-4444-555555555555"
# The fake driver has no BIOS, so it gets a dict for one. Its power changes take up to 11 s, and here at most 1 s.
EMULATOR = """
import sys
from types import SimpleNamespace
from sushy_tools.emulator import main
from sushy_tools.emulator.resources.systems import fakedriver
from werkzeug.serving import make_server

bios = {"ProcTurboMode": "Enabled", "BootMode": "Uefi"}
fakedriver.FakeDriver.get_bios = lambda self, identity: bios
fakedriver.FakeDriver.set_bios = lambda self, identity, attributes: bios.update(attributes)
fakedriver.random = SimpleNamespace(randint=min)
main.app.configure(config_file=sys.argv[1])
server = make_server("127.0.0.1", 0, main.app)
print(server.port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    (folder / "users").write_text(f"{USER}:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}\n")
    settings = {
        "FAKE_DRIVER": True,
        "FAKE_SYSTEMS": [{"uuid": UUID, "name": "n1", "power_state": "Off", "nics": []}],
        "STORAGE": {UUID: [{"Id": "1", "Name": "RAID", "Drives": ["D1"]}]},
        "DRIVES": {(UUID, "1"): [{"Id": "D1", "Name": "Disk", "CapacityBytes": 2**40, "Protocol": "SAS"}]},
        "AUTH_FILE": str(folder / "users"),
        "STATE_DIR": str(folder),
    }
    (folder / "config").write_text("".join(f"SUSHY_EMULATOR_{name} = {value!r}\n" for name, value in settings.items()))
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [sys.executable, "-c", EMULATOR, folder / "config"], stdout=subprocess.PIPE, stderr=log
        ) as run,
    ):
        try:
            port = run.stdout.readline()
            assert port, (folder / "log").read_text()
            yield SimpleNamespace(url=f"http://127.0.0.1:{int(port)}")
        finally:
            run.kill()


@pytest.fixture
def access(tmp_path, emulator, monkeypatch):
    monkeypatch.setattr(power, "POLL_SECONDS", 0.1)
    with connected(tmp_path, emulator) as bmcs:
        yield bmcs


def test_facts(tmp_path, emulator, access):
    on(access, power.power_off)
    site = site_with(tmp_path, emulator)
    facts = site.run("facts", "--json", code=0).json["results"][0]["facts"]
    assert (facts["power"], facts["health"], facts["model"]) == ("Off", "OK", None)
    site.environment["BMC_PASSWORD"] = "a wrong one"
    assert "the login was refused" in site.run("facts", "--json", code=2).json["results"][0]["reason"]


def test_a_profile_is_held_against_it(tmp_path, emulator):
    site = site_with(tmp_path, emulator)
    profile = "profiles: {p: {nodes: all, drives: {count: %d, gib: 1024}, bios: {BootMode: %s}}}"
    assert site.write(hardware=profile % (1, "Uefi")).run("drift", "--json", code=0).statuses() == {"n1": "in_sync"}
    differences = site.write(hardware=profile % (2, "Bios")).run("drift", "--json", code=2).differences()
    assert {path[:2] for _, _, path, _ in differences} == {("bios", "BootMode"), ("server", "drives")}


def test_inventory(access):
    server = on(access, read_server, (*get_args(PartKind), "firmware"))
    assert (server.manufacturer, server.gaps) == ("Sushy Emulator", {})
    assert server.identity
    assert server.parts["drives"] == [Part("D1", "C123", "1234570", "OK", 1024)]
    assert "gpus" not in server.parts


def test_power_and_the_boot_override(access):
    for action, state in [(power.power_off, "Off"), (power.restart, "On"), (power.power_cycle, "On")]:
        on(access, action)
        assert on(access, power.power_state) == state
    on(
        access,
        lambda redfish: redfish.request(
            "PATCH", f"/redfish/v1/Systems/{UUID}", {"Boot": {"BootSourceOverrideTarget": "Pxe"}}
        ),
    )
    assert on(access, lambda redfish: redfish.host()["Boot"]["BootSourceOverrideTarget"]) == "Pxe"
    on(access, lambda redfish: boot_from_disk(redfish, for_good=True))
    assert on(access, lambda redfish: redfish.host()["Boot"]["BootSourceOverrideTarget"]) == "Hdd"


def test_bios_settings_are_checked_against_its_registry_and_written(access):
    bios = on(access, read_bios)
    with pytest.raises(TargetError, match="Use one of: Bios, Uefi"):
        translate("BootMode", "Legacy", bios)
    on(access, stage, bios, translate("ProcTurboMode", "disabled", bios))
    assert on(access, read_bios).current == {"ProcTurboMode": "Disabled", "BootMode": "Uefi"}
