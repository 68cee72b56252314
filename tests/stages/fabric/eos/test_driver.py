"""NAPALM's eos driver, under ours, against the stand-in for eAPI."""

import gc
import random
import re
import time
from dataclasses import replace

import pytest

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.driver import Neighbour
from lifecycle.stages.fabric.eos.platform import PLATFORM
from lifecycle.stages.fabric.intent import Acl, Ecn
from tests.stages.fabric.eos.cli import RejectedError, settings
from tests.stages.fabric.eos.intents import KB, leaf, qos_alone, roce
from tests.stages.fabric.eos.switches import SECRETS, Switch, factory

IN_USE = """\
interface Ethernet1
   description old
   speed 400g-8
   switchport mode trunk
   qos trust cos
   tx-queue 3
      bandwidth percent 10
interface Ethernet2
   shutdown
   no switchport
   vrf blue
   ip address 10.128.0.3/31
interface Ethernet3
   channel-group 3 mode active
interface Ethernet4
   no switchport
   ip address 10.144.0.1/31
qos profile LOSSLESS
   priority-flow-control on
   priority-flow-control priority 3 no-drop
   tx-queue 3
      no priority
      bandwidth percent 95
      random-detect ecn minimum-threshold 256 kbytes maximum-threshold 512 kbytes max-mark-probability 90 weight 2
   tx-queue 5
      no priority
qos map dscp 24 26 48 to traffic-class 4
qos map traffic-class 6 to tx-queue 2
priority-flow-control all off
ip routing
router bgp 65001
   no bgp default ipv4-unicast
   maximum-paths 2 ecmp 2
   neighbor OLD peer group
   neighbor OLD password 7 oldbgpsecret
   neighbor 10.144.0.0 peer group OLD
   neighbor 10.144.0.0 remote-as 64999
   address-family ipv4
      neighbor OLD activate
"""
DOCUMENT = PLATFORM.document(leaf())


@pytest.fixture
def switch():
    return Switch("leaf1", factory("leaf1", IN_USE))


@pytest.fixture
def drive(site, switch):
    with site.driven(switch) as function:
        yield function


def commit(drive, document):
    changed = drive(lambda driver: driver.load(document, 60))
    drive(lambda driver: driver.confirm(document))
    return changed


def typed(switch):
    """The config lines that the switch was sent."""
    exec_mode = ("enable", "show ", "configure ", "copy ", "write ", "end", "exit")
    return [each for each in switch.log if not each.startswith(exec_mode)]


@pytest.mark.parametrize("version", ["4.30.1F", "4.34.2F"])
def test_a_change_is_committed_under_the_timer_and_saved_only_once_confirmed(switch, drive, version):
    switch.version, before = version, switch.lines
    drive(lambda driver: driver.load(DOCUMENT, 3725))
    assert [each for each in switch.log if " commit" in each] == [
        f"configure session {switch.timer['name']} commit timer 01:02:05"
    ]
    assert "configure terminal" not in switch.log
    assert settings(switch.startup) == before != switch.lines
    assert drive(lambda driver: (driver.has_unconfirmed(), driver.differing(DOCUMENT))) == (True, [])
    assert drive(lambda driver: driver.observe(DOCUMENT, saved_too=True)).state["ports", "Ethernet1"]["saved"] is False

    drive(lambda driver: driver.confirm(DOCUMENT))
    assert (switch.timer, switch.sessions, switch.saved) == (None, {}, [switch.lines])
    found = drive(lambda driver: driver.observe(DOCUMENT, saved_too=True))
    assert found.state == {address: each.fields for address, each in DOCUMENT.items()}


def test_the_switch_ends_up_with_what_the_intent_says(switch, drive):
    commit(drive, DOCUMENT)

    def under(header):
        return {" > ".join(line[1:]) for line in switch.lines if line[0] == header and line[1:]}

    assert under("interface Ethernet1") == {
        *("description gpu01 rail0", "speed 400g-8", "mtu 9000", "no switchport", "ip address 10.128.0.0/31"),
        *("service-profile roce", "ip access-group red in"),
    }
    assert under("interface Ethernet2") == {
        *("description gpu02 rail0", "mtu 9000", "no switchport", "ip address 10.128.0.3/31", "service-profile roce")
    }
    assert {line for line in under("router bgp 65001") if "10." in line} == {
        *("router-id 10.255.0.65", "address-family ipv4 > network 10.255.0.65/32"),
        *(f"address-family ipv4 > network 10.128.0.{each}/31" for each in (0, 2)),
        *(f"neighbor 10.144.0.{each} {what}" for each in (0, 2) for what in ("peer group fabric", "remote-as 65000")),
    }
    assert under("ip access-list red") == {
        *("10 permit ip host 10.128.0.1 10.128.0.0/31", "20 permit ip host 10.128.0.1 10.129.0.0/31"),
        *("30 deny ip any 10.128.0.0/12", "40 permit ip any any"),
    }
    assert {line[0] for line in switch.lines if line[0].startswith(("qos map", "priority"))} == {
        "qos map dscp 24 to traffic-class 4",
        "priority-flow-control pause watchdog default timeout 0.10",
        "priority-flow-control pause watchdog action drop",
    }


@pytest.mark.parametrize("asn", [65001, 4200000001])
def test_a_snapshot_puts_every_line_back_and_shows_no_secret(switch, drive, asn):
    document, before = PLATFORM.document(leaf(asn=asn)), switch.lines
    taken = drive(lambda driver: driver.snapshot(document)).resources
    found = drive(lambda driver: driver.observe(document, saved_too=True))
    assert "neighbor OLD password" in found.hidden["config", "router bgp"]
    assert not [each for each in SECRETS if each in repr((found, [each.fields for each in taken.values()]))]
    assert [each for each in SECRETS if each in repr(taken)] == ["oldbgpsecret"]  # Stored only encrypted.
    commit(drive, document)
    assert "oldbgpsecret" not in repr(switch.lines)
    commit(drive, taken)
    assert switch.lines == before


def test_any_intent_leads_to_any_other_and_back(switch, drive):
    dice = random.Random(6)
    for _ in range(12):
        ports = dice.sample([f"Ethernet{each}" for each in range(1, 5)], 4)
        networks = [f"10.128.{each}.0/31" for each in dice.sample(range(6), dice.randint(0, 4))]
        lossless = roce(
            dscp=dice.choice([24, 26, 40]),
            priority=dice.randint(2, 4),
            cnp_queue=dice.choice([None, 5, 7]),
            ecn=Ecn(dice.choice([1000, 150 * KB]), 3000 * KB, dice.choice([7, 100])),
            bandwidth=dice.choice([50, 95]),
            watchdog_ms=dice.choice([None, 100, 2000]),
            ports=ports,
        )
        intent = leaf(ports, dice.choice([65001, 65002]), mtu=dice.choice([1500, 9214]), lossless=lossless)
        acl = Acl("red", ["10.128.0.1/32"], networks, ["10.128.0.0/12"], ports[:1])
        document, before = PLATFORM.document(replace(intent, acls=[acl])), switch.lines
        taken = drive(lambda driver, wanted=document: driver.snapshot(wanted)).resources
        commit(drive, document)
        if dice.random() < 0.4:
            commit(drive, taken)
            assert switch.lines == before


@pytest.mark.parametrize("word", ["tx-queue", "uc-tx-queue"])
def test_two_thresholds_are_one_line(site, word):
    switch = Switch("leaf1", factory("leaf1", IN_USE.replace("   tx-queue", f"   {word}")), queue_word=word)
    document = PLATFORM.document(qos_alone("ecn.min", "ecn.max", ecn=Ecn(300 * KB, 900 * KB, 7)))
    with site.driven(switch) as drive:
        commit(drive, document)
    assert typed(switch) == [
        "qos profile LOSSLESS",
        f"{word} 3",
        "random-detect ecn minimum-threshold 300 kbytes maximum-threshold 900 kbytes max-mark-probability 90 weight 2",
    ]


def test_a_line_under_bgp_finds_the_as_of_the_switch(switch, drive):
    before = switch.lines
    commit(drive, PLATFORM.document(replace(qos_alone(), lines=["router bgp", "   timers bgp 3 9"])))
    assert before ^ switch.lines == {("router bgp 65001", "timers bgp 3 9")}


def test_a_new_profile_is_spelled_as_the_chip_wants(site):
    switch = Switch("leaf1", factory("leaf1"), queue_word="uc-tx-queue")
    with site.driven(switch) as drive:
        commit(drive, DOCUMENT)
    assert ("qos profile roce", "uc-tx-queue 3", "bandwidth percent 50") in switch.lines
    assert not switch.sessions


@pytest.mark.parametrize(
    ("stated", "values", "gone", "new"),
    [
        ("bandwidth", {"bandwidth": 80}, "bandwidth percent 95", "bandwidth percent 80"),
        ("dscp priority", {"dscp": 24}, "qos map dscp 24 to traffic-class 4", None),
        ("cnp_dscp cnp_queue", {}, "qos map dscp 48 to traffic-class 4", None),
        ("watchdog", {"watchdog_ms": 250}, None, "priority-flow-control pause watchdog default timeout 0.25"),
        ("ecn.probability", {}, "probability 90 weight 2", "512 kbytes max-mark-probability 7 weight 2"),
        ("mtu", {}, None, None),
    ],
)
def test_only_what_is_stated_changes(switch, drive, stated, values, gone, new):
    before = switch.lines
    commit(drive, PLATFORM.document(qos_alone(*stated.split(), **values)))
    for lines, end in ((before - switch.lines, gone), (switch.lines - before, new)):
        assert [line[-1].endswith(end) for line in lines] == ([True] if end else [])


@pytest.mark.parametrize(
    ("intent", "why"),
    [
        (qos_alone("ecn.min", profile="typo"), "the switch has no `qos profile typo`"),
        (qos_alone("cnp_queue", profile="typo"), "the switch has no `qos profile typo`"),
        (qos_alone("ecn.min", priority=5), "`qos profile LOSSLESS > tx-queue 5` has no ecn min to change"),
        (qos_alone("ecn.min"), "nothing on the switch uses LOSSLESS, so changing it would have no effect"),
        (leaf(["Ethernet1", "Ethernet2", "Ethernet3", "Ethernet9/1"]), "the switch has no interface Ethernet9/1"),
    ],
)
def test_what_the_switch_lacks_is_refused(drive, intent, why):
    document = PLATFORM.document(intent)
    refused, differing = drive(lambda driver: (driver.snapshot(document).refused, driver.differing(document)))
    assert set(refused.values()) == {why}
    assert {" ".join(address) for address in refused} <= set(differing)


@pytest.mark.parametrize("is_diverted", [False, True])
def test_a_rejected_line_changes_nothing_and_its_secret_is_not_told(switch, drive, is_diverted):
    document = PLATFORM.document(leaf(lines=["router bgp 65001", "   neighbor fabric password 9 newsecret"]))
    if is_diverted:
        drive(lambda driver: driver.divert(60))
    before = switch.lines
    with pytest.raises(TargetError, match=r"neighbor fabric password") as raised:
        drive(lambda driver: driver.load(document, 60))
    assert "newsecret" not in str(raised.value)
    assert (switch.lines, switch.sessions, switch.saved) == (before, {}, [])


@pytest.mark.parametrize("is_diverted", [False, True])
@pytest.mark.parametrize("event", ["fire", "reboot", "revert"])
def test_nothing_unconfirmed_lasts(switch, drive, event, is_diverted):
    before = switch.lines
    if is_diverted:
        drive(lambda driver: driver.divert(600))
    drive(lambda driver: driver.load(DOCUMENT, 60))
    assert switch.timer["at"] <= time.monotonic() + 60
    drive(lambda driver: driver.revert()) if event == "revert" else getattr(switch, event)()
    for late in (lambda driver: driver.confirm(DOCUMENT), lambda driver: driver.load(DOCUMENT, None)):
        with pytest.raises(TargetError, match="the commit timer has fired or the switch has restarted"):
            drive(late)
    assert (switch.lines, switch.timer, switch.saved) == (before, None, [])


def test_a_collected_driver_leaves_the_change_under_its_timer(switch, drive):
    drive(lambda driver: driver.load(DOCUMENT, 60))
    switch.log.clear()
    gc.collect()
    assert (switch.log, bool(switch.timer)) == ([], True)


def test_a_timer_that_fires_just_before_the_confirmation_is_seen(switch, drive):
    drive(lambda driver: driver.load(DOCUMENT, 60))
    switch.before = lambda command: command.endswith(" commit") and switch.fire()
    with pytest.raises(TargetError, match="changed back before the change was confirmed"):
        drive(lambda driver: driver.confirm(DOCUMENT))
    assert not switch.saved


def test_a_timer_that_cannot_be_restarted_still_takes_the_change_back(switch, drive):
    def refuse(command):
        if " commit timer " in command:
            raise RejectedError("Session is pending commit timer", 1000)

    before = switch.lines
    drive(lambda driver: driver.divert(600))
    switch.before = refuse
    assert drive(lambda driver: (driver.load(DOCUMENT, 60), driver.differing(DOCUMENT)))[1] == []
    switch.fire()
    assert switch.lines == before


def test_a_second_step_goes_under_the_same_timer(switch, drive):
    before, more = switch.lines, PLATFORM.document(leaf(mtu=9214))
    drive(lambda driver: driver.load(DOCUMENT, 60))
    timer = dict(switch.timer)
    with pytest.raises(TargetError, match="an earlier change still waits"):
        drive(lambda driver: driver.load(more, 60))
    assert drive(lambda driver: driver.load(more, None)) == [f"ports Ethernet{each}" for each in range(1, 5)]
    assert (switch.timer, ("interface Ethernet1", "mtu 9214") in switch.lines) == (timer, True)
    switch.fire()
    assert switch.lines == before


@pytest.mark.parametrize("version", ["4.30.1F", "4.34.2F"])
@pytest.mark.parametrize("last", [[], ["configure session alice commit timer 00:10:00"]])
def test_another_persons_session_is_left_alone(switch, drive, last, version):
    switch.version = version
    switch.by_hand("configure session alice", "logging host 192.0.2.7", "end", *last)
    before = switch.lines, set(switch.sessions), switch.timer
    switch.log.clear()
    (why,) = drive(lambda driver: driver.snapshot(DOCUMENT)).refused.values()
    assert "somebody's session `alice`" in why
    for work in (lambda driver: driver.load(DOCUMENT, 60), lambda driver: driver.divert(60)):
        with pytest.raises(TargetError, match="somebody's session `alice`"):
            drive(work)
    with pytest.raises(TargetError):
        drive(lambda driver: driver.confirm(DOCUMENT))
    assert drive(lambda driver: (driver.has_unconfirmed(), driver.revert())) == (False, None)
    assert (switch.lines, set(switch.sessions), switch.timer) == before
    assert all(each == "enable" or each.startswith("show ") for each in switch.log)


def test_sessions_that_a_killed_run_left_are_cleared(switch, drive):
    for number in range(5):
        switch.by_hand(f"configure session lifecycle-0000000{number}", "logging host 192.0.2.7", "end")
    commit(drive, DOCUMENT)
    assert not switch.sessions
    assert ("logging host 192.0.2.7",) not in switch.lines


def test_a_switch_that_saves_every_commit_is_refused(switch, drive):
    switch.saves_on_commit = True
    with pytest.raises(TargetError, match="would survive a reboot"):
        drive(lambda driver: driver.load(DOCUMENT, 60))
    assert not typed(switch)


def test_a_diversion_is_never_saved_and_ends_no_other_maintenance(switch, drive):
    switch.by_hand("configure terminal", "maintenance", "unit System", "quiesce", "end")
    drive(lambda driver: driver.divert(60))
    assert {("maintenance", "unit lifecycle", "quiesce"), ("group bgp lifecycle", "neighbor 10.144.0.0")} < switch.lines
    commit(drive, DOCUMENT)
    assert "lifecycle" not in repr((switch.saved, switch.lines))
    assert ("maintenance", "unit System", "quiesce") in switch.lines


def test_a_config_that_is_cut_short_is_not_read(switch, drive):
    switch.answers["show running-config"] = "hostname leaf1\ninterface Ethernet1\n"
    with pytest.raises(TargetError, match="cut short"):
        drive(lambda driver: driver.observe(DOCUMENT, saved_too=False))


def test_readings(switch, drive):
    switch.fabric.connect(("leaf1", "Ethernet4"), ("gpu01", "rail0"))
    assert drive(lambda driver: (driver.version(), driver.bgp_states())) == ("4.30.1F", {"10.144.0.0": "Active"})
    assert drive(lambda driver: driver.neighbours()) == {"Ethernet4": [Neighbour("gpu01", "rail0", 600)]}
    ports = drive(lambda driver: driver.ports())
    port = ports["Ethernet4"]
    assert (port.is_up, port.speed_gbps, port.mtu, port.errors, port.pauses) == (True, 400, 1500, 2, 7)
    assert not ports["Ethernet1"].is_up
    nowhere = [f"10.255.0.{each}" for each in range(10)]
    assert drive(lambda driver: driver.paths(nowhere)) == {each: set() for each in nowhere}
    switch.answers["ping 10.255.0.9 timeout 1 repeat 1 source 10.255.0.65"] = "1 packets transmitted, 1 received"
    assert drive(lambda driver: driver.reaches(nowhere, "10.255.0.65")) == {"10.255.0.9"}


def summary(**vrfs):
    peers = {vrf: {address: {"peerState": state} for address, state in each.items()} for vrf, each in vrfs.items()}
    return {"vrfs": {vrf: {"peers": each} for vrf, each in peers.items()}}


def test_sessions_of_every_vrf_and_family_are_seen(switch, drive):
    up = "Established"
    switch.answers |= {
        "show ip bgp summary vrf all": summary(
            default={"10.0.0.1": up, "10.0.0.2": "NotNegotiated"}, red={"10.0.0.1": "Idle"}
        ),
        "show ipv6 bgp summary vrf all": summary(red={"2001:db8::1": up}),
        "show bgp evpn summary": summary(default={"10.0.0.1": "NotNegotiated", "10.0.0.2": up, "10.0.0.3": "Active"}),
    }
    in_red = {"10.0.0.1 vrf red": "Idle", "2001:db8::1 vrf red": up}
    assert drive(lambda driver: driver.bgp_states()) == {"10.0.0.1": up, "10.0.0.2": up, "10.0.0.3": "Active"} | in_red

    def as_ribd(command):
        if command.startswith("show bgp "):
            raise RejectedError("Not supported", 1000)

    switch.before = as_ribd
    assert drive(lambda driver: driver.bgp_states()) == {"10.0.0.1": up, "10.0.0.2": "NotNegotiated"} | in_red

    switch.before = lambda command: None
    switch.answers["show bgp summary vrf all"] = summary(default={"10.0.0.9": up}, blue={"10.0.0.9": "Active"})
    assert drive(lambda driver: driver.bgp_states()) == {"10.0.0.9": up, "10.0.0.9 vrf blue": "Active"}
    drive(lambda driver: driver.divert(60))
    assert [line for line in typed(switch) if line.startswith("neighbor ")] == ["neighbor 10.144.0.0"]


def test_only_a_missing_feature_reads_as_nothing(switch, drive):
    def refusing(why, code):
        def refuse(command):
            if re.match("show (priority-flow-control|ip bgp)", command):
                raise RejectedError(why, code)

        switch.before = refuse

    refusing("Unavailable command", 1004)
    assert drive(lambda driver: driver.ports())["Ethernet1"].pauses is None
    refusing("BGP inactive", 1000)
    assert drive(lambda driver: driver.bgp_states()) == {}
    refusing("Authorization denied", 1000)
    for work in (lambda driver: driver.ports(), lambda driver: driver.bgp_states()):
        with pytest.raises(TargetError, match="Authorization denied"):
            drive(work)


def test_a_line_that_displaces_somebody_elses_fails_while_it_can_be_reverted(site):
    switch = Switch("leaf1", factory("leaf1", "router bgp 65001\n   graceful-restart restart-time 300\n"))
    before, lines = switch.lines, ["router bgp 65001", "   graceful-restart restart-time 60"]
    with site.driven(switch) as drive:
        with pytest.raises(TargetError, match="`router bgp 65001 > graceful-restart restart-time 300` is not ours"):
            drive(lambda driver: driver.load(PLATFORM.document(replace(leaf(), routing=None, lines=lines)), 60))
        drive(lambda driver: driver.revert())
    assert (switch.lines, switch.saved) == (before, [])
