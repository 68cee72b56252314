"""Ranges, lists of VLANs and lines that reset others, typed into the stand-ins without the engine."""

import contextlib
import random

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.errors import TargetError
from lifecycle.sdk.diff import compare
from lifecycle.sdk.document import Resource
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric.intent import SwitchIntent
from lifecycle.stages.fabric.platforms import platform_named, with_driver
from lifecycle.stages.fabric.whole_config import listing_of
from tests.stages.fabric.vendor_config.conftest import EosLeaf, NxosLeaf
from tests.stages.fabric.vendor_config.vlans import ALLOWED, allowed_by, allowing

TRUNK = f"interface {{e}}3\n  switchport\n  switchport mode trunk\n  {ALLOWED} 10,20\n  {ALLOWED} add 30,40\n"


def intent(*lines):
    return SwitchIntent("leaf1", "leaf", [], None, lines=lines)


@pytest.fixture
def driven(leaf_with):
    """Gives a leaf that has `drive`, `document` and `commit`."""
    with contextlib.ExitStack() as stack:

        def make(config=""):
            leaf = leaf_with(config)
            leaf.workspace = stack.enter_context(open_workspace(leaf.site.root, installed_stages(), Events()))
            platform = platform_named(leaf.workspace.site.switches["leaf1"].platform)
            leaf.drive = lambda work: with_driver(leaf.workspace.env, "leaf1", work)
            leaf.document = lambda *lines: platform.document(intent(*(each.format(e=leaf.port) for each in lines)))

            def commit(document):
                way_back = leaf.drive(lambda driver: driver.snapshot(document)).resources
                leaf.drive(lambda driver: (driver.load(document, 60), driver.confirm(document)))
                return way_back

            leaf.commit = commit
            return leaf

        yield make


@pytest.mark.parametrize(
    ("platform", "header", "ports"),
    [
        ("eos", "interface Ethernet1-2", "Ethernet1 Ethernet2"),
        ("eos", "int et1,3-4, po5", "Ethernet1 Ethernet3 Ethernet4 Port-Channel5"),
        ("eos", "interface e 7", "Ethernet7"),
        ("eos", "interface ethernet 3/1-2,4", "Ethernet3/1 Ethernet3/2 Ethernet3/4"),
        ("eos", "interface Et1-2/1,5/1", "Ethernet1/1 Ethernet2/1 Ethernet5/1"),
        ("eos", "interface Ethernet1.10-11", "Ethernet1.10 Ethernet1.11"),
        ("eos", "interface Port-Channel1-2", "Port-Channel1 Port-Channel2"),
        ("eos", "interface Vlan9-10", "Vlan9 Vlan10"),
        ("eos", "interface profile 100g-8", "profile_100g-8"),
        ("nxos", "interface Ethernet1/1-2", "Ethernet1/1 Ethernet1/2"),
        ("nxos", "interface e1/1 - 2 , Eth2/5", "Ethernet1/1 Ethernet1/2 Ethernet2/5"),
        ("nxos", "interface Ethernet1/1-Ethernet1/2", "Ethernet1/1 Ethernet1/2"),
        ("nxos", "interface range ethernet 1/1/1-2", "Ethernet1/1/1 Ethernet1/1/2"),
        ("nxos", "interface port-channel 9-10", "port-channel9 port-channel10"),
    ],
)
def test_a_range_is_one_section_for_each_port(platform, header, ports):
    document = platform_named(platform).document(intent(header, "  description x"))
    assert [key for _, key in document] == [f"interface {it.replace('_', ' ')} > description" for it in ports.split()]


@pytest.mark.parametrize("platform", ["eos", "nxos"])
@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["interface Ethernet1/4-2", " mtu 9000"], "from low to high"),
        (["interface Ethernet1/1-99999", " mtu 9000"], "4096 ports at most"),
        (["interface Ethernet1-99/1-99", " mtu 9000"], "more than 4096 ports"),
        (["interface Ethernet1/1-4/1", " mtu 9000"], "depends on the switch"),
        (["interface Ethernet1/1-$", " mtu 9000"], "is neither a port nor a range"),
        (["interface Ethernet1/1,", " mtu 9000"], "is neither a port nor a range"),
        (["interface Ethernet1/1,mgmt0", " shutdown"], "stay as they are"),
        (["interface Ethernet1/1-2", " mtu 9000", "interface Ethernet1/2", " mtu 1600"], "sets the same"),
        (["vlan 10-5000"], "from 1 to 4094"),
        (["no vlan 20-10"], "from 1 to 4094"),
        (["no vlan 1-2"], "VLAN 1 cannot be removed"),
        (["vlan 10-12", "no vlan 12-14"], "sets the same"),
        (["no vlan 10", " name red"], "nothing can be set under"),
        (["no interface port-channel1-2"], "a whole section"),
        (["no int po1-2"], "a whole section"),
        (["default interface Ethernet1/1-2"], "not one line of config"),
        (["def int Eth1/1-2"], "not one line of config"),
        (["interface Ethernet1/1", f" no {ALLOWED} add 30"], "owned as a whole"),
        (["interface Ethernet1/1", f" no {ALLOWED}"], "owned as a whole"),
        (["interface Ethernet1/1", f" {ALLOWED} 20-10"], "from 1 to 4094"),
        (["interface Ethernet1/1", f" {ALLOWED} add 30"], "owned as a whole"),
        (["interface Ethernet1/1", f" {ALLOWED} 10", f" {ALLOWED} 20"], "sets the same"),
    ],
)
def test_what_cannot_be_expanded_is_refused_offline(platform, lines, why):
    (refusal,) = platform_named(platform).refusals(intent(*lines))
    assert why in refusal


def test_any_trunk_leads_to_any_other_and_back_and_never_lacks_a_vlan_that_stays(driven):
    leaf, dice, now = driven(TRUNK), random.Random(15), {10, 20, 30, 40}
    seen = []
    setattr(leaf.switch, leaf.hook, lambda _: seen.append(allowed_by(sorted(leaf.under("interface {e}3")))))
    for is_undone in (False, True, False):
        wanted = set(dice.sample(range(1, 45), 14)) | {30}
        seen.clear()
        way_back = leaf.commit(leaf.document("interface {e}3", *(f"  {line}" for line in allowing(wanted))))
        assert seen[-1] == wanted
        assert all(each in (now, wanted) for each in seen)
        now = now if is_undone and leaf.commit(way_back) else wanted
        assert seen[-1] == now


def test_the_first_line_of_a_trunk_stands_for_its_whole_list(driven):
    leaf = driven(TRUNK)
    document = leaf.document("interface {e}3", f"  {ALLOWED} 10,20")
    (found,) = leaf.drive(lambda driver: driver.observe(document, saved_too=True)).state.values()
    assert list(found.values()) == ["10,20,30,40"]


@pytest.mark.parametrize("change", ["address", "vrf"])
def test_addresses_that_another_line_wipes_are_sent_again(driven, change):
    others = {"ip address 10.2.0.1/24 secondary", "ipv6 address 2001:db8::1/64"}
    leaf = driven("interface {e}1\n  no switchport\n  ip address 10.1.0.1/24\n" + "".join(f"  {it}\n" for it in others))
    line = "ip address 10.3.0.1/24" if change == "address" else "vrf member red" if "/" in leaf.port else "vrf red"
    before = leaf.running()
    way_back = leaf.commit(leaf.document("interface {e}1", f"  {line}"))
    assert {line, *others} <= set(leaf.under("interface {e}1"))
    leaf.commit(way_back)
    assert leaf.running() == before


def test_a_vlan_outlasts_its_name_and_goes_with_the_last_of_its_lines(driven):
    leaf = driven("vlan 1,10\n")
    before, document = leaf.running(), leaf.document("vlan 10-11", "vlan 11", "  name red")
    way_back = leaf.commit(document)
    leaf.commit({("lines", "vlan 11 > name red"): way_back["lines", "vlan 11 > name red"]})
    assert leaf.running() ^ before == {("vlan 11",)}
    leaf.commit(way_back)
    assert leaf.running() == before


def test_the_snapshot_for_removing_a_line_holds_those_under_it(driven):
    leaf = driven()
    removal = leaf.commit(leaf.document("vlan 11"))
    leaf.type("vlan 11", "name theirs")
    leaf.commit(leaf.commit(removal))
    assert leaf.has("vlan 11", "name theirs")


@pytest.mark.parametrize(("listed", "gone"), [("10", [10]), ("10-20", [10, 20]), ("20,30", [20, 30]), ("100-102", [])])
def test_no_vlan_removes_those_that_exist_and_makes_none(driven, listed, gone):
    leaf = driven("vlan 1,10,30\nvlan 20\n  name red\n")
    before, document = leaf.running(), leaf.document(f"no vlan {listed}")
    assert sorted(leaf.drive(lambda driver: driver.commands(document))) == [f"no vlan {each}" for each in gone]
    way_back = leaf.commit(document)
    assert leaf.running() == {line for line in before if line[0] not in [f"vlan {each}" for each in gone]}
    leaf.commit(way_back)
    assert leaf.running() == before


@pytest.mark.parametrize("platform", ["eos", "nxos"])
def test_vlans_that_must_go_are_rendered(platform):
    assert "no vlan 10\nno vlan 11\n" in platform_named(platform).render(intent("no vlan 10-11"))


@pytest.mark.parametrize("leaf_with", [EosLeaf], indirect=True)
def test_a_list_of_vlans_within_a_section_is_an_ordinary_line(driven):
    leaf = driven("router bgp 65001\n  vlan-aware-bundle red\n    rd 1:1\n")
    before = leaf.running()
    leaf.commit(leaf.commit(leaf.document("router bgp 65001", "  vlan-aware-bundle red", "    vlan 10-12")))
    assert leaf.running() == before


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [("all", "none", "all -> none"), ("all", "10,50", "all -> 10,50"), ("none", "1-4094", "none -> all")],
)
def test_a_trunk_without_a_list_allows_all(driven, old, new, shown):
    leaf = driven("interface {e}3\n  switchport\n  switchport mode trunk\n")
    leaf.type("interface {e}3", f"{ALLOWED} {old}")
    before, document = leaf.running(), leaf.document("interface {e}3", f"  {ALLOWED} {new}")
    (found,) = compare(document, leaf.drive(lambda driver: driver.observe(document, saved_too=False)))
    assert f"{found.observed} -> {found.desired}" == shown
    way_back = leaf.commit(document)
    assert allowed_by(leaf.under("interface {e}3")) == allowed_by([f"{ALLOWED} {new}"])
    leaf.commit(way_back)
    assert leaf.running() == before


ROUTED = "interface {e}3\n  no switchport\n  mtu 9000\n  ip address 10.1.0.1/24\n  ip address 10.2.0.1/24 secondary\n"
TO_SWITCHED = ("interface {e}3", "  switchport", "  switchport access vlan 10")
TO_ROUTED = ("interface {e}3", "  no switchport", "  ip address 10.7.0.1/31")


@pytest.mark.parametrize("leaf_with", [NxosLeaf], indirect=True)
@pytest.mark.parametrize(
    ("config", "lines", "going", "again"),
    [
        (
            ROUTED + "  vrf member red\n  no ip redirects\n",
            TO_SWITCHED,
            {"ip address", "ip address 10.2.0.1/24 secondary", "vrf", "ip redirects"},
            {"mtu 9000", "shutdown"},
        ),
        (
            TRUNK.replace(f"\n  {ALLOWED} add ", ",") + "  no shutdown\n",
            TO_ROUTED,
            {"switchport mode", "vlans"},
            {"no shutdown"},
        ),
    ],
)
def test_the_other_layers_lines_are_shown_as_going_and_come_back(driven, config, lines, going, again):
    leaf = driven(config)
    before, document = leaf.running(), leaf.document(*lines)
    seen = leaf.drive(lambda driver: driver.observe(document, saved_too=False))
    assert {each.field for each in compare(document, seen) if each.desired is None} == going
    way_back, ours = leaf.commit(document), {line.strip() for line in lines[1:]}
    assert set(leaf.under("interface {e}3")) == set(leaf.sent()[1:-1]) == ours | again
    leaf.commit(way_back)
    assert leaf.running() == before


@pytest.mark.parametrize("leaf_with", [NxosLeaf], indirect=True)
@pytest.mark.parametrize("step", [1, -1])
def test_a_line_that_the_new_layer_does_not_take_is_refused(driven, step):
    leaf = driven(ROUTED)
    document = leaf.document("interface {e}3", *["  switchport", "  ip address 10.7.0.1/31"][::step])
    (why,) = leaf.drive(lambda driver: driver.snapshot(document)).refused.values()
    assert why == "interface Ethernet1/3 takes no `ip address 10.7.0.1/31` after `switchport`"


@pytest.mark.parametrize("leaf_with", [EosLeaf], indirect=True)
@pytest.mark.parametrize(
    ("config", "lines", "notes"),
    [
        (ROUTED, TO_SWITCHED, ["`ip address 10.1.0.1/24` stays", "`ip address 10.2.0.1/24 secondary` stays"]),
        (
            TRUNK + "  ipv6 address 2001:db8::1/64\n",
            TO_ROUTED,
            ["`switchport mode trunk` stays", f"`{ALLOWED} 10,20,30,40` stays", "`ipv6 address 2001:db8::1/64` is in"],
        ),
    ],
)
def test_eos_keeps_the_other_layers_lines_and_the_plan_names_them(driven, config, lines, notes):
    leaf = driven(config)
    before, document = leaf.running(), leaf.document(*lines)
    (told,) = leaf.drive(lambda driver: driver.snapshot(document)).notes.values()
    assert [note[: len(start)] for note, start in zip(told, notes, strict=True)] == notes
    leaf.commit(leaf.commit(document))
    assert leaf.running() == before


@pytest.mark.parametrize(
    ("dropped", "named"),
    [
        (["no vlan 10"], "`vlan 10` is"),
        (["no vlan 50", "no ntp server 192.0.2.5"], "`ntp server 192.0.2.5`, `vlan 50` are"),
    ],
)
def test_every_line_that_the_switch_drops_is_named(driven, dropped, named):
    leaf = driven("vlan 1,10\nntp server 192.0.2.5\nvlan 50\n  name red\n")
    leaf.along_with("description mine", *dropped)
    with pytest.raises(TargetError, match=f"^{named} not ours"):
        leaf.commit(leaf.document("interface {e}1", "  description mine"))


def stored_line(path, name, text, fields):
    return Resource(fields, {"only": [[path, name, text, None, 0]], "existing": False})


@pytest.mark.parametrize("leaf_with", [NxosLeaf], indirect=True)
def test_lists_in_the_snapshots_of_earlier_releases_are_put_back_and_are_no_drift_once_dropped(driven):
    leaf, add = driven(f"vlan 10-12\n{TRUNK}"), f"{ALLOWED} add 30,40"
    port = [f"interface {leaf.port}3"]
    absent = {("lines", "a"): stored_line([], "vlan 11-12", None, {}), ("lines", "b"): stored_line(port, add, None, {})}
    present = {
        ("lines", "a"): stored_line([], "vlan 11-12", "vlan 11-12", {"vlan 11-12": True}),
        ("lines", "b"): stored_line(port, add, add, {add: True}),
    }
    owner = leaf.workspace.owner("fabric")
    dropped = {at: owner.when_dropped(at, each, present[at].fields) for at, each in absent.items()}
    assert leaf.drive(lambda driver: (driver.differing(dropped), driver.differing(present))) == ([], [])
    for document, vlans in ((absent, {10, 20}), (present, {10, 20, 30, 40})):
        leaf.commit(document)
        assert (allowed_by(sorted(leaf.under(port[0]))), leaf.has("vlan 12")) == (vlans, document is present)


def test_a_wrapped_trunk_in_the_snapshot_of_a_whole_port_reads_back(driven):
    leaf = driven()
    lines = ["switchport", "switchport mode trunk", f"{ALLOWED} 10,20", f"{ALLOWED} add 30,40", "mtu 1500", "shutdown"]
    fields = {"switchport": "switchport", "switchport mode": "trunk", "mtu": "1500", "shutdown": "shutdown"}
    fields |= {"vlans": "10,20", lines[3]: True} if "/" in leaf.port else {ALLOWED: "add 30,40"}
    port = Resource(fields, {"section": f"interface {leaf.port}3", "lines": lines, "but": None})
    leaf.commit({("config", "port"): port})
    assert allowed_by(sorted(leaf.under("interface {e}3"))) == {10, 20, 30, 40}


@pytest.mark.parametrize(
    ("config", "is_in_service"),
    [
        ("", False),
        ("router multicast\ninterface Vlan1\n", False),
        ("router ospf 1\n", True),
        ("interface {e}1\n  switchport\n  switchport access vlan 7\n", True),
        ("interface Vlan7\n  ip address 10.0.0.1/24\n", True),
    ],
)
def test_a_switch_that_routes_or_has_a_port_set_up_is_not_blank(driven, config, is_in_service):
    assert driven(config).drive(lambda driver: driver.observe({}, saved_too=False)).in_service is is_in_service


def test_the_listing_ignores_our_change_timer_and_diversion_and_shows_no_secret(driven):
    leaf = driven("feature bgp\nrouter bgp 65001\n")
    document = leaf.document("interface {e}1-2", "  description mine", "vlan 5")

    def listed():
        return listing_of(leaf.drive(lambda driver: driver.list_config(document)))

    before = listed()
    for step in (lambda it: it.divert(90), lambda it: it.load(document, 60), lambda it: it.confirm(document)):
        leaf.drive(step)
        assert listed() == before
    assert not [word for word in ("s3cret", "hashed", "radiuskey", "words", "watched") if word in repr(before)]
    assert before.state["running-config", "banner motd ..."].keys() == before.hidden
    assert before.state["running-config", "username admin ..."].keys() == before.hidden
