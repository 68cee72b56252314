"""Says which units have failed, and how many GPUs the driver serves. It only reads."""

import glob
import re
from typing import Any, Dict

from lifecycle.node.commands import run
from lifecycle.node.reading import has_program, output_of

_SECONDS = 60


def _gpus() -> int:
    # Without a driver, the tool would load one.
    if not has_program("nvidia-smi") or not (glob.glob("/sys/module/nvidia") or glob.glob("/dev/nvidia[0-9]*")):
        return 0
    done = run(["nvidia-smi", "-L"], _SECONDS)
    return 0 if done.status is None else len(re.findall(r"(?m)^GPU \d+:", done.output))


def read_health(request: Dict[str, Any]) -> Dict[str, Any]:
    listing = output_of(["systemctl", "list-units", "--failed", "--plain", "--no-legend"], False, _SECONDS)
    return {"failed": [line.split()[0] for line in listing.splitlines() if line.strip()], "gpus": _gpus()}
