"""A platform from another package, through the real command."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.commands import SiteFolder
from tests.stages.fabric.logs import assert_in_order, log_of_last_run

FABRIC = "{manage: [qos], roce: {ecn: {min: %s, probability: %s}}, checks: {window: 0.1s}}"
GATE = "gates: [{name: nccl, run: 'echo gate >> log; %s', where: controller, stages: fabric, timeout: 10m}]"


def install_acme(tmp_path):
    """Returns the environment in which the command finds it."""
    packages = tmp_path / "packages"
    metadata = packages / "lifecycle_acme-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lifecycle-acme\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[lifecycle.switch_platforms]\nacme = lifecycle_acme:PLATFORM\n")
    shutil.copy(Path(__file__).parent / "outside/lifecycle_acme.py", packages)
    path = os.pathsep.join(filter(None, (str(packages), os.environ.get("PYTHONPATH"))))
    return {"PYTHONPATH": path, "ACME_SWITCHES": str(tmp_path)}


@pytest.fixture
def site(tmp_path):
    return SiteFolder(tmp_path, **install_acme(tmp_path)).write(
        site="""
        name: x
        nodes: {n1: }
        switches: {'spine[1-2]': {role: spine, platform: acme}, leaf1: {role: leaf, platform: acme}}
        """,
        fabric=FABRIC % ("1KB", 100),
    )


def steps(site):
    lines = (site.root / "log").read_text().splitlines()
    (site.root / "log").unlink()
    return lines


def test_a_qos_change_is_gated_under_the_timer_and_moves_no_traffic(site):
    site.write(rollout=GATE % "true").run("apply", "--yes", code=0)
    assert steps(site) == [
        step for name in ("spine1", "spine2", "leaf1") for step in (f"load for 780 s {name}", "gate", f"confirm {name}")
    ]
    assert_in_order(
        log_of_last_run(site),
        "leaf1: arm a revert timer of 780 s and load the config -> changed ecn",
        "leaf1: confirm the change and save it -> done",
        "leaf1: read back the saved config -> the change is saved",
    )
    site.write(fabric=FABRIC % ("2KB", 100), rollout=GATE % "false").run("apply", "--yes", code=3)
    assert steps(site) == ["load for 780 s spine1", "gate", "revert spine1"]
    assert json.loads((site.root / "spine1.running").read_text()) == {"min": 1024}
    assert_in_order(log_of_last_run(site), "ERROR...gate nccl: ", "spine1: revert any unconfirmed change -> done")


def test_gates_that_its_timer_cannot_cover_are_refused_before_any_change(site):
    said = site.write(rollout=(GATE % "true").replace("10m", "1h")).run("apply", "--yes", code=1).text
    assert "runs for 3600 s at most, and `confirm_within` and the gates can take 3780 s" in " ".join(said.split())
    assert not (site.root / "log").exists()


def test_its_refusals_are_the_sites_errors(site):
    assert "Acme marks with certainty" in site.write(fabric=FABRIC % ("1KB", 7)).run("validate", code=1).text


def test_a_platform_that_cannot_be_loaded_names_its_package_and_the_cause(site):
    module = site.root / "packages/lifecycle_acme.py"
    module.write_text(module.read_text().replace("from lifecycle.sdk ", "from lifecycle.engine.document "))
    said = " ".join(site.run("validate", code=1).text.split())
    assert "acme in lifecycle.switch_platforms, from the package lifecycle-acme, cannot be loaded" in said
    assert "No module named 'lifecycle.engine.document'" in said
