"""Profiles against a BMC, through the real commands."""

import contextlib
import csv
import io
import json

import pytest
import yaml

from lifecycle.stages.hardware.versions import is_at_least
from tests.commands import SiteFolder
from tests.stages.hardware.bmcs import (
    CAPTURES,
    OK,
    LoopbackBmc,
    capture,
    collection,
    link,
    site_with,
    small_server,
)

PROFILE = """
profiles:
  p:
    nodes: all
    model: G2
    cpus: 2
    memory_gib: 64
    dimms: {slots: [A0, B0], gib: 32}
    gpus: 2
    gpu_model: X1
    drives: 2
    power_supplies: {count: 2, redundant: true}
    bios_version: 1.10
    firmware: {BMC: ">= 7.9"}
"""
CRITICAL = {"State": "Enabled", "Health": "Critical"}


def server(bmc="7.10", **host):
    def gpu(serial):
        return {"ProcessorType": "GPU", "Model": "X1 ", "SerialNumber": serial, "Status": OK}

    def dimm(slot):
        return {"DeviceLocator": slot, "CapacityMiB": 32768, "SerialNumber": f"M{slot}", "Status": OK}

    supplies = [{"Name": f"PSU{n}", "MemberId": str(n), "SerialNumber": f"P{n}", "Status": OK} for n in (0, 1)]
    more = {
        **collection("Systems/1/Processors", {"GPU0": gpu("G0"), "GPU1": gpu("G1")}),
        **collection("Systems/1/Memory", {"A0": dimm("A0"), "B0": dimm("B0"), "B1": {"Status": {"State": "Absent"}}}),
        **collection("Systems/1/Storage", {"1": {"Drives": [link("Drives/Bay0"), link("Drives/Bay1")]}}),
        **collection("Drives", {f"Bay{n}": {"SerialNumber": f"D{n}", "Status": OK} for n in (0, 1)}),
        **collection("Firmware", {"BMC": {"Name": "BMC", "Version": bmc}}),
        "Update": {"FirmwareInventory": link("Firmware")},
        "Chassis/1": {"ChassisType": "RackMount", "Power": link("Chassis/1/Power")},
        "Chassis/1/Power": {
            "PowerSupplies": supplies,
            "Redundancy": [{"Mode": "N+m", "MinNumNeeded": 1, "Status": OK}],
        },
    }
    links = {name: link(f"Systems/1/{name}") for name in ("Processors", "Memory", "Storage")}
    summaries = {"ProcessorSummary": {"Count": 2}, "MemorySummary": {"TotalSystemMemoryGiB": 64.0}}
    return small_server(more, root={"UpdateService": link("Update")}, **links | summaries | host)


@pytest.fixture
def bmc():
    with LoopbackBmc(server()) as running:
        yield running


@pytest.fixture
def site(tmp_path, bmc):
    """A site whose one server has been scanned with all its parts in place."""
    folder = site_with(tmp_path, bmc).write(hardware=PROFILE)
    assert folder.run("drift", "--json", code=0).statuses() == {"n1": "in_sync"}
    assert (bmc.logins, bmc.sessions) == (1, set())
    return folder


def faults(ran):
    (result,) = ran.json["results"]
    return {
        tuple(fault[name] for name in ("slot", "serial", "what", "expected", "found", "unfit"))
        for fault in result["faults"]
    }


def test_every_fault_is_named_with_its_slot_and_serial_and_none_is_ever_pending(site, bmc):
    bmc["Systems/1"] |= {
        "BiosVersion": "1.1",
        "ProcessorSummary": {"Count": 1},
        "Status": OK | {"HealthRollup": "Warning"},
    }
    bmc["Systems/1/Processors"]["Members"].pop()
    bmc["Systems/1/Processors/GPU0"]["Model"] = "X0"
    bmc["Systems/1/Memory/B0"]["Status"] = {"State": "Absent"}
    bmc["Systems/1/Memory/B1"] |= {"DeviceLocator": "B1", "CapacityMiB": 16384, "SerialNumber": "M9", "Status": OK}
    bmc["Chassis/1/Power"]["PowerSupplies"][1]["Status"] = CRITICAL
    bmc["Chassis/1/Power"]["Redundancy"][0]["Status"] = CRITICAL
    bmc["Firmware/BMC"]["Version"] = "7.2"
    ran = site.run("apply", "--yes", "--json", code=2)
    assert {cause for *_, cause in ran.differences()} == {"drift"}
    assert faults(ran) == {
        (None, "S1", "bios_version", "1.10", "1.1", False),
        (None, "S1", "health", "OK", "Warning", False),
        (None, None, "count", "2", "1", True),
        ("GPU0", "G0", "model", "X1", "X0", False),
        ("GPU1", "G1", "presence", "fitted", "missing", True),
        ("B0", "MB0", "presence", "fitted", "missing", True),
        ("B1", "M9", "presence", "empty", "fitted", False),
        ("B1", "M9", "size in GiB", "32", "16", False),
        ("PSU1", "P1", "health", "OK", "Critical", True),
        (None, None, "redundancy", "OK", "Critical", True),
        (None, None, "version", ">= 7.9", "7.2", False),
    }
    rows = [line.split() for line in site.run("drift", code=2).out.splitlines()]
    assert ["NODE", "SLOT", "SERIAL", "WHAT", "EXPECTED", "FOUND"] in rows
    assert ["n1", "GPU1", "G1", "presence", "fitted", "missing"] in rows


def test_an_unhealthy_part_is_named_even_if_the_profile_says_nothing_of_its_kind(site, bmc):
    bmc["Systems/1"]["Status"] = bmc["Systems/1/Memory/A0"]["Status"] = CRITICAL
    ran = site.write(hardware="profiles: {p: {nodes: all}}").run("drift", "--json", code=2)
    assert ("A0", "MA0", "health", "OK", "Critical", True) in faults(ran)


def test_a_swap_is_noticed_until_the_node_is_replaced_but_a_move_and_a_new_supply_are_none(site, bmc):
    bmc["Drives/Bay0"]["SerialNumber"], bmc["Drives/Bay1"]["SerialNumber"] = "D1", "D0"
    bmc["Chassis/1/Power"]["PowerSupplies"][0]["SerialNumber"] = "P9"
    site.run("drift", code=0)
    bmc["Drives/Bay0"]["SerialNumber"] = "D9"
    for _ in range(2):
        assert faults(site.run("drift", "--json", code=2)) == {("Bay0", "D9", "serial", "D0", "D9", False)}
    assert "Unfit" not in site.run("drift", code=2).out
    bmc["Systems/1"]["SerialNumber"], version = "S2", bmc["Systems/1"]["BiosVersion"]
    assert faults(site.run("drift", "--json", code=2)) == {("server", "S2", "serial", "S1", "S2", True)}
    bmc["Systems/1"]["BiosVersion"] = "1.1"
    said = site.run("drift", code=2).out.splitlines()
    assert [line.partition(": ")[2] for line in said if "Unfit for work" in line] == ["server serial"], said
    bmc["Systems/1"]["BiosVersion"] = version
    site.write(hardware=PROFILE + "    serials: false").run("drift", code=0)


def test_what_the_bmc_does_not_report_is_unknown_and_not_zero(site, bmc):
    bmc["Systems/1"]["MemorySummary"] = None
    del bmc["Drives/Bay1"]
    (result,) = site.run("drift", "--json", code=2).json["results"]
    assert (result["status"], result["differences"]) == ("unknown", [])
    assert "server memory: the BMC reports no gib; server drives: " in result["reason"]
    assert "Drives/Bay1" in result["reason"]


def test_a_silent_bmc_is_a_fault_and_a_wrong_password_is_none(site, bmc):
    bmc.password = "another"
    assert faults(site.run("drift", "--json", code=2)) == set()
    bmc.stop()
    ran = site.run("drift", "--json", code=2)
    assert (ran.statuses(), faults(ran)) == ({"n1": "unknown"}, {("BMC", "S1", "answer", "one", "none", True)})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("bios: {sriov: maybe}", "sriov cannot be 'maybe'"),
        ("dimms: {count: 3, slots: [A, B]}", "`count` is 3, and `slots` has 2"),
        ("firmware: {BMC: '> 1'}", "neither a version nor a minimum version"),
    ],
)
def test_a_profile_that_cannot_hold_is_refused(tmp_path, bmc, keys, cause):
    site = site_with(tmp_path, bmc).write(hardware=f"profiles: {{p: {{nodes: all, {keys}}}}}")
    assert cause in site.run("validate", code=1).err


def test_a_node_without_a_bmc_is_told_every_key_that_it_can_have(tmp_path):
    site = SiteFolder(tmp_path).write(site="name: pod1\nnodes: {n1: {}}")
    site.write(hardware="profiles: {p: {nodes: all, dimms: {count: 2}}}")
    assert "only `gpus`, `serials`, `in_band` and `acceptance`" in site.run("validate", code=1).err
    site.write(hardware="profiles: {p: {nodes: all, serials: true, in_band: true}}").run("validate", code=0)


def test_facts_as_a_table_and_as_csv_keep_a_devices_text_as_text(tmp_path, bmc):
    bmc["Systems/1"] |= {"Model": "[red]G2\x1b[2J", "SKU": '=HYPERLINK("x"),\n1', "PowerState": "Off"}
    site = site_with(tmp_path, bmc)
    assert r"[red]G2\x1b[2J" in site.run("facts", code=0).out
    (row,) = csv.DictReader(io.StringIO(site.run("facts", "--csv", code=0).out))
    assert (row["target"], row["gpus"], row["gpu_driver"], row["sku"]) == ("n1", "2 x X1", "", '\'=HYPERLINK("x"), 1')
    parts = list(csv.reader(io.StringIO(site.run("facts", "--parts", "--format", "csv", code=0).out)))
    assert ["n1", "dimms", "B0", "", "MB0", "32", "OK"] in parts
    assert "choose one of" in site.run("facts", "--csv", "--json", code=1).err


def test_firmware_is_compared_among_peers(tmp_path):
    with contextlib.ExitStack() as stack:
        bmcs = [stack.enter_context(LoopbackBmc(server(version))) for version in ("7.0", "6.1", "7.0")]
        outliers = site_with(tmp_path, *bmcs).run("drift", "--outliers", "--json", code=2).json["outliers"]
    assert [(outlier["folded"], outlier["path"], outlier["usual"]) for outlier in outliers] == [
        ("n2", ["firmware", "BMC"], "7.0")
    ]


def test_a_learned_profile_passes_its_model_and_fails_another(tmp_path, bmc):
    with LoopbackBmc(server(BiosVersion="1.1", bios={"Sriov": "Enabled"})) as other:
        site, file = site_with(tmp_path, bmc, other), tmp_path / "inventory/hardware.yaml"
        assert "warning: in_band: " in site.run("learn", "n1", "--nodes", "all", "--out", str(file), code=0).err
        assert yaml.safe_load(file.read_text())["profiles"]["n1"]["dimms"] == {
            "count": 2,
            "gib": 32,
            "slots": ["A0", "B0"],
        }
        assert [difference[1:3] for difference in site.run("drift", "--json", code=2).differences()] == [
            ("n2", ("bios", "sriov", "after_reboot")),
            ("n2", ("bios", "sriov", "value")),
            ("n2", ("server", "system", "bios_version")),
        ]
    assert "exists" in site.run("learn", "n1", "--out", str(file), code=1).err
    bmc["Drives/Bay1"]["Status"] = CRITICAL
    assert "cannot learn from n1, because it is faulty: Bay1 (serial D1) health" in site.run("learn", "n1", code=1).err


def test_what_a_profile_cannot_state_is_left_out_of_it_with_a_warning(tmp_path):
    with LoopbackBmc(server("0\x14", Model="G\x072")) as bmc:
        learned = site_with(tmp_path, bmc).run("learn", "n1", "--json", code=0).json
    assert {"model", "cpus"} & learned["profiles"]["n1"].keys() == {"cpus"}
    assert [warning for warning in learned["warnings"] if "cannot be written" in warning] == [
        r"model: 'G\x072' cannot be written in a profile",
        r"firmware BMC: '0\x14' cannot be written in a profile",
    ]


@pytest.mark.parametrize("name", CAPTURES)
def test_captures_of_real_bmcs_give_their_facts_and_a_profile_that_they_meet(tmp_path, name):
    expected = CAPTURES[name]
    host = expected["systems"][0]
    with LoopbackBmc(capture(name)) as bmc:
        site = site_with(tmp_path, bmc)
        facts = site.run("facts", "--json").json["results"][0]["facts"]
        for key in ("manufacturer", "model", "serial", "sku", "bios_version"):
            assert facts[key] == ((host[key] or "").strip() or None)
        assert (facts["cpus"], facts["memory_gib"]) == (host["cpu_count"], host["memory_gib"])
        assert sum(dimm["gib"] for dimm in facts["dimms"] or ()) == (host["memory_modules_gib"] or 0)
        assert len(facts["gpus"] or ()) == (expected["gpu_count"] or 0)

        learned = site.run("learn", "n1", "--json")
        if learned.code:
            assert "because it is faulty" in learned.err
            assert faults(site.write(hardware="profiles: {p: {nodes: all}}").run("drift", "--json", code=2))
        else:
            (result,) = (
                site.write(hardware=json.dumps({"profiles": learned.json["profiles"]}))
                .run("drift", "--json")
                .json["results"]
            )
            is_foreseen = any("will be unknown" in warning for warning in learned.json["warnings"])
            assert (result["status"], result["differences"]) == ("unknown" if is_foreseen else "in_sync", [])
    assert bmc.sessions == set()


@pytest.mark.parametrize(
    ("found", "least", "verdict"),
    [
        ("7.10", "7.9", True),
        ("2.1", "2.1.0", True),
        ("24.01", "24", True),
        ("A47 v2.58 (05/19/2022)", "2.80", False),
        ("A47 v2.80 (01/01/2021)", "v2.58", True),
        ("A47 v2.58 (05/19/2022)", "A47 v2.80 (01/01/2023)", False),
        ("iLO 5 v2.10", "3.01", False),
        ("TEE156L-2.61", "3.0", False),
        ("1.0b", "1.0c", False),
        ("1.1", "1.0c", True),
        ("R12", "9", True),
        ("1.2 / 3.4", "2.0", None),
        ("X9 R12", "9", None),
        ("none", "1", None),
        ("2.58", "A47 v2.10", None),
    ],
)
def test_the_version_is_told_from_the_names_and_dates_around_it(found, least, verdict):
    assert is_at_least(found, least) is verdict


def test_a_version_that_cannot_be_compared_is_unknown(site, bmc):
    bmc["Firmware/BMC"]["Version"] = "X9 R12"
    assert "'X9 R12' cannot be compared with '7.9'" in site.run("drift", code=2).out


def test_a_failed_part_is_named_though_it_no_longer_tells_its_size(site, bmc):
    bmc["Systems/1/Memory/A0"] |= {"CapacityMiB": None, "Status": CRITICAL}
    assert ("A0", "MA0", "health", "OK", "Critical", True) in faults(site.run("drift", "--json", code=2))


def test_parts_that_are_listed_only_while_the_server_runs_are_not_missing_while_it_is_off(site, bmc):
    bmc["Systems/1/Processors"]["Members"].clear()
    bmc["Systems/1"]["PowerState"] = "Off"
    assert faults(site.run("drift", "--json", code=2)) == {
        (None, None, "list", "one", "none while the server is off", False)
    }
    site.write(hardware="profiles: {p: {nodes: all, gpus: 0}}").run("drift", code=0)
    site.write(hardware=PROFILE)
    bmc["Systems/1"]["PowerState"] = "On"
    assert ("GPU0", "G0", "presence", "fitted", "missing", True) in faults(site.run("drift", "--json", code=2))
