"""The default site on a lab, driven through the real command."""

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess

from lifecycle.engine.catalog import open_site
from lifecycle.paths import PACKAGE_DIR
from tests.commands import SiteFolder
from tests.lab import driving

GPU_NODES = ["gpu01", "gpu02", "gpu03", "gpu04"]


class LabSite(SiteFolder):
    def reset_files(self):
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

    def reboot(self, name):
        boot_id = self.on(name, "cat /proc/sys/kernel/random/boot_id")
        self.on(name, "systemd-run --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot")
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
        with subprocess.Popen(
            self.argv("apply", "--yes", *arguments), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as apply:
            driving.eventually(lambda: apply.poll() is not None or condition(), within_s=120)
            assert apply.poll() is None, "the apply ended before it could be killed"
            os.kill(apply.pid, signal.SIGKILL)

    @contextlib.contextmanager
    def up(self):
        try:
            self.run("lab", "up", code=0)
            self._site = open_site(self.root)
            yield self
        finally:
            self.run("lab", "down", code=0)
