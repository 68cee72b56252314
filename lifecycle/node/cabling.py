"""Runs on a node, and lists its NICs and RDMA adapters."""

import json
import subprocess
from pathlib import Path
from typing import Any, Dict, List

ADAPTERS = Path("/sys/class/infiniband")


def adapters() -> List[Dict[str, Any]]:
    return [
        {
            "name": guid.parent.name,
            "guid": guid.read_text().strip(),
            "netdevs": [device.name for device in guid.parent.glob("device/net/*")],
        }
        for guid in sorted(ADAPTERS.glob("*/node_guid"))
    ]


def list_nics(_: Any) -> Dict[str, Any]:
    """Returns the node's links and RDMA adapters, or an `error`."""
    keys = ("ifname", "altnames", "address", "permaddr", "mtu", "flags")
    try:
        links = json.loads(subprocess.check_output(["ip", "-json", "link", "show"], timeout=20).decode())
        return {"links": [{key: link.get(key) for key in keys} for link in links], "adapters": adapters()}
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        return {"error": f"its NICs cannot be listed: {error}"}
