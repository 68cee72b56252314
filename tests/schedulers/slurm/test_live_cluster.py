"""slurm.conf is read as Slurm reads it, and neither replacing it nor rolling it back loses work."""

import os
from types import SimpleNamespace

import pytest

from lifecycle.engine.run.restore import what_would_be_destroyed
from lifecycle.kinds.files.resource import file_resource
from lifecycle.owners.nodes import NodeOwner
from lifecycle.schedulers.slurm.bootstrap.accounting import SLURMDBD_CONF
from lifecycle.schedulers.slurm.bootstrap.live_cluster import CONF
from lifecycle.schedulers.slurm.bootstrap.parsing import controller_in, nodes_in, setting_in
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import DRAINS
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.bootstrap.owner import BootstrapOwner
from tests import on_device

BOOTSTRAP = "slurm: {controller: head, accounting: true, settings: %s, nodes: {gpu: {cpus: 1, memory_mib: 1, gpus: 2}}}"
DRAINING = {("files", "/etc/slurm/gres.conf"): file_resource("/etc/slurm/gres.conf", b"", also=(DRAINS,))}
DBD_CONF = ("files", SLURMDBD_CONF)


@pytest.mark.parametrize(
    "conf",
    [
        "StateSaveLocation=/srv/state",
        "StateSaveLocation=\\\n/srv/state",
        'SlurmUser=slurm statesavelocation = "/srv/state" # StateSaveLocation=/no',
        "StateSaveLocation=/overridden\r\nStateSaveLocation=/srv/state\r\n",
    ],
)
def test_a_setting_is_found_however_it_is_written(conf):
    assert setting_in(conf, "StateSaveLocation") == "/srv/state"


def test_the_first_controller_is_the_primary_one():
    assert controller_in("SlurmctldHost=head(192.0.2.1)\nSlurmctldHost=spare") == "head"
    assert controller_in("SlurmctldHost=head,spare") == "head"


def test_a_node_has_the_gres_of_its_continued_line_or_of_the_default_before_it():
    conf = (
        "NodeName=c1\nNodeName=DEFAULT Gres=gpu:8\nNodeName=DEFAULT CPUs=2\n"
        'NodeName="a[1-2]"\nNodeName=b1 \\\n  Gres=gpu:4\n'
    )
    assert nodes_in(conf) == {"c1": "", "a1": "gpu:8", "a2": "gpu:8", "b1": "gpu:4"}


@pytest.fixture
def replace_theirs(compiled, tmp_path, monkeypatch):
    """Returns the snapshot for replacing a file that only includes another, on a controller with one job on old1."""

    def ask(_, program, request):
        if request is None:
            return {"logins": ["ann"], "with_jobs": [], "in_accounts": [], "directories": []}
        if request.get("work"):
            return {"jobs": [{"id": "7", "nodes": "old1"}]}
        return on_device.ask(program, request)

    def take(address, included, **settings):
        wanted = compiled(bootstrap=BOOTSTRAP % repr(settings))["bootstrap"]["head"]
        (tmp_path / "inner.conf").write_text(included)
        (tmp_path / "outer.conf").write_text(f"include {tmp_path}/inner.conf\n")
        theirs = file_resource(address[1], f"Include {tmp_path}/outer.conf\n".encode())
        monkeypatch.setattr(NodeOwner, "snapshot", lambda *_: {"head": Snapshot(resources={address: theirs})})
        env = SimpleNamespace(
            connections=SimpleNamespace(
                ssh=SimpleNamespace(
                    ask=ask,
                    ask_each=lambda program, requests: {
                        host: ask(host, program, request) for host, request in requests.items()
                    },
                )
            ),
            site=SimpleNamespace(nodes={"head": None}, observe_only=()),
            desired={},
            scheduler=lambda: None,
        )
        return BootstrapOwner(env).snapshot({"head": {address: wanted[address]}})["head"]

    return take


def test_the_queue_is_not_left_behind_in_a_folder_that_an_included_file_names(replace_theirs, tmp_path):
    (tmp_path / "clustername").write_text("theirs\n")
    refusal = replace_theirs(CONF, f"SlurmctldHost=head\nStateSaveLocation={tmp_path}\n").refused[CONF]
    assert f"slurmctld would start without the jobs of theirs, which are in {tmp_path} on head" in refusal


@pytest.mark.parametrize(("age_of_copy", "is_refused"), [(60, True), (0, False), (-60, False)])
def test_nor_for_a_copy_that_is_older(replace_theirs, tmp_path, age_of_copy, is_refused):
    for name, saved in (("present", 1000), ("copy", 1000 - age_of_copy)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "clustername").write_text("pod1\n")
        (tmp_path / name / "job_state").touch()
        os.utime(tmp_path / name / "job_state", (saved, saved))
    theirs = f"SlurmctldHost=head\nStateSaveLocation={tmp_path}/present\n"
    refused = replace_theirs(CONF, theirs, StateSaveLocation=f"{tmp_path}/copy").refused
    assert ("would start from an older queue" in refused.get(CONF, "")) is is_refused


def test_no_job_is_killed_on_a_node_that_an_included_file_defines(replace_theirs):
    assert "slurmctld would kill job 7, as old1 leaves" in replace_theirs(CONF, "NodeName=old1\n").refused[CONF]


def test_the_records_are_not_left_behind_in_a_database_that_an_included_file_names(replace_theirs):
    assert "keeps its records in theirs on localhost" in replace_theirs(DBD_CONF, "StorageLoc=theirs").refused[DBD_CONF]


@pytest.mark.parametrize(("enforced", "locked_out"), [("limits", {}), ("none", {CONF: "ann"})])
def test_nobody_is_locked_out_whom_an_included_file_turns_away_already(replace_theirs, enforced, locked_out):
    assert replace_theirs(CONF, f"AccountingStorageEnforce={enforced}\n").blocks_jobs_of == locked_out


def test_a_file_that_includes_itself_is_an_error(replace_theirs, tmp_path):
    assert "outer.conf includes itself" in replace_theirs(CONF, f"Include {tmp_path}/outer.conf\n").error


@pytest.mark.parametrize(
    ("earlier", "work", "is_forced", "error"),
    [
        ("NodeName=n1 Gres=gpu:8", {"jobs": [{"id": "7", "nodes": "n1"}]}, False, "would kill job 7, as n1 leaves or"),
        ("NodeName=other", {"jobs": [{"id": "7", "nodes": "n1"}]}, False, "would kill job 7, as n1 leaves or"),
        ("NodeName=other", {"jobs": [{"id": "7", "nodes": "n1"}]}, True, None),
        ("NodeName=other", {"error": "squeue: Unable to contact slurm controller"}, False, None),
        ("NodeName=n1 Gres=gpu:8", {"jobs": []}, False, None),
        ("NodeName=n1 Gres=gpu:4\nStateSaveLocation=/empty", {"has_queue": True}, False, "without the jobs of pod1"),
        ("NodeName=n1 Gres=gpu:4\nStateSaveLocation=/empty", {"has_queue": False}, False, None),
    ],
)
def test_a_rollback_loses_no_job_unasked(earlier, work, is_forced, error):
    refusals = refusals_of_rollback(earlier, work, {}, is_forced)
    assert list(refusals) == (["head"] if error else [])
    assert not error or error in refusals["head"]


def test_a_rollback_waits_for_a_job_on_a_leaving_node_that_it_drains_but_not_on_one_that_stays():
    work = {"jobs": [{"id": "7", "nodes": "n1"}]}
    assert refusals_of_rollback("NodeName=other", work, DRAINING) == {}
    assert refusals_of_rollback("NodeName=n1 Gres=gpu:8", work, DRAINING) == {
        "head": "files /etc/slurm/slurm.conf cannot be restored safely: slurmctld would kill job 7, as n1 leaves or "
        "gets other GPUs; drain n1, and roll back when its jobs have ended (to go ahead, use `rollback --force-delete`)"
    }


@pytest.mark.parametrize(
    ("name", "snapshots_of_node", "is_refused"),
    [("theirs", DRAINING, True), ("ours", DRAINING, False), ("ours", {}, True)],
)
def test_a_declared_reservation_stops_a_rollback_only_if_it_is_still_there_at_the_end(
    name, snapshots_of_node, is_refused
):
    refusals = refusals_of_rollback("NodeName=other", {"reservations": {name: {"Nodes": "n1"}}}, snapshots_of_node)
    assert (f"the reservation {name} would lose n1 for good" in refusals.get("head", "")) is is_refused


def refusals_of_rollback(earlier, work, snapshots_of_node, is_forced=False):
    """Asks as the engine does, before it changes anything. The cluster has the node n1, with four GPUs."""
    common = "ClusterName=pod1\nSlurmctldHost=head\nStateSaveLocation=/state\n"
    files = {CONF[1]: common + "NodeName=n1 Gres=gpu:4", "/state/clustername": "pod1"}

    def ask(_, __, request):
        if request["work"] or request["queue"]:
            return work
        return {"files": {path: files.get(path) for path in request["files"]}, "saved_at": {}}

    env = SimpleNamespace(
        connections=SimpleNamespace(ssh=SimpleNamespace(ask=ask)),
        site=SimpleNamespace(nodes={"head": None}),
        baselines=lambda *_: {"head": SimpleNamespace(entries=[("reservations", "ours")])},
    )
    conf = file_resource(CONF[1], (common + earlier).encode(), restart=["slurmctld"])
    snapshots = {"head": {CONF: conf}, "n1": snapshots_of_node}
    workspace = SimpleNamespace(owner=lambda _: BootstrapOwner(env))
    return what_would_be_destroyed(workspace, "bootstrap", snapshots, Consent(force_delete=is_forced))
