"""Returns a node's Python version, whether it runs as root, and its time."""

import os
import sys
import time
from typing import Any, Dict


def describe_node(_: Any) -> Dict[str, Any]:
    return {"python": list(sys.version_info[:2]), "is_root": os.geteuid() == 0, "time": time.time()}
