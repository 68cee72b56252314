"""Says which units have failed, and how many GPUs the driver serves. It only reads."""

import glob
import re
import shutil
import subprocess
from typing import Any, Dict, List, Optional

_SECONDS = 60


def _output_within_time(argv: List[str]) -> Optional[str]:
    tool = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        return tool.communicate(timeout=_SECONDS)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        tool.kill()  # It is not waited for, since a process that hangs in the driver cannot be killed.
        return None


def _gpus() -> int:
    # Without a driver, the tool would load one.
    if not shutil.which("nvidia-smi") or not (glob.glob("/sys/module/nvidia") or glob.glob("/dev/nvidia[0-9]*")):
        return 0
    return len(re.findall(r"(?m)^GPU \d+:", _output_within_time(["nvidia-smi", "-L"]) or ""))


def read_health(request: Dict[str, Any]) -> Dict[str, Any]:
    listing = _output_within_time(["systemctl", "list-units", "--failed", "--plain", "--no-legend"]) or ""
    return {"failed": [line.split()[0] for line in listing.splitlines() if line.strip()], "gpus": _gpus()}
