"""Firmware that changes more than it was asked to, while nobody is there to see it."""

import contextlib
import os
import queue
import sqlite3
import subprocess
import sys

import pytest

from tests.stages.hardware.bmcs import site_with
from tests.stages.hardware.firmware import FACTORY, BmcWithFirmware
from tests.stages.hardware.test_bios_changes import declaring
from tests.stages.hardware.test_bios_dependencies import once

soak = pytest.mark.soak
TURBO = "bios Turbo value is Disabled, and was Enabled"
KILLED_BEFORE_THE_ROLLBACK = """
import os, runpy
from lifecycle.engine.run import apply
apply.roll_back = lambda *_, **__: os.kill(os.getpid(), 9)
runpy.run_module("lifecycle", run_name="__main__")
"""


@pytest.fixture
def bmc():
    with BmcWithFirmware.small() as running:
        yield running


def killed_in_the_reboot(site, bmc, command, **extra):
    """The BMC answers the reset only once the command is dead."""
    started, booted = queue.Queue(), queue.Queue()
    boot = bmc.boot

    def kill_and_boot(system):
        process = started.get()
        process.kill()
        process.wait()
        bmc.boot, bmc.at_boot = boot, lambda attributes: attributes.update(extra)
        boot(system)
        bmc.at_boot = lambda _: None
        booted.put(True)

    bmc.boot = kill_and_boot
    with site.started(command, "--yes") as process:
        started.put(process)
        out = process.stdout.read()
        assert process.wait() == -9, out
    booted.get()


def output_of(site, *arguments, code):
    return " ".join(site.run(*arguments, code=code).text.split())


def test_resume_fails_the_wave_by_name_and_puts_the_extra_change_back(tmp_path, bmc):
    site = declaring(tmp_path, bmc, "Pxe: Enabled")
    killed_in_the_reboot(site, bmc, "apply", Turbo="Disabled")
    text = output_of(site, "resume", "--yes", code=3)
    assert f"changed outside the plan: {TURBO}" in text
    assert "meanwhile, the firmware changed bios PxeRetries" in text
    assert (bmc.attributes, bmc.pending) == (FACTORY, {})


@soak
@pytest.mark.parametrize("then", ["resume", "rollback"])
@pytest.mark.parametrize("settings", ["power_profile: performance", "Pxe: Enabled"])
def test_what_is_planned_or_appears_raises_no_alarm(tmp_path, bmc, settings, then):
    site = declaring(tmp_path, bmc, settings)
    killed_in_the_reboot(site, bmc, "apply")
    site.run(then, "--yes", code=0)
    if then == "resume":
        assert len(bmc.resets) == 1
        bmc.attributes["Turbo"] = "Disabled"
        site.run("rollback", "--yes", code=0)
    assert bmc.attributes == FACTORY | {"Turbo": "Disabled" if then == "resume" else "Enabled"}


@soak
@pytest.mark.parametrize("name", ["Sriov", "sriov"])
def test_a_hold_keeps_what_somebody_has_changed_meanwhile(tmp_path, bmc, name):
    site = declaring(tmp_path, bmc, f"Turbo: Disabled, {name}: {'enabled' if name == 'sriov' else 'Enabled'}")
    with BmcWithFirmware.small() as canary:
        site_with(tmp_path, canary, bmc)
        killed_in_the_reboot(site, bmc, "apply")
        bmc.attributes["Sriov"] = "Disabled"
        site.run("hold", "n2", f"bios:{name}", "--reason", "does not boot with it", code=0)
        assert "changed 2 resources on 2 targets" in output_of(site, "resume", "--yes", code=2)
    assert bmc.attributes == FACTORY | {"Turbo": "Disabled", "Sriov": "Disabled"}


@soak
@pytest.mark.parametrize(("killed", "then"), [("apply", "rollback"), ("rollback", "resume")])
def test_a_rollback_names_an_extra_change_from_before_the_kill(tmp_path, bmc, killed, then):
    site = declaring(tmp_path, bmc, "Pxe: Enabled")
    if killed == "rollback":
        site.run("apply", "--yes", code=0)
    killed_in_the_reboot(site, bmc, killed, Turbo="Disabled")
    assert f"changed during the run or its rollback, outside its plan: {TURBO}" in output_of(
        site, then, "--yes", code=5
    )
    assert bmc.attributes == FACTORY | {"Turbo": "Disabled"}


@soak
def test_an_extra_change_that_was_found_just_before_the_kill_still_fails_the_wave(tmp_path, bmc):
    site = declaring(tmp_path, bmc, "sriov: disabled")
    bmc.at_boot = once(Turbo="Disabled")
    argv = [sys.executable, "-c", KILLED_BEFORE_THE_ROLLBACK, "apply", "--yes", "--site", site.root]
    assert subprocess.run(argv, env=os.environ | site.environment, capture_output=True).returncode == -9
    assert "changed outside the plan, and not back: bios Turbo" in output_of(site, "resume", "--yes", code=3)
    assert bmc.attributes == FACTORY


def test_nothing_is_staged_unless_all_attributes_were_read_first(tmp_path, bmc):
    site = declaring(tmp_path, bmc, "sriov: disabled")
    refusals = [(403, None, {})]

    def refuse_once_the_step_has_begun(_, path):
        if refusals and path.endswith("/Bios") and has_begun_a_step(site):
            return refusals.pop()
        return None

    bmc.intercept = refuse_once_the_step_has_begun
    assert "cannot be read in full before the change" in output_of(site, "apply", "--yes", code=3)
    assert (bmc.patches, bmc.resets) == ([], [])


def has_begun_a_step(site):
    with contextlib.closing(sqlite3.connect(site.root / ".lifecycle/state.db")) as state:
        return state.execute("SELECT 1 FROM steps WHERE wave > 0").fetchone()
