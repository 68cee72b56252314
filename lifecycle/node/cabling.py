"""Lists a node's NICs and RDMA adapters."""

import json
from pathlib import Path
from typing import Any, Dict, List

from lifecycle.node.reading import UnreadableError, output_of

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
        links = json.loads(output_of(["ip", "-json", "link", "show"], seconds=20))
        return {"links": [{key: link.get(key) for key in keys} for link in links], "adapters": adapters()}
    except (OSError, ValueError, UnreadableError) as error:
        return {"error": f"its NICs cannot be listed: {error}"}
