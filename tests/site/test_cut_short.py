"""A stage file that was emptied or cut short takes nothing away."""

import pytest

from lifecycle.site.diagnostics import SiteError
from tests.engine.fakes import Cluster
from tests.hosts import host, network, site  # noqa: F401
from tests.site.offline import OfflineSite

DAY2 = """\
gpu01:
  vars: {ntp: pool}
  files:
    /srv/one: {content: one}
all:
  files:
    /srv/two: {content: two}
"""


@pytest.mark.sshd
def test_removing_everything_has_to_be_said(site, host):  # noqa: F811
    site.manage(gpu01=host).write(day2=DAY2).run("apply", "--yes", code=0)
    refused = {
        "": "day2.yaml:1: the file is empty, so an apply would undo files /srv/one, files /srv/two on gpu01",
        "# all:\n#   files:\n  \n": "make it say just `all: {}`",
        "--- null\n": "the file is empty",
        "all:\n": "the file ends at `all:`",
        DAY2[: DAY2.index("  files")]: "the file declares nothing",
        DAY2[
            : DAY2.index("    /srv/two")
        ]: "day2.yaml:6: the file ends at `files:`, which has no value, so an apply would undo files /srv/two on gpu01",
    }
    for text, cause in refused.items():
        assert cause in site.write(day2=text).run("apply", "--yes", code=1).err
    assert (host.read("/srv/one"), host.read("/srv/two")) == (b"one", b"two")
    site.write(day2="all: {}").run("apply", "--yes", code=0)
    assert not host.exists("/srv/one")
    site.write(day2="").run("plan", code=0)


@pytest.mark.parametrize("stage", ["image", "config"])
def test_that_holds_for_any_stage(tmp_path, stage):
    cluster = Cluster(tmp_path)
    cluster.declare(**{stage: {"all": {"root": "v1"}}})
    cluster.apply()
    (tmp_path / "inventory" / f"{stage}.yaml").write_text("")
    with pytest.raises(SiteError, match="the file is empty"):
        cluster.apply()


def test_an_emptied_rollout_file_does_not_take_the_gates_away(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.declare(config={"all": {"motd": "v1"}}, rollout={"gates": [{"name": "g", "check": "config"}]})
    cluster.apply()
    (tmp_path / "inventory/rollout.yaml").write_text("# gates:\n")
    with pytest.raises(SiteError, match="would go without the gates that run 1 had"):
        cluster.apply()
    cluster.declare(config={"all": {"motd": "v2"}}, rollout={})
    assert cluster.apply().status == "applied"


def test_validate_warns_of_an_empty_file(tmp_path):
    (warning,) = OfflineSite(tmp_path).small().write(day2="").run("validate", "--json", code=0).json["warnings"]
    assert (warning["file"], warning["cause"]) == ("inventory/day2.yaml", "the file is empty")


@pytest.mark.parametrize("stage", ["hardware", "fabric", "imaging", "bootstrap"])
def test_a_stage_that_has_no_defaults_is_never_valid_when_empty(tmp_path, stage):
    errors = OfflineSite(tmp_path).with_all_stages().write(**{stage: ""}).errors()
    assert [error for error in errors if error.startswith(f"{stage}.yaml:1: ")]


def test_an_empty_manifest_or_program_or_an_empty_value_for_one_is_refused(tmp_path):
    folder = OfflineSite(tmp_path).small()
    pulumi = "pulumi: dns\nowns: {other: dns}\n"
    files = {
        "stages/blank.yaml": "",
        "stages/dns.yaml": pulumi,
        "stages/cut.yaml": "playbook: ntp.yaml\nowns: {other: cut}\nnodes:",
        "stages/ntp.yaml": "playbook: ntp.yaml\nowns: {other: ntp}\nvars: {ntp: {servers: [a, ~]}}\n",
        "ntp.yaml": "- {hosts: all, tasks: []}\n",
        "dns/Pulumi.yaml": "name: dns\nruntime: python\n",
        "dns/__main__.py": "# nothing\n",
        "objects.yaml": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    folder.edit("site", "nodes:", "kubernetes: {controller: head}\nnodes:")
    folder.write(scheduling="kubernetes: {manifests: objects.yaml}")
    told = folder.run("validate", code=1).err
    assert "stages/blank.yaml:1: the key 'owns' is missing" in told
    assert "`nodes` has no value, so the stage would run on all nodes" in told
    assert "dns/__main__.py is empty" in told
    assert "stages/ntp.yaml:3: vars > ntp: it has no value, or a part of it has none" in told
    assert "objects.yaml holds no object" in told
