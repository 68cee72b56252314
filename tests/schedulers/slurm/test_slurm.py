"""What bootstrap and scheduling ask of Slurm."""

import base64

import pytest

from lifecycle.site.diagnostics import SiteError

BOOTSTRAP = """
slurm:
  controller: head
  nodes:
    gpu: {cpus: 16, memory_mib: 1000, gpus: 8, gpu_type: h100}
    gpu06: {cpus: 4, memory_mib: 500}
  settings: {returntoservice: 1}
"""


def text(document, path):
    return base64.b64decode(document["files", path].payload["content"]).decode()


def test_slurm_gets_its_nodes_gpus_and_topology_from_the_site(compiled):
    nodes = compiled(nodes=6, leaves=4, bootstrap=BOOTSTRAP, fabric="{nodes: gpu, rails: 2, nodes_per_leaf: 4}")[
        "bootstrap"
    ]
    lines = text(nodes["head"], "/etc/slurm/slurm.conf").splitlines()
    assert {"ClusterName=pod1", "SlurmctldHost=head(192.0.2.1)", "NodeName=gpu06 CPUs=4 RealMemory=500"} <= set(lines)
    assert "NodeName=gpu01 CPUs=16 RealMemory=1000 Gres=gpu:h100:8" in lines
    assert [line for line in lines if line.lower().startswith("returntoservice")] == ["returntoservice=1"]
    assert text(nodes["gpu01"], "/etc/slurm/gres.conf").splitlines()[1:] == ["Name=gpu Type=h100 File=/dev/nvidia[0-7]"]
    assert text(nodes["gpu01"], "/etc/slurm/topology.conf").splitlines()[1:] == [
        "SwitchName=leaf1 Nodes=gpu[01-04]",
        "SwitchName=leaf3 Nodes=gpu[05-06]",
        "SwitchName=all-spines Switches=leaf1,leaf3",
    ]
    assert "Address=10.129.0.9/31" in text(nodes["gpu05"], "/etc/systemd/network/10-lifecycle-rail1.network")
    assert (("services", "slurmd") in nodes["head"], ("services", "slurmctld") in nodes["gpu01"]) == (False, False)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("90", "01:30:00"),
        ("90:30", "01:31:00"),
        ("4:00:00", "04:00:00"),
        ("2-12", "2-12:00:00"),
        ("1-0:30", "1-00:30:00"),
        ("36h", "1-12:00:00"),
        ("90s", "00:02:00"),
        ("infinite", "UNLIMITED"),
    ],
)
def test_time_limits_mean_what_they_mean_to_slurm(compiled, written, shown):
    desired = compiled(scheduling=f"controller: head\npartitions:\n  p:\n    nodes: gpu\n    max_time: {written}")
    assert desired["scheduling"]["head"]["partitions", "p"].fields["max_time"] == shown


@pytest.mark.parametrize(
    ("partitions", "cause"),
    [
        ("{a: {nodes: all}}", "head is not among Slurm's nodes"),
        ("{a: {nodes: gpu, default: true}, b: {nodes: gpu, default: true}}", "a is the default partition already"),
        ("{a: {nodes: gpu, max_time: 1h, default_time: 2h}}", "longer than max_time"),
        ("{lifecycle-check: {nodes: gpu}}", "reserved"),
        ("{a: {nodes: gpu, settings: {maxtime: 5}}}", "maxtime has a key of its own"),
        ("{a: {nodes: gpu, settings: {Shared: 'NO', OverSubscribe: 'NO'}}}", "are the same setting"),
        ("{a: {nodes: gpu, settings: {QOS: 'a State=DOWN'}}}", "not a value of a Slurm setting"),
        ("{a: {nodes: gpu, settings: {AllowQos: a, DenyQos: b}}}", "ignores DenyQos beside AllowQos"),
        ("{a: {nodes: gpu, allow_accounts: a, settings: {DenyAccounts: b}}}", "ignores DenyAccounts"),
    ],
)
def test_partitions_that_cannot_work_are_refused(compiled, partitions, cause):
    with pytest.raises(SiteError, match=cause):
        compiled(nodes=6, bootstrap=BOOTSTRAP, scheduling=f"partitions: {partitions}")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("controller: gpu01", "puts slurmctld on head"), ("file: /etc/slurm/mine.conf", "includes only")],
)
def test_scheduling_cannot_contradict_bootstrap(compiled, setting, cause):
    with pytest.raises(SiteError, match=cause):
        compiled(nodes=6, bootstrap=BOOTSTRAP, scheduling=f"{setting}\npartitions: {{a: {{nodes: gpu}}}}")


def test_day2_cannot_remove_the_file_that_slurm_includes(compiled):
    with pytest.raises(SiteError, match=r"claimed by both day2 .* and bootstrap \(inventory/bootstrap.yaml:1\)"):
        compiled(nodes=6, bootstrap=BOOTSTRAP, day2="gpu: {files: {/etc/slurm/partitions.conf: absent}}")
