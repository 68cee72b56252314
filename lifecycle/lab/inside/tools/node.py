"""The state that the simulated programs share: the node's hardware file, and the settings of its GPUs."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from lifecycle.lab.inside.tools.models import Profile, model_named

HARDWARE = Path("/run/lab/hardware.json")
OWNS_DEVICES = HARDWARE.with_name("owns-devices")
"""This file exists if /dev belongs to the node. Otherwise the simulators leave /dev alone."""
VOLATILE = Path("/run/lab-gpus/settings.json")
KEPT = Path("/var/lib/nvidia-lab/settings.json")
IN_USE = VOLATILE.with_name("in-use")
"""Lists the indexes of the GPUs that have a process."""

_CAPABILITIES = Path("/dev/nvidia-caps")
# After `config` and `monitor`, the driver numbers 15 GPU instances a GPU, each followed by its 8 compute instances.
_FIRST_MINOR, _MINORS_PER_INSTANCE, _INSTANCES_PER_GPU = 3, 9, 15


class Instance(NamedTuple):
    """A MIG GPU instance."""

    profile: Profile
    start: int
    has_compute: bool = False

    @property
    def id(self) -> int:
        return {8: 0, 4: 1, 2: 3, 1: 7}[self.profile.slots] + self.start // self.profile.slots


class Gpu:
    """One GPU, with its hardware and its settings."""

    def __init__(self, index: int, fields: dict[str, Any], volatile: dict[str, Any], kept: dict[str, Any]) -> None:
        self.index = index
        self.name: str = fields["model"]
        self.serial: str = fields["serial"]
        self.uuid: str = fields["uuid"]
        self.vbios_version: str = fields["vbios_version"]
        self.position: int = fields.get("position", index)
        self.ecc_errors: int = fields.get("ecc_errors", 0)
        self.pcie_width: int = fields.get("pcie_width", 16)
        self.is_lost: bool = fields.get("is_lost", False)
        self.model = model_named(self.name)
        self.nvlinks_down: int = min(fields.get("nvlinks_down", 0), self.model.nvlinks)
        self.bus_id = f"00000000:{0x10 + self.position:02X}:00.0"
        self.has_process = IN_USE.exists() and str(index) in IN_USE.read_text().split()

        # A boot clears the volatile settings, and so applies the pending ones.
        self.pending_ecc: bool = kept.get("ecc", True)
        self.ecc: bool = volatile.get("ecc", self.pending_ecc)
        self.mig: bool = volatile.get("mig", kept.get("mig", False))
        self.pending_mig: bool = kept.get("mig", False) if self.model.keeps_mig_mode else self.mig
        self.persistence: bool = volatile.get("persistence", False)
        self.power_limit: float = volatile.get("power_limit", self.model.max_watts)
        profiles = {profile.id: profile for profile in self.model.profiles}
        self.instances = [Instance(profiles[profile_id], *rest) for profile_id, *rest in volatile.get("instances", [])]

    @property
    def mig_devices(self) -> list[Instance]:
        return sorted(
            (instance for instance in self.instances if instance.has_compute), key=lambda instance: instance.id
        )

    def free_starts(self, profile: Profile) -> list[int]:
        """Returns the slots in which a new instance of this profile can start."""
        if profile.has_media_engines and any(instance.profile.has_media_engines for instance in self.instances):
            return []
        taken = {instance.start + slot for instance in self.instances for slot in range(instance.profile.slots)}
        return [start for start in profile.starts if taken.isdisjoint(range(start, start + profile.slots))]

    def volatile_settings(self) -> dict[str, Any]:
        return {
            "ecc": self.ecc,
            "mig": self.mig,
            "persistence": self.persistence,
            "power_limit": self.power_limit,
            "instances": [(instance.profile.id, instance.start, instance.has_compute) for instance in self.instances],
        }

    def kept_settings(self) -> dict[str, Any]:
        return {"ecc": self.pending_ecc, "mig": self.pending_mig and self.model.keeps_mig_mode}

    def capability_minors(self) -> Iterator[int]:
        for instance in self.instances:
            minor = _FIRST_MINOR + (self.position * _INSTANCES_PER_GPU + instance.id) * _MINORS_PER_INSTANCE
            yield from range(minor, minor + 1 + instance.has_compute)


def read_hardware() -> dict[str, Any]:
    hardware: dict[str, Any] = json.loads(HARDWARE.read_text())
    return hardware


@contextmanager
def locked_gpus(hardware: dict[str, Any]) -> Iterator[list[Gpu]]:
    """Yields the GPUs under a lock. Changes to them are saved, even if the command then fails halfway."""
    # The folder is the lock, because every user can open it and it is never replaced.
    lock = os.open(HARDWARE.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        volatile, kept = _load(VOLATILE), _load(KEPT)
        gpus = [
            Gpu(index, fields, volatile.get(fields["uuid"], {}), kept.get(fields["uuid"], {}))
            for index, fields in enumerate(hardware["gpus"])
        ]
        before = _settings(gpus)
        try:
            yield gpus
        finally:
            if (after := _settings(gpus)) != before:
                _store(VOLATILE, volatile | after[0])
                _store(KEPT, kept | after[1])
                _update_capabilities(gpus)
    finally:
        os.close(lock)


def _settings(gpus: list[Gpu]) -> tuple[dict[str, Any], dict[str, Any]]:
    return {gpu.uuid: gpu.volatile_settings() for gpu in gpus}, {gpu.uuid: gpu.kept_settings() for gpu in gpus}


def _load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def _store(path: Path, settings: dict[str, Any]) -> None:
    _make_folder(path.parent)
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(settings))
    draft.chmod(0o644)
    draft.rename(path)


def _make_folder(path: Path) -> None:
    path.mkdir(exist_ok=True)
    path.chmod(0o755)


def _update_capabilities(gpus: list[Gpu]) -> None:
    if not OWNS_DEVICES.exists():
        return
    _make_folder(_CAPABILITIES)
    wanted = {_CAPABILITIES / f"nvidia-cap{minor}" for gpu in gpus for minor in gpu.capability_minors()}
    present = set(_CAPABILITIES.iterdir())
    for path in present - wanted:
        path.unlink()
    for path in wanted - present:
        path.symlink_to(os.devnull)
