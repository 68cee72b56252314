"""Starts and removes one lab, given its description."""

import hashlib
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.programs import last_lines, run_program, search_path
from lifecycle.host.waiting import poll
from lifecycle.lab import access, credentials
from lifecycle.lab.cgroup import Cgroup, unified_hierarchy
from lifecycle.lab.image.artifacts import NODE_IMAGE, NODE_IMAGE_DIGEST
from lifecycle.lab.image.cache import CachedImage
from lifecycle.lab.layout import LabFolder
from lifecycle.lab.spec import Hardware, LabSpec
from lifecycle.units import GIB

_DISK_BYTES = 4 * GIB
_START_TIMEOUT_S = 300
_DEPLOY_MEDIUM = "With a medium inserted and the boot override at Cd, a lab node boots the deploy image.\n"


def cgroup_of(folder: LabFolder) -> Cgroup:
    """Returns the lab's control group. It is named after the folder's path, so a copy of the site has its own."""
    hierarchy = unified_hierarchy() or Path("/sys/fs/cgroup")
    return Cgroup(hierarchy / f"lifecycle-lab-{hashlib.sha256(os.fsencode(folder.path)).hexdigest()[:16]}")


def is_running(folder: LabFolder) -> bool:
    return cgroup_of(folder).populated() and os.path.exists(folder.ready) and access.has_lab_overlay(folder)


def running_lab(site_root: Path) -> LabFolder:
    """Returns the folder of the site's lab. Raises LifecycleError if the lab is not up."""
    folder = LabFolder.of_site(site_root)
    if not is_running(folder):
        raise LifecycleError("The lab is not up. Run `lifecycle lab up`.")
    return folder


def create_folder(folder: LabFolder) -> None:
    folder.path.parent.mkdir(mode=0o700, exist_ok=True)
    folder.path.mkdir(mode=0o700)
    credentials.generate_bmc_password(folder)


def start(folder: LabFolder, spec: LabSpec, hardware: Mapping[str, Hardware], image: CachedImage) -> None:
    """Starts the lab, waits until it is ready, and then points the site at it."""
    _write_machines(folder, spec, hardware)
    _publish_images(folder, image)
    credentials.generate_and_pin(folder, spec)
    access.write_ssh_config(folder)
    spec.write(folder.spec)
    _start_supervisor(folder, image)
    _wait_until_ready(folder)
    access.write_overlay(folder)


def remove(folder: LabFolder) -> bool:
    """Removes whatever exists of a lab, and returns whether there was anything."""
    cgroup = cgroup_of(folder)
    has_overlay = access.has_lab_overlay(folder)
    found = has_overlay or cgroup.path.exists() or folder.path.exists()
    # Mounts, links and loop devices all belong to the lab's namespaces, which end with their last process.
    cgroup.remove()
    if folder.path.exists():
        shutil.rmtree(folder.path)
    # This comes last, so that commands never reach the real machines while part of the lab is left.
    if has_overlay:
        access.overlay_path(folder).unlink()
    return found


def _write_machines(folder: LabFolder, spec: LabSpec, hardware: Mapping[str, Hardware]) -> None:
    for device in spec.devices:
        folder.machine(device.name).mkdir(parents=True)
    folder.disks.mkdir()
    for node in spec.nodes:
        hardware[node.name].write(folder.hardware(node.name))
        hardware[node.name].write(folder.healthy_hardware(node.name))
        with folder.disk(node.name).open("wb") as disk:
            os.fchmod(disk.fileno(), 0o600)
            disk.truncate(_DISK_BYTES)


def _publish_images(folder: LabFolder, image: CachedImage) -> None:
    folder.images.mkdir()
    # Copies, because the user may overwrite them and the cache serves other labs.
    for name in (NODE_IMAGE, NODE_IMAGE_DIGEST):
        shutil.copyfile(image.path / name, folder.images / name)
    (folder.images / "deploy.img").write_text(_DEPLOY_MEDIUM)


def _start_supervisor(folder: LabFolder, image: CachedImage) -> None:
    cgroup = cgroup_of(folder)
    cgroup.path.mkdir()
    command = cgroup.command(
        *("setsid", "--fork", "unshare", "--mount", "--net", "--pid", "--cgroup", "--uts", "--ipc"),
        *("--fork", "--kill-child", "--mount-proc"),
        *(sys.executable, "-m", "lifecycle.lab.inside.enter", str(image.rootfs), str(image.apt)),
    )
    # None of the caller's environment, which may hold secrets, goes into the lab.
    environment = {"PATH": search_path(), "PYTHONPATH": str(Path(__file__).parents[2])}
    with folder.log.open("ab") as log:
        run_program(command, cwd=folder.path, env=environment, stdout=log, stderr=log, umask=0o022, check=False)


def _wait_until_ready(folder: LabFolder) -> None:
    cgroup = cgroup_of(folder)
    poll(lambda: folder.ready.exists() or not cgroup.populated(), every=0.05, timeout=_START_TIMEOUT_S)
    if not folder.ready.exists():
        raise LifecycleError(f"The lab did not start:\n{last_lines(folder.log.read_text(errors='replace'))}")
