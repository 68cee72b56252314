"""A node that is off and was never imaged, as far as that needs no lab."""

from tests.hosts import make_key
from tests.stages.hardware.bmcs import LoopbackBmc, site_with, small_server

IMAGING = f"""
images: {{v1: {{url: 'http://127.0.0.1/v1.ext4.zst', sha256: '{"ab" * 32}'}}}}
nodes: {{all: v1}}
deploy: {{url: 'http://127.0.0.1/deploy.iso', host_key: 'file:key.pub'}}
disk: /dev/sda
"""


def test_a_blank_node_is_still_blank_after_an_apply_that_a_hold_kept_from_imaging_it(tmp_path):
    with LoopbackBmc(small_server(PowerState="Off")) as bmc:
        site = site_with(tmp_path, bmc).write(imaging=IMAGING)
        make_key(site.root / "key")
        before = site.run("drift", "--json")
        assert before.statuses() == {"n1": "differs"}
        site.run("hold", "n1", "image:root", "--reason", "not yet", code=0)
        site.run("apply", "--yes", code=0)
        site.run("release", "n1", code=0)
        after = site.run("drift", "--json")
        assert (after.statuses(), after.differences()) == (before.statuses(), before.differences())
        assert bmc.resets == []
