from typing import get_args

import pytest

from lifecycle.errors import TargetError
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.server import Part, PartKind
from tests.stages.hardware.bmcs import (
    CAPTURES,
    OK,
    ROOT,
    LoopbackBmc,
    capture,
    collection,
    connected,
    link,
    on,
    small_server,
)

EVERYTHING = (*get_args(PartKind), "firmware")
ABSENT = {"Status": {"State": "Absent"}}
GPU = {"ProcessorType": "GPU", "Model": "X1  ", "Status": OK}


@pytest.fixture
def read(tmp_path):
    def read(resources, *wanted, failing=None):
        with LoopbackBmc(resources) as bmc, connected(tmp_path, bmc) as access:
            bmc.intercept = lambda _, path: (403, None, {}) if path == f"{ROOT}/{failing}" else None
            server = on(access, read_server, wanted)
        read.paths = [path for method, path in bmc.requests if method == "GET"]
        assert len(read.paths) == len({path.lower() for path in read.paths})
        return server

    return read


def slots(server, kind):
    return [part.slot for part in server.parts[kind]]


def in_chassis(resources, **properties):
    resources["Chassis/1"] |= properties
    return resources


def with_baseboard(processors, **host):
    resources = small_server(collection("P", processors), **host)
    resources["Systems"]["Members"].insert(0, link("Systems/Board"))
    resources["Systems/Board"] = {
        "Model": "Board",
        "SerialNumber": "B1",
        "Boot": {},
        "Processors": link("P"),
        "MemorySummary": {"TotalSystemMemoryGiB": 160},
        "Status": OK,
    }
    return resources


def test_the_host_is_found_among_systems_and_nothing_is_added_up(read):
    processors = {"0": GPU, "1": GPU | ABSENT, "fpga": {"ProcessorType": "FPGA"}, "cpu": {"ProcessorType": "CPU"}}
    resources = with_baseboard(processors, Model=None, SerialNumber="", MemorySummary={"TotalSystemMemoryGiB": 512.0})
    resources["Systems/Board"]["Status"] = {"Health": "OK", "HealthRollup": "Critical"}
    server = read(in_chassis(resources, SerialNumber="C1"), "gpus", "gpu_trays", "cpus")
    assert (server.model, server.serial, server.identity) == (None, None, "C1")
    assert (server.memory_gib, server.health, server.gaps) == (512, "Critical", {})
    assert server.parts == {
        "gpus": [Part("0", "X1", None, "OK")],
        "gpu_trays": [Part("Board", "Board", "B1", "Critical")],
    }
    assert (
        read(resources | {"Systems/1": resources["Systems/1"] | {"UUID": "ab"}}, failing="Chassis/1").identity is None
    )


def test_a_system_that_cannot_be_read_is_never_passed_over(read):
    resources = with_baseboard({"0": GPU})
    server = read(resources, "gpus", failing="Systems/Board")
    assert (server.health, server.gaps) == (None, {"gpus": f"cannot read {ROOT}/Systems/Board: HTTP 403"})
    with pytest.raises(TargetError, match="Systems/1"):
        read(resources, failing="Systems/1")


def test_only_what_is_wanted_is_fetched(read):
    assert read(small_server(collection("P", {"0": GPU}), Processors=link("P"))).parts == {}
    assert read.paths == [f"{ROOT}/", f"{ROOT}/Systems", f"{ROOT}/Systems/1"]


@pytest.mark.parametrize("serial", ["N/A", " ", "To be filled by O.E.M.", "0000000", "0123456789", "CPLDSerialNumber"])
def test_a_placeholder_is_no_serial(read, serial):
    assert read(small_server(SerialNumber=serial)).serial is None


def test_pages_that_overlap_loop_and_vary_their_spelling(read):
    resources = small_server(collection("P", dict.fromkeys("abc", GPU)), Processors=link("p/"))
    resources["P"] = {"Members": [link("P/a"), link("P/b")], "Members@odata.nextLink": f"{ROOT}/P?$skip=1"}
    resources["P?$skip=1"] = {"Members": [link("p/B/"), link("P/c")], "Members@odata.nextLink": f"{ROOT}/P"}
    server = read(resources, "gpus")
    assert (slots(server, "gpus"), server.gaps) == (["a", "b", "c"], {})
    del resources["P?$skip=1"]
    assert "leads nowhere" in read(resources, "gpus").gaps["gpus"]


def test_a_dead_member_is_a_gap_and_a_dead_collection_only_if_no_other_place_has_the_parts(read):
    resources = small_server(collection("P", {"0": GPU, "1": GPU}), Processors=link("P"))
    del resources["P/1"]
    server = read(resources, "gpus")
    assert (slots(server, "gpus"), server.gaps) == (["0"], {"gpus": f"{ROOT}/P/1 leads nowhere"})

    resources = in_chassis(small_server(collection("D", {"GPU1": {}}), Processors=link("P")), PCIeDevices=link("D"))
    server = read(resources, "gpus")
    assert (slots(server, "gpus"), server.gaps) == (["GPU1"], {})
    assert "HTTP 403" in read(resources, "gpus", failing="P").gaps["gpus"]
    assert read(resources | collection("D", {"NIC1": {}}), "gpus").gaps == {"gpus": f"{ROOT}/P leads nowhere"}


def test_no_gpus_is_said_only_by_a_bmc_that_lists_something(read):
    assert read(small_server(collection("P", {"0": {}}), Processors=link("P")), "gpus").parts == {"gpus": []}
    assert read(small_server(collection("P", {}), Processors=link("P")), "gpus").parts == {}


def test_gpus_among_pcie_devices_are_told_from_video_chips_and_bridges(read):
    kinds = {"a": ("DisplayController", "0x10de"), "b": ("DisplayController", "0x1A03"), "c": ("Bridge", "0x10de")}
    kinds["d"] = ("ProcessingAccelerators", 4098)
    more = collection("D", {name: {"PCIeFunctions": link(f"F{name}")} for name in kinds} | {"GPU2": {}, "GPU3": ABSENT})
    for name, (kind, vendor) in kinds.items():
        more |= collection(f"F{name}", {"0": {"DeviceClass": kind, "VendorId": vendor}})
    assert slots(read(in_chassis(small_server(more), PCIeDevices=link("D")), "gpus"), "gpus") == ["a", "d", "GPU2"]


def test_a_vendors_device_list_calls_the_baseboard_and_the_switch_gpus_too(read):
    names = {"Slot 1": "X100-SXM", "Slot 9": "NV Switch", "Bay": "HGX X100 8 GPU"}
    devices = {
        str(number): {"DeviceType": "GPU", "Location": place, "Name": name, "SerialNumber": f"S{number}"}
        for number, (place, name) in enumerate(names.items())
    }
    resources = in_chassis(small_server(collection("D", devices)), Oem={"Any": {"Links": {"Devices": link("D")}}})
    assert read(resources, "gpus", "gpu_trays").parts == {
        "gpus": [Part("Slot 1", "X100-SXM", "S0")],
        "gpu_trays": [Part("Bay", "HGX X100 8 GPU", "S2")],
    }


def test_a_gpu_is_described_by_its_own_device_or_module_but_not_by_the_server(read):
    links = [{"PCIeDevice": link("D")}, {"Chassis": link("M")}, {"Chassis": link("Chassis/1"), "PCIeDevice": link("X")}]
    more = collection("P", {str(n): {"ProcessorType": "GPU", "Links": member} for n, member in enumerate(links)})
    more["D"] = {"Name": "Card X1", "Model": "N/A", "Status": OK}
    more["M"] = {"ChassisType": "Module", "Model": "X2", "Links": {"Processors": [link("P/1")]}}
    server = read(in_chassis(small_server(more, Processors=link("P")), Model="G2", SerialNumber="S1"), "gpus")
    assert server.parts["gpus"] == [Part("0", "Card X1", None, "OK"), Part("1", "X2"), Part("2")]


def test_a_slot_keeps_its_name_when_its_namesake_on_another_module_is_gone(read):
    def on_module(name):
        return GPU | {"Location": {"PartLocation": {"ServiceLabel": "GPU_0"}, "PartLocationContext": f"Tray/{name}"}}

    for processors, names in [("ab", ["a/GPU_0", "b/GPU_0"]), ("b", ["b/GPU_0"])]:
        assert (
            slots(read(with_baseboard({processor: on_module(processor) for processor in processors}), "gpus"), "gpus")
            == names
        )


def test_dimms_without_empty_slots_or_gpu_memory(read):
    modules = {
        "1": {"DeviceLocator": "A1", "CapacityMiB": 65536, "PartNumber": "M1 ", "Status": OK},
        "2": ABSENT,
        "3": {"CapacityMiB": 0, "Status": None},
        "4": {"CapacityMiB": 0, "Status": {"Health": "Critical"}},
        "5": {"CapacityMiB": 65536, "Status": {"State": "Disabled", "Health": "OK"}},
        "6": {"CapacityMiB": 81559, "MemoryDeviceType": "HBM3"},
        "7": {"CapacityMiB": 81559, "Links": {"Processors": [link("G")]}},
    }
    assert read(small_server(collection("M", modules) | {"G": GPU}, Memory=link("M")), "dimms").parts["dimms"] == [
        Part("A1", "M1", None, "OK", 64),
        Part("4", None, None, "Critical", 0),
        Part("5", None, None, "Disabled", 64),
    ]


def test_nics_in_two_lists_count_once_and_one_without_a_link_is_sound(read):
    own = {"1": {"Location": "Slot 1", "SerialNumber": "N1 "}, "2": {"Location": "OCP", "SerialNumber": "N2"}}
    standard = {"a": {"SerialNumber": "N1", "Status": {"State": "Disabled", "Health": "OK"}}}
    oem = {"Any": {"Links": {"NetworkAdapters": link("O")}}}
    resources = small_server(collection("O", own) | collection("N", standard), Oem=oem)
    assert read(in_chassis(resources, NetworkAdapters=link("N")), "nics").parts["nics"] == [
        Part("Slot 1", None, "N1", "OK"),
        Part("OCP", None, "N2"),
    ]


def test_drives_from_storage_or_else_simple_storage(read):
    simple = {"1": {"Devices": [{"Name": "Bay 1", "CapacityBytes": 2**40}, {"Name": "U", "Model": "Virtual CD"}]}}
    more = collection("S", {"1": {"Drives": [link("D")]}}) | collection("T", simple)
    more["D"] = {"Id": "D", "FailurePredicted": True, "Status": OK}
    resources = small_server(more, Storage=link("S"), SimpleStorage=link("T"))
    assert read(resources, "drives").parts["drives"] == [Part("D", health="Warning")]
    assert read(resources | {"S": {"Members": None}}, "drives").parts["drives"] == [Part("Bay 1", gib=1024)]


@pytest.mark.parametrize(
    ("second", "groups", "redundancy"),
    [
        (OK, [{"Status": OK}], "OK"),
        (OK, [], None),
        (OK, [{"Status": {"Health": "Critical"}}], "Critical"),
        (OK, [{"Status": {"Health": "OK", "State": "Disabled"}}], "Disabled"),
        (OK, [{"Status": OK, "RedundancyEnabled": False}], "NotRedundant"),
        ({"Health": "Critical"}, [{"Status": OK}], "NotRedundant"),
    ],
)
def test_supplies_and_their_redundancy_in_both_schemas(read, second, groups, redundancy):
    supplies = {"PSU1": {"Name": "PSU1", "Status": OK}, "PSU2": {"Name": "PSU2", "Status": second}, "PSU3": ABSENT}
    older = small_server({"W": {"PowerSupplies": list(supplies.values()), "Redundancy": groups}})
    newer = small_server(
        collection("U", supplies) | {"W": {"PowerSupplies": link("U"), "PowerSupplyRedundancy": groups}}
    )
    for resources in (in_chassis(older, Power=link("W")), in_chassis(newer, Power=link("X"), PowerSubsystem=link("W"))):
        server = read(resources, "power_supplies")
        assert (slots(server, "power_supplies"), server.power_redundancy) == (["PSU1", "PSU2"], redundancy)


def test_firmware_is_what_runs_by_names_that_servers_share(read):
    entries = {
        "Installed-7": {"Name": "BMC", "Version": "7.0"},
        "Previous-6": {"Name": "BMC", "Version": "6.0"},
        "spare": {"Name": "BMC", "Version": "5.0", "Status": {"State": "StandbySpare"}},
        "1": {"Name": "Adapter - 00:01", "Version": "24.40"},
        "2": {"Name": "Adapter - 00:02", "Version": "24.39 "},
        "3": {"Name": "System ROM", "Version": "1.10"},
        "4": {"Name": "Node image", "Version": "0004:4bff:fedc:def1"},
        "5": {"Name": "Riser", "Version": "Not Present"},
        "CPLD": {"Name": "Software Inventory", "Version": "1.10"},
    }
    more = collection("F", entries) | {"U": {"FirmwareInventory": link("F")}}
    server = read(small_server(more, root={"UpdateService": link("U")}), "firmware")
    assert server.firmware == {"Adapter": "24.39, 24.40", "BIOS": "1.10", "BMC": "7.0", "CPLD": "1.10"}


@pytest.mark.parametrize("junk", [None, "text", 7, [None]])
def test_any_property_may_be_null_or_of_another_type(read, junk):
    names = ["Status", "Links", "Oem", "Location", "Name", "Controllers", "Drives", "CapacityMiB", "PowerSupplies"]
    part = dict.fromkeys(names, junk)
    links = dict.fromkeys(["Processors", "Memory", "Storage"], link("P"))
    resources = small_server(collection("P", {"0": part | {"ProcessorType": "GPU"}}), Status=junk, Oem=junk, **links)
    server = read(in_chassis(resources, NetworkAdapters=link("P"), Power=link("P/0")), *EVERYTHING)
    assert (server.health, len(server.parts["gpus"]), len(server.parts["nics"])) == (None, 1, 1)


# Whether there is a GPU tray with a serial, the numbers of NICs, drives and supplies, and the supplies' redundancy.
PARTS = {
    "dell-r750-h100": (False, 4, 3, 2, None),
    "dmtf-rackmount1": (False, 0, 2, 1, "UnavailableOffline"),
    "hpe-dl385-gen10plus": (False, 4, 18, 2, "OK"),
    "hpe-xl675d-a100": (True, 3, 2, 4, None),
    "lenovo-sr670v2-2gpu": (False, 2, 2, 4, "OK"),
    "nvidia-bluefield3": (False, 1, 0, 0, None),
    "nvidia-dgx-h100": (True, 12, 10, 6, "OK"),
    "nvidia-gb200-nvl": (True, 6, 9, 0, None),
    "nvidia-gh200": (True, 0, 0, 0, None),
    "nvidia-nvlink-switch-tray": (False, 0, 0, 0, None),
    "openbmc-stock": (False, 0, 0, 0, None),
    "supermicro-sys-821ge-h100": (True, 10, 8, 8, "OK"),
}


@pytest.mark.parametrize("name", CAPTURES)
def test_captures_give_the_same_facts_with_and_without_expand(tmp_path, name):
    resources, expected = capture(name), CAPTURES[name]
    with (
        LoopbackBmc(resources) as expanding,
        LoopbackBmc(resources, expand="ignore") as plain,
        connected(tmp_path, expanding, plain) as access,
    ):
        server, again = access.each(["n1", "n2"], lambda _, redfish: read_server(redfish, EVERYTHING)).values()
    assert server == again
    assert len(expanding.requests) <= 45
    assert len(plain.requests) == len(set(plain.requests)) <= 250
    host = expected["systems"][0]
    for fact in ("manufacturer", "model", "serial", "sku", "bios_version", "memory_gib"):
        assert getattr(server, fact) == host[fact]
    assert (server.cpus, server.gaps) == (host["cpu_count"], {})
    assert sum(dimm.gib for dimm in server.parts["dimms"]) == (host["memory_modules_gib"] or 0)
    assert len(server.parts.get("gpus", ())) == (expected["gpu_count"] or 0)
    assert all(len({part.slot for part in parts}) == len(parts) for parts in server.parts.values())
    assert server.firmware
    assert PARTS[name.removeprefix("redfish/").removesuffix(".json")] == (
        [bool(tray.serial) for tray in server.parts.get("gpu_trays", ())] == [True],
        *(len(server.parts.get(kind, ())) for kind in ("nics", "drives", "power_supplies")),
        server.power_redundancy,
    )
