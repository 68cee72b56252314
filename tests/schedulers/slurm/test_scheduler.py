from types import SimpleNamespace

import pytest

from lifecycle.node.slurm.commands import slurm_command, slurm_records
from lifecycle.schedulers.slurm.scheduler import Slurm, node_states
from lifecycle.sdk.scheduler import Job, NodeState, SchedulerError

AT = "[root@2026-01-01T00:00:00]"


def job(**fields):
    usual = {"JobArrayID": "7", "NodeList": "n[1-2]", "UserName": "ana", "State": "RUNNING"}
    return usual | {"Requeue": "1", "BatchFlag": "1"} | fields


@pytest.mark.parametrize(
    ("shown", "state"),
    [
        ("State=IDLE", NodeState()),
        (
            f"State=DOWN+DRAIN Reason=lifecycle run 2 : Not responding {AT}",
            NodeState(down=True, reason="lifecycle run 2"),
        ),
        ("State=IDLE+DRAIN Reason=lifecycle run 2 [root@2026-01-01 00:00]", NodeState(reason="lifecycle run 2")),
        (f"State=IDLE+DRAIN Reason=ask [a@b] why State=IDLE {AT}", NodeState(reason="ask [a@b] why State=IDLE")),
        ("State=IDLE+DRAIN Comment=was Reason=lifecycle run 2", NodeState(reason="no reason given")),
        ("State=IDLE+CLOUD+POWERED_DOWN", NodeState()),
        (
            f"State=IDLE+DRAIN ThreadsPerCore=1 Reason=bad fan [slot 2] {AT} Comment=x",
            NodeState(reason="bad fan [slot 2]"),
        ),
        (f"State=DOWN+NOT_RESPONDING Reason=Not responding {AT}", NodeState(down=True, responding=False)),
        (f"State=DOWN* Reason=rack move {AT}", NodeState(down=True, responding=False, reason="rack move")),
        (f"State=IDLE+DRAIN+INVALID_REG Reason=Low RealMemory {AT}", NodeState(down=True, reason="Low RealMemory")),
    ],
)
def test_node_states(shown, state):
    assert node_states(slurm_records(f"NodeName=n1 Arch=x86_64 {shown}\n", "NodeName"), []) == {"n1": state}


def test_a_node_is_busy_by_its_jobs_or_by_its_state():
    nodes = "NodeName=n1 State=IDLE\nNodeName=n2 State=MIXED\nNodeName=n3 State=IDLE+COMPLETING\nNodeName=n4 State=IDLE"
    jobs = [state.jobs for state in node_states(slurm_records(nodes, "NodeName"), [job()]).values()]
    assert jobs[:2] == [(Job("7", "job 7 of ana"),)] * 2
    assert list(map(len, jobs[2:])) == [1, 0]


def test_a_node_is_resumed_only_once_a_restarted_controller_has_heard_from_it():
    states, asked = iter(["UNKNOWN+DRAIN", "IDLE+DRAIN"]), []

    def ask(_controller, _program, request, _timeout):
        argv = request["argv"]
        asked.append(argv[-1])
        listing = f"NodeName=n1 State={next(states)}\nNodeName=n2 State=UNKNOWN\n" if "show" in argv else ""
        return {"done": [0, listing, ""]}

    Slurm(SimpleNamespace(ask=ask), "n1").undrain(["n1"])
    assert asked == ["nodes", "nodes", "State=RESUME"]


def test_a_record_has_values_with_spaces_and_empty_ones():
    shown = "No such line\nNodeName=n1 OS=Linux 6.1 #1 SMP  Gres=(null) CfgTRES=cpu=2,mem=1G AllocTRES= Owner=N/A\n"
    fields = {"OS": "Linux 6.1 #1 SMP", "Gres": "", "CfgTRES": "cpu=2,mem=1G", "AllocTRES": "", "Owner": "N/A"}
    assert slurm_records(shown, "NodeName") == {"n1": {"NodeName": "n1", **fields}}


def test_commands_see_only_the_variables_that_find_the_cluster(monkeypatch):
    kept = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET", "LD_LIBRARY_PATH"]
    dropped = ["SLURM_TIME_FORMAT", "SLURM_CLUSTERS", "SLURM_CONF_OUT", "SLURM_PARTITION", "SLURM_JOB_ID", "TZ"]
    dropped += ["SQUEUE_USERS", "SINFO_PARTITION", "SCONTROL_FUTURE", "SCANCEL_USER", "SRUN_EXPORT_ENV", "LC_ALL"]
    for name in kept + dropped:
        monkeypatch.setenv(name, "of-the-login")
    seen = [line.partition("=")[0] for line in slurm_command("env").splitlines() if line.endswith("=of-the-login")]
    assert sorted(seen) == sorted(kept)


@pytest.mark.parametrize(
    ("fields", "can_requeue"),
    [
        ({}, True),
        ({"Requeue": "0"}, False),
        ({"BatchFlag": "0"}, False),
        ({"BatchFlag": "0", "State": "COMPLETING"}, True),
    ],
)
def test_only_batch_jobs_that_allow_it_are_requeued(fields, can_requeue):
    (found,) = node_states({"n1": {"State": "MIXED"}}, [job(**fields)])["n1"].jobs
    assert found.can_requeue is can_requeue


def test_a_job_that_has_gone_does_not_fail_a_requeue_but_a_refusal_does():
    def requeue(stderr):
        slurm = Slurm(SimpleNamespace(ask=lambda *_: {"done": [1, "", stderr]}), "head")
        slurm.evict([Job("7", ""), Job("8", "")], requeue=True)

    requeue("Invalid job id specified for job 7\n")
    with pytest.raises(SchedulerError, match=r"on head: Access/permission denied for job 8$"):
        requeue("Invalid job id specified for job 7\nAccess/permission denied for job 8\n")
