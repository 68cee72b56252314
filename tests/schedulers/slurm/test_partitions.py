"""Partitions in config files that people wrote. The file of this name in end_to_end has them on a real Slurm."""

import pytest

from lifecycle.node.slurm.commands import SlurmError, slurm_records
from lifecycle.node.slurm.includes import config_text
from lifecycle.node.slurm.scheduling.config import read_config, save_text, with_lines
from lifecycle.schedulers.slurm.scheduling import partition_planning as planning
from lifecycle.schedulers.slurm.scheduling.model import Partition
from lifecycle.schedulers.slurm.scheduling.partition_changes import Cluster, PartitionChange
from lifecycle.schedulers.slurm.scheduling.partition_settings import from_record
from lifecycle.schedulers.slurm.scheduling.partitions import partition_resource
from lifecycle.schedulers.slurm.scheduling.saved_partitions import SavedPartitions
from lifecycle.sdk.document import Resource

MAIN = "ClusterName=Pod\nSlurmctldHost=head(10.0.0.1)\nNodeName=n[1-3]\nNodeSet=first Nodes=n1\n%s\nInclude ours.conf\n"
SHOWN = "PartitionName=p Default=NO QoS=N/A DefaultTime=NONE MaxTime=01:00:00 Nodes=n1 State=UP TRES=cpu=64,mem=256G "


@pytest.fixture
def change(tmp_path, monkeypatch):
    def make(ours, wanted=None, main="", shown="", **declared):
        monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
        (tmp_path / "slurm.conf").write_text(MAIN % main)
        file = tmp_path / "ours.conf"
        file.write_text(ours)
        records = {} if shown is None else slurm_records(SHOWN, "PartitionName")
        if shown:
            records["p"] |= slurm_records(f"PartitionName=p {shown}", "PartitionName")["p"]
        cluster = Cluster("head", {"head": SavedPartitions(str(file), read_config(str(file)), records)}, records)
        partition = Partition(**{"nodes": "n1", "max_time": 60} | declared)
        made = PartitionChange(cluster, "p", wanted or partition_resource("p", partition, ["n1"], str(file)))
        made.refusal = planning.refusal(made, cluster, ["p"])
        made.cluster = cluster
        return made

    return make


@pytest.mark.parametrize(
    "line",
    [
        "partitionname=p nodes=n1 maxtime=60  # State=DOWN",
        'PartitionName = p \\  # why\n  Nodes="n1" \\\r\n  MaxTime=1:00:00 LLN=yes\r',
        "PartitionName=p Nodes=first MaxTime=60",
        "PartitionName=p Nodes=n1 MaxTime=0-1 Priority=1",
    ],
)
def test_a_line_that_says_what_is_declared_is_in_sync_and_stays_as_written(change, line):
    found = change(f"{line}\n")
    assert (found.observed(), found.new_line.text) == (found.wanted.fields, line.rstrip("\r"))


def test_an_edit_keeps_the_other_settings_and_the_comments(change):
    line = "PartitionName=p Nodes=n1 \\ # ask Ann\n MaxTime=60 Shared=EXCLUSIVE DenyAccounts=guests Priority=1 New=x"
    found = change(line, shown="OverSubscribe=EXCLUSIVE DenyAccounts=guests", max_time=90)
    assert found.new_line.text == (
        "PartitionName=p Nodes=n1 MaxTime=01:30:00 OverSubscribe=EXCLUSIVE DenyAccounts=guests new=x "
        "PriorityJobFactor=1 PriorityTier=1 # ask Ann"
    )
    assert found.scontrol_arguments() == ["MaxTime=01:30:00"]
    assert change(found.new_line.text, found.snapshot()).new_line.text == line


def test_a_setting_that_is_no_longer_stated_goes_back_to_what_it_was(change):
    line = "PartitionName=p Nodes=n1 MaxTime=60 GraceTime=5"
    stated = change(line, shown="GraceTime=5", settings={"gracetime": "9", "LLN": "true"})
    dropped = change(stated.new_line.text, shown="GraceTime=9 LLN=YES")
    assert dropped.observed() == dropped.wanted.fields | {"GraceTime": "9", "LLN": "YES"}
    assert (dropped.new_line.text, sorted(dropped.scontrol_arguments())) == (line, ["GraceTime=5", "LLN=NO"])
    assert sorted(planning.notes(dropped)) == ["GraceTime becomes 5 (it is 9)", "LLN becomes NO (it is YES)"]


def test_a_restore_keeps_what_somebody_has_added_to_the_line_since(change):
    snapshot = change("PartitionName=p Nodes=n1 MaxTime=60 LLN=YES", max_time=90).snapshot()
    restored = change("PartitionName=p Nodes=n1 MaxTime=90 DenyQos=low # mine", snapshot).new_line
    assert restored.text == "PartitionName=p Nodes=n1 MaxTime=60 DenyQos=low # mine"


@pytest.mark.parametrize(
    "line", ["PartitionName=p Nodes=n1 MaxTime=60 DenyQos=low # why", "PartitionName=p Nodes=n1 \\"]
)
def test_a_snapshot_from_the_release_brings_back_what_its_apply_had_dropped(change, line):
    written = (
        "PartitionName=p Nodes=n1 Default=NO State=UP MaxTime=01:30:00 DefaultTime=01:30:00 MaxNodes=UNLIMITED "
        "PriorityTier=1 AllowGroups=ALL"
    )
    snapshot = Resource(change(written).fields, {"file": "ours.conf", "line": line})
    assert change(written, snapshot).new_line.text == line


def test_a_new_partition_runs_with_what_it_would_inherit_at_a_restart(change):
    found = change("", main="PartitionName=DEFAULT AllowAccounts=staff DenyQos=low ExclusiveUser=YES", shown=None)
    assert "AllowAccounts=ALL" in found.new_line.text
    assert "DenyQos=low" in found.scontrol_arguments()
    assert list(planning.notes(found)) == ["gets DenyQos=low"]


def test_a_new_line_inherits_what_the_last_include_of_its_file_sets(change, tmp_path):
    (tmp_path / "last.conf").write_text("PartitionName=DEFAULT OverSubscribe=FORCE:2\n")
    assert "OverSubscribe=FORCE:2" in change("Include last.conf\n", shown=None).scontrol_arguments()


def test_the_plan_tells_of_an_edit_that_slurmctld_has_not_loaded(change):
    found = change("PartitionName=p Nodes=n1 MaxTime=60 DenyQos=a,b", shown="DenyQos=a", max_time=90)
    assert list(planning.notes(found)) == [
        "DenyQos runs as a and is saved as a,b, which the next reconfigure will load"
    ]


@pytest.mark.parametrize(("saved", "shown"), [("DenyQos=a", ""), ("", "DenyQos=a"), ("DenyQos=a", "DenyQos=a")])
def test_a_setting_that_somebody_gave_our_partition_shows_before_it_is_deleted(change, saved, shown):
    snapshot = change("", shown=None).snapshot()
    found = change(f"PartitionName=p Nodes=n1 MaxTime=60 {saved}", snapshot, shown=shown).observed()
    assert found["settings made by hand"] == "DenyQos=a"


def test_deleting_a_partition_changes_none_of_its_settings_outside_the_plan(change):
    snapshot = change("", shown=None).snapshot()
    before, after = change("PartitionName=p Nodes=n1", snapshot, shown="LLN=YES"), change("", snapshot, shown=None)
    assert planning.listing(before.cluster, [before]) == planning.listing(after.cluster, [after]) != {}


def test_a_partition_that_only_slurmctld_knows_is_saved_whole(change):
    found = change("", shown="DenyAccounts=guests")
    assert found.observed()["saved"] == "nowhere, so a reconfigure would delete it"
    assert found.new_line.settings["DenyAccounts"] == "guests"


def test_a_definition_is_found_through_nested_includes_with_the_clusters_name(change, tmp_path):
    (tmp_path / "pod.conf").write_text("include more.conf # comment\n")
    (tmp_path / "more.conf").write_text("PartitionName=p Nodes=n1 MaxTime=60\n")
    found = change("", main="Include %c.conf")
    assert found.observed() == found.wanted.fields
    assert found.refusal == f"{tmp_path}/more.conf defines it; move its line to {tmp_path}/ours.conf"
    assert "slurmctld would not start" in change("PartitionName=p Nodes=n1", main="Include %c.conf").observed()["saved"]


@pytest.mark.parametrize(
    ("main", "declared", "cause"),
    [
        ("PartitionName=DEFAULT Priority=5", {}, "would ignore PriorityTier"),
        ("PartitionName=DEFAULT AllowQos=a", {"settings": {"DenyQos": "b"}}, "ignore DenyQos, because of AllowQos"),
    ],
)
def test_a_setting_that_slurm_would_ignore_is_refused(change, main, declared, cause):
    assert cause in change("", main=main, shown=None, **declared).refusal


def test_a_partition_reads_as_it_was_applied_until_this_stage_drops_a_node_that_left(change):
    found = change("PartitionName=p Nodes=n1 MaxTime=60 # not in Slurm: n[4-5]")
    assert (found.observed()["nodes"], "saved" in found.observed()) == ("n[1,4-5]", False)
    assert found.new_line.text == "PartitionName=p Nodes=n1 MaxTime=60"
    assert change("PartitionName=p Nodes=n2", found.snapshot(), shown="Nodes=n2").scontrol_arguments() == ["Nodes=n1"]


def test_slurm_26s_one_field_for_exclusive_use_reads_as_the_settings_behind_it():
    assert from_record({"Exclusive": "NODE", "OverSubscribe": "NO"})["OverSubscribe"] == "EXCLUSIVE"
    assert from_record({"Exclusive": "USER"})["ExclusiveUser"] == "YES"


def test_the_rest_of_the_file_stays_byte_for_byte_also_behind_a_link(tmp_path):
    target, link = tmp_path / "real.conf", tmp_path / "link.conf"
    target.write_bytes(b"# J\xf6rg\r\nPartitionName=a \\\r\n Nodes=n1\r\nPartitionName=b \\")
    link.symlink_to(target)
    lines = {"a": ["PartitionName=a \\\r\n Nodes=n1", "PartitionName=a"], "c": [None, "PartitionName=c"]}
    save_text(str(link), with_lines(config_text(str(link)), lines))
    assert target.read_bytes() == b"# J\xf6rg\r\nPartitionName=a\r\nPartitionName=b \\\n\nPartitionName=c\n"


def test_a_line_that_somebody_changes_meanwhile_is_not_overwritten():
    with pytest.raises(SlurmError, match="has just changed"):
        with_lines("PartitionName=a LLN=YES\n", {"a": ["PartitionName=a", "PartitionName=a Hidden=YES"]})
