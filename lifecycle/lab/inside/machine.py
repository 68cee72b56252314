"""Simulates a machine's power: it boots a root filesystem with systemd-nspawn, and reacts when that ends."""

import logging
import os
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

from lifecycle.lab.cgroup import Cgroup
from lifecycle.lab.inside.network import Ports
from lifecycle.lab.inside.roots import Root

_EXIT_REBOOT = 133
_NSPAWN_ENVIRONMENT = {
    "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1",
    # Of all the kernel's settings, only those of the machine's own network stack are writable.
    "SYSTEMD_NSPAWN_API_VFS_WRITABLE": "network",
    "SYSTEMD_NSPAWN_LOCK": "0",
}
_NSPAWN = (
    *("systemd-nspawn", "--boot", "--directory=/mnt", "--register=no", "--keep-unit", "--settings=no"),
    *("--capability=CAP_NET_ADMIN", "--drop-capability=CAP_SYS_TIME,CAP_SYS_MODULE,CAP_AUDIT_CONTROL"),
    *("--resolv-conf=off", "--timezone=off", "--link-journal=no", "--console=read-only"),
)
# Each boot mounts its root in a mount namespace of its own, so the mount and its loop device end with the boot.
# The fresh sysfs shows the machine's network ports in place of the supervisor's.
_MOUNT_AND_RUN = """
mount -t "$1" -o "$2" "$3" /mnt && mkdir -p /run/sysfs && mount -t sysfs -o ro sysfs /run/sysfs &&
shift 3 && exec "$@"
"""

log = logging.getLogger(__name__)


class Machine:
    """A node, a switch or the gateway, which can be powered on and off."""

    def __init__(
        self, ports: Ports, select_root: Callable[[], Root | None], mounts: Callable[[], list[str]], console: Path
    ) -> None:
        self.name = ports.machine
        self.powered = False
        self._ports = ports
        self._select_root = select_root
        self._mounts = mounts
        self._console = console
        self._cgroup = Cgroup(Path("/sys/fs/cgroup", f"machine-{self.name}"))
        self._changed = threading.Condition()
        self._process: subprocess.Popen[bytes] | None = None
        self._restart_after_shutdown = False

    def power_on(self) -> None:
        with self._changed:
            if not self.powered:
                self._boot()

    def force_off(self) -> None:
        with self._changed:
            self._stop()
            self.powered = False

    def force_restart(self) -> None:
        with self._changed:
            self._stop()
            self._boot()

    def shut_down(self) -> None:
        with self._changed:
            if not self._press_power_button(restart=False):
                self.force_off()

    def restart(self) -> None:
        with self._changed:
            if not self._press_power_button(restart=True):
                self.force_restart()

    def _press_power_button(self, restart: bool) -> bool:
        """Asks the operating system to shut down. Returns False if none is running."""
        if self._process is None or self._process.returncode is not None:
            return False
        self._restart_after_shutdown = restart
        self._process.terminate()
        return True

    def _boot(self) -> None:
        self.powered = True
        self._restart_after_shutdown = False
        root = self._select_root()
        if root is None:
            return
        command = self._cgroup.command(
            *("nsenter", f"--net={self._ports.namespace}", "unshare", "--mount"),
            *("sh", "-c", _MOUNT_AND_RUN, "boot", root.filesystem, root.options, root.source),
            *(*_NSPAWN, f"--machine={self.name}", *self._mounts()),
        )
        self._ports.attach()
        self._cgroup.path.mkdir()
        with self._console.open("ab") as console:
            self._process = subprocess.Popen(
                command, env=os.environ | _NSPAWN_ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )
        threading.Thread(target=self._follow, args=(self._process, root), daemon=True).start()

    def _follow(self, process: subprocess.Popen[bytes], root: Root) -> None:
        status = process.wait()
        with self._changed:
            if self._process is not process:
                return
            log.info("%s ended with status %d", self.name, status)
            if status == _EXIT_REBOOT or self._restart_after_shutdown:
                self.force_restart()
            elif status <= 0:
                self.force_off()
            else:
                self._panic(process, root)

    def _panic(self, process: subprocess.Popen[bytes], root: Root) -> None:
        """Handles a system that cannot start. It stays on and silent, unless its boot entry asks for a reboot."""
        if root.panic_reboot_s and not self._changed.wait_for(
            lambda: self._process is not process, root.panic_reboot_s
        ):
            self.force_restart()

    def _stop(self) -> None:
        if self._process is None:
            return
        self._process.kill()
        self._cgroup.remove()
        self._ports.park()
        self._process = None
        self._changed.notify_all()
