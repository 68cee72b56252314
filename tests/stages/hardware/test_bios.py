import gzip
import json

import pytest

from lifecycle.access.power import restart
from lifecycle.errors import TargetError
from lifecycle.stages.hardware.bmc import bios as module
from lifecycle.stages.hardware.bmc.aliases import ALIASES, same_value
from lifecycle.stages.hardware.bmc.bios import read_bios, stage
from lifecycle.stages.hardware.bmc.translation import Bios, read_setting, translate
from tests.stages.hardware.bmcs import (
    CAPTURES,
    ROOT,
    LoopbackBmc,
    capture,
    collection,
    connected,
    link,
    on,
    small_server,
)

BIOS, SETTINGS = "Systems/1/Bios", "Systems/1/Bios/Settings"
ATTRIBUTES = {"Sriov": "Disabled", "Delay": 60, "Quiet": True, "Tag": "", "Mode": "Uefi", "Cores": 8, "Turbo": "Off"}


@pytest.fixture
def bmc():
    with LoopbackBmc(small_server(bios=ATTRIBUTES)) as server:
        yield server


@pytest.fixture
def access(tmp_path, bmc, monkeypatch):
    monkeypatch.setattr(module, "READ_BACK_PAUSES", (0,))
    with connected(tmp_path, bmc) as bmcs:
        yield bmcs


def change(access, **settings):
    def work(redfish):
        bios = read_bios(redfish)
        stage(redfish, bios, {k: v for name, text in settings.items() for k, v in translate(name, text, bios).items()})
        return read_bios(redfish)

    return on(access, work)


def test_a_change_is_pending_until_the_boot_and_can_be_cancelled(bmc, access):
    bios = change(access, sriov="enabled", Delay="90")
    assert (bios.current, bios.pending) == (ATTRIBUTES, {"Sriov": "Enabled", "Delay": 90})
    assert change(access, sriov="enabled", Delay="60").pending == {"Sriov": "Enabled"}
    change(access, sriov="enabled", Delay="60")
    assert bmc.patches == [{"Attributes": {"Sriov": "Enabled", "Delay": 90}}, {"Attributes": {"Delay": 60}}]
    on(access, restart)
    bios = on(access, read_bios)
    assert (bios.current, bios.pending) == (ATTRIBUTES | {"Sriov": "Enabled"}, {})


def test_the_apply_time_is_sent_where_it_is_offered(bmc, access):
    bmc[BIOS]["@Redfish.Settings"]["SupportedApplyTimes"] = ["Immediate", "OnReset"]
    change(access, sriov="enabled")
    assert bmc.patches[0]["@Redfish.SettingsApplyTime"] == {"ApplyTime": "OnReset"}


def test_only_what_differs_is_pending_and_what_cannot_be_read_is_not_taken_for_nothing(bmc, access):
    bmc[SETTINGS] = {"Attributes": ATTRIBUTES | {"Delay": "60", "Mode": "Legacy", "Tag": None}}
    assert on(access, read_bios).pending == {"Mode": "Legacy"}
    bmc[SETTINGS] = {}
    assert on(access, read_bios).pending == {}
    del bmc[SETTINGS]
    assert on(access, read_bios).pending == {}
    bmc.intercept = lambda method, path: (403, None, {}) if path.endswith("Settings") else None
    with pytest.raises(TargetError, match="HTTP 403"):
        on(access, read_bios)


def test_a_change_by_someone_else_costs_one_more_try_and_no_more(bmc, access):
    others = [{"Mode": "Legacy"}]

    def meddle(method, _):
        if method == "PATCH" and others:
            bmc[SETTINGS]["Attributes"] |= others.pop()

    bmc.intercept = meddle
    assert change(access, sriov="enabled").pending == {"Mode": "Legacy", "Sriov": "Enabled"}
    others += [{"Tag": "a"}, {"Tag": "b"}, {"Tag": "c"}]
    with pytest.raises(TargetError, match="refused: HTTP 412"):
        change(access, Delay="90")
    assert (bmc.statuses.count(412), len(others)) == (3, 1)


def test_a_write_that_is_accepted_and_dropped_is_a_failure(bmc, access):
    bmc.intercept = lambda method, _: (200, {}, {}) if method == "PATCH" else None
    with pytest.raises(TargetError, match="accepted Sriov, but does not show"):
        change(access, sriov="enabled")


def test_a_bmc_that_takes_changes_on_the_bios_itself(bmc, access):
    def patch(method, path):
        if method == "PATCH" and path.endswith("Bios"):
            bmc[SETTINGS] = {"Attributes": {"Sriov": "Enabled"}}
            return 202, None, {}
        return None

    del bmc[SETTINGS]
    bmc.intercept = patch
    assert change(access, sriov="enabled").pending == {"Sriov": "Enabled"}


def test_a_scheduled_job_is_replaced_and_keeps_what_else_was_pending(bmc, access):
    jobs = {
        "done": {"JobType": "BIOSConfiguration", "JobState": "Completed"},
        "raid": {"JobType": "RAIDConfiguration", "JobState": "Scheduled"},
        "bios": {"JobType": "BIOSConfiguration", "JobState": "Scheduled"},
    }
    for path, body in collection("Jobs", jobs).items():
        bmc[path] = body
    bmc[SETTINGS] = {"Attributes": {"Sriov": "Enabled", "Mode": "Legacy"}, "Oem": {"Vendor": {"Jobs": link("Jobs")}}}
    deleted = []

    def queue(method, path):
        if method == "DELETE" and "Jobs" in path:
            deleted.append(path)
            bmc[SETTINGS]["Attributes"] = {}
            return 200, {}, {}
        refusal = {"error": {"@Message.ExtendedInfo": [{"Message": "Pending values are already committed."}]}}
        return (400, refusal, {}) if method == "PATCH" and not deleted else None

    bmc.intercept = queue
    assert change(access, sriov="disabled").pending == {"Mode": "Legacy"}
    assert deleted == [f"{ROOT}/Jobs/bios"]


def with_registry():
    def choice(name, *values, **more):
        return {"AttributeName": name, "Value": [{"ValueName": n, "ValueDisplayName": d} for n, d in values]} | more

    entries = [
        choice("Mode", ("Uefi", "UEFI"), ("Legacy", "BIOS")),
        choice("Sriov", ("0", "Disabled"), ("1", "Enabled")),
        choice("Turbo", ("Off", "Off"), ("On", "On"), ReadOnly=True),
        {"AttributeName": "Delay", "LowerBound": 60, "UpperBound": 600},
        {"AttributeName": "Cores", "ReadOnly": True},
        {"AttributeName": "Tag", "MaxLength": 4},
        {"AttributeName": "SETUP001", "Type": "Password"},
    ]
    dependencies = [{"Dependency": {"MapToAttribute": "Turbo", "MapToProperty": "ReadOnly"}}]
    more = collection("Registries", {"Base": {}, "BiosRegistry.v1": {"Location": [{"Uri": f"{ROOT}/R"}]}})
    more["R"] = {"RegistryEntries": {"Attributes": entries, "Dependencies": dependencies}}
    secrets = {"SETUP001": "hunter2", "AdminPassword": "hunter2", "ChapSecret": "hunter2"}
    resources = small_server(more, root={"Registries": link("Registries")}, bios=ATTRIBUTES | secrets)
    resources[BIOS]["AttributeRegistry"] = "BiosRegistry.v3"
    resources[SETTINGS]["Attributes"] = dict.fromkeys(secrets, "hunter3")
    return resources


def test_the_registry_is_read_once_for_a_model_and_refuses_what_the_bios_would(tmp_path):
    with (
        LoopbackBmc(with_registry()) as one,
        LoopbackBmc(with_registry()) as two,
        connected(tmp_path, one, two) as bmcs,
    ):
        first, bios = bmcs.each(["n1", "n2"], lambda _, redfish: read_bios(redfish)).values()
    assert (one.requests + two.requests).count(("GET", f"{ROOT}/R")) == 1
    assert first == bios
    assert (bios.current, bios.pending) == (ATTRIBUTES, {})
    for name, value, complaint in [
        ("Mode", "legacy", "Did you mean 'Legacy'"),
        ("Delay", "601", "more than 600"),
        ("Delay", "59", "less than 60"),
        ("Delay", "1e2", "whole number"),
        ("Cores", "4", "read-only"),
        ("Tag", "12345", "at most 4"),
        ("Quiet", "maybe", "true or false"),
        ("Dellay", "60", "did you mean Delay"),
        ("sriov", "enabeld", "Did you mean 'enabled'"),
        ("iommu", "enabled", "use the vendor's name"),
        ("AdminPassword", "x", "never read or written"),
        ("SETUP001", "x", "no setting SETUP001"),
    ]:
        with pytest.raises(TargetError, match=complaint):
            translate(name, value, bios)
    allowed = {"Cores": "8", "Turbo": "On", "sriov": "enabled", "Quiet": "Disabled", "Tag": "0012"}
    assert [translate(name, value, bios) for name, value in allowed.items()] == [
        {"Cores": 8},
        {"Turbo": "On"},
        {"Sriov": "Enabled"},
        {"Quiet": False},
        {"Tag": "0012"},
    ]


def test_a_compressed_registry_is_read(tmp_path):
    with LoopbackBmc(with_registry()) as bmc, connected(tmp_path, bmc) as bmcs:
        answers = [(200, gzip.compress(json.dumps(bmc["R"]).encode()), {"Content-Encoding": "gzip"}), (406, None, {})]
        bmc.intercept = lambda _, path: answers.pop() if path.endswith("/R") else None
        assert on(bmcs, read_bios).rules["Delay"].highest == 600


@pytest.mark.parametrize(
    ("current", "name", "value", "attributes"),
    [
        ({"SRIOVEnable": "Enable", "SriovSupport": "Disabled"}, "sriov", "disabled", ["Disable", "Disabled"]),
        ({"SR_IOVSupport_01AF": "Disabled"}, "sriov", "enabled", ["Enabled"]),
        ({"EnableSMMU": True}, "iommu", "disabled", [False]),
        ({"IOMMU": "Auto", "ProcVirtualization": "Disabled"}, "iommu", "enabled", ["Enabled"]),
        ({"SysProfile": "Custom", "WorkloadProfile": "None"}, "power_profile", "performance", ["PerfOptimized"]),
    ],
)
def test_an_alias_can_be_set_and_put_back_exactly(current, name, value, attributes):
    changed = translate(name, value, Bios(current))
    assert list(changed.values()) == attributes
    after = current | changed
    assert read_setting(name, after) == value != read_setting(name, current)
    assert after | translate(name, read_setting(name, current), Bios(after)) == current


def test_only_on_and_off_have_several_spellings():
    assert same_value("Enable", "true")
    assert not any(same_value(*pair) for pair in [("Enabled", "Disabled"), ("rack", "RACK"), ("1.10", "1.1")])


READINGS = {
    "dell-r750-h100": ("enabled", "enabled", "performance"),
    "dmtf-rackmount1": (None, None, "performance"),
    "hpe-dl385-gen10plus": ("enabled", "enabled", "balanced"),
    "hpe-xl675d-a100": ("disabled", "enabled", "performance"),
    "lenovo-sr670v2-2gpu": (None, "enabled", "balanced"),
    "nvidia-bluefield3": (None, "enabled", None),
    "nvidia-dgx-h100": ("enabled", "enabled", None),
    "nvidia-gb200-nvl": (None, None, None),
    "nvidia-gh200": (None, None, None),
    "supermicro-sys-821ge-h100": ("enabled", "enabled", None),
}


@pytest.mark.parametrize("name", CAPTURES)
def test_captures_read_change_and_go_back(tmp_path, name):
    expected = READINGS.get(name.removeprefix("redfish/").removesuffix(".json"))
    with LoopbackBmc(capture(name)) as bmc, connected(tmp_path, bmc) as access:
        if expected is None:
            with pytest.raises(TargetError, match="no BIOS settings"):
                on(access, read_bios)
            return
        bios = on(access, read_bios)
        assert not [attribute for attribute in bios.current if "password" in attribute.lower()]
        assert all(
            translate(attribute, read_setting(attribute, bios.current), bios) == {attribute: v}
            for attribute, v in bios.current.items()
        )
        for alias, value in zip(ALIASES, expected, strict=True):
            if value is None:
                with pytest.raises(TargetError, match="use the vendor's name"):
                    read_setting(alias, bios.current)
                continue
            assert read_setting(alias, bios.current) == value
            other = next(choice for choice in ALIASES[alias] if choice != value)
            assert read_setting(alias, bios.current | change(access, **{alias: other}).pending) == other
            assert change(access, **{alias: value}) == bios
