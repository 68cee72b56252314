import runpy
from functools import partial
from pathlib import Path

import pytest

from lifecycle import api

EXAMPLE = Path(__file__).parents[2] / "examples/api/apply_to_one_node.py"


@pytest.mark.parametrize(("is_healthy", "code", "motd"), [(True, 0, "v1"), (False, 2, "old")])
def test_the_example_applies_to_one_node_and_undoes_a_bad_change(cluster, monkeypatch, is_healthy, code, motd):
    cluster.works = lambda name: is_healthy
    monkeypatch.setattr(api, "open_site", partial(api.open_site, catalog=cluster.catalog()))
    assert runpy.run_path(str(EXAMPLE))["main"](str(cluster.root), "n2") == code
    assert (cluster.written_to(), cluster.values("motd")) == ({"n2"}, ["old", motd, "old", "old"])
