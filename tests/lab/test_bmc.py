"""The stand-in BMC on loopback, with no machine behind it."""

import uuid
from dataclasses import replace
from types import SimpleNamespace

import pytest
import requests

from lifecycle.lab import credentials, factory
from lifecycle.lab.faults import with_fault
from lifecycle.lab.inside.bmc.server import RedfishServer
from lifecycle.lab.inside.bmc.service import RedfishService
from lifecycle.lab.inside.firmware import Firmware
from lifecycle.lab.layout import LabFolder
from lifecycle.lab.spec import Bmc, Node, hash_password
from lifecycle.stages.hardware.model import Profile

SOUND = factory.build(Profile(nodes="all", gpus=3, memory_gib=2048, bios_version="2.10"), uuid.UUID(int=1))
BIOS, SETTINGS = "/Systems/1/Bios", "/Systems/1/Bios/Settings"


class Bench:
    def __init__(self, folder):
        folder.machine("n").mkdir(parents=True)
        bmc = Bmc("127.0.0.1", 0, "admin", hash_password("secret"))
        credentials.renew(folder, Node("n", "", bmc, blank=True))
        self.file = folder.hardware("n")
        SOUND.write(self.file)
        self.firmware = Firmware(folder.disk("n"), deploy_image=None, preinstalled=None)
        service = RedfishService(bmc, SimpleNamespace(powered=False), self.firmware, self.file, "127.0.0.1")
        self.server = RedfishServer(bmc, folder.bmc_identity("n"), service)
        self.session = requests.Session()
        self.session.trust_env, self.session.verify = False, str(folder.bmc_identity("n"))
        login = self.send("POST", "/SessionService/Sessions", {"UserName": "admin", "Password": "secret"})
        self.session.headers["X-Auth-Token"] = login.headers["X-Auth-Token"]

    def send(self, method, path, body=None, headers=None):
        url = f"https://127.0.0.1:{self.server.server_address[1]}/redfish/v1{path.removeprefix('/redfish/v1')}"
        return self.session.request(method, url, json=body, headers=headers, timeout=10)

    def get(self, path):
        response = self.send("GET", path)
        assert response.status_code == 200, path
        return response.json()

    def members(self, path):
        return self.get(f"{path}?$expand=.($levels=1)")["Members"]

    def stage(self, **attributes):
        return self.send("PATCH", SETTINGS, {"Attributes": attributes}, {"If-Match": self.get(SETTINGS)["@odata.etag"]})


@pytest.fixture
def bmc(tmp_path):
    bench = Bench(LabFolder(tmp_path))
    yield bench
    bench.server.stop()
    bench.session.close()


def links_in(value):
    if isinstance(value, dict):
        yield from [value["@odata.id"].partition("#")[0]] if "@odata.id" in value else []
        value = list(value.values())
    for item in value if isinstance(value, list) else []:
        yield from links_in(item)


@pytest.mark.parametrize("gpus", [0, 3])
def test_every_link_leads_somewhere_and_every_serial_is_reached(bmc, gpus):
    server = factory.build(Profile(nodes="all", gpus=gpus), uuid.UUID(int=2))
    server.write(bmc.file)
    found, waiting = {}, {"/redfish/v1"}
    while waiting:
        path = waiting.pop()
        found[path] = bmc.get(path)
        waiting |= set(links_in(found[path])) - set(found)
    parts = (*server.gpus, *server.dimms, *server.nics, *server.drives, *server.power_supplies)
    assert len({part.serial for part in parts}) == len(parts)
    assert all(part.serial in str(found) for part in parts)
    assert ("HGX" in str(found)) == bool(gpus)


def test_the_tray_is_listed_first_and_a_gpu_keeps_its_slot(bmc):
    with_fault(SOUND, SOUND, "missing-gpu", 1, None).write(bmc.file)
    tray, host = bmc.members("/Systems")
    assert (tray["Id"], tray["SerialNumber"], "Boot" in host) == ("HGX_Baseboard_0", SOUND.tray_serial, True)
    assert [gpu["Id"] for gpu in bmc.members(tray["Processors"]["@odata.id"])] == ["GPU0", "GPU2"]


def test_the_dimms_add_up_beside_empty_slots(bmc):
    slots = bmc.members("/Systems/1/Memory")
    assert [slot["CapacityMiB"] for slot in slots if slot["Status"]["State"] != "Absent"] == [64 * 1024] * 32
    assert len(slots) == 36


def test_a_failed_supply_ends_redundancy_and_rolls_up(bmc):
    assert bmc.get("/Chassis/1/Power")["Redundancy"][0]["Status"]["Health"] == "OK"
    with_fault(SOUND, SOUND, "psu", 4, None).write(bmc.file)
    power = bmc.get("/Chassis/1/Power")
    assert [supply["Name"] for supply in power["PowerSupplies"] if supply["Status"]["Health"] != "OK"] == ["PSU4"]
    assert power["Redundancy"][0]["Status"]["Health"] == "Critical"
    assert bmc.get("/Systems/1")["Status"] == {"State": "Enabled", "Health": "OK", "HealthRollup": "Critical"}


def test_an_etag_holds_until_the_answer_changes(bmc):
    path = "/UpdateService/FirmwareInventory?$expand=*"
    unless_same = {"If-None-Match": bmc.send("GET", path).headers["ETag"]}
    assert bmc.send("GET", path, headers=unless_same).status_code == 304
    replace(SOUND, bios_version="1.9").write(bmc.file)
    entries = bmc.send("GET", path, headers=unless_same).json()["Members"]
    assert {entry["Name"]: entry["Version"] for entry in entries} == {"BIOS": "1.9", "BMC": "1.0"}


def test_expand_reaches_the_links_that_it_names(bmc):
    def expanded(which):
        system = bmc.get(f"/Systems/1?$expand={which}")
        return "Id" in system["Bios"], "Id" in system["Links"]["Chassis"][0]

    assert [expanded(which) for which in ".~*"] == [(True, False), (False, True), (True, True)]
    assert bmc.send("GET", "/Systems?$expand=.($levels=2)").status_code == 501


def test_bios_settings_are_pending_until_a_boot_and_can_be_withdrawn(bmc):
    factory_settings = bmc.get(BIOS)["Attributes"]
    assert bmc.stage(SriovGlobalEnable="Disabled", AcPwrRcvryUserDelay=90).ok
    assert bmc.stage(AcPwrRcvryUserDelay=60).ok
    assert bmc.get(BIOS)["Attributes"] == factory_settings
    assert bmc.get(SETTINGS)["Attributes"] == {"SriovGlobalEnable": "Disabled"}
    bmc.firmware.bios.boot()
    assert bmc.get(BIOS)["Attributes"] == factory_settings | {"SriovGlobalEnable": "Disabled"}
    assert bmc.get(SETTINGS)["Attributes"] == {}


def test_a_profile_forces_and_locks_the_c_states_as_the_registry_says(bmc):
    assert bmc.stage(ProcCStates="Enabled").status_code == 400
    assert bmc.stage(SysProfile="PerfPerWattOptimizedOs").ok
    bmc.firmware.bios.boot()
    assert bmc.get(BIOS)["Attributes"]["ProcCStates"] == "Enabled"
    assert bmc.stage(SysProfile="Custom", ProcCStates="Disabled").ok
    file = bmc.get(f"/redfish/v1/Registries/{bmc.get(BIOS)['AttributeRegistry']}")
    dependencies = bmc.get(file["Location"][0]["Uri"])["RegistryEntries"]["Dependencies"]
    assert {entry["Dependency"]["MapToAttribute"] for entry in dependencies} == {"ProcCStates"}


def test_a_bios_change_is_refused_whole(bmc):
    for wrong in ({"Sriov": "Enabled"}, {"SysProfile": "Fast"}, {"AcPwrRcvryUserDelay": "90"}, {"IommuSupport": []}):
        refusal = bmc.stage(LogicalProc="Disabled", **wrong)
        assert refusal.status_code == 400
        assert next(iter(wrong)) in refusal.json()["error"]["message"]
    change = {"Attributes": {"LogicalProc": "Disabled"}}
    assert bmc.send("PATCH", SETTINGS, change).status_code == 428
    assert bmc.send("PATCH", SETTINGS, change, {"If-Match": '"stale"'}).status_code == 412
    assert bmc.send("PATCH", BIOS, change, {"If-Match": "*"}).status_code == 405
    assert bmc.get(SETTINGS)["Attributes"] == {}


def test_a_stopped_bmc_cuts_the_open_connection(bmc):
    bmc.get("/Systems")
    bmc.server.stop()
    with pytest.raises(requests.ConnectionError):
        bmc.get("/Systems")
