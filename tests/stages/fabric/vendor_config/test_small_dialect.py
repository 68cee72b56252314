import json
import re
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Resource
from lifecycle.stages.fabric.vendor_config import readings
from lifecycle.stages.fabric.vendor_config.commands import applied, commands
from lifecycle.stages.fabric.vendor_config.dialect import Dialect, Setting
from lifecycle.stages.fabric.vendor_config.displaced import refuse_displacement
from lifecycle.stages.fabric.vendor_config.own_lines import with_own_lines
from lifecycle.stages.fabric.vendor_config.parse import once_for_each_text, parse
from lifecycle.stages.fabric.vendor_config.parts import Lines, Section, line_of
from lifecycle.stages.fabric.vendor_config.render import rendered
from lifecycle.stages.fabric.vendor_config.resources import Owned, document_of
from lifecycle.stages.fabric.vendor_config.secrets import masked, scrubbed
from lifecycle.stages.fabric.vendor_config.tree import from_lines


class Small(Dialect):
    order = ("policy-map", "", "interface", "router")
    transient = "graceful-shutdown"
    settings = (
        Setting("router bgp", "", r"router bgp (?P<asn>\d+)", replaces=False),
        Setting("mtu", "interface", r"mtu (?P<value>\d+)"),
        Setting("description", "interface", r"description (?P<value>.*)", undo="no description"),
        Setting("mode", "interface", r"(?P<value>(no )?switchport)", order=-1, resets=True),
        Setting("ecn", "policy-map", r"ecn (?P<min>\d+ kbytes) (?P<max>\d+ kbytes) (?P<probability>\d+)"),
        Setting("share", "policy-map", r"bandwidth (?P<value>\d+)", is_share=True),
    )

    def fill(self, config):
        for header, body in config.items():
            if header.startswith("interface"):
                self.set_default((header,), body, "mtu 1500", "switchport")


SMALL = Small()
RUNNING = """\
leaf1# show running-config\r
banner motd #\r
interface Ethernet9\r
#\r
banner login
router bgp 9
EOF
username admin secret 5 hunter2
feature ssh
feature ssh
policy-map OUT
  class a
    bandwidth 40
    ecn 150 kbytes 3000 kbytes 7
  class b
    bandwidth 60
interface Ethernet1
  description hot!! spare
  !
  pfc on
router bgp 1
  graceful-shutdown
  neighbor 10.0.0.1 password 7 hunter2
leaf1#
"""
CONFIG = parse(SMALL, RUNNING)


def document(*parts):
    return document_of(SMALL, {("config", str(number)): Owned(part) for number, part in enumerate(parts)})


def stored(resources):
    return {at: Resource.from_json(json.loads(json.dumps(each.to_json()))) for at, each in resources.items()}


def sent(wanted, config=CONFIG):
    return [line.strip() for line in commands(SMALL, config, applied(SMALL, config, stored(wanted)))]


def test_parsing_drops_prompts_and_banners_and_fills_in_defaults():
    assert list(CONFIG)[1:] == ["feature ssh", "policy-map OUT", "interface Ethernet1", "router bgp 1"]
    assert list(CONFIG["interface Ethernet1"]) == ["description hot!! spare", "pfc on", "mtu 1500", "switchport"]


def test_a_config_that_is_cut_short_in_a_banner_is_an_error():
    with pytest.raises(TargetError, match="within a banner"):
        parse(SMALL, "banner motd #\ninterface Ethernet1\n")


def test_a_default_is_no_difference():
    wanted = document(Section("interface Ethernet1", {"description hot!! spare": {}, "mtu 1500": {}}, excluded="pfc"))
    assert readings.differing(SMALL, wanted, CONFIG) == sent(wanted) == []


def test_what_a_change_of_mode_wipes_is_sent_again_even_if_it_is_not_ours():
    wanted = document(Section("interface Ethernet1", from_lines(["mtu 9000", "no switchport"]), excluded="pfc"))
    assert sent(wanted) == ["interface Ethernet1", "no description", "no switchport", "mtu 9000", "pfc on", "exit"]


def test_only_the_stated_value_of_a_line_is_read_changed_and_saved():
    line = line_of(SMALL, ("policy-map OUT", "class a"), "ecn 950 kbytes 1 kbytes 1", ("min",))
    wanted = document(Lines([line], existing=True))
    assert wanted["config", "0"].fields == {"class a ecn min": "950 kbytes"}
    assert sent(wanted) == ["policy-map OUT", "class a", "ecn 950 kbytes 3000 kbytes 7", "exit", "exit"]
    before = readings.snapshot(SMALL, wanted, CONFIG).resources
    assert before["config", "0"].fields == {"class a ecn min": "150 kbytes"}
    later = parse(SMALL, RUNNING.replace("150 kbytes 3000", "950 kbytes 4000"))
    assert "ecn 150 kbytes 4000 kbytes 7" in sent(before, later)
    assert "ecn 950 kbytes <max> <probability>" in rendered(SMALL, {("a", "b"): Owned(Lines([line]))})


@pytest.mark.parametrize(
    ("part", "why"),
    [
        (Section("interface Ethernet9", {}), "the switch has no interface Ethernet9"),
        (Lines([line_of(SMALL, ("policy-map IN", "class a"), "bandwidth 1")], existing=True), "no `policy-map IN`"),
        (Lines([line_of(SMALL, ("policy-map OUT", "class b"), "ecn 1 kbytes 2 kbytes 3", ("min",))]), "no ecn min"),
    ],
)
def test_what_is_not_there_to_change_is_refused(part, why):
    assert why in readings.snapshot(SMALL, document(part), CONFIG).refused["config", "0"]


def test_a_share_falls_before_another_rises():
    body = from_lines(["class a", " bandwidth 70", " ecn 150 kbytes 3000 kbytes 7", "class b", " bandwidth 30"])
    assert [line for line in sent(document(Section("policy-map OUT", body))) if "band" in line] == [
        "bandwidth 30",
        "bandwidth 70",
    ]


def test_sections_come_before_their_users_and_go_after_them():
    wanted = document(
        Section("router bgp 2", {"router-id 1.1.1.1": {}}),
        Section("policy-map OUT", None),
        Lines([line_of(SMALL, ("interface Ethernet1",), "service-policy NEW")]),
        Section("policy-map NEW", {}),
    )
    assert [line for line in commands(SMALL, CONFIG, applied(SMALL, CONFIG, wanted)) if not line.startswith(" ")] == [
        *("policy-map NEW", "interface Ethernet1", "no router bgp 1", "router bgp 2", "no policy-map OUT")
    ]
    before = stored(readings.snapshot(SMALL, wanted, CONFIG).resources)
    assert applied(SMALL, applied(SMALL, CONFIG, wanted), before) == CONFIG


def test_a_secret_is_in_no_field_and_only_in_the_snapshot_of_its_own_section():
    wanted = document(Section("router bgp 1", {}), Section("interface Ethernet1", {}))
    seen, before = readings.observation(SMALL, wanted, CONFIG), readings.snapshot(SMALL, wanted, CONFIG).resources
    assert "hunter2" not in repr(seen) + repr(before["config", "0"].fields) + repr(before["config", "1"])
    assert seen.hidden == {("config", "0"): {"neighbor 10.0.0.1 password (hidden)"}}
    assert "neighbor 10.0.0.1 password 7 hunter2" in sent(before, applied(SMALL, CONFIG, wanted))
    assert readings.differing(SMALL, before, parse(SMALL, RUNNING.replace("7 hunter2", "7 other"))) == ["config 0"]


@pytest.mark.parametrize(
    "line",
    [
        "password 3 hunter2",
        "ip ospf message-digest-key 1 md5 3 hunter2",
        "ip ospf authentication-key 3 hunter2",
        "key-string 7 hunter2",
        "ip pim hello-authentication ah-md5 3 hunter2",
        "ntp authentication-key 1 hmac-sha-256 hunter2",
        "key 1 hmac-sha-256 hunter2",
        "area-password hunter2",
        "authentication string hunter2",
        "snmp-server host 192.0.2.9 traps version 2c hunter2",
        "authentication text hunter2",
        "authentication hunter2",
        "tacacs-server key 7 hunter2",
        "snmp-server community hunter2 group x",
        "destination https://me:hunter2@example.org/x",
    ],
)
def test_secrets_are_masked(line):
    assert "hunter2" not in masked(line) + scrubbed("bad word 'hunter2'\n  ^\n", [line])


def test_unsaved_lines_show():
    wanted = document(Section("interface Ethernet1", {}), Section("router bgp 1", {}))
    state = readings.observation(SMALL, wanted, CONFIG, parse(SMALL, RUNNING.replace("pfc on", ""))).state
    assert ["saved" in fields for fields in state.values()] == [True, False]


def own(*lines):
    ours = {("config", "port"): Owned(Section("interface Ethernet1", {"mtu 9000": {}}, excluded="pfc"))}
    return with_own_lines(SMALL, ours, lines, Owned(Lines([])))


def test_own_lines_join_our_sections_or_stand_alone_and_take_their_sections_away_again():
    owned, refusals = own("interface Ethernet1", " speed 100g", " pfc off", "interface Loopback7", " description x")
    assert refusals == []
    assert owned["config", "port"].part.body == {"mtu 9000": {}, "speed 100g": {}}
    assert [key for _, key in owned][1:] == ["interface Ethernet1 > pfc off", "interface Loopback7 > description"]
    wanted = document_of(SMALL, owned)
    after = applied(SMALL, CONFIG, wanted)
    assert readings.differing(SMALL, wanted, after) == []
    assert applied(SMALL, after, stored(readings.snapshot(SMALL, wanted, CONFIG).resources)) == CONFIG


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["username eve secret hunter2"], "stay as they are"),
        (["no AAA authentication login default"], "stay as they are"),
        (["int Ma1", " shutdown"], "stay as they are"),
        (["interface Ethernet1", " snmp-s community hunter2"], "stay as they are"),
        (["ip routing\nbanner motd x"], "stay as they are"),
        (["snmp-server host 192.0.2.9 version 2c hunter2"], "`snmp-server host ...` is refused"),
        (["snmp-s ho 192.0.2.9 hunter2"], "stay as they are"),
        (["username eve sshkey hunter2"], "stay as they are"),
        (["ip routing ; snmp-s ho 192.0.2.9 hunter2"], "not one line of config"),
        (["no interface Ethernet1"], "sets that already"),
        (["interface Ethernet1", " no mtu"], "as `mtu 9000`"),
        (["interface Ethernet1", " no mtu 1400"], "as `mtu 9000`"),
        (["no router bgp 1"], "a whole section"),
        (["interface Ethernet2", " ip address 10.1.1.300/24"], "10.1.1.300/24 is not an IPv4 address"),
        (["interface Ethernet2", " ip address 10.1.1/24"], "not an IPv4 address"),
        (["ip route 10.0.0.0/33 Null0"], "not an IPv4 address"),
        (["wr mem"], "not one line of config"),
        (["ip routing ; reload"], "not one line of config"),
        (["interface Ethernet1", " mtu 1400"], "sets that already"),
        (["ip routing", "no ip routing"], "sets the same"),
    ],
)
def test_own_lines_are_refused(lines, why):
    (refusal,) = own(*lines)[1]
    assert why in refusal
    assert "hunter2" not in refusal


def test_no_document_changes_what_is_protected():
    with pytest.raises(TargetError, match=r"`username admin \.\.\.` is not ours"):
        sent(document(Section("username admin secret 5 hunter2", None)))


def test_free_text_need_be_no_address():
    assert own("interface Ethernet2", " description firmware 1.2.300.4")[1] == []


@pytest.mark.parametrize(
    ("lines", "is_refused"),
    [
        (["router bgp 2", " timers bgp 3 9"], True),
        (["router bgp 2"], True),
        (["router bgp 1", " timers bgp 3 9"], False),
        (["router bgp", " timers bgp 3 9"], False),
    ],
)
def test_lines_for_another_as_are_refused_in_the_plan(lines, is_refused):
    refused = readings.snapshot(SMALL, document_of(SMALL, own(*lines)[0]), CONFIG).refused
    assert list(refused.values()) == ["the switch has `router bgp 1`, and not `router bgp 2`"] * is_refused


@pytest.mark.parametrize(
    ("old", "new", "quoted"),
    [
        ("clock timezone A", "clock timezone B", "`clock timezone A`"),
        ("router ospf 1\n area-password hunter2", "router ospf 1", "`router ospf 1 > area-password (hidden)`"),
        ("snmp-server host 192.0.2.9 hunter2", "", "`snmp-server host ...`"),
        ("vlan 1,10", "vlan 1,10,20", None),
        ("interface Ethernet2", "interface Ethernet2\n mtu 9214", None),
        ("", "ntp server 192.0.2.5", None),
    ],
)
def test_a_line_that_is_not_ours_must_not_vanish(old, new, quoted):
    wanted = document(Section("interface Ethernet1", {}), Lines([line_of(SMALL, (), "clock timezone B")]))
    before, after = parse(SMALL, RUNNING + old), applied(SMALL, parse(SMALL, RUNNING + new), wanted)
    with pytest.raises(TargetError, match=re.escape(quoted)) if quoted else nullcontext():
        refuse_displacement(SMALL, wanted, before, after)


def test_a_config_is_parsed_once_whenever_it_was_printed_and_each_reader_may_change_its_copy():
    parsing = Mock(wraps=lambda text: parse(Small(), text, filled=False))
    read, config = once_for_each_text(parsing), "interface a\n  mtu 9000\n"
    read(f"\n!Time: 10:00\r\n\n{config}")["interface a"].clear()
    assert (read(f"!Time: 10:01\n{config}"), parsing.call_count) == ({"interface a": {"mtu 9000": {}}}, 1)
    assert read(config.replace("9000", "1500")) == {"interface a": {"mtu 1500": {}}}
