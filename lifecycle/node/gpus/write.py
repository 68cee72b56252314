"""Applies the GPUs' settings, in a change and at boot."""

import contextlib
import json
import os
import sys
from typing import Any, Dict, List

from lifecycle.node.atomic import replace_file
from lifecycle.node.changes import NotWrittenError, python_for_boot
from lifecycle.node.gpus.boot import (
    GPU_BOOT_FOLDER,
    GPU_BOOT_LINK,
    GPU_BOOT_ORDER,
    GPU_BOOT_PROGRAM,
    GPU_BOOT_UNIT,
    GPU_UNIT_TEXT,
    edited_gpu_unit,
    gpu_boot_file,
    gpu_boot_unit_is_enabled,
    saved_for_gpus,
)
from lifecycle.node.gpus.settings import GpuError, set_on_gpus
from lifecycle.node.gpus.slurm import (
    restart_slurm_daemon,
    slurm_conf_changed_by,
    update_controller_gres,
    write_own_gres,
)
from lifecycle.node.gpus.smi import gpu_states
from lifecycle.node.gpus.values import current_gpu_values, gpus_have
from lifecycle.node.reading import UnreadableError, output_of


def write_gpus(request: Dict[str, Any], check: bool) -> List[str]:
    changed: List[str] = []
    try:
        for setting in (*GPU_BOOT_ORDER, "ecc"):
            if setting in request["settings"] and _converge(setting, request, check):
                changed.append("gpus " + setting)
        if request["gres"]:
            changed += [
                "gpus gres " + node
                for node in update_controller_gres(request["gres"], request["must_be_accepted"], check)
            ]
    except GpuError as error:
        raise NotWrittenError(str(error)) from None
    return changed


def restore_gpus() -> None:
    """Applies the saved settings. The boot unit runs this."""
    errors = []
    for setting in GPU_BOOT_ORDER:
        saved = saved_for_gpus(setting)
        try:
            if saved:
                set_on_gpus(setting, saved["wishes"], False)
            if saved.get("gres"):
                write_own_gres(saved["node"], saved["gres"], False)
        except (GpuError, UnreadableError, OSError) as error:
            errors.append(f"{setting}: {error}")
    sys.exit("\n".join(errors) or None)


def _converge(setting: str, request: Dict[str, Any], check: bool) -> bool:
    item = request["settings"][setting]
    if item.get("gres"):  # Raises, before anything has changed, if Slurm could not follow.
        slurm_conf_changed_by({item["node"]: {"gres": item["gres"], "layout": ""}})
    changed = set_on_gpus(setting, item["wishes"], check)
    if setting == "mig" and (write_own_gres(item["node"], item["gres"], check) or (changed and item["gres"])):
        changed = True
        if not check:
            restart_slurm_daemon("slurmd")
    if setting == "ecc":
        return changed
    at_boot = saved_for_gpus(setting).get("declared") if gpu_boot_unit_is_enabled() else None
    changed = changed or at_boot != item["at_boot"] or edited_gpu_unit() != item.get("edited_unit")
    if changed and not check:
        _save_for_boot(setting, item, request["program"])
        if item.get("edited_unit"):
            replace_file(GPU_BOOT_UNIT, item["edited_unit"])
            _try_systemctl("daemon-reload")
    return changed


def _save_for_boot(setting: str, item: Dict[str, Any], program: str) -> None:
    if item["at_boot"]:
        saved = {"declared": item["at_boot"], "wishes": item["at_boot"]}
        if setting == "mig":
            gpus = gpu_states(with_instances=True)
            desired = (
                current_gpu_values(setting, gpus) if gpus_have(setting, item["at_boot"], gpus) else item["at_boot"]
            )
            saved.update({"wishes": desired, "node": item["node"], "gres": item["gres"]})
        for folder in (GPU_BOOT_FOLDER, os.path.dirname(GPU_BOOT_LINK)):
            os.makedirs(folder, 0o755, exist_ok=True)
        replace_file(gpu_boot_file(setting), json.dumps(saved) + "\n")
        replace_file(GPU_BOOT_PROGRAM, program)
        _write_unit()
        _remove_if_there(GPU_BOOT_LINK)
        os.symlink(GPU_BOOT_UNIT, GPU_BOOT_LINK)
    else:
        _remove_if_there(gpu_boot_file(setting))
        if any(map(saved_for_gpus, GPU_BOOT_ORDER)):
            if edited_gpu_unit():
                _write_unit()
                _try_systemctl("daemon-reload")
            return
        _try_systemctl("stop", os.path.basename(GPU_BOOT_UNIT))
        _try_systemctl("reset-failed", os.path.basename(GPU_BOOT_UNIT))
        _remove_if_there(GPU_BOOT_LINK)
        _remove_if_there(GPU_BOOT_UNIT)
        _remove_if_there(GPU_BOOT_PROGRAM)
        with contextlib.suppress(OSError):  # It stays if somebody has put a file there.
            os.rmdir(GPU_BOOT_FOLDER)
    _try_systemctl("daemon-reload")


def _write_unit() -> None:
    replace_file(GPU_BOOT_UNIT, GPU_UNIT_TEXT.format(python=python_for_boot(), program=GPU_BOOT_PROGRAM))


def _remove_if_there(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _try_systemctl(*arguments: str) -> None:
    if os.path.isdir("/run/systemd/system"):
        output_of(["systemctl", *arguments], check=False)
