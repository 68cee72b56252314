"""Provides the disks, devices and programs that a machine has besides its root filesystem, as systemd-nspawn options.

A bind mount shows the name of the host's disk in /proc/mounts. If that is /dev/vda too, mkfs takes the node's disk
to be mounted and refuses it. So nothing is bound straight from the lab's folder: small files are copied to memory,
and disks are passed through an overlay.
"""

import logging
from contextlib import suppress
from pathlib import Path

from lifecycle.host.files import write_durably
from lifecycle.lab.inside.commands import CommandError, run
from lifecycle.lab.inside.tools import bundle
from lifecycle.lab.inside.tools.node import OWNS_DEVICES
from lifecycle.lab.layout import IS_CONTROL_PLANE, ON_NODE_SHARED, LabFolder
from lifecycle.lab.spec import Hardware, LabSpec

_GENERATED = Path("/run/devices")
_DISKS = Path("/run/disks")

log = logging.getLogger(__name__)


def mount_disks(folder: LabFolder) -> None:
    """Mounts the folder with the nodes' disks, through an overlay where possible."""
    empty, work = Path("/run/empty"), folder.disks.with_suffix(".work")
    for path in (empty, work, _DISKS):
        path.mkdir()
    try:
        # The disks are deleted with the lab, so `volatile` can skip their flushes.
        options = f"lowerdir={empty},upperdir={folder.disks},workdir={work},volatile"
        run("mount", "-t", "overlay", "-o", options, "disks", _DISKS)
    except CommandError as error:
        log.info("the site's filesystem cannot carry an overlay, so disks are bound directly: %s", error)
        run("mount", "--bind", folder.disks, _DISKS)


def share_hardware(folder: LabFolder, name: str) -> None:
    """Brings the node's copy of its hardware file up to date."""
    copy = _shared(name) / "hardware.json"
    with suppress(FileNotFoundError):
        content = folder.hardware(name).read_bytes()
        if not copy.exists() or copy.read_bytes() != content:
            write_durably(copy, content, mode=None)


def common_mounts(spec: LabSpec, name: str) -> list[str]:
    (_shared(name) / "resolv.conf").write_text(f"nameserver {spec.gateway.address}\n")
    return [f"--bind-ro={_shared(name)}:{ON_NODE_SHARED}"]


def server_mounts(folder: LabFolder, spec: LabSpec, name: str) -> list[str]:
    hardware = Hardware.read(folder.hardware(name))
    return [
        *common_mounts(spec, name),
        f"--bind={_DISKS / name}:/dev/vda",
        *_dmi_mounts(_GENERATED / name / "class", hardware),
        *_program_mounts(_GENERATED / name, hardware),
        *_gpu_mounts(name, hardware),
        *(_container_options(spec, name) if spec.kubernetes_controller else ()),
    ]


def discard_containers(name: str) -> None:
    for folder in _GENERATED.glob(f"{name}/containers/*"):
        run("umount", "--lazy", folder)


def _container_options(spec: LabSpec, name: str) -> list[str]:
    if name == spec.kubernetes_controller:
        (_shared(name) / IS_CONTROL_PLANE.name).touch()
    # The node's root is an overlay, and the containers' overlays cannot be mounted on top of that.
    folders = {
        _GENERATED / name / "containers" / program: f"/var/lib/{program}" for program in ("containerd", "kubelet")
    }
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        # The kubelet tells filesystems apart by their device.
        if not folder.is_mount():
            run("mount", "-t", "tmpfs", "-o", "mode=0700", folder.name, folder)
    # runc gives each container a device filter and a keyring, which end with it.
    return ["--system-call-filter=bpf @keyring", *(f"--bind={folder}:{path}" for folder, path in folders.items())]


def _shared(name: str) -> Path:
    shared = _GENERATED / name / "shared"
    shared.mkdir(parents=True, exist_ok=True)
    return shared


def _dmi_mounts(classes: Path, hardware: Hardware) -> list[str]:
    identity = classes / "dmi/id"
    identity.mkdir(parents=True, exist_ok=True)
    (classes / "net").mkdir(exist_ok=True)
    for name, value in {
        "sys_vendor": hardware.manufacturer,
        "product_name": hardware.model,
        "product_serial": hardware.serial,
        "bios_version": hardware.bios_version,
    }.items():
        (identity / name).write_text(f"{value}\n")
    # Nothing can be added to sysfs, and the host may have no DMI. So all classes are replaced, and `net` is put back.
    return [
        "--bind-ro=/run/sysfs:/sys",
        f"--bind-ro={classes}:/sys/class",
        "--bind-ro=/run/sysfs/class/net:/sys/class/net",
    ]


def _program_mounts(folder: Path, hardware: Hardware) -> list[str]:
    programs = (*bundle.ON_EVERY_SERVER, *(bundle.WITH_GPUS if hardware.gpus else ()))
    for program in programs:
        (folder / program).write_bytes(bundle.program(program))
        (folder / program).chmod(0o755)
    return [f"--bind-ro={folder / program}:/usr/local/bin/{program}" for program in programs]


def _gpu_mounts(name: str, hardware: Hardware) -> list[str]:
    (_shared(name) / OWNS_DEVICES.name).touch()
    # Slurm needs character devices, and any will do. nvidia-smi creates those of MIG instances.
    return [f"--bind=/dev/null:/dev/nvidia{gpu.position}" for gpu in hardware.gpus]
