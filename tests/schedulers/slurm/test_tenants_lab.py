"""examples/slurm-tenants on a lab: real Slurm, slurmdbd and MariaDB, through the real command."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path

import pytest

from lifecycle.node.slurm.gres import SLURM_CONF
from tests.end_to_end.lab_site import LabSite
from tests.lab.driving import eventually

pytestmark = pytest.mark.lab
EXAMPLE = Path(__file__).parents[3] / "examples/slurm-tenants/inventory"
STATE = """
sacctmgr -nP show qos format=Name,Priority,GrpTRES,Flags,MinTRES,MaxTRES | sort
sacctmgr -nP show association WOPLimits format=Account,User,QOS,DefaultQOS | sort
sacctmgr -nP show account format=Account; sacctmgr -nP show user format=User,DefaultAccount
scontrol -o show partition | sort; sort /etc/slurm/partitions.conf
scontrol -o show reservation | sed 's/StartTime=[^ ]*//; s/Duration=[^ ]*//' | sort
"""
LATER = "reservations: {later: {nodes: gpu01, users: ann, start: 2091-01-01T00:00Z, end: 2091-02-01T00:00Z}}"


class Cluster(LabSite):
    def reset_files(self):
        for name in ("bootstrap", "scheduling"):
            shutil.copy(EXAMPLE / f"{name}.yaml", self.root / "inventory")
        self.write(rollout="waves: [100%]")

    def submit(self, user, options):
        command = f"sbatch --parsable --chdir=/tmp --output=/dev/null --mem=1G {options} --wrap 'sleep 900'"
        return self.on("head", f"runuser -u {user} -- {command}")

    def job(self, job):
        return self.on("head", f"squeue -h -t all -j {job} -o '%T %r'")

    def await_job(self, job, state):
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.job(job).startswith(state))
        assert self.job(job).startswith(state)

    def cancel(self, *jobs):
        self.on("head", f"scancel {' '.join(jobs)}")
        eventually(lambda: not set(jobs) & set(self.on("head", "squeue -h -o %i").split()))

    def slurms_nodes(self):
        return self.on("head", "sinfo -h -p lifecycle-check -o %N")

    def sql(self, query):
        return self.on("head", f"mariadb --skip-column-names --execute {shlex.quote(query)}")


@contextlib.contextmanager
def blank_cluster(root):
    site = Cluster(root)
    shutil.copytree(EXAMPLE, root / "inventory", dirs_exist_ok=True)
    with site.up():
        # The lab has its GPUs by now, and useradd is quicker than a stage.
        for name in ("hardware", "day2"):
            (root / f"inventory/{name}.yaml").unlink()
        for node in ("head", "gpu01", "gpu02", "gpu03"):
            site.on(node, "useradd -u 2001 ann && useradd -u 2002 bob && useradd -u 2003 cy")
        # slurmdbd and its clients send each message in two parts, and wait 40 ms for the first to be acknowledged.
        site.on("head", "ip route change $(ip route show table local 10.77.0.10) table local quickack 1")
        site.reset_files()
        yield site


@pytest.fixture(scope="class")
def live(tmp_path_factory):
    with blank_cluster(tmp_path_factory.mktemp("tenants")) as site:
        site.edit("bootstrap", "gpu[01-02]:", "gpu[01,03]:")
        site.edit("bootstrap", "accounting: true", "accounting: false")
        site.write(scheduling="partitions: {shared: {nodes: 'gpu[01,03]'}}")
        site.run("apply", "--yes", code=0)
        site.long_job, site.last_job = (site.submit("root", f"-p shared -w {node}") for node in ("gpu01", "gpu03"))
        site.await_job(site.long_job, "RUNNING")
        site.await_job(site.last_job, "RUNNING")
        site.reset_files()
        site.append("scheduling", "partitions: {shared: {nodes: 'gpu[01-02]'}}")
        yield site


@pytest.fixture(scope="class")
def example(tmp_path_factory):
    with blank_cluster(tmp_path_factory.mktemp("example")) as site:
        site.run("apply", "--yes", code=0)
        yield site


@pytest.mark.story
class TestALiveCluster:
    """One story, in order: a cluster with a running job becomes the example in one run, which is rolled back last."""

    @pytest.fixture
    def lab(self, live):
        return live

    def test_accounting_names_the_users_that_it_would_turn_away_and_needs_consent(self, lab):
        ran = lab.run("apply", "--yes", code=1)
        assert "only members of an account can then start jobs, and not cy, ops (needs --lock-out-users)" in ran.out
        assert "would stop the jobs of cy, ops from starting (to go ahead, add --lock-out-users)" in ran.err

    def test_a_node_joins_and_one_leaves_after_its_last_job_while_another_job_runs(self, lab):
        with lab.started("apply", "--yes", "--lock-out-users") as apply:
            eventually(lambda: apply.poll() is not None or "gpu03" in lab.drained())
            assert (lab.drained(), lab.job(lab.last_job)) == ({"gpu03": "lifecycle run 2"}, "RUNNING None")
            assert lab.slurms_nodes() == "gpu[01,03]"
            lab.on("head", f"scancel {lab.last_job}")
            output = apply.communicate()[0]
        assert (apply.returncode, "1 check did not run, as gpu01 is busy." in output) == (0, True), output
        assert "busy    bootstrap job  gpu01" in output
        assert (lab.slurms_nodes(), lab.drained(), lab.job(lab.long_job)) == ("gpu[01-02]", {}, "RUNNING None")
        assert lab.on("head", "srun --immediate=20 --chdir=/ --mem=1G -p shared -w gpu01 hostname") == "gpu01"
        assert "#" not in lab.on("head", "cat /etc/slurm/partitions.conf")
        assert not lab.succeeds("gpu03", "systemctl is-active slurmd || test -e /etc/munge/munge.key")

    def test_a_second_apply_changes_nothing(self, lab):
        assert lab.run("apply", "--yes", "--json", code=0).json["run"] is None

    def test_a_job_past_the_quota_is_held_while_one_within_it_runs(self, lab):
        within = lab.submit("ann", "-p vision --gres=gpu:3")
        lab.await_job(within, "RUNNING")
        past = [lab.submit("ann", options) for options in ("-p vision --gres=gpu:2", "-p shared --gres=gpu:h100:2")]
        for job in past:
            lab.await_job(job, "PENDING QOSGrpGRES")
        for elsewhere in ("-p vision --qos=normal", "-p vision --qos=speech", "-p shared -A speech"):
            with pytest.raises(AssertionError, match=r"Invalid (qos|account)"):
                lab.submit("ann", elsewhere)
        trespasser = lab.submit("bob", "-p vision")
        lab.await_job(trespasser, "PENDING")
        in_its_reservation = lab.submit("bob", "-p speech --gres=gpu:8")
        lab.await_job(in_its_reservation, "RUNNING")
        assert lab.on("head", f"squeue -h -j {in_its_reservation} -o %v") == "speech"
        assert "account" in lab.job(trespasser).lower()
        lab.cancel(within, past[1], trespasser, in_its_reservation)
        lab.await_job(past[0], "RUNNING")
        lab.cancel(past[0])

    def test_a_hand_edit_of_a_qos_is_drift_and_is_repaired(self, lab):
        before = lab.on("head", STATE)
        lab.on("head", "sacctmgr -i modify qos vision set GrpTRES=gres/gpu=8 Flags+=DenyOnLimit")
        assert lab.run("drift", "--json", code=2).differences() == [
            ("scheduling", "head", ("qos", "vision", field), "drift") for field in ("deny_on_limit", "gres/gpu")
        ]
        lab.run("apply", "--yes", "--overwrite-drift", code=0)
        assert lab.on("head", STATE) == before

    def test_a_change_rolls_back_sparing_what_it_adopted_and_only_by_force_over_jobs(self, lab):
        lab.on("head", "sacctmgr -i add account legal && sacctmgr -i add user cy Account=legal")
        before, declared = lab.on("head", STATE), (lab.root / "inventory/scheduling.yaml").read_text()
        lab.edit("scheduling", "gpus: 4,", "gpus: 6,")
        lab.edit("scheduling", "tenants:\n", "tenants:\n  legal: {nodes: gpu01, gpus: 1, members: [cy]}\n")
        lab.run("apply", "--yes", code=0)
        jobs = lab.submit("ann", "-p vision --gres=gpu:6"), lab.submit("cy", "-p legal --gres=gpu:2")
        lab.await_job(jobs[0], "RUNNING")
        refusal = lab.run("rollback", "--yes", code=1).err
        assert f"1 job running or pending ({jobs[1]})" in refusal
        lab.run("rollback", "--yes", "--force-delete", code=0)
        assert [lab.job(job).split()[0] for job in jobs] == ["RUNNING", "CANCELLED"]
        assert lab.on("head", STATE) == before
        lab.cancel(jobs[0])
        lab.write(scheduling=declared)

    def test_a_quota_of_mig_instances_buys_no_whole_gpu(self, lab):
        before, declared = lab.on("head", STATE), (lab.root / "inventory/scheduling.yaml").read_text()
        lab.edit("scheduling", "gpus: 4,", "gpus: 4, mig: {1g.10gb: 7},")
        lab.run("apply", "--yes", "--stage", "scheduling", code=0)
        for options, reason in [
            ("--gres=gpu:5", "QOSGrpGRES"),
            ("--qos=vision-1g.10gb --gres=gpu:5", "QOSMinGRES"),
            ("--qos=vision-1g.10gb --gres=gpu:h100:5", "QOS"),
        ]:
            job = lab.submit("ann", f"-p vision {options}")
            lab.await_job(job, f"PENDING {reason}")
            lab.cancel(job)
        lab.run("rollback", "--yes", code=0)
        assert lab.on("head", STATE) == before
        lab.write(scheduling=declared)

    def test_a_node_that_loses_a_gpu_drains_itself_and_keeps_a_reason_of_somebody_else(self, lab):
        lab.run("lab", "fault", "gpu02", "missing-gpu", code=0)
        lab.on("head", "scontrol update NodeName=gpu02 State=DRAIN Reason='new driver'")
        lab.on("gpu02", "/usr/local/sbin/lifecycle-slurm-health")
        assert lab.drained() == {"gpu02": "new driver"}
        lab.on("head", "scontrol update NodeName=gpu02 State=RESUME")
        lab.on("gpu02", "systemctl restart slurmd")  # Sooner than the interval.
        eventually(lambda: lab.drained() == {"gpu02": "health check: nvidia-smi lists 7 of 8 GPUs"})
        lab.run("lab", "fault", "gpu02", "--clear", code=0)
        lab.on("head", "scontrol update NodeName=gpu02 State=RESUME")

    @pytest.mark.soak
    def test_the_rollback_brings_the_node_back_and_keeps_the_accounting_data(self, lab):
        lab.on(
            "head", "echo mariadb-server mariadb-server/postrm_remove_databases boolean true | debconf-set-selections"
        )
        jobs_of_ann = "SELECT COUNT(*) FROM slurm_acct_db.`slurm-tenants_job_table` WHERE id_user = 2001"
        recorded = lab.sql(jobs_of_ann)
        lab.run("rollback", "2", "--yes", "--force", code=0)  # A later run has repaired its QOS.
        assert (lab.slurms_nodes(), lab.job(lab.long_job)) == ("gpu[01,03]", "RUNNING None")
        assert lab.on("head", "srun --immediate=20 --chdir=/ -p shared -w gpu03 hostname") == "gpu03"
        assert not lab.succeeds("head", "pgrep 'slurmdbd|mariadbd'")
        # The server's program came with a dependency, which went too, and is needed to read what is left.
        assert not lab.succeeds("head", "test -e /usr/sbin/mariadbd")
        lab.on("head", "apt-get update; apt-get install -y mariadb-server-core mariadb-client-core")
        lab.on("head", "install -d -o mysql /run/mysqld; systemd-run --uid=mysql /usr/sbin/mariadbd --skip-networking")
        eventually(lambda: lab.succeeds("head", "mariadb --execute 'SELECT 1'"))
        assert lab.sql(jobs_of_ann) == recorded == "7"


@pytest.mark.soak
class TestRarerTenants:
    @pytest.fixture
    def lab(self, example):
        yield example
        example.reset_files()

    def test_checks_and_canaries_run_on_tenants_nodes_also_reserved_ones(self, lab):
        before = lab.on("head", STATE)
        lab.run("verify", code=0)
        lab.write(rollout="waves: [100%]\ngates: [{name: gpus, job: nvidia-smi -L, gpus: 8, timeout: 20s}]")
        for disruption in ("none", "drain"):
            lab.write(day2=f"gpu[01-02]: {{files: {{/etc/motd: {{content: {disruption}, disruption: {disruption}}}}}}}")
            lab.run("apply", "--yes", code=0)
        # Records reach the accounting database a moment after their jobs end.
        eventually(lambda: lab.on("head", "sacct -nX --name=lifecycle-canary -o State").split() == ["COMPLETED"] * 4)
        assert lab.on("head", STATE) == before

    def test_neither_a_partitions_qos_nor_a_whole_node_lifts_the_quota(self, lab):
        lab.on("head", "sacctmgr -i add qos roomy GrpTRES=gres/gpu=64")
        lab.on("head", "scontrol create PartitionName=theirs Nodes=gpu01 QOS=roomy")
        jobs = lab.submit("ann", "-p theirs --gres=gpu:5"), lab.submit("ann", "-p vision --exclusive --gres=gpu:1")
        try:
            for job in jobs:
                lab.await_job(job, "PENDING QOSGrpGRES")
        finally:
            lab.cancel(*jobs)
            lab.on("head", "scontrol delete PartitionName=theirs; sacctmgr -i delete qos roomy")

    def test_hand_edits_of_accounts_members_partitions_and_reservations_are_repaired(self, lab):
        before = lab.on("head", STATE)
        edits = (
            "sacctmgr -i modify user ann set QOS=normal DefaultQOS=normal",
            "sacctmgr -i modify account speech set QOS+=normal",
            "scontrol update PartitionName=vision AllowAccounts=ALL",
            "scontrol update ReservationName=speech Nodes=gpu01 Users=bob Flags-=MAGNETIC EndTime=2098-01-01",
        )
        lab.on("head", " && ".join(edits))
        edited = lab.on("head", STATE)
        assert {path[:2] for _, _, path, _ in lab.run("drift", "--json", code=2).differences()} == {
            ("members", "vision/ann"),
            ("accounts", "speech"),
            ("partitions", "vision"),
            ("reservations", "speech"),
        }
        lab.run("apply", "--yes", "--overwrite-drift", code=0)
        assert lab.on("head", STATE) == before != edited
        lab.run("rollback", "--yes", code=0)
        lab.run("apply", "--yes", "--overwrite-drift", code=0)

    def test_reservations_members_and_mig_quotas_change_and_roll_back(self, lab):
        before = lab.on("head", STATE)
        lab.edit("scheduling", "gpus: 4, members: [ann]", "gpus: 4096, mig: {1g.10gb: 7}, members: [bob]")
        lab.edit("scheduling", "members: [bob], reserved: true", "members: [cy]")
        lab.append(
            "scheduling",
            "reservations:\n"
            "  over: {nodes: gpu01, users: root, start: 2001-01-01T00:00Z, end: 2001-01-02T00:00Z}\n"
            "  begun: {nodes: gpu01, users: [root, cy], start: 2001-01-01T00:00Z, end: 2090-01-01T00:00Z}\n"
            "  later: {nodes: 'gpu[01-02]', tenants: vision, start: 2091-01-01T09:00+02:00, end: 2091-02-01T00:00Z}",
        )
        lab.run("apply", "--yes", code=0)
        state = lab.on("head", STATE)
        assert ("gres/gpu:1g.10gb=7" in state, "bob|vision" in state, "=over" in state) == (True, True, False)
        assert "StartTime=2091-01-01T07:00:00" in lab.on("head", "TZ=UTC scontrol show reservation later")
        lab.edit(
            "scheduling", "'gpu[01-02]', tenants: vision, start: 2091-01-01", "gpu02, users: cy, start: 2091-01-09"
        )
        lab.run("apply", "--yes", code=0)
        lab.run("rollback", "--yes", code=0)
        lab.run("rollback", str(lab.latest_run().id - 1), "--yes", code=0)
        assert lab.on("head", STATE) == before

    @pytest.mark.parametrize("is_ours", [True, False])
    def test_whole_gpus_and_mig_instances_each_have_their_quota_on_a_node_with_both(self, lab, is_ours):
        files = "/etc/slurm/gres.conf /etc/slurm/slurm.conf"
        devices = "Name=gpu Type=h100 File=/dev/nvidia[0-3]\nName=gpu Type=1g.10gb File=/dev/nvidia[4-7]"

        def restart():
            lab.on("gpu01", "systemctl stop slurmd")
            lab.on("head", "systemctl restart slurmctld")
            lab.on("gpu01", "systemctl start slurmd")
            eventually(lambda: lab.succeeds("head", "srun --immediate=5 --chdir=/ -p lifecycle-check -w gpu01 true"))

        tenants = "tenants: {vision: {nodes: gpu01, gpus: 1, mig: {1g.10gb: 2}, members: [ann]}}"
        lab.write(scheduling=tenants + ("" if is_ours else "\ncontroller: head"))
        if not is_ours:
            (lab.root / "inventory/bootstrap.yaml").unlink()
        lab.run("apply", "--yes", "--stage", "scheduling", code=0)
        lab.on("gpu01", f"tar cPf /root/files.tar {files}; echo '{devices}' > /etc/slurm/gres.conf")
        lab.on("head", "tar cPf /root/files.tar /etc/slurm/slurm.conf")
        for node in ("head", "gpu01"):
            lab.on(node, "sed -i '/^NodeName=gpu01/s/gpu:h100:8/gpu:h100:4,gpu:1g.10gb:4/' /etc/slurm/slurm.conf")
        restart()
        mig, jobs = "-p vision --qos=vision-1g.10gb", []
        try:
            for greedy in ("--gres=gpu:1g.10gb:1,gpu:h100:1", "--gres=gpu:1g.10gb:1 --exclusive"):
                jobs.append(lab.submit("ann", f"{mig} {greedy}"))
                lab.await_job(jobs[-1], "PENDING QOS")
                lab.cancel(jobs[-1])
            for mixed in ("--gres=gpu:1g.10gb:1,gpu:1", "--gres=gpu:1g.10gb:1 --gpus=2"):
                with pytest.raises(AssertionError, match="Invalid"):
                    lab.submit("ann", f"{mig} {mixed}")
            for options, most in (("-p vision --gres=gpu:1", 1), (f"{mig} --gres=gpu:1g.10gb:1", 2)):
                for state in (*["RUNNING"] * most, "PENDING QOSGrpGRES"):
                    jobs.append(lab.submit("ann", options))
                    lab.await_job(jobs[-1], state)
        finally:
            lab.cancel(*jobs)
            for node in ("head", "gpu01"):
                lab.on(node, "tar xPf /root/files.tar")
            restart()
            lab.run("rollback", "--yes", code=0)

    def test_limits_set_by_hand_need_consent_to_go_with_their_tenant_and_come_back_with_it(self, lab):
        whole = "sacctmgr -nP show qos speech; sacctmgr -nP show association Account=speech"
        untouched = lab.on("head", whole)
        edits = (
            "qos speech set MaxWall=2:00:00 GraceTime=90 GrpTRES=cpu=64,mem=1T Flags+=NoDecay MaxJobsPerUser=3",
            "account speech set Fairshare=40",
            "user bob set MaxJobs=5",
        )
        lab.on("head", " && ".join(f"sacctmgr -i modify {change}" for change in edits))
        edited = lab.on("head", whole)
        lab.run("drift", code=0)
        lab.write(scheduling="tenants: {vision: {nodes: gpu01, gpus: 4, members: [ann], priority: 10, max_time: 2d}}")
        refusal = lab.run("apply", "--yes", code=1).err
        for name in ("qos speech", "accounts speech", "members speech/bob"):
            assert f"{name} was changed by hand" in refusal
        lab.run("apply", "--yes", "--overwrite-drift", code=0)
        lab.run("rollback", "--yes", code=0)
        assert lab.on("head", whole) == edited != untouched
        lab.run("apply", "--yes", "--overwrite-drift", code=0)
        lab.reset_files()
        lab.run("apply", "--yes", code=0)

    def test_a_reservations_own_settings_stay_need_consent_to_go_and_come_back(self, lab):
        lab.append("scheduling", LATER)
        lab.run("apply", "--yes", code=0)
        lab.on("head", "scontrol update ReservationName=later Flags+=FLEX,PURGE_COMP=5:00 MaxStartDelay=10")
        lab.edit("scheduling", "end: 2091", "end: 2092")
        lab.run("apply", "--yes", code=0)
        lab.run("rollback", "--yes", code=0)
        edited = lab.on("head", STATE)
        assert ("FLEX" in edited, "MaxStartDelay=00:10:00" in edited) == (True, True)
        lab.reset_files()
        assert "reservations later was changed by hand" in lab.run("apply", "--yes", code=1).err
        lab.run("apply", "--yes", "--overwrite-drift", code=0)
        lab.run("rollback", "--yes", code=0)
        assert lab.on("head", STATE) == edited
        lab.run("apply", "--yes", "--overwrite-drift", code=0)

    def test_a_reservation_that_takes_one_more_change_fails_the_wave_by_name(self, lab):
        lab.append("scheduling", LATER)
        lab.run("apply", "--yes", code=0)
        lab.edit("scheduling", "end: 2091", "end: 2092")
        wrapper = '#!/bin/sh\ncase "$*" in update*=later*=2092*) set -- "$@" MaxStartDelay=10;; esac\n'
        wrapper += 'exec /usr/bin/scontrol "$@"\n'
        lab.on("head", f"printf %s {shlex.quote(wrapper)} | install /dev/stdin /usr/local/bin/scontrol")
        try:
            ran = lab.run("apply", "--yes", code=5)
        finally:
            lab.on("head", "rm /usr/local/bin/scontrol")
        assert re.search(r"settings of reservations later.*MaxStartDelay", ran.out + ran.err)
        lab.reset_files()
        lab.run("apply", "--yes", "--overwrite-drift", code=0)

    def test_a_tenant_with_jobs_is_dropped_only_by_force_also_from_a_slurm_that_is_not_ours(self, lab):
        before, job = lab.on("head", STATE), lab.submit("bob", "-p speech")
        lab.await_job(job, "RUNNING")
        (lab.root / "inventory/bootstrap.yaml").unlink()
        lab.write(scheduling="controller: head\ntenants: {vision: {nodes: gpu01, gpus: 4, members: [ann]}}")
        refusal = lab.run("apply", "--yes", code=1).err
        assert f"accounts speech would be removed while it has 1 job running or pending ({job})" in refusal
        lab.run("apply", "--yes", "--force-delete", code=0)
        assert ("speech" in lab.on("head", STATE), lab.job(job).split()[0]) == (False, "CANCELLED")
        assert lab.on("head", f"sacct -nPX -j {job} -o Account") == "speech"
        lab.run("rollback", "--yes", code=0)
        assert lab.on("head", STATE) == before


@pytest.mark.soak
class TestRarerAccounting:
    @pytest.fixture
    def lab(self, example):
        yield example
        example.reset_files()

    @pytest.mark.parametrize(
        ("old", "new", "refusal"),
        [
            ("  settings:\n", "  settings:\n    ClusterName: other\n", "holds the cluster slurm-tenants"),
            ("  settings:\n", "  settings:\n    StateSaveLocation: /srv/slurm\n", "would start without the jobs"),
            ("controller: head", "controller: gpu03", "would start without the jobs"),
            ("accounting: true", "accounting: {database: other}", "would start afresh in other on localhost"),
            ("gpus: 8", "gpus: 4", "slurmctld would kill job"),
        ],
    )
    def test_nothing_starts_a_live_cluster_afresh_or_kills_its_jobs(self, lab, old, new, refusal):
        job = lab.submit("ann", "-p vision")
        lab.await_job(job, "RUNNING")
        lab.edit("bootstrap", old, new)
        ran = lab.run("apply", "--yes", "--stage", "bootstrap", code=1)
        lab.cancel(job)
        assert refusal in ran.err

    def test_nor_does_a_rollback_that_gives_a_busy_node_other_gpus(self, lab):
        lab.edit("bootstrap", "gpus: 8", "gpus: 4")
        lab.write(rollout="{waves: [100%], drain: {timeout: 2s}}")
        lab.run("apply", "--yes", code=0)
        job = lab.submit("ann", "-p vision --gres=gpu:4 --no-requeue")
        lab.await_job(job, "RUNNING")
        ran = lab.run("rollback", "--yes", code=1)
        assert "nothing was changed" in ran.err
        assert (f"slurmctld would kill job {job}," in ran.text, lab.job(job)) == (True, "RUNNING None")
        lab.cancel(job)
        lab.run("rollback", "--yes", code=0)

    def test_nor_does_a_move_to_an_older_copy_of_the_state_or_its_rollback(self, lab):
        usual, other = "/var/lib/slurm/slurmctld", "/var/lib/slurm/moved"
        copy = "systemctl stop slurmctld; rm -rf {1}; cp -a {0} {1}".format

        def queue_a_job(folder, earlier):
            lab.on("head", "sleep 1")  # Times are compared in whole seconds.
            job = lab.submit("ann", "-p vision --hold")
            eventually(lambda: lab.succeeds("head", f"test {folder}/job_state -nt {earlier}/job_state"))
            return job

        lab.on("head", copy(usual, other) + "; sleep 1; systemctl start slurmctld")
        first = queue_a_job(usual, other)
        lab.edit("bootstrap", "  settings:\n", f"  settings:\n    StateSaveLocation: {other}\n")
        assert "would start from an older queue" in lab.run("apply", "--yes", "--stage", "bootstrap", code=1).err
        lab.on("head", copy(usual, other))
        lab.run("apply", "--yes", "--stage", "bootstrap", "--overwrite-drift", code=0)
        second = queue_a_job(other, usual)
        assert "would start from an older queue" in lab.run("rollback", "--yes", code=1).err
        lab.on("head", copy(other, usual))
        lab.run("rollback", "--yes", "--skip-drain", code=0)
        lab.on("head", f"systemctl start slurmctld; rm -r {other}; grep -x StateSaveLocation={usual} {SLURM_CONF}")
        for job in (first, second):
            lab.await_job(job, "PENDING")
        lab.cancel(first, second)

    def test_nor_does_replacing_a_slurm_conf_that_has_its_settings_in_another_file(self, lab):
        job = lab.submit("ann", "-p vision")
        lab.await_job(job, "RUNNING")
        lab.on("head", "cd /etc/slurm; cp -p slurm.conf theirs.conf; echo 'Include theirs.conf' > slurm.conf")
        lab.edit("bootstrap", "gpus: 8", "gpus: 4")
        try:
            lab.on("head", "scontrol reconfigure")
            ran = lab.run("apply", "--yes", "--overwrite-drift", "--stage", "bootstrap", code=1)
        finally:
            lab.on("head", "mv /etc/slurm/theirs.conf /etc/slurm/slurm.conf; scontrol reconfigure")
            lab.cancel(job)
        assert (f"slurmctld would kill job {job}," in ran.err, "--lock-out-users" in ran.err) == (True, False)

    def test_accounting_is_dropped_and_comes_back_with_its_records(self, lab):
        lab.on("head", "runuser -u ann -- srun --chdir=/ -p vision --job-name=remembered true")
        lab.edit("bootstrap", "accounting: true", "accounting: false")
        lab.write(scheduling="{}")
        lab.run("apply", "--yes", code=0)
        assert not lab.succeeds("head", "pgrep 'slurmdbd|mariadbd'")
        lab.reset_files()
        lab.run("apply", "--yes", "--lock-out-users", code=0)
        assert lab.on("head", "sacct -anPX --name=remembered -o User,State") == "ann|COMPLETED"

    def test_the_password_of_a_database_server_is_never_shown(self, lab):
        lab.environment["DB_PASSWORD"] = password = "s3cret{{x}}$'pw"
        quoted = password.replace("'", "''")
        lab.sql(f"GRANT ALL ON slurm_acct_db.* TO acct@'127.0.0.1' IDENTIFIED BY '{quoted}'")
        # The same server, as if somebody else ran it.
        lab.write(day2="head: {packages: {mariadb-server: present}, services: {mariadb: running}}")
        server = "{host: 127.0.0.1, user: acct, password: 'env:DB_PASSWORD'}"
        lab.edit("bootstrap", "accounting: true", f"accounting: {{server: {server}}}")
        shown = lab.run("plan", "--json", code=2).text + lab.run("apply", "--yes", code=0).text
        assert "acct" in lab.sql("SELECT user FROM information_schema.processlist").split()
        assert "s3cret" not in shown + lab.on("head", "journalctl --no-pager; cat /var/log/slurm/*.log")
        stored = (path for path in (lab.root / ".lifecycle/lab/state").rglob("*") if path.is_file())
        assert not any(b"s3cret" in path.read_bytes() for path in stored)
