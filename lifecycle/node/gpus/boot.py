"""The files that put the GPUs' settings back at boot."""

import json
import os
import re
from typing import Any, Dict, Optional

from lifecycle.node.reading import text_of

GPU_BOOT_UNIT = "/etc/systemd/system/lifecycle-gpus.service"
GPU_BOOT_LINK = "/etc/systemd/system/multi-user.target.wants/lifecycle-gpus.service"
GPU_BOOT_FOLDER = "/etc/lifecycle-gpus"
GPU_BOOT_PROGRAM = GPU_BOOT_FOLDER + "/restore.py"
# Without persistence the driver forgets a power limit, and so it does at a reset for MIG. A GPU keeps its ECC mode.
GPU_BOOT_ORDER = ("persistence", "mig", "power_limit")
GPU_UNIT_TEXT = """\
# Written by lifecycle from day2.yaml.
[Unit]
Description=Put back the settings and MIG instances of the GPUs
After=systemd-modules-load.service nvidia-persistenced.service nvidia-fabricmanager.service
Before=slurmd.service kubelet.service nvidia-dcgm.service dcgm.service
Before=nvidia-dcgm-exporter.service dcgm-exporter.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={python} -I {program}
TimeoutStartSec=10min

[Install]
WantedBy=multi-user.target
"""


def gpu_boot_file(setting: str) -> str:
    return f"{GPU_BOOT_FOLDER}/{setting}.json"


def gpu_boot_unit_is_enabled() -> bool:
    # A masked unit is a link to /dev/null.
    return all(os.path.isfile(path) and os.path.getsize(path) for path in (GPU_BOOT_LINK, GPU_BOOT_PROGRAM))


def edited_gpu_unit() -> Optional[str]:
    """Returns the unit's text if it is not as we write it."""
    text = text_of(GPU_BOOT_UNIT) or ""
    ours = GPU_UNIT_TEXT.format(python="python", program=GPU_BOOT_PROGRAM)
    return text if text and re.sub(r"(?m)^ExecStart=\S*python\S* ", "ExecStart=python ", text) != ours else None


def saved_for_gpus(setting: str) -> Dict[str, Any]:
    """Returns what is saved for boot, or {} if nothing valid is.

    `declared` has the declared values. `wishes` has those to restore, which for MIG include the instances' places.
    """
    try:
        saved = json.loads(text_of(gpu_boot_file(setting)) or "{}")
        return saved if "all" in saved["declared"] and "all" in saved["wishes"] else {}
    except (ValueError, LookupError, TypeError):
        return {}
