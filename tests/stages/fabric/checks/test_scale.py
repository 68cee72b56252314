"""With `-s`, it prints the controller's own time. Nothing is asserted of that."""

import time
from functools import cache

import pytest

from tests.stages.fabric.checks.simulated import Switch

INTENT = "nodes: all\nrails: 8\nnodes_per_leaf: 32\nspeed: 400G\nloopbacks: 10.255.0.0/21\n"


@pytest.mark.soak
def test_1024_nodes_on_8_rails_take_one_reading_of_each_thing_and_every_fault_is_named(build, monkeypatch):
    fabric = build(INTENT, nodes="gpu[0001-1024]", leaves=256, spines=32, cabled=False)
    assert len(fabric.topology.links) == 2 * 8192
    for number in range(1, 1025, 8):
        fabric.swap(f"gpu{number:04} rail0", f"gpu{number:04} rail5")
    fabric.unplug("leaf7 swp40")
    # The simulation's routing takes longer than the checks, so it is worked out first.
    fabric.working_trunks = cache(fabric.working_trunks)
    loopbacks = [str(each.loopback) for each in fabric.topology.routers.values()]
    paths = {name: Switch(fabric, name).paths(loopbacks) for name in fabric.workspace.site.switches}
    monkeypatch.setattr(Switch, "paths", lambda switch, _: [switch._ask("paths"), paths[switch.name]][1])
    monkeypatch.setattr(
        Switch, "reaches", lambda switch, asked, _: {each for each in asked if paths[switch.name][each]}
    )
    fabric.asked.clear()

    began = time.process_time()
    results = fabric.results()
    print(f"{len(results)} results in {time.process_time() - began:.1f} s of processor time")
    cabling = " ".join(each.detail for each in results if each.check == "cabling")
    assert (cabling.count("swap the cables"), cabling.count("unplugged")) == (128, 1)
    assert {(what, times) for (_, what), times in fabric.asked.items()} == {
        *((what, 1) for what in ("bgp", "paths", "neighbours", "nics")),
        ("ports", 2),
    }
