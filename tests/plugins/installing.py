"""Installs the package in outside/ into a folder, where a command can find it only through its entry points."""

import shutil
import tomllib
from pathlib import Path

from tests.fork_server import plugin_environment

OUTSIDE = Path(__file__).parent / "outside"
PACKAGE = "lifecycle_example"


def install_example(folder):
    """Copies the package, with the metadata that its pyproject.toml gives. Returns the environment for commands."""
    project = tomllib.loads((OUTSIDE / "pyproject.toml").read_text())["project"]
    shutil.copytree(OUTSIDE / PACKAGE, folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    metadata = folder / f"{PACKAGE}-{project['version']}.dist-info"
    metadata.mkdir()
    name, version = project["name"], project["version"]
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines) + "\n")
    return plugin_environment(folder)
