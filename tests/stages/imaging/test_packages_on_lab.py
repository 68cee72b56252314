"""Driver upgrades under Slurm, on a lab node that the site never imaged. The driver's packages are stand-ins."""

import json

import pytest

from tests.end_to_end.lab_site import LabSite
from tests.lab.driving import eventually
from tests.stages.imaging import stand_in_drivers as drivers
from tests.stages.imaging.stand_in_drivers import BROKEN, NEW, OLD, OTHERS, debs

pytestmark = pytest.mark.lab
SITE = """
name: busy
ssh: {config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root, timeout: 4s}
nodes:
  head: {address: 10.77.0.10}
  gpu01: {address: 10.77.0.11}
"""
BOOTSTRAP = """
time_servers: [10.77.0.1]
slurm:
  controller: head
  nodes: {gpu01: {cpus: 2, memory_mib: 1024}}
  settings:
    ProctrackType: proctrack/linuxproc
    TaskPlugin: task/none
    SlurmdParameters: config_overrides
    SchedulerParameters: batch_sched_delay=0,sched_interval=1
  cgroup: {CgroupPlugin: cgroup/v1}
"""
ALREADY_UNHEALTHY = "[Service]\nType=oneshot\nExecStart=/bin/false\n[Install]\nWantedBy=multi-user.target\n"
PACKAGES = "dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\\n' | grep -v '^un'; apt-mark showauto"
RUNNING = "cat /sys/module/nvidia/version; nv-fabricmanager --version; systemctl is-active nvidia-fabricmanager"
APPLY = ("apply", "--yes", "--stage", "imaging")


class BusyCluster(LabSite):
    def declare(self, driver):
        install = [f"nvidia-driver-{driver[:3]}", f"nvidia-fabricmanager-{driver[:3]}"]
        stack = {"driver": driver, "fabric_manager": driver, "peer_memory": True, "install": install}
        return self.write(imaging=json.dumps({"packages": {"next": stack}, "nodes": {"gpu01": "next"}}))

    def runs(self, driver):
        return self.on("gpu01", RUNNING).split("\n") == [driver, f"Fabric Manager version is : {driver}", "active"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """gpu01 runs the old driver, and has a unit that fails at every boot."""
    site = BusyCluster(tmp_path_factory.mktemp("busy")).write(site=SITE, bootstrap=BOOTSTRAP)
    with site.declare(OLD).up():
        set_up = [
            drivers.apt_repository(*debs(OLD), *debs(NEW), *debs(BROKEN), *OTHERS),
            "apt-get install -y nvidia-driver-550 nvidia-fabricmanager-550 libnvidia-nscq-550",
            drivers.STAND_IN_KERNEL,
            drivers.put("/etc/systemd/system/ailing.service", ALREADY_UNHEALTHY),
            "systemctl enable --now stand-in-kernel nvidia-fabricmanager",
            "systemctl enable ailing; ! systemctl start ailing",
        ]
        site.on("gpu01", "\n".join(set_up))
        site.run("apply", "--yes", "--stage", "bootstrap", code=0)
        site.on("head", "scontrol create PartitionName=work Nodes=ALL Default=YES")
        yield site


@pytest.mark.soak
def test_a_driver_that_does_not_load_is_rolled_back_by_itself(cluster):
    before = cluster.on("gpu01", PACKAGES)
    said = " ".join(cluster.declare(BROKEN).run(*APPLY, code=3).out.split())
    assert f"loaded driver is not loaded, not {BROKEN}" in said
    assert cluster.runs(OLD)
    assert (cluster.on("gpu01", PACKAGES), cluster.drained()) == (before, {})


def test_an_upgrade_is_prepared_beside_a_job_and_goes_back_when_the_old_release_is_gone(cluster):
    before, boot_id = cluster.on("gpu01", PACKAGES), cluster.boot_id("gpu01")
    job = cluster.start_job("gpu01", "until [ -e /tmp/done ]; do sleep 0.2; done")
    with cluster.declare(NEW).started(*APPLY) as apply:
        eventually(lambda: apply.poll() is not None or "gpu01" in cluster.drained(), within_s=300)
        assert (cluster.on("gpu01", PACKAGES), cluster.boot_id("gpu01")) == (before, boot_id)
        assert cluster.job_state(job) == "RUNNING"
        cluster.on("gpu01", drivers.withdraw_debs("*.deb *550*.entry") + "; apt-get update; touch /tmp/done")
        output = apply.communicate(timeout=600)[0]
    assert apply.returncode == 0, output
    assert cluster.runs(NEW)
    assert cluster.succeeds("gpu01", "test -d /sys/module/nvidia_peermem && systemctl is-failed ailing")
    assert cluster.run(*APPLY, "--json", code=0).json["run"] is None

    cluster.run("rollback", "--yes", code=0)
    assert cluster.runs(OLD)
    assert (cluster.on("gpu01", PACKAGES), cluster.drained()) == (before, {})
    assert not cluster.succeeds("gpu01", "test -d /sys/module/nvidia_peermem")
