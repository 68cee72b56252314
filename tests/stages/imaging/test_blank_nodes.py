"""A node that is off and was never imaged, as far as that needs no lab."""

import pytest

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


@pytest.mark.soak
def test_bios_settings_can_be_rolled_back_after_a_new_disk_but_not_on_a_new_server(tmp_path):
    with LoopbackBmc(small_server(PowerState="Off", bios={"Cores": 4})) as bmc:
        site = site_with(tmp_path, bmc)
        for cores in (8, 16):
            site.write(hardware=f"profiles: {{p: {{nodes: all, bios: {{Cores: {cores}}}}}}}").run(
                "apply", "--yes", code=0
            )
        make_key(site.write(imaging=IMAGING).root / "key")
        site.run("replace", "n1", "--blank", "--yes", code=2)
        site.run("rollback", "2", "--yes", code=0)
        assert bmc["Systems/1/Bios"]["Attributes"] == {"Cores": 8}

        bmc["Systems/1"]["SerialNumber"] = "S2"
        site.run("replace", "n1", "--blank", "--yes", code=2)
        assert site.run("rollback", "1", "--yes", "--json", code=5).json["void"] == ["n1"]
        assert bmc["Systems/1/Bios"]["Attributes"] == {"Cores": 16}
