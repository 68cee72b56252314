"""What tenants and reservations become in Slurm, and how Slurm's answers are read."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from lifecycle.compile.catalog import installed_stages, open_site
from lifecycle.compile.site import validate_offline
from lifecycle.errors import TargetError
from lifecycle.node.slurm.scheduling import reservations as reservations_agent
from lifecycle.schedulers.slurm.scheduling import reservations
from lifecycle.schedulers.slurm.scheduling.backend import SlurmBackend
from lifecycle.sdk.document import Resource
from lifecycle.site.diagnostics import SiteError

BOOTSTRAP = """
slurm:
  controller: head
  nodes: {gpu: {cpus: 16, memory_mib: 1000, gpus: 8, gpu_type: h200}}
  accounting:
"""
VISION = "tenants: {vision: {nodes: 'gpu[01-02]', gpus: 4, members: ann, priority: 5, max_time: 1h%s}}"
CONFIG = {
    "AccountingStorageEnforce": "associations,limits,qos",
    "AccountingStorageTRES": "cpu,gres/gpu",
    "PriorityWeightQOS": "10",
}


def backend_that_reads(**reading):
    saved = {"lines": {}, "definitions": {}, "is_included": True, "controllers": []}
    answer = {"result": {"machine": {"installation": "1"}, "running": {}, "saved": saved} | reading}
    env = SimpleNamespace(
        connections=SimpleNamespace(ssh=SimpleNamespace(ask=lambda *_: answer)),
        has_state=False,
        site=SimpleNamespace(nodes={}),
    )
    return SlurmBackend(env, "head")


def test_the_example_is_valid():
    desired = validate_offline(open_site(Path(__file__).parents[3] / "examples/slurm-tenants"), installed_stages())
    assert ("reservations", "speech") in desired["scheduling"]["head"]


def test_a_tenant_gets_one_qos_and_a_partition_on_slurms_part_of_its_pool(compiled):
    both = BOOTSTRAP + "kubernetes: {controller: head, nodes: head}"
    document = compiled(bootstrap=both, scheduling=VISION.replace("'gpu", "'head,gpu") % "")["scheduling"]["head"]
    assert document["node_labels", "head"].fields["tenant.lifecycle/vision"] == "true"
    assert [address for address in document if address[0] in SlurmBackend.kinds] == [
        ("qos", "vision"),
        ("accounts", "vision"),
        ("members", "vision/ann"),
        ("partitions", "vision"),
    ]
    assert document["accounts", "vision"].fields == {"qos": "vision", "default_qos": "vision"}
    partition = document["partitions", "vision"].fields
    assert (partition["nodes"], partition["allow_accounts"], partition["max_time"]) == (
        "gpu[01-02]",
        "vision",
        "01:00:00",
    )


def test_each_mig_profile_gets_a_qos_that_takes_no_other_gpu(compiled):
    mig = VISION % ", mig: {1g.18gb+me: 1, 3g.71gb: 2, 4g.71gb: 0}"
    document = compiled(bootstrap=BOOTSTRAP, scheduling=mig)["scheduling"]["head"]
    flags = {"priority": 5, "deny_on_limit": False, "over_partition_qos": True}
    assert document["qos", "vision"].fields == flags | {
        "gres/gpu": 4,
        "gres/gpu:1g.18gb_me": 1,
        "gres/gpu:3g.71gb": 2,
        "none_of": "1g.18gb 1g.35gb 2g.35gb 4g.71gb 7g.141gb",
    }
    assert document["qos", "vision-3g.71gb"].fields == flags | {
        "gres/gpu": 2,
        "only_for": "3g.71gb",
        "none_of": "1g.18gb 1g.18gb_me 1g.35gb 2g.35gb 4g.71gb 7g.141gb h200",
    }
    assert document["accounts", "vision"].fields["qos"] == "vision,vision-1g.18gb_me,vision-3g.71gb"


def test_where_the_gpu_types_are_not_known_a_mig_job_gets_one_instance(compiled):
    document = compiled(scheduling="controller: head\n" + VISION % ", mig: {3g.71gb: 2}")["scheduling"]["head"]
    assert document["qos", "vision-3g.71gb"].fields["most_per_job"] == 1


DAY = "nodes: gpu, start: 2030-01-01T00:00Z, end: 2030-01-02T00:00Z"


@pytest.mark.parametrize(
    ("scheduling", "cause"),
    [
        ("tenants: {normal: {nodes: gpu, gpus: 1}}", "'normal' is reserved"),
        ("tenants: {a: {nodes: gpu, gpus: 1, members: ['x Account=root']}}", "cannot be the name of a user"),
        ("tenants: {a: {nodes: gpu, gpus: 1, members: Ann}}", "cannot be the name of a user"),
        ("tenants: {a: {nodes: gpu, gpus: 1, mig: {1g.5gb: 1}}}", "known to have 1g.5gb"),
        ("tenants: {a: {nodes: gpu, gpus: 1, max_time: 1h, default_time: 2h}}", "longer than max_time"),
        ("tenants: {a: {nodes: gpu, gpus: 1}}\npartitions: {a: {nodes: gpu}}", "has a partition of that name"),
        (
            "tenants: {a: {nodes: gpu, gpus: 1, reserved: true}, b: {nodes: gpu04, gpus: 1}}",
            "gpu04 is in the pool of b",
        ),
        (f"reservations: {{r: {{{DAY}, tenants: nobody}}}}", "nobody is not a tenant"),
        (f"reservations: {{r: {{{DAY}}}}}", "for tenants or for users"),
        (f"reservations: {{r: {{{DAY.replace('02T00:00Z', '02T00:00')}, users: a}}}}", "not a time with its zone"),
        (f"reservations: {{r: {{{DAY.replace('2030-01-02', '2029-01-02')}, users: a}}}}", "ends before it starts"),
    ],
)
def test_what_cannot_work_is_refused(compiled, scheduling, cause):
    with pytest.raises(SiteError, match=cause):
        compiled(bootstrap=BOOTSTRAP, scheduling=scheduling)


def test_tenants_need_accounting(compiled):
    with pytest.raises(SiteError, match="only with accounting"):
        compiled(bootstrap=BOOTSTRAP.replace("accounting:", "accounting: false"), scheduling=VISION % "")


@pytest.mark.parametrize(
    ("reading", "cause"),
    [
        ({"config": CONFIG}, "runs without slurmdbd"),
        ({"qos": {}, "config": CONFIG | {"AccountingStorageEnforce": "associations,qos"}}, "Enforce lacks limits"),
        ({"qos": {}, "config": CONFIG | {"AccountingStorageTRES": "cpu"}}, "TRES lacks gres/gpu"),
        ({"qos": {}, "config": CONFIG | {"PriorityWeightQOS": "0"}}, "PriorityWeightQOS"),
    ],
)
def test_a_slurm_that_would_not_hold_a_tenant_to_its_quota_is_never_in_sync(compiled, reading, cause):
    document = compiled(scheduling="controller: head\n" + VISION % "")["scheduling"]["head"]
    assert set(backend_that_reads(qos={}, config=CONFIG).observe(document).state.values()) == {None}
    with pytest.raises(TargetError, match=cause):
        backend_that_reads(**reading).observe(document)


def test_a_removal_names_the_jobs_and_the_strangers_that_would_go_with_it():
    def job(number, account, user):
        return {"id": number, "state": "PENDING", "accounts": account, "user": user, "qos": account, "partitions": "p"}

    backend = backend_that_reads(
        config=CONFIG,
        qos={"a": {}},
        accounts={"a": {}, "b": {}},
        members={"a/ann": {}, "b/bob": {}, "b/cy": {}},
        below={"a": ["a/ann", "a/eve"]},
        jobs=[job("9", "a", "ann"), job("10", "a", "eve"), job("11", "b", "bob")],
    )
    going = [("qos", "a"), ("accounts", "a"), ("members", "a/ann"), ("members", "b/bob"), ("members", "b/cy")]
    assert backend.removes_in_use(dict.fromkeys(going, Resource(None))) == {
        ("accounts", "a"): "2 jobs running or pending (9, 10) and associations that the site does not declare (a/eve)",
        ("members", "b/bob"): "1 job running or pending (11)",
    }


@pytest.mark.parametrize(
    ("wanted", "found", "differs"),
    [
        (("2029", "2031"), ("2030-01", "2031"), False),
        (("2029", "2030-02"), None, False),
        (("2029", "2031"), None, True),
        (("2029", "2030-02"), ("2029", "2031"), True),
        (("2030-09", "2031"), ("2030-01", "2031"), True),
        (("2029", "2031"), ("2030-09", "2031"), True),
    ],
)
def test_the_passing_of_time_is_no_drift_of_a_reservation(wanted, found, differs):
    fields, live = (fields and {"start": fields[0], "end": fields[1]} for fields in (wanted, found))
    reading = {"now": "2030-06", "reservations": {"r": live} if live else {}}
    assert (reservations.observed("r", Resource(fields), reading) != fields) == differs


# As Slurm 22.05 shows one that we made, with the comment that later releases add.
RESERVATION = (
    "ReservationName=r StartTime=2030-01-01T00:00:00 EndTime=2031-01-01T00:00:00 Duration=365-00:00:00 Nodes=g1 "
    "NodeCnt=1 CoreCnt=16 Features=(null) PartitionName=(null) Flags=%sIGNORE_JOBS,SPEC_NODES,MAGNETIC TRES=cpu=16 "
    "Users=root Groups=(null) Accounts=(null) Licenses=%s State=ACTIVE BurstBuffer=(null) Watts=n/a MaxStartDelay=%s"
)


@pytest.mark.parametrize(
    ("shown", "further"),
    [
        (RESERVATION % ("", "(null)", "(null)"), {}),
        (
            RESERVATION % ("MAINT,PURGE_COMP=00:05:00,", "foo:2", "00:10:00 Comment=was QOS=high"),
            {
                "Flags": "MAINT,PURGE_COMP=00:05:00",
                "Licenses": "foo:2",
                "MaxStartDelay": "00:10:00",
                "Comment": "was QOS=high",
            },
        ),
    ],
)
def test_what_somebody_has_set_on_a_reservation_is_read_and_given_to_it_again(monkeypatch, shown, further):
    monkeypatch.setattr(reservations_agent, "scontrol", lambda *_: shown)
    found = reservations_agent.read_reservations()["r"]
    assert found.pop("further") == further
    sent = []
    monkeypatch.setattr(reservations_agent, "scontrol", lambda *words: sent.extend(words) or "")
    reservations_agent.put_reservation("r", found | {"end": "2098-01-01T00:00:00Z"}, further)
    settings = dict(argument.split("=", 1) for argument in sent if "=" in argument)
    assert settings.pop("Flags") == ",".join(filter(None, ("IGNORE_JOBS", further.get("Flags"), "MAGNETIC")))
    assert settings.items() >= {name: value for name, value in further.items() if name != "Flags"}.items()


@pytest.mark.parametrize(("end", "listed"), [("2031", {"Flags": "MAINT"}), ("2030-02", {})])
def test_a_reservations_own_settings_must_outlast_a_change_that_does_not_end_it(end, listed):
    backend = backend_that_reads(
        now="2030-06",
        reservations={"r": {"start": "2029", "end": "2032"}},
        further={"reservations": {"r": {"Flags": "MAINT"}}},
    )
    document = {("reservations", "r"): Resource({"start": "2029", "end": end})}
    assert backend.list_all(document).state == {("settings of reservations", "r"): listed}
