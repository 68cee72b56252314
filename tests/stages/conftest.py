import json

import pytest

from lifecycle.compile.catalog import installed_stages, open_site
from lifecycle.compile.site import validate_offline
from tests.commands import SiteFolder


@pytest.fixture
def compiled(tmp_path):
    """The desired documents of a site with a head node, GPU nodes, two spines and some leaves."""

    def compile_files(nodes=4, leaves=2, **files):
        site = {
            "name": "Pod1",
            "nodes": {"head": {"address": "192.0.2.1"}, f"gpu[01-{nodes:02}]": {"groups": "gpu"}},
            "switches": {"spine[1-2]": {"role": "spine"}, f"leaf[1-{leaves}]": {"role": "leaf"}},
        }
        SiteFolder(tmp_path).write(site=json.dumps(site), **files)
        return validate_offline(open_site(tmp_path), installed_stages())

    return compile_files
