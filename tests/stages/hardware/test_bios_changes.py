"""BIOS settings through the real commands, on servers that only their BMC can reach."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from lifecycle.access.redfish import client
from lifecycle.errors import TargetError
from lifecycle.sdk.document import Resource
from lifecycle.stages.hardware.bios import change as bios_change
from tests.stages.hardware.bmcs import CAPTURES, IN_POST, LoopbackBmc, capture, connected, site_with, small_server

FACTORY = {"SRIOVEnable": "Disable", "SriovSupport": "Enabled", "Cores": 4, "Turbo": "Enabled"}
BIOS, SETTINGS = "Systems/1/Bios", "Systems/1/Bios/Settings"


@pytest.fixture
def bmc():
    with LoopbackBmc(small_server(bios=FACTORY)) as running:
        yield running


def declaring(folder, bmc, settings):
    site = site_with(folder, bmc).write(rollout="reboot_within: 1s")
    return site.write(hardware=f"profiles: {{p: {{nodes: all, bios: {{{settings}}}}}}}")


def test_a_change_takes_one_reboot_and_its_rollback_restores_even_a_mixture(tmp_path, bmc):
    site = declaring(tmp_path, bmc, "sriov: enabled, Cores: 8")
    assert site.run("plan", "--json", code=2).json["results"][0]["disruption"] == "reboot"
    assert bmc.patches == []
    logins = bmc.logins
    site.run("apply", "--yes", code=0)
    assert bmc[BIOS]["Attributes"] == FACTORY | {"SRIOVEnable": "Enable", "Cores": 8}
    assert (bmc.resets, len(bmc.patches), bmc.logins - logins, bmc.sessions) == (["GracefulRestart"], 1, 1, set())
    assert site.run("apply", "--yes", "--json", code=0).json["run"] is None
    site.run("verify", code=0)
    site.run("rollback", "--yes", code=0)
    assert (bmc[BIOS]["Attributes"], len(bmc.resets)) == (FACTORY, 2)


def test_a_server_that_is_off_is_off_again_and_a_dropped_setting_goes_back(tmp_path, bmc):
    bmc["Systems/1"]["PowerState"] = "Off"
    declaring(tmp_path, bmc, "Cores: 8").run("apply", "--yes", code=0)
    assert (bmc[BIOS]["Attributes"]["Cores"], bmc.resets) == (8, ["On", "ForceOff"])
    declaring(tmp_path, bmc, "").run("apply", "--yes", code=0)
    assert (bmc[BIOS]["Attributes"], bmc["Systems/1"]["PowerState"]) == (FACTORY, "Off")


def test_a_change_that_somebody_staged_is_drift_and_is_cancelled_without_a_reboot(tmp_path, bmc):
    site = declaring(tmp_path, bmc, "Cores: 4")
    site.run("apply", "--yes", code=0)
    bmc[SETTINGS]["Attributes"] = {"Cores": 2}
    assert site.run("drift", "--json", code=2).differences() == [
        ("hardware", "n1", ("bios", "Cores", "after_reboot"), "drift")
    ]
    site.run("apply", "--yes", "--overwrite-drift", code=0)
    assert (bmc[SETTINGS]["Attributes"], bmc.resets) == ({"Cores": 4}, [])


def test_no_reboot_applies_what_somebody_else_has_left_pending(tmp_path, bmc):
    bmc[SETTINGS]["Attributes"] = {"Turbo": "Disabled"}
    ran = declaring(tmp_path, bmc, "Cores: 8").run("apply", "--yes", code=1)
    assert "the reboot would also apply Turbo" in ran.err
    assert (bmc.patches, bmc.resets) == ([], [])


def test_a_setting_that_the_firmware_does_not_take_fails_and_is_not_left_pending(tmp_path, bmc):
    bmc.boot = lambda system: None
    ran = declaring(tmp_path, bmc, "Cores: 8").run("apply", "--yes", code=3)
    assert "the BIOS has not taken Cores" in ran.out
    assert (bmc[SETTINGS]["Attributes"], len(bmc.resets)) == ({"Cores": 4}, 1)


@pytest.mark.parametrize(("answers_logins", "resets", "cores"), [(False, ["ForceOff", "On"], 2), (True, [], 4)])
def test_a_rollback_switches_off_only_a_silent_node_whose_self_test_keeps_settings_out(
    tmp_path, bmc, monkeypatch, answers_logins, resets, cores
):
    activity = {} if answers_logins else TargetError("silence")
    monkeypatch.setattr(client, "NOT_READY_PAUSES", (0,))
    monkeypatch.setattr(bios_change, "activity_on", lambda _, nodes: dict.fromkeys(nodes, activity))
    monkeypatch.setattr(bios_change, "await_quiet", lambda _, __, patience: dict.fromkeys(patience))
    monkeypatch.setattr(bios_change, "reboot", lambda *_: {})
    bmc.intercept = lambda method, _: IN_POST if method == "PATCH" and bmc["Systems/1"]["PowerState"] == "On" else None
    earlier = Resource({"value": "2"}, {"now": {"Cores": 2}, "was_reachable": True})
    with connected(tmp_path, bmc) as bmcs:
        site = SimpleNamespace(rollout=SimpleNamespace(reboot_within=1))
        env = SimpleNamespace(
            connections=SimpleNamespace(bmcs=bmcs), site=site, notes=lambda *_: {}, set_notes=Mock(), events=Mock()
        )
        outcome = bios_change.BiosChange(env).apply({"n1": {("bios", "Cores"): earlier}})["n1"]
    assert (bmc.resets, bmc[BIOS]["Attributes"]["Cores"]) == (resets, cores)
    assert ("DuringSystemPOST" in str(outcome.error)) is answers_logins


@pytest.mark.parametrize(
    ("settings", "code", "cause"),
    [
        ("Corse: 8", 2, "did you mean Cores?"),
        ("Cores: many", 1, "takes a whole number"),
        ("sriov: enabled, SriovSupport: Disabled", 1, "both set SriovSupport"),
    ],
)
def test_what_the_bios_cannot_take_changes_nothing(tmp_path, bmc, settings, code, cause):
    assert cause in declaring(tmp_path, bmc, settings).run("apply", "--yes", code=code).text
    assert (bmc.patches, bmc.resets) == ([], [])


@pytest.mark.parametrize(
    "name", [capture_name for capture_name in CAPTURES if "dell" in capture_name or "supermicro" in capture_name]
)
def test_an_alias_goes_there_and_back_on_captures_of_real_bmcs(tmp_path, name):
    with LoopbackBmc(capture(name)) as bmc:
        site = site_with(tmp_path, bmc)
        before = site.run("learn", "n1", "--json", code=0).json["profiles"]["n1"]["bios"]
        other = "disabled" if before["sriov"] == "enabled" else "enabled"
        declaring(tmp_path, bmc, f"sriov: {other}").run("apply", "--yes", code=0)
        assert site.run("learn", "n1", "--json").json["profiles"]["n1"]["bios"] == before | {"sriov": other}
        site.run("rollback", "--yes", code=0)
        assert site.run("learn", "n1", "--json").json["profiles"]["n1"]["bios"] == before
