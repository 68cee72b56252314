"""The configuration that containerd starts with, beside drop-ins such as the GPU Operator's.

LIFECYCLE_CONTAINERD names real containerd programs to try as well, separated by colons.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.schedulers.kubernetes.test_bootstrap_files import declare, text_of
from tests.site.offline import OfflineSite

STAND_IN = f"{sys.executable} {Path(__file__).with_name('containerd_stand_in.py')}"
PROGRAMS = [STAND_IN, *filter(None, os.environ.get("LIFECYCLE_CONTAINERD", "").split(":"))]
OWN = """
containerd_config: |
  plugins."io.containerd.grpc.v1.cri".sandbox_image = "mirror.invalid/pause:1"
"""
REWRITTEN = """\
imports = ["/etc/containerd/conf.d/*.toml"]
version = 2

[plugins]

  [plugins."io.containerd.grpc.v1.cri"]

    [plugins."io.containerd.grpc.v1.cri".containerd]

      [plugins."io.containerd.grpc.v1.cri".containerd.runtimes]

        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
          runtime_type = "io.containerd.runc.v2"

          [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
            SystemdCgroup = true
"""


class Node:
    """The site's files for containerd, with /etc/containerd and /run/containerd moved into a folder."""

    def __init__(self, folder, program):
        self._folder, self.config = folder, folder / "etc/containerd/config.toml"
        (folder / "site").mkdir()
        document = declare(OfflineSite(folder / "site").small(), OWN).desired()["bootstrap"]["gpu01"]
        for path in (path for kind, path in document if kind == "files" and "containerd" in path):
            self.put(path, re.sub(r"/(etc|run)/containerd", rf"{folder}\g<0>", text_of(document, path)))
        self.put("/bin/containerd", f'#!/bin/sh\nexec {program} "$@"\n').chmod(0o755)
        unit = (folder / "etc/systemd/system/containerd.service.d/lifecycle.conf").read_text()
        self._start = ["containerd --config " + str(self.config), *re.findall(r"(?m)^ExecStart=(.+)", unit)][-1]

    def put(self, path, text):
        file = self._folder / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def add_runtime(self, file, name, version):
        """Adds a drop-in, as NVIDIA's toolkit writes it."""
        plugin = "io.containerd.grpc.v1.cri" if version == 2 else "io.containerd.cri.v1.runtime"
        runtime = f'[plugins."{plugin}".containerd.runtimes.{name}]\nruntime_type = "io.containerd.runc.v2"\n'
        self.put(f"/etc/containerd/conf.d/{file}", f"version = {version}\n\n{runtime}")

    def start(self):
        environment = {"PATH": f"{self._folder}/bin:/usr/bin:/bin"}
        return subprocess.run([*self._start.split(), "config", "dump"], capture_output=True, text=True, env=environment)

    def in_effect(self):
        """Returns the format, the runtimes, and whether the site's own setting is there."""
        done = self.start()
        assert done.returncode == 0, done.stderr
        runtimes = set(re.findall(r"runtimes\.(\w+)\]", done.stdout))
        return tomllib.loads(done.stdout)["version"], runtimes, "mirror.invalid/pause:1" in done.stdout


@pytest.fixture(params=PROGRAMS, ids=["stand-in", *PROGRAMS[1:]])
def node(request, tmp_path):
    return Node(tmp_path, request.param)


def test_the_sites_settings_hold_beside_a_drop_in_of_containerds_newest_format(node):
    newest, runtimes, has_own = node.in_effect()
    assert (runtimes, has_own) == ({"runc"}, True)
    before = node.config.read_text()
    node.add_runtime("99-nvidia.toml", "nvidia", newest)
    _, runtimes, has_own = node.in_effect()
    assert "nvidia" in runtimes
    assert node.config.read_text() == before
    # In containerd 1 a drop-in replaces the whole plugin, so the toolkit copies our settings into its own.
    if newest > 2:
        assert (runtimes, has_own) == ({"runc", "nvidia"}, True)
        node.add_runtime("10-kata.toml", "kata", 2)
        assert node.in_effect()[1:] == ({"runc", "nvidia", "kata"}, True)


def test_a_broken_file_is_not_passed_over(node):
    node.add_runtime("99-nvidia.toml", "nvidia", 3)
    node.config.write_text(node.config.read_text() + "[broken\n")
    assert node.start().returncode != 0


def test_config_toml_is_as_nvidias_toolkit_writes_it_back(tmp_path):
    """The toolkit saves it through go-toml 1 at every start. This text is the output of that library's `tomll`."""
    document = declare(OfflineSite(tmp_path).small()).desired()["bootstrap"]["gpu01"]
    assert text_of(document, "/etc/containerd/config.toml") == REWRITTEN
