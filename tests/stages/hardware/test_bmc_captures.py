"""The captures of BMCs as one fleet, through the real commands, with each request counted."""

import contextlib
import json
from pathlib import Path

import pytest

from tests.stages.hardware.bmcs import CAPTURES, LoopbackBmc, capture, site_with

pytestmark = pytest.mark.skipif(not CAPTURES, reason="LIFECYCLE_DEVICE_DATA names no folder of captures")

# The most that `facts` and a scan may send, with the login and the logout. docs/reference/bmcs.md has the same figures.
REQUESTS = {
    "dell-r750-h100": {"honour": (17, 12), "ignore": (74, 36)},
    "dmtf-rackmount1": {"honour": (13, 9), "ignore": (25, 18)},
    "hpe-dl385-gen10plus": {"honour": (43, 41), "ignore": (183, 133)},
    "hpe-xl675d-a100": {"honour": (19, 17), "ignore": (105, 76)},
    "lenovo-sr670v2-2gpu": {"honour": (17, 13), "ignore": (70, 52)},
    "nvidia-bluefield3": {"honour": (16, 10), "ignore": (34, 13)},
    "nvidia-dgx-h100": {"honour": (17, 11), "ignore": (203, 113)},
    "nvidia-gb200-nvl": {"honour": (29, 19), "ignore": (119, 73)},
    "nvidia-gh200": {"honour": (14, 10), "ignore": (67, 44)},
    "nvidia-nvlink-switch-tray": {"honour": (37, 22), "ignore": (37, 22)},
    "openbmc-stock": {"honour": (15, 11), "ignore": (15, 11)},
    "supermicro-sys-821ge-h100": {"honour": (40, 36), "ignore": (239, 119)},
}
# These were captured with failing drives. A fault without a slot is that of the whole server.
FAULTS = {
    "dmtf-rackmount1": {("SATA Bay 2", "health", "Warning")},
    "hpe-dl385-gen10plus": {(None, "health", "Critical"), ("Box 2:Bay 5", "health", "Critical")},
    "hpe-xl675d-a100": {
        (None, "health", "Warning"),
        ("Slot=25:Port=1I:Box=3:Bay=4", "health", "Warning"),
        ("Slot=25:Port=Unknown:Box=Unknown:Bay=Unknown", "health", "Critical"),
    },
}


def stated(expected):
    host = expected["systems"][0]
    keys = {name: host[name] for name in ("model", "bios_version")}
    keys |= {"cpus": host["cpu_count"], "memory_gib": int(host["memory_gib"]), "gpus": expected["gpu_count"]}
    return {name: value for name, value in keys.items() if value is not None}


@pytest.mark.parametrize("expand", ["honour", "ignore"])
def test_each_gives_its_facts_and_faults_for_one_login_and_few_requests(tmp_path, expand):
    expected = {Path(file).stem: summary for file, summary in CAPTURES.items()}
    nodes = {name: f"n{number}" for number, name in enumerate(expected, 1)}
    with contextlib.ExitStack() as stack:
        bmcs = {Path(file).stem: stack.enter_context(LoopbackBmc(capture(file), expand=expand)) for file in CAPTURES}
        site = site_with(tmp_path, *bmcs.values())

        def run(command):
            results = {entry["target"]: entry for entry in site.run(command, "--json", code=2).json["results"]}
            for name, bmc in bmcs.items():
                assert len(set(bmc.requests)) == len(bmc.requests) <= REQUESTS[name][expand][command != "facts"], name
                assert [method for method, _ in bmc.requests if method != "GET"] == ["POST", "DELETE"], name
                assert bmc.sessions == set(), name
                bmc.requests.clear()
            return {name: results[node] for name, node in nodes.items()}

        def declare(**changes):
            profiles = {name: {"nodes": nodes[name]} | stated(want) | changes for name, want in expected.items()}
            site.write(hardware=json.dumps({"profiles": profiles}))

        reported = run("facts")
        are_off = [name for name, result in reported.items() if result["facts"]["power"] == "Off"]
        for name, result in reported.items():
            facts = result["facts"] | {"gpus": len(result["facts"]["gpus"] or ())}
            assert stated(expected[name]).items() <= facts.items(), name
            assert facts["serial"] == expected[name]["systems"][0]["serial"], name

        declare()
        for command in ("drift", "verify"):
            for name, result in run(command).items():
                found = {(fault["slot"], fault["what"], fault["found"]) for fault in result["faults"]}
                assert (result["status"], found) == (
                    "differs" if name in FAULTS else "in_sync",
                    FAULTS.get(name, set()),
                )

        declare(gpus=9)
        for name, result in run("drift").items():
            counts = [fault["found"] for fault in result["faults"] if fault["what"] == "count"]
            if count := expected[name]["gpu_count"]:
                assert counts == [str(count)], name
            elif name in are_off:
                assert "none while the server is off" in [fault["found"] for fault in result["faults"]], name
            else:
                assert counts == ["0"] or "the BMC reports no gpus" in result["reason"], name
