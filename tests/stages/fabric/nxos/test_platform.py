"""From an intent to commands, which the stand-in's config has to take."""

import json
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from lifecycle.sdk.document import Disruption
from lifecycle.stages.fabric.intent import Acl, Buffers, Ecn
from lifecycle.stages.fabric.nxos.dialect import NXOS
from lifecycle.stages.fabric.nxos.platform import PLATFORM
from lifecycle.stages.fabric.vendor_config import readings
from tests.stages.fabric.nxos.cli import CliError, Config
from tests.stages.fabric.nxos.intents import KB, ROCE, carry_out, leaf, managed_parts, read, refused
from tests.stages.fabric.nxos.stand_in import FACTORY, SECRETS

NAMES = {"queuing": "OUT", "classification": "IN", "network_qos": "NET", "data_class": "DATA", "cnp_class": "CNP"}
IN_USE = f"""{FACTORY}\
feature bgp
class-map type qos match-all DATA
  match dscp 24
class-map type qos match-all CNP
  match cos 6
policy-map type qos IN
  class DATA
    set qos-group 3
  class CNP
    set qos-group 6
policy-map type queuing SPARE
  class type queuing c-out-8q-q3
    random-detect minimum-threshold 1 kbytes maximum-threshold 9000 kbytes drop-probability 5 weight 0 ecn
policy-map type queuing OUT
  class type queuing c-out-8q-q7
    bandwidth percent 2
  class type queuing c-out-8q-q3
    bandwidth remaining percent 60
    random-detect minimum-threshold 100 kbytes maximum-threshold 400 kbytes drop-probability 20 weight 3 ecn
  class type queuing c-out-8q-q-default
    bandwidth remaining percent 30
policy-map type network-qos NET
  class type network-qos c-8q-nq3
    pause pfc-cos 3
system qos
  service-policy type queuing output OUT
  service-policy type network-qos NET
interface Ethernet1/1
  switchport
  switchport mode trunk
  speed 100000
  no logging event port link-status
  priority-flow-control mode on send-tlv
  service-policy type qos input IN
  channel-group 7 mode active
  no shutdown
interface Ethernet1/2
  no switchport
  vrf member blue
  ip address 10.128.0.1/31
  ip address 172.16.0.1/24 secondary
interface Ethernet1/3
  no switchport
  ip address 10.144.0.3/31
router bgp 64999
  isolate
  template peer OLD
    password 3 s3cret-bgp
  neighbor 10.144.0.0
    inherit peer OLD
  neighbor 172.16.0.2 remote-as 7
    address-family ipv4 unicast
"""


def test_the_rendered_config_is_one_that_a_switch_takes_and_then_needs_no_change():
    config, modes = Config(FACTORY), [()]
    text = PLATFORM.render(leaf(roce=replace(ROCE, buffers=Buffers(200000, 100000, 50000))))
    for line in (line for line in text.splitlines() if line != "!"):
        depth = (len(line) - len(line.lstrip())) // 2
        modes[depth + 1 :] = [config.type(modes[depth], line.strip())]
    assert carry_out(config, PLATFORM.document(leaf()))[0] == []
    assert config.ports()["Ethernet1/1"].keys() == {
        *("description gpu1 rail0", "no switchport", "mtu 9000", "ip address 10.128.0.0/31", "no shutdown"),
        *("priority-flow-control mode on", "priority-flow-control watch-dog-interval on"),
        *("service-policy type qos input LIFECYCLE-CLASSIFY", "ip access-group RED in"),
    }
    assert list(config.top["router bgp 65001"]["address-family ipv4 unicast"]) == [
        *("network 10.255.0.129/32", "network 10.128.0.0/31", "network 10.128.0.2/31", "maximum-paths 64")
    ]
    queues = config.top["policy-map type queuing LIFECYCLE-QUEUING"]
    assert {name.rpartition("-")[2]: list(lines) for name, lines in queues.items()} == {
        **{f"q{number}": ["bandwidth remaining percent 0"] for number in (1, 2, 4, 5, 6)},
        "q7": ["priority level 1"],
        "q3": [
            "bandwidth remaining percent 50",
            "random-detect minimum-threshold 150 kbytes maximum-threshold 3000 kbytes drop-probability 7 weight 0 ecn",
        ],
        "default": ["bandwidth remaining percent 50"],
    }
    assert (
        "  class type queuing c-in-q3\n    pause buffer-size 200000 pause-threshold 100000 resume-threshold 50000"
        in text
    )
    assert list(config.top["system qos"]) == [
        "service-policy type queuing output LIFECYCLE-QUEUING",
        "service-policy type network-qos LIFECYCLE-NO-DROP",
        "service-policy type queuing input LIFECYCLE-BUFFERS",
    ]
    rules = [rule.partition(" ")[2] for rule in config.top["ip access-list RED"]]
    assert rules == [
        *(
            "permit ip any 10.128.0.0/31",
            "permit ip any 10.129.0.0/30",
            "deny ip any 10.128.0.0/12",
            "permit ip any any",
        )
    ]


@st.composite
def intents(draw):
    priority = draw(st.integers(1, 4))
    roce = replace(
        ROCE,
        dscp=draw(st.sampled_from([24, 26])),
        priority=priority,
        cnp_queue=draw(st.sampled_from([None, 5, 6])),
        ecn=draw(st.sampled_from([ROCE.ecn, Ecn(4000 * KB, 5000 * KB, 9), Ecn(1000, 2000, 100)])),
        bandwidth=draw(st.sampled_from([10, 50, 95])),
        watchdog_ms=draw(st.sampled_from([None, 100, 300])),
        buffers=draw(st.sampled_from([None, Buffers(200000, 100000, 50000)])),
        names=draw(st.sampled_from([{}, NAMES])),
    )
    ports = draw(st.permutations([f"Ethernet1/{number}" for number in range(1, 7)]))[: draw(st.integers(3, 6))]
    intent = leaf(ports, roce, mtu=draw(st.sampled_from([1500, 9216])))
    own = [["ntp server 192.0.2.5"], [f"interface {ports[0]}", "  speed 400000", "  load-interval 5"], []]
    routing = replace(intent.routing, asn=draw(st.sampled_from([64999, 65001])))
    return replace(intent, routing=routing, lines=draw(st.sampled_from(own)))


@settings(max_examples=25, phases=[Phase.generate])
@given(st.sampled_from([FACTORY, IN_USE]), st.booleans(), st.lists(intents(), min_size=1, max_size=3))
def test_any_intent_can_follow_any_other_and_be_taken_back(text, switched, sequence):
    config, originals, history = Config(text, switched=switched), {}, []
    for intent in sequence:
        assert PLATFORM.refusals(intent) == []
        before, document = config.copy(), PLATFORM.document(intent)
        released = {address: each for address, each in originals.items() if address not in document}
        if obstacles := refused(config, document | released):
            assert all("overlaps" in each for each in obstacles)
            continue
        _, way_back = carry_out(config, document | released)
        originals = {address: originals.get(address, way_back[address]) for address in document}
        history.append((before, way_back))
    for before, way_back in reversed(history):
        carry_out(config, way_back)
        assert Config(config.text(), switched=switched).top == Config(before.text(), switched=switched).top


def test_what_suits_the_cable_and_somebodys_maintenance_mode_stay():
    config = Config(IN_USE)
    carry_out(config, PLATFORM.document(leaf(roce=None)))
    kept = {"speed 100000", "priority-flow-control mode on send-tlv", "service-policy type qos input IN"}
    assert kept < config.ports()["Ethernet1/1"].keys()
    assert "isolate" in config.top["router bgp 65001"]


def test_two_thresholds_are_one_command_and_drain_nothing():
    config = Config(IN_USE)
    document = PLATFORM.document(managed_parts(NAMES, "ecn.min", "ecn.max", ecn=Ecn(950 * KB, 3000 * KB, 7)))
    assert {each.disruption for each in document.values()} == {Disruption.HARMLESS}
    assert refused(config, document) == []
    sent, way_back = carry_out(config, document)
    assert sent == [
        "policy-map type queuing OUT",
        "class type queuing c-out-8q-q3",
        "random-detect minimum-threshold 950 kbytes maximum-threshold 3000 kbytes drop-probability 20 weight 3 ecn",
        *("exit", "exit"),
    ]
    carry_out(config, way_back)
    assert config.top == Config(IN_USE).top


@pytest.mark.parametrize(
    ("key", "commands"),
    [
        ("dscp", "class-map type qos match-all DATA, no match dscp 24, match dscp 26"),
        ("priority", ""),
        (
            "cnp_queue",
            "policy-map type qos IN, class CNP, set qos-group 7, "
            "policy-map type queuing OUT, class type queuing c-out-8q-q7, no bandwidth percent 2, priority level 1",
        ),
        ("bandwidth", "policy-map type queuing OUT, class type queuing c-out-8q-q3, bandwidth remaining percent 50"),
        ("mtu", "policy-map type network-qos NET, class type network-qos c-8q-nq3, mtu 9000"),
        ("watchdog", "priority-flow-control watch-dog-interval on"),
    ],
)
def test_a_value_that_is_handed_over_changes_nothing_else(key, commands):
    config, document = Config(IN_USE), PLATFORM.document(managed_parts(NAMES, key))
    assert refused(config, document) == []
    assert ", ".join(line for line in carry_out(config, document)[0] if line != "exit") == commands


@pytest.mark.parametrize(
    ("intent", "why"),
    [
        (managed_parts({"queuing": "TYPO"}, "ecn.min"), "has no `policy-map type queuing TYPO`"),
        (managed_parts({"queuing": "SPARE"}, "ecn.min"), "nothing on the switch uses SPARE"),
        (managed_parts(NAMES, "ecn.min", ecn=Ecn(950 * KB, 3000 * KB, 7)), "from 950 kbytes to 400 kbytes"),
        (managed_parts(NAMES, "ecn.min", ecn=Ecn(99, 3000 * KB, 7)), "from 99 bytes to 400 kbytes"),
        (managed_parts(NAMES, "ecn.min", priority=7), "has no ecn min"),
        (managed_parts(NAMES, "bandwidth", bandwidth=71), "101%"),
        (managed_parts(NAMES, "cnp_dscp"), "has no dscp"),
        (leaf(("Ethernet1/1", "Ethernet1/3", "Ethernet1/9")), "has no interface Ethernet1/9"),
        (leaf(("Ethernet1/1", "Ethernet1/2", "Ethernet1/4")), "overlaps 10.144.0.2/31 on interface Ethernet1/3"),
    ],
)
def test_what_this_switch_cannot_take_is_refused_beforehand(intent, why):
    assert why in refused(Config(IN_USE), PLATFORM.document(intent))[0]


def test_a_queue_that_drops_is_not_taken_for_one_that_marks():
    config = Config(IN_USE.replace("weight 3 ecn", "weight 3"))
    assert "has no ecn max" in refused(config, PLATFORM.document(managed_parts(NAMES, "ecn.max")))[0]


def test_handing_over_the_rest_later_puts_no_value_back():
    alone = PLATFORM.document(managed_parts(NAMES, "ecn.min", "dscp", "mtu", "bandwidth", "cnp_queue"))
    claimed = {
        claim for each in PLATFORM.document(leaf(roce=replace(ROCE, names=NAMES))).values() for claim in each.claims
    }
    assert all(each.claims and claimed >= set(each.claims) for each in alone.values())


@pytest.mark.parametrize(
    ("intent", "why"),
    [
        (leaf(mtu=9001), "even MTU"),
        (leaf(("swp1", "Ethernet1/2", "Ethernet1/3")), "'swp1' is not a front port"),
        (leaf(roce=replace(ROCE, cnp_queue=4)), "queue 4 cannot"),
        (leaf(roce=replace(ROCE, priority=7)), "queue 7 cannot"),
        (leaf(roce=replace(ROCE, watchdog_ms=50)), "100ms to 1000ms"),
        (leaf(roce=replace(ROCE, mtu=1400)), "from 1500"),
        (leaf(roce=replace(ROCE, names={"queuing": "q" * 41})), "up to 40"),
        (leaf(roce=replace(ROCE, names={"queuing": "default-8q-out-policy"})), "built in"),
        (leaf(roce=replace(ROCE, names={"data_class": "A", "cnp_class": "A"})), "both be named"),
        (leaf(acls=[Acl("a" * 65, (), (), (), ())]), "up to 64"),
        (leaf([f"Ethernet1/{n}" for n in range(3)], links=leaf().links[-1:] * 129), "128 paths"),
        (leaf(lines=["no feature nxapi"]), "stay as they are"),
        (leaf(lines=["vrf context management", "  no ip route 0.0.0.0/0 192.0.2.1"]), "stay as they are"),
        (leaf(lines=["int mgmt 0", "  shutdown"]), "stay as they are"),
        (leaf(lines=["ntp server 192.0.2.5 ; reload"]), "not one line"),
        (leaf(lines=["snmp-server host 192.0.2.9 traps version 2c s3cret"]), "stay as they are"),
        (leaf(lines=["no router bgp 65001"]), "as `router bgp 65001`"),
        (leaf(lines=["no system qos"]), "as `system qos`"),
        (leaf(lines=["router bgp", "  no neighbor 10.144.0.0"]), "as `neighbor 10.144.0.0`"),
        (leaf(lines=["router bgp 65000", "  isolate"]), "as `router bgp 65001`"),
        (leaf(lines=["interface Eth1/1", "  no priority-flow-control mode"]), "sets that already"),
        (leaf(lines=["interface Eth1/1", "  service-policy type queuing output OLD"]), "sets that already"),
        (leaf(lines=["interface Eth1/6", "  ip address 10.1.1.300/24"]), "not an IPv4 address"),
        (leaf(lines=["checkpoint mine"]), "not one line"),
        (leaf(lines=["hostname a > bootflash:b"]), "for a pipe"),
        (leaf(lines=["interface Eth1/1", "  mtu 1500"]), "sets that already"),
        (leaf(lines=["interface Eth1/1", "  priority-flow-control mode off"]), "sets that already"),
        (leaf(lines=["router bgp", "  template peer LIFECYCLE", "    password s3cret-bgp"]), "encrypted form"),
    ],
)
def test_what_no_nexus_can_carry_out_is_refused_offline(intent, why):
    (refusal,) = PLATFORM.refusals(intent)
    assert why in refusal
    assert "s3cret" not in refusal


def test_a_far_ports_name_cannot_become_a_command():
    near, far, rail = (links := leaf().links)[0]
    intent = leaf(links=[type(links[0])(near, far._replace(port="x ; reload"), rail)])
    assert "cannot be part of a port's description" in PLATFORM.refusals(intent)[0]


def test_secrets_are_in_no_field_and_only_our_own_sections_are_in_the_snapshot():
    intent = leaf(lines=["router bgp", "  template peer LIFECYCLE", "    password 3 s3cret-new"])
    config, document = Config(IN_USE), PLATFORM.document(intent)
    observed = readings.observation(NXOS, document, read(config))
    _, way_back = carry_out(config, document)
    assert "password 3 s3cret-new" in config.top["router bgp 65001"]["template peer LIFECYCLE"]
    assert "s3cret" not in repr([observed, [each.fields for each in (*document.values(), *way_back.values())]])
    stored = json.dumps([each.payload for each in way_back.values()])
    assert [secret for secret in SECRETS if secret in stored] == ["s3cret-bgp"]


def test_a_new_node_adds_one_rule_and_a_wider_network_comes_before_the_narrow_one_goes():
    def permitting(*networks):
        intent = leaf(acls=[Acl("RED", (), networks, ["10.128.0.0/12"], ["Ethernet1/1"])])
        return [
            line.split()[0] if line[:3] == "no " else line.split()[-1]
            for line in carry_out(config, PLATFORM.document(intent))[0]
        ]

    config = Config(FACTORY)
    permitting("10.128.0.4/31")
    assert permitting("10.128.0.0/31", "10.128.0.4/31") == ["RED", "10.128.0.0/31", "exit"]
    assert permitting("10.128.0.0/30", "10.128.0.4/31") == ["RED", "10.128.0.0/30", "no", "exit"]


@pytest.mark.parametrize(
    "commands",
    [
        ["interface Ethernet1/1", "mtu 9000"],
        ["interface Ethernet1/4", "ip address 10.144.0.2/31"],
        ["interface Ethernet1/4", "service-policy type qos input MISSING"],
        ["no policy-map type queuing OUT"],
        ["policy-map type queuing OUT", "class type queuing c-out-8q-q3", "bandwidth remaining percent 71"],
        ["router bgp 1"],
        ["no system qos"],
        ["exit"],
    ],
)
def test_the_stand_in_refuses_commands_in_the_wrong_order(commands):
    config, mode = Config(IN_USE), ()
    for command in commands[:-1]:
        mode = config.type(mode, command)
    with pytest.raises(CliError):
        config.type(mode, commands[-1])
    assert config.top == Config(IN_USE).top


def test_a_line_that_could_not_be_put_back_is_refused_beforehand():
    config = Config(f"{FACTORY}interface Ethernet1/6\n  description spare ; ticket 42\n")
    assert refused(config, PLATFORM.document(leaf())) == []
    for intent in (
        leaf(("Ethernet1/6", "Ethernet1/3", "Ethernet1/4")),
        leaf(lines=["interface Ethernet1/6", "  description mine"]),
    ):
        (why,) = refused(config, PLATFORM.document(intent))
        assert "`description spare ; ...` could not be put back" in why


@pytest.mark.parametrize(("buffers", "kept"), [(None, ["input"]), (Buffers(200000, 100000, 50000), [])])
def test_a_ports_own_queuing_policy_does_not_override_ours(buffers, kept):
    attached = "".join(f"  service-policy type queuing {way} SPARE\n" for way in ("input", "output"))
    config = Config(f"{IN_USE}interface Ethernet1/4\n{attached}")
    _, way_back = carry_out(config, PLATFORM.document(leaf(roce=replace(ROCE, buffers=buffers))))
    assert [line.split()[3] for line in config.ports()["Ethernet1/4"] if "SPARE" in line] == kept
    carry_out(config, way_back)
    assert sum("SPARE" in line for line in config.ports()["Ethernet1/4"]) == 2


def test_two_thresholds_are_rendered_as_one_line():
    text = PLATFORM.render(managed_parts(NAMES, "ecn.min", "ecn.max", ecn=Ecn(950 * KB, 3000 * KB, 7)))
    assert [line.strip() for line in text.splitlines() if "random-detect" in line] == [
        "random-detect minimum-threshold 950 kbytes maximum-threshold 3000 kbytes "
        "drop-probability <probability> weight <weight> ecn"
    ]
