import contextlib
import itertools
import json
from types import SimpleNamespace

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric import waiting
from lifecycle.stages.fabric.checks import counters, view
from lifecycle.stages.fabric.platforms import platform_named
from tests.commands import SiteFolder
from tests.hosts import host, network, site  # noqa: F401
from tests.stages.fabric.checks.simulated import Fabric, Switch


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Makes a simulated fabric, on a clock that moves only while a check sleeps."""
    clock = SimpleNamespace(now=0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(counters, "pause", lambda seconds: setattr(clock, "now", clock.now + max(0, seconds)))
    for module in (view, counters):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(waiting, "CONVERGENCE_SECONDS", 0)
    numbers = itertools.count()

    def make(intent="", platform="frr", nodes="gpu[01-04]", leaves=2, spines=2, cabled=True, **files):
        login = {} if platform == "frr" else {"api": {"user": "u", "password": "env:UNUSED"}}
        switches = {
            f"{role}[1-{count}]": {"role": role, "platform": platform, "address": f"{role}[1-{count}].invalid", **login}
            for role, count in (("spine", spines), ("leaf", leaves))
        }
        folder = SiteFolder(tmp_path / str(next(numbers))).write(
            site=json.dumps({"name": "x", "nodes": {nodes: None}, "switches": switches}),
            fabric="nodes: all\nrails: 2\nnodes_per_leaf: 4\n" * cabled + intent,
            **files,
        )
        workspace = stack.enter_context(open_workspace(folder.root, installed_stages(), Events(lambda _: None)))
        assert workspace.desired
        fabric = Fabric(workspace)
        fabric.clock = clock
        monkeypatch.setattr(type(platform_named(platform)), "connect", lambda _, task: Switch(fabric, task.host.name))
        monkeypatch.setattr(view, "read_nics", fabric.read_nics)
        return fabric

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def fabric(build):
    return build()
