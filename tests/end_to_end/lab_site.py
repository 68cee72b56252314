"""The default site on a lab, driven through the real command."""

import contextlib
import hashlib
import shlex
import shutil
import subprocess

import requests

from lifecycle.compile.catalog import open_site
from lifecycle.paths import PACKAGE_DIR
from lifecycle.state.store import Store
from tests.commands import SiteFolder
from tests.lab import driving

GPU_NODES = ["gpu01", "gpu02", "gpu03", "gpu04"]


class LabSite(SiteFolder):
    def reset_files(self):
        for name in ("rollout", "drift"):
            (self.root / f"inventory/{name}.yaml").unlink(missing_ok=True)
        shutil.copytree(PACKAGE_DIR / "inventory", self.root / "inventory", dirs_exist_ok=True)

    def edit(self, file, old, new):
        path = self.root / "inventory" / f"{file}.yaml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def append(self, file, text):
        with (self.root / "inventory" / f"{file}.yaml").open("a") as stream:
            stream.write(f"{text}\n")

    def on(self, name, script):
        return driving.shell(self._site, name, script)

    def succeeds(self, name, script):
        return driving.attempt(self._site, name, script).returncode == 0

    def start_job(self, node, script):
        job = self.on("head", f"sbatch --parsable --chdir=/tmp -w {node} --wrap {shlex.quote(script)}")
        driving.eventually(lambda: self.job_state(job) == "RUNNING")
        return job

    def job_state(self, job):
        return self.on("head", f"squeue -h -t all -j {job} -o %T")

    def drained(self):
        lines = self.on("head", "sinfo -h -N -p lifecycle-check -t drain -o '%N %E'").splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def latest_run(self):
        with contextlib.closing(Store(self._site.state_dir, None)) as store:
            return store.runs()[0]

    def boot_id(self, name):
        return self.on(name, "cat /proc/sys/kernel/random/boot_id")

    def power(self, node, reset_type):
        with driving.on_the_gateways_network(self._site):
            password = (self.root / ".lifecycle/lab/bmc-password").read_text().strip()
            certificate = next(
                (self.root / ".lifecycle/lab/state/certificates").glob(f"{self._site.nodes[node].bmc.endpoint[0]}_*")
            )
            with requests.Session() as session:
                session.trust_env, session.verify, session.auth = False, str(certificate), ("admin", password)
                url = self._site.nodes[node].bmc.url
                systems = session.get(f"{url}/redfish/v1/Systems?$expand=.").json()["Members"]
                (system,) = (each for each in systems if "Boot" in each)
                action = f"{url}{system['@odata.id']}/Actions/ComputerSystem.Reset"
                session.post(action, json={"ResetType": reset_type}).raise_for_status()

    def reboot(self, name):
        boot_id = self.on(name, "cat /proc/sys/kernel/random/boot_id")
        self.on(name, "systemd-run --on-active=300ms --timer-property=AccuracySec=100ms systemctl reboot")
        started = f"! grep -q {boot_id} /proc/sys/kernel/random/boot_id && systemctl is-system-running --wait"
        driving.eventually(lambda: self.succeeds(name, started))

    def add_image(self, name, *debugfs_commands):
        """A variant of the lab's image, served by the lab and declared in imaging.yaml."""
        images = self.root / ".lifecycle/lab/images"
        image = images / f"{name}.ext4"
        subprocess.run(["zstd", "-qdf", "--sparse", images / "node-v1.ext4.zst", "-o", image], check=True)
        for command in debugfs_commands:
            subprocess.run(["/usr/sbin/debugfs", "-w", "-R", command, image], check=True, capture_output=True)
        image.chmod(0o644)
        with image.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        self.edit(
            "imaging",
            "images:\n",
            f"images:\n  {name}: {{url: 'http://10.77.0.1:8080/images/{name}.ext4', sha256: {digest}}}\n",
        )

    def kill_apply_when(self, condition, *arguments):
        with self.started("apply", "--yes", *arguments) as apply:
            driving.eventually(lambda: apply.poll() is not None or condition(), within_s=120)
            assert apply.poll() is None, "the apply ended before it could be killed"

    def attach(self):
        """Finds the way to the devices of a lab that is up."""
        self._site = open_site(self.root)

    @contextlib.contextmanager
    def up(self):
        try:
            self.run("lab", "up", code=0)
            self.attach()
            yield self
        finally:
            self.run("lab", "down", code=0)
