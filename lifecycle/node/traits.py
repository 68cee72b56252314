"""Reads a node's traits."""

import glob
import os
from typing import Any, Dict, Optional

from lifecycle.node.distribution import os_family, os_release
from lifecycle.node.reading import UnreadableError, has_program, output_of, value_in

_LISTINGS = {
    "debian": ["dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Package} ${Version}\\n"],
    "rhel": ["rpm", "--query", "--all", "--queryformat", "installed %{NAME} %{VERSION}-%{RELEASE}\\n"],
}


def _packages() -> Optional[str]:
    try:
        # Of the other systems, SUSE and its like have RPM.
        argv = _LISTINGS.get(os_family(), _LISTINGS["rhel"])
    except UnreadableError:
        return None
    return output_of(argv) if has_program(argv[0]) else None


def read_traits(_: Any) -> Dict[str, Any]:
    adapters = {path.split("/")[-2]: value_in(path) for path in glob.glob("/sys/class/infiniband/*/fw_ver")}
    return {
        "system": {"kernel": os.uname().release, "os": os_release().get("PRETTY_NAME", "unknown")},
        "nic_firmware": adapters,
        "packages": _packages(),
    }
