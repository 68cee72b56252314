"""Rolling back to a profile that forces other attributes: after manual edits, and from an older snapshot."""

from dataclasses import replace

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.records.undo import UndoRecord, save_undo_records
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from tests.stages.hardware.bmcs import OK
from tests.stages.hardware.firmware import EFFICIENT, FACTORY, BmcWithFirmware
from tests.stages.hardware.test_bios_changes import declaring
from tests.stages.hardware.test_bios_dependencies import DELL, needs_registries

soak = pytest.mark.soak
EDIT = "bios Regulator changed after run 1, and restoring bios WorkloadProfile would overwrite it"


@pytest.fixture
def bmc():
    with BmcWithFirmware.small() as running:
        yield running


def opened(site):
    return open_workspace(site.root, installed_stages(), Events())


def output_of(ran):
    return " ".join(ran.text.split())


def edited_under_custom(folder, bmc):
    site = declaring(folder, bmc, "WorkloadProfile: Custom")
    site.run("apply", "--yes", code=0)
    bmc.attributes.update(Regulator="Static", Turbo="Disabled")
    return site


def as_the_release_saved_it(site):
    """Rewrites the snapshots as the release stored them: the declared settings, without what they force."""
    with opened(site) as workspace:
        (step,) = (step for step in workspace.store.steps(1) if step.changes)
        new = UndoRecord.load(workspace.store.vault, step.undo_record)
        snapshot = {address: new.snapshot[address] for address in new.intent}
        for resource in snapshot.values():
            del resource.payload["forced"]
        old = replace(new, snapshot=snapshot, expected={}, left={}, is_proved=False, has_side_effects_listed=False)
        save_undo_records(workspace.store, {step.id: old})


@pytest.mark.parametrize("is_old", [False, pytest.param(True, marks=soak)])
def test_a_rollback_needs_force_for_an_edit_that_the_restored_profile_would_wipe(tmp_path, bmc, is_old):
    site = edited_under_custom(tmp_path, bmc)
    if is_old:
        as_the_release_saved_it(site)
    refusal = output_of(site.run("rollback", "--yes", code=1))
    assert EDIT in refusal
    assert "Turbo" not in refusal
    assert (len(bmc.patches), len(bmc.resets)) == (1, 1)
    ran = site.run("rollback", "--yes", "--force", "--json", code=0)
    assert ran.json["overwritten"] == ["hardware on n1: bios Regulator"]
    assert bmc.attributes == FACTORY | {"Turbo": "Disabled"}


@soak
def test_the_rollback_of_a_failed_wave_leaves_a_profile_that_would_wipe_an_edit(tmp_path, bmc):
    def edit_once_the_failure_is_recorded(*_):
        if bmc.resets and is_rolling_back():
            bmc.attributes["Regulator"] = "Static"

    def is_rolling_back():
        with opened(site) as workspace:
            return any(run.status.value == "rolling_back" for run in workspace.store.runs())

    site = declaring(tmp_path, bmc, "WorkloadProfile: Custom")
    bmc.at_boot = lambda attributes: attributes.update(Turbo="Disabled")
    bmc.intercept = edit_once_the_failure_is_recorded
    assert "restoring it would overwrite bios Regulator" in output_of(site.run("apply", "--yes", code=5))
    assert (bmc.attributes["WorkloadProfile"], bmc.attributes["Regulator"]) == ("Custom", "Static")


@soak
def test_force_does_not_let_a_restored_profile_overwrite_a_held_setting(tmp_path, bmc):
    site = edited_under_custom(tmp_path, bmc)
    declaring(tmp_path, bmc, "WorkloadProfile: Custom, Regulator: Static").run("apply", "--yes", code=0)
    site.run("hold", "n1", "Regulator", "--reason", "a trial", code=0)
    assert "bios Regulator is held: a trial" in output_of(site.run("rollback", "1", "--yes", "--force", code=5))
    assert (bmc.attributes["Regulator"], len(bmc.resets)) == ("Static", 1)


def test_dropping_a_profile_needs_consent_to_wipe_an_edit(tmp_path, bmc):
    edited_under_custom(tmp_path, bmc)
    site = declaring(tmp_path, bmc, "")
    refusal = output_of(site.run("apply", "--yes", code=1))
    assert "would overwrite bios Regulator, changed by hand (to go ahead, add --overwrite-drift)" in refusal
    assert len(bmc.resets) == 1
    site.run("apply", "--yes", "--overwrite-drift", code=0)
    assert bmc.attributes == FACTORY | {"Turbo": "Disabled"}
    site.run("rollback", "--yes", code=0)
    assert bmc.attributes == FACTORY | {"WorkloadProfile": "Custom", "Regulator": "Static", "Turbo": "Disabled"}


@soak
def test_what_an_earlier_value_of_a_dropped_profile_forced_is_no_edit(tmp_path, bmc):
    for value in ("Custom", "HighPerformanceCompute(HPC)", "Custom"):
        declaring(tmp_path, bmc, f"WorkloadProfile: {value}").run("apply", "--yes", code=0)
    declaring(tmp_path, bmc, "").run("apply", "--yes", code=0)
    assert (bmc.attributes["WorkloadProfile"], bmc.attributes["Regulator"]) == (EFFICIENT, "Os")


def test_what_an_earlier_release_forced_and_did_not_save_is_named_and_is_no_success(tmp_path, bmc):
    site = declaring(tmp_path, bmc, "power_profile: performance")
    site.run("apply", "--yes", code=0)
    as_the_release_saved_it(site)
    text = output_of(site.run("rollback", "--yes", code=5))
    assert "the run forced bios Functions to 0, bios Sriov to Disabled, bios X2Apic to Auto" in text
    assert bmc.attributes == FACTORY | {"Functions": 0, "Sriov": "Disabled", "X2Apic": "Auto"}


@soak
@needs_registries
def test_of_an_earlier_releases_run_only_what_the_old_profile_does_not_force_back_is_named(tmp_path):
    with BmcWithFirmware.real(DELL) as bmc:
        for body in bmc.resources.values():
            body.update({"Status": OK} if "Status" in body else {})
        before = dict(bmc.attributes)
        site = declaring(tmp_path, bmc, "power_profile: balanced")
        site.run("apply", "--yes", code=0)
        as_the_release_saved_it(site)
        assert "the run forced bios ControlledTurbo to Disabled; an" in output_of(site.run("rollback", "--yes", code=5))
        assert bmc.attributes == before


@soak
def test_two_dropped_names_that_go_back_to_different_values_reboot_nothing(tmp_path, bmc):
    for settings in ("sriov: disabled", "sriov: disabled, Sriov: Disabled"):
        declaring(tmp_path, bmc, settings).run("apply", "--yes", code=0)
    ran = declaring(tmp_path, bmc, "").run("apply", "--yes")
    assert (len(bmc.resets), ran.code != 0) == (1, True)
    assert "go back to different values" in output_of(ran)
    for settings in ("sriov: disabled", ""):
        declaring(tmp_path, bmc, settings).run("apply", "--yes", code=0)
    assert bmc.attributes == FACTORY
