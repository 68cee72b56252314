"""The product as people install it, outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = str(Path(sys.executable).with_name("uv"))


def run(*argv, **options):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that both are tested."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--quiet", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_adds_one_name_and_holds_every_source_file(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"lifecycle"}
    walk = os.walk(ROOT / "lifecycle", followlinks=True)
    sources = {
        str(Path(folder, name).relative_to(ROOT))
        for folder, _, files in walk
        if "__pycache__" not in folder
        for name in files
    }
    assert {name for name in names if name.startswith("lifecycle/")} == sources
    assert "lifecycle/playbooks/collections/ansible_collections/lifecycle/node/plugins/action/resources.py" in sources


@pytest.mark.lab
@pytest.mark.soak
def test_the_demo_runs_from_the_installed_wheel_and_leaves_nothing(wheel, tmp_path):
    run(UV, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(
        UV,
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
        "--python",
        python,
        "-c",
        ROOT / "requirements.lock",
        wheel,
    )
    (work := tmp_path / "work").mkdir()
    output = run(python.with_name("lifecycle"), "demo", cwd=work)
    for claim in ("gpu04 has 8 GPUs", "No changes.", "Drift: 3 resources drifted, 0 pending.", "Run 3 is rolled back."):
        assert claim in output
    assert [path for path in work.rglob("*") if path.name != ".lifecycle"] == []
