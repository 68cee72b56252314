"""The driver and NAPALM's own, over HTTPS against the stand-in."""

from dataclasses import replace

import pytest

from lifecycle.access.switch_api import SwitchApis
from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.errors import TargetError
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric.driver import Neighbour, PortState
from lifecycle.stages.fabric.nxos import timer
from lifecycle.stages.fabric.nxos.platform import PLATFORM
from lifecycle.stages.fabric.platforms import with_driver
from tests.access.https import PASSWORD
from tests.stages.fabric.nxos.cli import CliError
from tests.stages.fabric.nxos.intents import carry_out, leaf
from tests.stages.fabric.nxos.stand_in import Switch, serving

WANTED, CHANGED = PLATFORM.document(leaf()), PLATFORM.document(leaf(mtu=9216))
SAVE, STOP = "copy run startup-config", "configure replace commit"


class Calls:
    """A new driver for each call, as in a run."""

    def __init__(self, workspace):
        self._workspace = workspace

    def __getattr__(self, method):
        return lambda *args, **named: with_driver(
            self._workspace.env, "leaf1", lambda it: getattr(it, method)(*args, **named)
        )


@pytest.fixture
def switch():
    switch = Switch("leaf1")
    carry_out(switch.running, WANTED)
    switch.startup, switch.before = switch.running.copy(), switch.running.text()
    return switch


@pytest.fixture
def driver(tmp_path, monkeypatch, switch):
    monkeypatch.setenv("SWITCH_PASSWORD", PASSWORD)
    with serving(tmp_path, [switch]) as site, open_workspace(site.root, installed_stages(), Events()) as workspace:
        yield Calls(workspace)


def on(switch, start, action):
    def hook(command):
        if command.startswith(start):
            switch.before_command = lambda _: None
            action()

    switch.before_command = hook


def refuse(message="ERROR: no"):
    raise CliError(message)


def is_as_before(switch):
    return switch.running.text() == switch.startup.text() == switch.before and not switch.timer


def test_a_change_is_typed_under_the_timer_and_saved_only_when_confirmed(switch, driver):
    assert driver.load(CHANGED, 90) == [f"config interface Ethernet1/{number}" for number in range(1, 5)]
    assert switch.timeouts == [90]
    assert all("LIFECYCLE-TIMER" in line for line in switch.log if line.startswith("(no timer)"))
    assert switch.startup.text() == switch.before
    assert driver.has_unconfirmed()
    assert driver.observe(CHANGED, saved_too=True).state["config", "interface Ethernet1/1"]["saved"] is False

    driver.confirm(CHANGED)
    switch.advance(9999)
    switch.reboot()
    assert driver.differing(CHANGED) == []
    assert "prefix-list" not in switch.running.text()
    assert switch.files == {}


@pytest.mark.parametrize("event", ["timer", "reboot", "revert", "timer just before it is stopped"])
def test_nothing_unconfirmed_lasts_or_can_be_confirmed_afterwards(switch, driver, event):
    driver.load(CHANGED, 90)
    {"timer": lambda: switch.advance(90), "reboot": switch.reboot, "revert": driver.revert}.get(
        event, lambda: on(switch, STOP, lambda: switch.advance(90))
    )()
    with pytest.raises(TargetError, match="timer"):
        driver.confirm(CHANGED)
    with pytest.raises(TargetError, match="timer has fired"):
        driver.load(CHANGED, None)
    driver.revert()
    assert is_as_before(switch)
    assert SAVE not in switch.log


def test_lines_that_arrive_after_the_timer_has_fired_do_not_stay(switch, driver):
    on(switch, "interface Ethernet1/3", lambda: switch.advance(90))
    with pytest.raises(TargetError, match="fired during the change"):
        driver.load(CHANGED, 90)
    assert "(no timer) mtu 9216" in switch.log
    assert is_as_before(switch)


@pytest.mark.parametrize("step", ["checkpoint", "copy running-config", "configure replace"])
def test_without_a_timer_nothing_is_changed(switch, driver, step):
    on(switch, step, refuse)
    with pytest.raises(TargetError, match=f"refused `{step}"):
        driver.load(CHANGED, 90)
    assert is_as_before(switch)


@pytest.mark.parametrize(
    ("fault", "why"), [("undoes_only_the_replace", "did not take back a line"), ("advance", "did not fire")]
)
def test_a_timer_that_would_leave_a_change_fails_its_test_without_a_trace(switch, driver, monkeypatch, fault, why):
    monkeypatch.setattr(timer, "_ROLLBACK_SECONDS", -30)
    setattr(switch, fault, lambda _: None)
    with pytest.raises(TargetError, match=why):
        driver.test_timer()
    assert is_as_before(switch)


def test_a_replace_that_only_says_it_worked_starts_no_change(switch, driver):
    on(switch, "configure replace", lambda: switch.files.update(dict.fromkeys(switch.files, ("copy", switch.running))))
    with pytest.raises(TargetError, match="timer did not start: Rollback Patch is Empty"):
        driver.load(CHANGED, 90)
    assert is_as_before(switch)


def test_somebody_elses_timer_is_left_running(switch, driver):
    switch.timer = theirs = (500, switch.running.copy())
    with pytest.raises(TargetError, match="commit timer is running"):
        driver.load(CHANGED, 90)
    driver.revert()
    assert (switch.timer, switch.running.text()) == (theirs, switch.before)


def test_wherever_the_controller_dies_the_next_finds_all_or_nothing(switch, driver, monkeypatch):
    post, left = SwitchApis.post, [0]

    def dying(self, name, path, request, timeout):
        left[0] -= not request[0]["params"]["cmd"].startswith("show")
        if left[0] < 0:
            raise TargetError("killed")
        return post(self, name, path, request, timeout)

    monkeypatch.setattr(SwitchApis, "post", dying)
    start, outcomes = switch.running.copy(), []
    while "confirmed" not in outcomes:
        switch.running, switch.startup, left[0] = start.copy(), start.copy(), len(outcomes)
        try:
            driver.load(CHANGED, 90)
            driver.confirm(CHANGED)
            outcomes.append("confirmed")
        except TargetError:
            left[0] = 999
            driver.revert()
            assert switch.startup.text() == switch.before
            assert "prefix-list" not in switch.running.text()
            assert not switch.timer
            assert is_as_before(switch) or driver.differing(CHANGED) == []
            outcomes.append("before" if is_as_before(switch) else "unsaved")
    assert set(outcomes) == {"before", "unsaved", "confirmed"}


def test_a_rollback_that_does_not_read_back_is_an_error_and_leaves_the_timer_to_try(switch, driver):
    driver.load(CHANGED, 90)
    on(
        switch,
        "rollback",
        lambda: switch.files["bootflash:lifecycle-before.ckpt"][1].ports()["Ethernet1/2"].pop("mtu 9000"),
    )
    with pytest.raises(TargetError, match="`interface Ethernet1/2` does not read back"):
        driver.revert()
    switch.advance(90)
    assert is_as_before(switch)


def test_a_change_that_somebody_saved_is_not_rolled_back_by_a_later_one(switch, driver):
    driver.load(CHANGED, 90)
    switch.startup = switch.running.copy()
    switch.reboot()
    with pytest.raises(TargetError, match="no ip prefix-list LIFECYCLE-UNCONFIRMED"):
        driver.snapshot(WANTED)
    switch.running.type((), "no ip prefix-list LIFECYCLE-UNCONFIRMED")
    driver.load(CHANGED, 90)
    assert switch.timer
    driver.confirm(CHANGED)
    assert "prefix-list" not in switch.startup.text()


def test_a_refused_password_is_not_quoted(switch, driver):
    lines = ["router bgp", "  template peer LIFECYCLE", "    password 3 s3cret-bgp"]
    on(switch, "password", lambda: refuse("ERROR: s3cret-bgp is too short"))
    with pytest.raises(TargetError, match=r"refused `password \(hidden\)`: ERROR: \(hidden\) is too short"):
        driver.load(PLATFORM.document(leaf(lines=lines)), 90)


@pytest.mark.parametrize(("asked", "given"), [(5, 30), (60.2, 61), (7200, 3600)])
def test_the_timer_keeps_to_its_range(switch, driver, asked, given):
    driver.load(CHANGED, asked)
    assert switch.timeouts == [given]


@pytest.mark.parametrize("ending", ["timer", "end_diversion", "revert"])
def test_a_diversion_is_no_difference_and_ends_without_a_trace(switch, driver, ending):
    driver.divert(200)
    assert switch.is_shunned()
    assert (driver.differing(WANTED), driver.has_unconfirmed()) == ([], False)
    switch.advance(200) if ending == "timer" else getattr(driver, ending)()
    assert is_as_before(switch)


def test_a_diversion_outlasts_a_new_as_number_and_is_never_saved(switch, driver):
    renumbered = PLATFORM.document(leaf(routing=replace(leaf().routing, asn=65009)))
    driver.divert(200)
    driver.load(renumbered, 90)
    assert switch.is_shunned()
    driver.confirm(renumbered)
    assert "router bgp 65009" in switch.startup.top
    assert "graceful-shutdown" not in switch.startup.text() + switch.running.text()


def test_somebody_elses_diversion_stays(switch, driver):
    switch.bgp["graceful-shutdown activate"] = {}
    driver.divert(200)
    driver.end_diversion()
    assert switch.is_shunned()


def test_what_others_left_unsaved_is_not_saved_without_need(switch, driver):
    switch.running.type((), "ntp server 192.0.2.5")
    driver.load(WANTED, 90)
    driver.confirm(WANTED)
    assert switch.startup.text() == switch.before


def test_a_switch_that_never_saved_can_be_read(switch, driver):
    switch.startup = None
    found = driver.observe(WANTED, saved_too=True)
    assert (found.state["config", "router bgp"]["saved"], found.incarnation) == (False, "SN-leaf1")


def test_readings(switch, driver):
    assert driver.neighbours() == {}
    switch.cables["Ethernet1/1"] = ("gpu1", "rail0")
    assert driver.version() == "10.4(3)"
    assert driver.neighbours() == {"Ethernet1/1": [Neighbour("gpu1", "rail0")]}
    ports = driver.ports()
    assert (ports["Ethernet1/1"], ports["Ethernet1/6"]) == (
        PortState(True, 400, 9000, 3, 34),
        PortState(False, None, 1500, 3, 34),
    )
    assert driver.bgp_states() == {"10.144.0.0": "Idle", "10.144.0.2": "Idle"}
    addresses = [f"10.255.0.{number}" for number in range(1, 13)]
    assert driver.paths(addresses) == {each: set() for each in addresses}
    assert driver.reaches(addresses[:1], "10.255.0.129") == set()


def test_what_cannot_be_read_is_not_taken_for_nothing(switch, driver):
    on(switch, "show bgp", lambda: refuse("% Permission denied"))
    with pytest.raises(TargetError, match="Permission denied"):
        driver.bgp_states()
    switch.running.type((), "no feature bgp")
    assert driver.bgp_states() == {}
    switch.running.type((), "no feature lldp")
    with pytest.raises(TargetError, match="no `feature lldp`"):
        driver.neighbours()
    switch.running.top, switch.running.banner = {}, ""
    with pytest.raises(TargetError, match="has no interface"):
        driver.differing(WANTED)


def test_a_line_that_displaces_somebody_elses_fails_while_it_can_be_reverted(switch, driver):
    switch.running.type((), "ip prefix-list P seq 5 permit 10.0.0.0/8")
    switch.startup, switch.before = switch.running.copy(), switch.running.text()
    with pytest.raises(TargetError, match=r"`ip prefix-list P seq 5 permit 10\.0\.0\.0/8` is not ours"):
        driver.load(PLATFORM.document(leaf(lines=["ip prefix-list P seq 5 permit 11.0.0.0/8"])), 90)
    driver.revert()
    assert is_as_before(switch)


@pytest.mark.parametrize("has_loaded", [False, True])
def test_marks_that_outlived_their_timer_in_a_reboot_are_not_taken_for_one(switch, driver, has_loaded):
    driver.divert(200)
    if has_loaded:
        driver.load(WANTED, 90)
    switch.startup = switch.running.copy()
    switch.reboot()
    switch.log.clear()
    for step in (lambda: driver.divert(200), lambda: driver.load(CHANGED, None if has_loaded else 90)):
        with pytest.raises(TargetError, match="whether a revert timer runs cannot be told"):
            step()
    assert switch.log == []


def test_a_diversion_that_was_left_over_lends_no_timer(switch, driver):
    driver.divert(200)
    switch.timer = None
    with pytest.raises(TargetError, match="earlier diversion has not ended"):
        driver.snapshot(CHANGED)
    driver.divert(200)
    driver.load(CHANGED, 90)
    switch.advance(200)
    assert is_as_before(switch)
