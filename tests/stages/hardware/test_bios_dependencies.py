"""Settings that force or lock others, and firmware that changes more than it was asked to."""

import itertools
import json
import re

import pytest

from tests.stages.hardware.bmcs import NOT_READY, OK, site_with
from tests.stages.hardware.firmware import EFFICIENT, FACTORY, HPC, REAL, BmcWithFirmware
from tests.stages.hardware.test_bios_changes import declaring

PERFORMANCE = FACTORY | {"WorkloadProfile": HPC, "Regulator": "Static", "Sriov": "Disabled", "Functions": 0}
PERFORMANCE |= {"X2Apic": "Auto"}
HPE, DELL = "hpe-dl385-gen10plus", "dell-r750-h100"
soak = pytest.mark.soak
needs_registries = pytest.mark.skipif(not REAL, reason="LIFECYCLE_DEVICE_DATA names no captures")


@pytest.fixture
def bmc():
    with BmcWithFirmware.small() as running:
        yield running


def planned_side_effects(site):
    (result,) = site.run("plan", "--json", code=2).json["results"]
    return {effect["path"][1]: effect["desired"] for effect in result["side_effects"]}


def once(**changes):
    waiting = [changes]
    return lambda attributes: attributes.update(waiting.pop() if waiting else {})


@pytest.mark.parametrize(
    ("locks", "boots"), [("after", 2), pytest.param("before", 3, marks=soak), pytest.param("at boot", 3, marks=soak)]
)
def test_what_a_profile_forces_is_planned_and_rolled_back_in_an_order_that_the_bios_takes(tmp_path, locks, boots):
    with BmcWithFirmware.small(locks) as bmc:
        site = declaring(tmp_path, bmc, "power_profile: performance")
        out = site.run("apply", "--yes", code=0).out
        for line in ("Sriov value: Enabled -> Disabled", "Functions value: 8 -> 0", "Regulator value: Os -> Static"):
            assert f"also changes bios {line}" in out.replace('"', "")
        assert "also sets TpmOperation, which cannot be read or put back" in out
        assert (bmc.attributes, len(bmc.resets)) == (PERFORMANCE, 1)
        told = re.findall(r"n1: reboot (\d), to set \w+", site.run("rollback", "--yes", code=0).text)
        assert (bmc.attributes, bmc.pending, len(bmc.resets)) == (FACTORY, {}, 1 + boots)
        assert told == ["2", "3"][: boots - 1]


def test_a_contradiction_is_refused_by_name(tmp_path, bmc):
    ran = declaring(tmp_path, bmc, "power_profile: performance, sriov: enabled").run("apply", "--yes", code=1)
    assert (
        f"WorkloadProfile={HPC} forces Sriov to Disabled, which contradicts sriov: enabled. "
        f"These values of WorkloadProfile allow it: {EFFICIENT}, Custom"
    ) in " ".join(ran.err.split())
    assert (bmc.patches, bmc.resets) == ([], [])


@pytest.mark.parametrize(
    ("earlier", "settings"),
    [
        (None, "sriov: disabled, Sriov: Enabled"),
        pytest.param(None, "sriov: enabled, Sriov: Disabled", marks=soak),
        pytest.param("Sriov: Enabled", "sriov: disabled, Sriov: Enabled", marks=soak),
    ],
)
def test_two_names_for_one_attribute_must_agree_also_if_one_is_in_sync(tmp_path, bmc, earlier, settings):
    if earlier:
        declaring(tmp_path, bmc, earlier).run("apply", "--yes", code=0)
    assert "both set Sriov, and disagree" in declaring(tmp_path, bmc, settings).run("apply", "--yes", code=1).err
    assert (bmc.patches, bmc.resets) == ([], [])


def test_a_setting_goes_back_before_the_one_that_locks_it_and_may_uncover_others(tmp_path, bmc):
    bmc["Systems/1"]["PowerState"], bmc.after_power_off = "Off", [NOT_READY["idrac10"]]
    site = declaring(tmp_path, bmc, "Pxe: Enabled, Vlan: 5")
    site.run("apply", "--yes", code=0)
    assert bmc.attributes == FACTORY | {"Pxe": "Enabled", "Vlan": 5, "PxeRetries": 3}
    site.run("rollback", "--yes", code=0)
    assert [patch["Attributes"] for patch in bmc.patches[1:]] == [{"Vlan": 1}, {"Pxe": "Disabled"}]
    assert (bmc.attributes, bmc["Systems/1"]["PowerState"]) == (FACTORY, "Off")


@soak
def test_a_dropped_profile_gives_back_what_it_forced_unless_that_is_declared_now(tmp_path, bmc):
    declaring(tmp_path, bmc, "power_profile: performance").run("apply", "--yes", code=0)
    assert planned_side_effects(declaring(tmp_path, bmc, "sriov: disabled")) == {"Regulator": "Os", "X2Apic": "On"}
    site = declaring(tmp_path, bmc, "")
    assert planned_side_effects(site) == {"Regulator": "Os", "Sriov": "Enabled", "Functions": "8", "X2Apic": "On"}
    site.run("apply", "--yes", code=0)
    assert bmc.attributes == FACTORY


@soak
def test_a_rollback_needs_force_for_a_forced_attribute_that_somebody_has_changed_since(tmp_path):
    with BmcWithFirmware.small() as bmc:
        site = declaring(tmp_path, bmc, "sriov: disabled")
        site.run("apply", "--yes", code=0)
        bmc.attributes.update(Functions=2, Turbo="Disabled")
        assert "bios Functions changed after run 1" in site.run("rollback", "--yes", code=1).err
        assert len(bmc.resets) == 1
        site.run("rollback", "--yes", "--force", code=0)
        assert bmc.attributes == FACTORY | {"Turbo": "Disabled"}


def test_one_extra_change_fails_the_wave_by_name_and_is_put_back(tmp_path, bmc):
    bmc.at_boot = once(Turbo="Disabled")
    ran = declaring(tmp_path, bmc, "power_profile: performance").run("apply", "--yes", code=3)
    assert "changed outside the plan: bios Turbo value is Disabled, and was Enabled" in " ".join(ran.text.split())
    assert (bmc.attributes, bmc.pending) == (FACTORY, {})


@pytest.mark.parametrize("how", [pytest.param("refuses", marks=soak), "ignores"])
def test_an_extra_change_that_cannot_be_put_back_is_named_and_the_rest_goes_back(tmp_path, bmc, how):
    patch = bmc._patch
    bmc.at_boot = lambda attributes: attributes.update(Turbo="Disabled")
    if how == "refuses":
        bmc._patch = lambda path, body: (400, None, {}) if "Turbo" in body["Attributes"] else patch(path, body)
    ran = declaring(tmp_path, bmc, "sriov: disabled").run("apply", "--yes", code=5)
    assert "bios Turbo changed during the run, outside its plan, and stays so" in " ".join(ran.text.split())
    assert (bmc.attributes, bmc.pending, len(bmc.resets)) == (FACTORY | {"Turbo": "Disabled"}, {}, 2)


def test_an_alias_can_give_way_to_the_vendors_name(tmp_path, bmc):
    declaring(tmp_path, bmc, "power_profile: performance").run("apply", "--yes", code=0)
    declaring(tmp_path, bmc, "WorkloadProfile: Custom, sriov: enabled").run("apply", "--yes", code=0)
    assert bmc.attributes == PERFORMANCE | {"WorkloadProfile": "Custom", "Sriov": "Enabled"}


def test_a_server_that_a_restart_left_off_is_switched_on_by_the_rollback(tmp_path, bmc):
    bmc["Systems/1"]["Actions"]["#ComputerSystem.Reset"]["ResetType@Redfish.AllowableValues"] = ["On", "ForceOff"]
    refusals = [(404, None, {})] * 2
    bmc.intercept = lambda method, _: refusals.pop() if method == "POST" and bmc.resets and refusals else None
    declaring(tmp_path, bmc, "Turbo: Disabled").run("apply", "--yes", code=3)
    assert (bmc.attributes, bmc.pending, bmc["Systems/1"]["PowerState"]) == (FACTORY, {}, "On")


@soak
def test_a_rollback_that_stops_between_two_boots_goes_on_without_force(tmp_path, bmc):
    site = declaring(tmp_path, bmc, "power_profile: performance")
    site.run("apply", "--yes", code=0)
    bmc.intercept = lambda method, _: (403, None, {}) if method == "PATCH" and len(bmc.resets) == 2 else None
    site.run("rollback", "--yes", code=5)
    assert bmc.attributes["WorkloadProfile"] == "Custom"
    bmc.intercept = lambda *_: None
    site.run("rollback", "1", "--yes", code=0)
    assert bmc.attributes == FACTORY


@soak
def test_a_forced_value_that_does_not_come_fails_the_wave(tmp_path, bmc):
    bmc.at_boot = once(Functions=8)
    assert (
        "not as the plan showed: bios Functions"
        in declaring(tmp_path, bmc, "sriov: disabled").run("apply", "--yes", code=3).text
    )
    assert bmc.attributes == FACTORY


def test_learn_takes_no_clock_or_reading_for_a_setting(tmp_path):
    with BmcWithFirmware.small(DateTime="2024-11-20T12:36:52Z") as bmc:
        learned = site_with(tmp_path, bmc).run("learn", "n1", "--all-bios", "--json", code=0).json
    assert learned["profiles"]["n1"]["bios"].keys() == FACTORY.keys() - {"MemorySpeed"}


def test_what_changes_by_itself_raises_no_alarm_and_passwords_stay_out_of_everything(tmp_path):
    ticks = itertools.count(10)

    def readings(_=None):
        tick = next(ticks)
        return {
            "DateTime": f"2024-11-20T12:36:{tick}Z",
            "MemorySpeed": str(tick),
            "BootCount": tick,
            "Nic1_LinkStatus": f"Up {tick}",
            "BootOption742": f"UEFI: PXE {tick}",
            "SetBootOrderEn": f"Disk.{tick}",
            "OneTimeBootMode": f"Once{tick}",
            "SETUP001": f"hunter{tick}",
            "SHA256SetupPassword": f"hunter{tick}",
        }

    with BmcWithFirmware.small(**readings()) as bmc:
        bmc.at_boot = lambda attributes: attributes.update(readings())
        site = declaring(tmp_path, bmc, "Turbo: Disabled")
        text = site.run("apply", "--yes", code=0).text + site.run("rollback", "--yes", code=0).text
    assert "meanwhile, the firmware changed bios BootOption742" in text
    assert "hunter" not in text + json.dumps(bmc.patches)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"hunter" in file.read_bytes()]


@needs_registries
@pytest.mark.parametrize("locks", ["after", pytest.param("before", marks=soak), pytest.param("at boot", marks=soak)])
@pytest.mark.parametrize(("name", "profile", "count"), [(HPE, "performance", 11), (DELL, "balanced", 7)])
def test_real_registries_force_what_the_plan_shows_and_all_of_it_goes_back(tmp_path, name, profile, count, locks):
    with BmcWithFirmware.real(name, locks) as bmc:
        # The HPE was captured with a failing drive, which would keep it out of a run.
        for body in bmc.resources.values():
            body.update({"Status": OK, "FailurePredicted": False} if "Status" in body else {})
        before = dict(bmc.attributes)
        site = declaring(tmp_path, bmc, f"power_profile: {profile}")
        shown = planned_side_effects(site)
        site.run("apply", "--yes", code=0)
        changed = {key: value for key, value in bmc.attributes.items() if before[key] != value}
        assert changed.pop("WorkloadProfile" if name == HPE else "SysProfile")
        assert (shown, len(shown)) == (changed, count)
        site.run("rollback", "--yes", code=0)
        assert (bmc.attributes, bmc.pending) == (before, {})
