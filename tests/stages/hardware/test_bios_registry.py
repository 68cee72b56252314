"""The evaluation of an attribute registry, and the order of requests that follows from it."""

import pytest

from lifecycle.sdk.document import Resource
from lifecycle.stages.hardware.bios.restore import effects
from lifecycle.stages.hardware.bios.snapshot import snapshot
from lifecycle.stages.hardware.bios.staging import Staging
from lifecycle.stages.hardware.bmc.bios import read_bios
from lifecycle.stages.hardware.bmc.dependencies import Dependencies
from lifecycle.stages.hardware.bmc.translation import Bios
from lifecycle.stages.hardware.bmc.volatile import is_rewritten_at_boot, is_status_value
from tests.stages.hardware.bmcs import connected, on
from tests.stages.hardware.firmware import EFFICIENT, FACTORY, HPC, REAL, BmcWithFirmware, pins, when


def term(name, condition, value, joined=None, prop="CurrentValue"):
    found = {"MapFromAttribute": name, "MapFromCondition": condition, "MapFromValue": value, "MapFromProperty": prop}
    return found | ({"MapTerms": joined} if joined else {})


def mapping(terms, target, prop, value):
    return {"Dependency": {"MapFrom": terms, "MapToAttribute": target, "MapToProperty": prop, "MapToValue": value}}


YES, NO = ("N", "EQU", 4), ("N", "NEQ", 4)


@pytest.mark.parametrize(
    ("terms", "holds"),
    [
        ([term("N", "GTR", 3)], True),
        ([term("N", "GTR", 4)], False),
        ([term("N", "GEQ", "4")], True),
        ([term("N", "LSS", 4)], False),
        ([term("N", "LEQ", 4)], True),
        ([term("Text", "GTR", 4)], False),
        ([term("Absent", "NEQ", 4)], False),
        ([term("Flag", "EQU", "true")], True),
        ([term(*NO), term(*YES)], True),
        ([term(*NO), term(*YES, "AND")], False),
        ([term(*NO, "AND"), term(*YES)], False),
        ([term(*YES), term(*NO, "OR"), term(*NO, "AND")], False),
        ([term(*NO), term(*NO, "AND"), term(*YES, "OR")], True),
        ([term("Text", "EQU", True, prop="GrayOut")], True),
        ([term("X", "EQU", True, prop="ReadOnly")], False),
        ([{"MapFromAttribute": ["N"]}], False),
    ],
)
def test_conditions_are_evaluated_from_left_to_right(terms, holds):
    dependencies = Dependencies({}, [mapping(terms, "X", "ReadOnly", True), when("N", 4, "Text", "GrayOut", True), {}])
    values = {"N": 4, "Text": "a", "Flag": True, "X": 0}
    assert bool(dependencies.locked_by("X", values)) is holds
    assert not dependencies.locked_by("Text", values)


def test_two_ports_swap_and_a_circle_ends():
    def pushes(one, other):
        return mapping([term(one, "EQU", 1), term(other, "EQU", 1, "AND")], other, "CurrentValue", "2")

    ports = Dependencies({}, [pushes("A", "B"), pushes("B", "A")])
    assert ports.result({"A": 2, "B": 1}, {"A": 1}) == {"A": 1, "B": 2}
    steps = [("A", 1, "B", 1), ("B", 1, "A", 0), ("A", 0, "B", 0), ("B", 0, "A", 1)]
    circle = Dependencies({}, [dependency for step in steps for dependency in pins(*step)])
    assert circle.forced({"A": 0, "B": 0}, {"A": 1}).keys() == {"A", "B"}


def test_a_bios_that_shows_display_names_gets_them_from_its_dependencies():
    entry = {"Value": [{"ValueName": "0", "ValueDisplayName": "Off"}, {"ValueName": "1", "ValueDisplayName": "On"}]}
    dependencies = Dependencies({"A": entry, "B": entry}, pins("A", "1", "B", "0"))
    assert dependencies.result({"A": "Off", "B": "On"}, {"A": "On"}) == {"A": "On", "B": "Off"}


def declared(**settings):
    return {("bios", name): Resource({"value": value, "after_reboot": value}) for name, value in settings.items()}


def converge(access, bmc, document):
    """Returns the number of boots."""
    staging = Staging("n1", document)
    while on(access, staging.stage_next) or staging.awaited:
        bmc.boot(None)
        assert on(access, staging.read_back) == []
    return staging.boots


def there_and_back(access, bmc, work):
    """Returns whether the change was allowed."""
    bios = on(access, read_bios)
    before, taken = bios.current, snapshot(bios, work, work, {}, is_reachable=False)
    if taken.refused:
        return False
    converge(access, bmc, work)
    foreseen = {name: fields["value"] for (_, name), fields in taken.side_effects_of(work).items()}
    now = on(access, read_bios).current
    changed = {name: str(value) for name, value in now.items() if before.get(name, value) != value}
    assert changed == foreseen | {name: setting.fields["value"] for (_, name), setting in work.items()}
    converge(access, bmc, taken.resources)
    assert on(access, read_bios) == bios, work
    return True


@pytest.mark.parametrize(
    ("settings", "refused", "cause"),
    [
        ({"power_profile": "performance", "Functions": "4"}, "power_profile", "Functions to 0, which contradicts"),
        ({"Regulator": "Static"}, "Regulator", f"WorkloadProfile={EFFICIENT} forces Regulator to Os"),
        ({"Vlan": "5"}, "Vlan", "Vlan is read-only while Pxe=Disabled"),
    ],
)
def test_what_a_dependency_rules_out_is_refused(tmp_path, settings, refused, cause):
    with BmcWithFirmware.small() as bmc, connected(tmp_path, bmc) as access:
        taken = snapshot(on(access, read_bios), declared(**settings), declared(**settings), {}, is_reachable=False)
    assert list(taken.refused) == [("bios", refused)]
    assert cause in taken.refused["bios", refused]


@pytest.mark.parametrize("locks", ["after", "before", "at boot"])
def test_a_profile_goes_there_and_back_however_the_bios_checks_its_locks(tmp_path, locks):
    with BmcWithFirmware.small(locks) as bmc, connected(tmp_path, bmc) as access:
        assert there_and_back(access, bmc, declared(WorkloadProfile=HPC))


def test_a_snapshot_that_holds_only_the_profile_still_goes_back_and_says_so(tmp_path):
    values = {"WorkloadProfile": EFFICIENT}
    old = Resource(
        {"value": "balanced", "after_reboot": "balanced"},
        {"now": values, "after_reboot": values, "was_reachable": False},
        last_written={"value": "performance"},
    )
    with BmcWithFirmware.small() as bmc, connected(tmp_path, bmc) as access:
        converge(access, bmc, declared(power_profile="performance"))
        assert converge(access, bmc, {("bios", "power_profile"): old}) == 1
        assert bmc.attributes == FACTORY | {"Sriov": "Disabled", "Functions": 0, "X2Apic": "Auto"}
        found = effects(on(access, read_bios), {("bios", "power_profile"): old}, {})
    assert [name for _, name in found.not_put_back] == ["Functions", "Sriov", "X2Apic"]


def test_what_only_the_way_back_would_force_is_in_the_snapshot_too(tmp_path):
    with BmcWithFirmware.small(Turbo="Disabled", WorkloadProfile="Custom") as bmc, connected(tmp_path, bmc) as access:
        bios = on(access, read_bios)
    suggests = Dependencies({}, [when("WorkloadProfile", "Custom", "Turbo", "CurrentValue", "Enabled")])
    work = declared(power_profile="balanced")
    taken = snapshot(Bios(bios.current, {}, bios.rules, suggests), work, work, {}, is_reachable=False)
    assert (taken.affected_by(work), taken.side_effects) == ({*work, ("bios", "Turbo")}, {})


@pytest.mark.soak
@pytest.mark.parametrize("locks", ["after", "before", "at boot"])
@pytest.mark.parametrize("name", REAL)
def test_every_value_that_others_depend_on_goes_there_and_back(tmp_path, name, locks):
    with BmcWithFirmware.real(name, locks) as bmc, connected(tmp_path, bmc) as access:
        bios, entries = on(access, read_bios), bmc["R"]["RegistryEntries"]
        sources = {
            term["MapFromAttribute"]
            for dependency in entries["Dependencies"]
            for term in dependency["Dependency"]["MapFrom"]
        }
        allowed = [
            there_and_back(access, bmc, declared(**{source: value}))
            for source in sorted(sources & bios.current.keys())
            for value in bios.rules[source].names
            if value != bios.current[source]
        ]
    assert sum(allowed) > 30


@pytest.mark.parametrize("name", [capture_name for capture_name in REAL if "dell" in capture_name])
def test_the_locks_agree_with_the_flags_that_the_idrac_worked_out_itself(tmp_path, name):
    with BmcWithFirmware.real(name) as bmc, connected(tmp_path, bmc) as access:
        bios, entries = on(access, read_bios), bmc["R"]["RegistryEntries"]
    mappings = [dependency["Dependency"] for dependency in entries["Dependencies"]]
    lockable = {
        rule["MapToAttribute"]
        for rule in mappings
        if rule["MapToProperty"] == "ReadOnly"
        and all(term["MapFromAttribute"] in bios.current for term in rule["MapFrom"])
    }
    flags = {entry["AttributeName"]: entry["ReadOnly"] for entry in entries["Attributes"]}
    ours = {
        attribute: bool(bios.dependencies.locked_by(attribute, bios.current))
        for attribute in lockable & bios.current.keys()
    }
    # For these three, the iDRAC does not follow its own dependencies.
    odd = {"HttpDev1VlanId", "HttpDev1VlanPriority", "OneTimeUefiBootSeqDev"}
    assert (len(ours), {attribute for attribute in ours if ours[attribute] != flags[attribute]}) == (130, odd)


@pytest.mark.parametrize(
    ("name", "value", "changes_by_itself"),
    [
        ("DateTime", "2024-11-20T12:36:52Z", True),
        ("SystemTime_0001", "12:36:52", True),
        ("TpmOperation", "Clear", True),
        ("BootOption742", "UEFI: PXE IPv4", True),
        ("OneTimeUefiBootSeqDev", "Disk.1", True),
        ("NetworkStackSettings_PXEbootwaittime", 0, False),
        ("NetworkBootRetryCount", 20, False),
        ("DaylightSavingsTime", "Disabled", False),
        ("BootOrderPolicy", "RetryIndefinitely", False),
        ("BootSeqRetry", "Enabled", False),
        ("PackageCState", "C6", False),
    ],
)
def test_clocks_and_boot_lists_are_told_from_settings_with_like_names(name, value, changes_by_itself):
    assert (is_status_value(name, Bios({name: value})) or is_rewritten_at_boot(name)) is changes_by_itself
