"""Runs on the node, and only reads. Standard library, Python 3.6 and up."""

import glob
import os
import shutil
import subprocess
from typing import Any, Dict, Optional

_LISTINGS = (
    ["dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Package} ${Version}\\n"],
    ["rpm", "--query", "--all", "--queryformat", "installed %{NAME} %{VERSION}-%{RELEASE}\\n"],
)


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as stream:
            return stream.read().strip()
    except OSError:
        return ""


def _packages() -> Optional[str]:
    for argv in _LISTINGS:
        if shutil.which(argv[0]):
            return subprocess.check_output(argv, stdin=subprocess.DEVNULL, timeout=45).decode(errors="replace")
    return None


def answer(_: Any) -> Dict[str, Any]:
    release = dict(line.partition("=")[::2] for line in _text("/etc/os-release").splitlines())
    adapters = {path.split("/")[-2]: _text(path) for path in glob.glob("/sys/class/infiniband/*/fw_ver")}
    return {
        "system": {"kernel": os.uname().release, "os": release.get("PRETTY_NAME", "unknown").strip('"')},
        "nic_firmware": adapters,
        "packages": _packages(),
    }
