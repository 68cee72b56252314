"""BGP, ECMP and reachability, at rest and as gates of a run."""

from dataclasses import replace

import pytest

from lifecycle.engine.plan.plan import make_plan
from lifecycle.engine.run.apply import apply_plan
from lifecycle.engine.scan.holds import place_holds
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Disruption
from lifecycle.site.diagnostics import SiteError

QOS = "manage: [qos]\nroce: {ecn: {min: 100KB}}\n"


@pytest.mark.parametrize("platform", ["frr", "nxos"])
def test_a_dead_trunk_shows_in_sessions_paths_and_pings(build, platform):
    fabric = build(platform=platform, nodes="gpu[01-08]", leaves=4)
    near = fabric.topology.links_of("leaf2")[4].a.port
    fabric.unplug(f"leaf2 {near}")
    assert fabric.faults("bgp")["leaf2"] == f"the session to spine1 on {near} is Active"
    assert list(fabric.faults("bgp")) == list(fabric.faults("reach")) == ["spine1", "leaf2"]
    narrow = fabric.faults("ecmp")
    assert narrow["leaf1"] == "1 of 2 paths to leaf2; the missing go through spine1"
    assert narrow["leaf2"].startswith("1 of 2 paths to leaf[1,3-4]; the missing go through spine1")
    assert "spine2" not in narrow


def test_parallel_uplinks_each_count_and_a_spine_is_judged_from_its_leaves(build):
    fabric = build("uplinks: 2")
    fabric.unused.add(("leaf1", "spine2"))
    assert fabric.faults("ecmp") == {
        "leaf1": "2 of 4 paths to leaf2; the missing go through spine2",
        "spine2": "see leaf1",
    }
    assert fabric.faults("ecmp", targets=["spine2"]) == {
        "spine2": "leaf1 has 0 of 2 paths to leaf2; the missing go through spine2"
    }
    fabric.silent.add("leaf2")
    assert fabric.faults("ecmp", targets=["spine1"]) == {"spine1": "? leaf2 cannot be read, and is not held: no answer"}


def test_few_pings_from_each_switch_cover_every_loopback(build):
    fabric = build(leaves=20, spines=10)
    assert fabric.faults("reach") == {}
    assert max(map(len, fabric.pings.values())) == 8
    assert len(set().union(*fabric.pings.values())) == 30


def apply(fabric, changing=None):
    """Changes these switches, of a fabric that has been applied. The change disturbs nothing by itself."""
    workspace = fabric.workspace
    desired = workspace.desired["fabric"]

    def run():
        return apply_plan(workspace, make_plan(workspace, select_in_use(workspace)), Consent())

    for name, document in desired.items():
        desired[name] = {at: replace(each, disruption=Disruption.HARMLESS) for at, each in document.items()}
    fabric.running, fabric.saved = dict(desired), dict(desired)
    assert run().failure is None
    for name in changing or list(desired):
        address, resource = next(iter(desired[name].items()))
        desired[name] = desired[name] | {address: replace(resource, fields=resource.fields | {"new": True})}
    return run()


def test_the_first_leaf_is_not_confirmed_with_fewer_paths_though_its_peers_are_still_to_change(build):
    fabric = build(nodes="gpu[01-08]", leaves=4)
    fabric.on_load = lambda name: name == "leaf1" and fabric.unused.add((name, "spine2"))
    fabric.on_revert = lambda _: fabric.unused.clear()
    applied = apply(fabric, ["leaf1", "leaf2", "leaf3", "leaf4"])
    assert "check ecmp: 1 of 2 paths to leaf[2-4]" in applied.failure
    assert (applied.status, fabric.calls) == ("rolled_back", ["revert leaf1"])


def test_a_switch_is_not_confirmed_while_it_misses_a_loopback_unless_that_one_is_held(build):
    fabric = build()
    fabric.deaf = {"leaf2"}
    assert "check reach: its loopback does not reach leaf2" in apply(fabric, ["leaf1"]).failure
    assert fabric.calls == ["revert leaf1"]
    place_holds(fabric.workspace, ["leaf2"], None, "repair", None)
    workspace = fabric.workspace
    assert apply_plan(workspace, make_plan(workspace, select_in_use(workspace)), Consent()).failure is None


@pytest.mark.parametrize("first", ["spine1", "leaf1"])
def test_the_first_switch_of_a_run_pings_leaves_that_are_still_to_change(build, first):
    fabric = build()
    fabric.on_load = lambda _: fabric.deaf.add("leaf2")
    assert "check reach: its loopback does not reach leaf2" in apply(fabric, {first, "leaf1", "leaf2"}).failure
    assert fabric.calls == [f"revert {first}"]


def test_a_cable_that_is_broken_elsewhere_holds_up_no_change_and_is_reported(build):
    fabric = build(nodes="gpu[01-08]", leaves=4)
    fabric.unplug("leaf4 swp5")
    applied = apply(fabric, ["leaf1"])
    assert (applied.failure, fabric.calls) == (None, ["confirm leaf1"])
    assert {each.check for each in applied.checks if not each.passed} == {"bgp", "ecmp", "reach", "cabling"}


def qos_only(build, intent="", **files):
    fabric = build(QOS + intent, platform="nxos", cabled=False, **files)
    for leaf in (1, 2):
        fabric.join(f"leaf{leaf} Ethernet1/1", f"spine{leaf} Ethernet1/1")
    fabric.sessions = {
        name: {"192.0.2.1": "Established", "192.0.2.9": "Idle"} for name in fabric.workspace.site.switches
    }
    return fabric


def test_with_only_qos_handed_over_a_change_must_keep_the_sessions_that_were_up(build):
    fabric = qos_only(build)
    applied = apply(fabric)
    assert (applied.has_findings, len(fabric.calls)) == (False, 4)
    assert applied.checks[0].detail == "1 session established; not handed over, and down: 192.0.2.9"
    fabric = qos_only(build)
    fabric.on_load = lambda name: fabric.sessions[name].update({"192.0.2.1": "Connect", "192.0.2.9": "Established"})
    assert "192.0.2.1 was established before the change, and is Connect" in apply(fabric).failure
    assert fabric.calls == ["revert spine1"]
    fabric.sessions["leaf1"] = {"192.0.2.1": "Idle"}
    assert fabric.faults("bgp") == {"leaf1": "none of its sessions is established"}


def test_a_pause_storm_after_a_qos_change_is_reverted_before_it_is_confirmed(build):
    fabric = qos_only(
        build, "checks: {max_pauses: 100/s}", rollout="{rollback: wave, gates: [{name: calm, check: fabric.pfc}]}"
    )
    storm = {("spine2", "Ethernet1/1"): {"pauses": range(0, 10**6, 5000)}}
    fabric.on_load = lambda name: name == "spine2" and fabric.counts.update(storm)
    assert "pfc is failed: more than 100 PFC pauses/s: 1,000 on Ethernet1/1" in apply(fabric).failure
    assert fabric.calls == ["confirm spine1", "revert spine2"]


@pytest.mark.parametrize(
    ("intent", "check", "cause"),
    [
        ("", "pfc", r"rollout.yaml:1.*fabric.pfc has nothing to check: no switch of the site has PFC"),
        ("", "nccl", "fabric.yaml has no `checks.nccl`"),
        ("manage: [ports]", "ecmp", "routing is not handed over"),
        ("checks: {skip: mtu}", "mtu", "`checks.skip` in fabric.yaml names it"),
        ("checks: {skip: bgp}", "bgp", "fabric.yaml:4"),
        ("checks: {max_errors: -1}", "errors", "fabric.yaml:4.*is not a rate"),
        ("checks: {window: 1d}", "errors", "would wait this long"),
        ("checks: {aliases: {leaf9: x}}", "bgp", "fabric.yaml:4.*'leaf9' is not a device"),
        ("checks: {aliases: {leaf1: x, leaf2: X}}", "bgp", "'X' already stands for leaf1"),
        ("checks: {discover_from: gpu77}", "bgp", "'gpu77' is not a node"),
        ("checks: {nccl: {node: leaf1, command: x, min_bus_bandwidth: 1}}", "nccl", "'leaf1' is not a node"),
    ],
)
def test_a_gate_or_setting_that_could_never_work_is_refused_offline(build, intent, check, cause):
    with pytest.raises(SiteError, match=f"(?s){cause}"):
        build(intent, rollout=f"gates: [{{name: g, check: fabric.{check}}}]")


@pytest.mark.soak
def test_a_change_is_not_confirmed_if_it_kills_a_session_outside_the_plan(build):
    fabric = build()
    fabric.sessions["leaf1"] = {"192.0.2.1 vrf red": "Established"}
    fabric.on_load = lambda name: fabric.sessions[name].update({"192.0.2.1 vrf red": "Idle"})
    assert "192.0.2.1 vrf red was established before the change, and is Idle" in apply(fabric, ["leaf1"]).failure
    assert fabric.calls == ["revert leaf1"]


def test_the_first_switch_of_a_takeover_is_not_saved_without_any_session(build):
    fabric = build()
    planned = dict.fromkeys(("swp1", "swp2"), "Idle")
    fabric.sessions["spine1"] = planned | {"192.0.2.1": "Established"}
    fabric.on_load = lambda name: fabric.sessions.update({name: planned})
    workspace = fabric.workspace
    applied = apply_plan(workspace, make_plan(workspace, select_in_use(workspace, (), "spine1")), Consent())
    assert "it had 1 session before the change, and has none" in applied.failure
    assert fabric.calls == ["revert spine1"]
