"""The GPUs' settings against the lab's stand-in for nvidia-smi, and against reports of real GPUs."""

import json
import os
from pathlib import Path

import pytest

from lifecycle.kinds.gpus.kind import KIND, setting_resource
from lifecycle.kinds.gpus.model import parse_gpu_setting
from lifecycle.node.gpus.boot import GPU_BOOT_LINK, GPU_BOOT_UNIT
from lifecycle.node.gpus.smi import gpu_states_in
from tests import gpu_tools
from tests.on_device import write

pytestmark = pytest.mark.sshd
DEVICES = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"))
CAPTURES = json.loads((DEVICES / "expected.json").read_text())["nvidia-smi"] if DEVICES.is_dir() else {}
SETTINGS = "nvidia-smi --query-gpu=persistence_mode,power.limit,mig.mode.current --format=csv,noheader"
STATE = f"{SETTINGS}; nvidia-smi mig -lgi || true; nvidia-smi mig -lci || true"


@pytest.fixture
def node(host, site):
    host.sh(f"rm -rf /etc/lifecycle-gpus {GPU_BOOT_LINK} {GPU_BOOT_UNIT}")
    gpu_tools.install(host, gpus=2)
    site.manage(gpu01=host)
    return host


def declare(site, settings):
    return site.write(day2=f"all: {{gpus: {{{settings}}}}}")


def observed(ran):
    return {
        tuple(difference["path"][1:]): difference["observed"] for difference in ran.json["results"][0]["differences"]
    }


def boot(node):
    gpu_tools.reboot(node)
    node.sh(f"PATH=/usr/bin $(sed -n s/^ExecStart=//p {GPU_BOOT_LINK})")


def converge(node, **declared):
    work = {}
    for setting, value in declared.items():
        wishes = parse_gpu_setting(setting, value)
        work["gpus", setting] = setting_resource(setting, wishes, wishes, node="gpu01", gres=None)
    return write(node, KIND, work)


@pytest.mark.parametrize("model", [gpu_tools.H100, "NVIDIA A100-SXM4-80GB"])
def test_a_boot_puts_back_every_setting_with_instances_in_their_places(node, model):
    gpu_tools.install(node, gpus=2, model=model)
    declared = {"persistence": "on", "power_limit": "300", "mig": {"1": ["3g.40gb", "2g.20gb", "1g.10gb"]}}
    assert converge(node, **declared)["changed"]
    state = node.sh(STATE)
    assert state.splitlines()[:2] == ["Enabled, 300.00 W, Disabled", "Enabled, 300.00 W, Enabled"]
    boot(node)
    assert node.sh(STATE) == state
    assert not converge(node, **declared)["changed"]


def test_the_reset_that_an_a100_needs_for_mig_does_not_cost_it_its_power_limit(node):
    gpu_tools.install(node, gpus=1, model="NVIDIA A100-SXM4-40GB")
    node.sh("nvidia-smi -pl 250")
    converge(node, mig="7g.40gb")
    assert node.sh(SETTINGS) == "Disabled, 250.00 W, Enabled"


def test_a_process_that_outlived_the_drain_keeps_every_gpu_as_it_is(node):
    gpu_tools.occupy(node, 1)
    before = node.sh(STATE)
    assert converge(node, mig="7g.80gb")["error"] == "GPU 1 has processes, so its layout stays: python3 (4242)"
    assert node.sh(STATE) == before


def test_the_ecc_mode_is_pending_until_a_boot(node):
    modes = "nvidia-smi -i 1 --query-gpu=ecc.mode.current,ecc.mode.pending --format=csv,noheader"
    assert converge(node, ecc="off")["changed"]
    assert (node.sh(modes), converge(node, ecc="off")["changed"]) == ("Enabled, Disabled", [])
    gpu_tools.reboot(node)
    assert node.sh(modes) == "Disabled, Disabled"


@pytest.mark.soak
def test_a_rollback_returns_to_a_layout_that_was_made_by_hand(node, site):
    node.sh("nvidia-smi -i 0 -mig 1; nvidia-smi mig -cgi 1g.10gb:2,3g.40gb:4 -C; nvidia-smi mig -cgi 2g.20gb:0")
    before = node.sh(STATE)
    declare(site, "mig: 7g.80gb").run("apply", "--yes", code=0)
    assert node.sh("nvidia-smi -L").count("MIG 7g.80gb") == 2
    site.run("rollback", "--yes", code=0)
    assert (node.sh(STATE), node.exists(GPU_BOOT_UNIT)) == (before, False)


@pytest.mark.soak
def test_a_rollback_spares_an_edited_unit_and_ends_a_change_that_reached_only_some_gpus(node, site):
    before = node.sh(STATE)
    declare(site, "power_limit: 500").run("apply", "--yes", code=0)
    node.sh(f"cp {GPU_BOOT_UNIT} /run/unit; echo ExecStartPost=/opt/clocks >> {GPU_BOOT_UNIT}")
    assert list(observed(site.run("drift", "--json", code=2))) == [("power_limit", "boot_unit")]
    assert "boot_unit" in site.run("rollback", "--yes", code=1).text
    node.sh(f"cp /run/unit {GPU_BOOT_UNIT}; touch /etc/lifecycle-gpus/notes; nvidia-smi -i 1 -pl 700")
    site.run("rollback", "--yes", code=0)
    assert (node.sh(STATE), node.sh("ls /etc/lifecycle-gpus"), node.exists(GPU_BOOT_UNIT)) == (before, "notes", False)


@pytest.mark.soak
def test_hand_edits_are_drift_and_are_mended(node, site):
    declare(site, "power_limit: 500, mig: {0: [4g.40gb, 3g.40gb]}").run("apply", "--yes", code=0)
    state = node.sh(STATE)
    node.sh(f"nvidia-smi -i 1 -pl 300; nvidia-smi mig -gi 2 -dci; rm {GPU_BOOT_LINK}")
    drift = site.run("drift", "--json", code=2)
    assert {cause for *_, cause in drift.differences()} == {"drift"}
    assert observed(drift) == {
        ("power_limit", "value"): "0: 500 W; others: 300 W",
        ("power_limit", "at_boot"): None,
        ("mig", "value"): "0: 4g.40gb at 0 + 3g.40gb at 4 with compute profiles none; others: off",
        ("mig", "at_boot"): None,
    }
    site.run("apply", "--yes", "--overwrite-drift", code=0)
    boot(node)
    assert node.sh(STATE) == state


@pytest.mark.parametrize(
    ("model", "settings", "causes"),
    [
        ("NVIDIA L40S", "power_limit: 500, mig: 7g.80gb", ["takes 100 to 350 W, not 500 W", "does not support it"]),
        ("NVIDIA H200", "power_limit: {2: 300}, mig: 7g.80gb", ["there is no GPU 2", "no profile 7g.80gb"]),
        (gpu_tools.H100, "ecc: off, mig: 7g.80gb", ["a reboot needs systemd", "has processes: python3 (4242)"]),
    ],
)
def test_the_plan_refuses_what_the_gpus_cannot_do(node, site, model, settings, causes):
    gpu_tools.install(node, gpus=2, model=model)
    gpu_tools.occupy(node, 0)
    said = " ".join(declare(site, settings).run("plan", code=1).text.split())
    assert [cause for cause in causes if cause not in said] == [], said


def test_a_node_without_nvidia_smi_is_unknown(node, site):
    node.sh("rm /usr/bin/nvidia-smi /usr/local/bin/nvidia-smi")
    ran = declare(site, "mig: off").run("plan", "--json", code=2)
    assert ran.statuses() == {"gpu01": "unknown"}
    assert "nvidia-smi is not installed" in ran.out


# Persistence, ECC, the power limit and the highest one, as each report has them for its first GPU.
REPORTED = {
    "a100-1gpu": ("on", "on", 400, 400),
    "a100-sxm4-v12": ("off", "on", 500, 500),
    "a10g": ("off", "on", 300, 300),
    "b200-8gpu": ("off", "on", 1000, 1000),
    "gb200-4gpu": ("on", "on", 1200, 1200),
    "gtx-1070-ti": (None, None, None, None),
    "h100-8gpu": ("on", "on", 700, 700),
    "l40s-1gpu": ("on", "on", 350, 350),
    "mocknvml-gb200-ecc-injected": ("on", "on", 1000, 1200),
    "mocknvml-gb200-lost": ("on", "on", 1000, 1200),
    "pai-out_of_order": ("off", "on", 149, 175),
    "pai-outdated_gpu": ("on", None, None, None),
    "quadro-p400": ("off", None, None, None),
    "rtx-3080-v13": ("off", None, 320, 336),
    "tesla-t4": ("off", "on", 70, 70),
}


@pytest.mark.parametrize("name", CAPTURES)
def test_reports_of_real_gpus_are_read_and_bound_the_power_limit(node, site, name):
    report, (persistence, ecc, watts, most) = (DEVICES / name).read_text(), REPORTED[Path(name).stem]
    modes = [{True: "Enabled", False: "Disabled"}.get(gpu["mig"]) for gpu in gpu_states_in(report)]
    assert modes == [None if mode == "N/A" else mode for mode in CAPTURES[name]["mig_mode"]]
    node.write("/run/report.xml", report)
    node.write("/usr/local/bin/nvidia-smi", '#!/bin/sh\ntest "$*" = "-q -x" && cat /run/report.xml\n')

    declare(site, f"persistence: {persistence != 'on'}, ecc: off, power_limit: 9999")
    found = observed(site.run("drift", "--json", code=2))
    assert [found[setting, "value"] for setting in ("persistence", "ecc", "power_limit")] == [
        persistence or "not supported",
        ecc or "not supported",
        f"{watts} W" if watts else "default",
    ]
    refusal = f"to {most} W, not 9999 W" if most else "does not support it"
    assert refusal in " ".join(declare(site, "power_limit: 9999").run("plan", code=1).text.split())
