"""Reads GPUs."""

import functools
from typing import Any, Dict, List

from lifecycle.node.gpus.boot import edited_gpu_unit, gpu_boot_unit_is_enabled, saved_for_gpus
from lifecycle.node.gpus.smi import GpuState, gpu_states, mig_offers_of
from lifecycle.node.reading import Readings, UnreadableError, one_by_one
from lifecycle.node.slurm.gres import GRES_OF, MIG_MARKS, gres_devices_of, read_mig_marks

GPU_SETTINGS = ("mig", "persistence", "power_limit", "ecc")


def read_gpus(keys: Dict[str, Any], snapshot: bool) -> Readings:
    marks = functools.lru_cache(maxsize=None)(read_mig_marks)
    readings = one_by_one({key: None for key in keys if key == MIG_MARKS}, lambda _: marks())
    nodes = {key: None for key in keys if key.startswith(GRES_OF)}
    readings.update(one_by_one(nodes, lambda key: marks()["nodes"].get(key[len(GRES_OF) :], {})))
    settings = {key: None for key in keys if key in GPU_SETTINGS}
    if settings:
        gpus = gpu_states(with_instances="mig" in settings)
        readings.update(one_by_one(settings, lambda setting: _read_setting(setting, gpus, snapshot)))
        for setting in settings:
            readings[setting]["known_wishes"] = keys[setting] or []
    return readings


def _read_setting(setting: str, gpus: List[GpuState], snapshot: bool) -> Dict[str, Any]:
    for gpu in gpus:
        for value in (gpu[setting], gpu.get("pending_" + setting)):
            if isinstance(value, str):
                raise UnreadableError(f"for GPU {gpu['index']}, nvidia-smi says: {value}")
    at_boot = saved_for_gpus(setting).get("declared") if gpu_boot_unit_is_enabled() else None
    reading: Dict[str, Any] = {"setting": setting, "gpus": gpus, "at_boot": at_boot}
    reading["edited_unit"] = None if setting == "ecc" else edited_gpu_unit()
    if setting == "mig":
        reading.update(read_mig_marks())
        devices = reading["devices"]
        reading["has_its_devices"] = bool(devices) and devices == gres_devices_of(gpus, "\n".join(devices))
        # GPUs of one model have the same profiles, so one is asked: one with MIG on, if there is any.
        asked = {gpu["name"]: gpu["index"] for gpu in sorted(gpus, key=lambda gpu: bool(gpu["mig"])) if snapshot}
        reading["offers"] = {name: _mig_offers_or_empty(gpus[index]) for name, index in asked.items()}
    return reading


def _mig_offers_or_empty(gpu: GpuState) -> Dict[str, Any]:
    try:
        return {} if gpu["mig"] is None else mig_offers_of(gpu["index"])
    except UnreadableError:
        if gpu["mig"]:
            raise
        return {}
