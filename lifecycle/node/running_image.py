"""Says which kernel and GPU driver a node has loaded. It only reads."""

import glob
import os
import re
from typing import Any, Dict, Optional

from lifecycle.node.commands import run
from lifecycle.node.reading import has_program, value_in

_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
_SMI_SECONDS = 20


def loaded_driver() -> Optional[str]:
    """Returns the version of the loaded module, which new packages do not change until it is loaded again."""
    version = value_in("/sys/module/nvidia/version")
    # Where the module does not show, as in a container, only the tool can say. Without a device it would load one.
    if version or not (glob.glob("/dev/nvidia[0-9]*") and has_program("nvidia-smi")):
        return version or None
    argv = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    done = run(argv, _SMI_SECONDS)
    if done.status is None:
        raise OSError(f"nvidia-smi did not answer within {_SMI_SECONDS} s")
    found = re.search(r"(?m)^\d+(\.\d+)+$", done.output)
    return found.group() if found else None


def has_gpus() -> bool:
    on_the_bus = (
        value_in(device + "/vendor") == _NVIDIA and value_in(device + "/class").startswith(_DISPLAY_CLASS)
        for device in glob.glob("/sys/bus/pci/devices/*")
    )
    return bool(glob.glob("/dev/nvidia[0-9]*")) or any(on_the_bus)


def running_stack() -> Dict[str, Any]:
    """Returns the running kernel and driver. Raises OSError if the driver's version cannot be read."""
    return {"kernel": os.uname().release, "driver": loaded_driver(), "has_gpus": has_gpus()}
