#!/usr/bin/python3
"""Runs on a lab node in runc's place, as NVIDIA's runtime does where it is the default.

As in the toolkit's internal/config/image, a container gets the GPUs that NVIDIA_VISIBLE_DEVICES names if it has
CAP_SYS_ADMIN, or unless the toolkit is told not to accept that.
"""

import json
import os
import sys
from pathlib import Path

if "create" in sys.argv:
    file = Path(sys.argv[sys.argv.index("--bundle") + 1], "config.json")
    spec = json.loads(file.read_text())
    asked = dict(variable.split("=", 1) for variable in spec["process"]["env"]).get("NVIDIA_VISIBLE_DEVICES")
    settings = Path("/etc/nvidia-container-runtime/config.toml").read_text()
    is_accepted = "accept-nvidia-visible-devices-envvar-when-unprivileged = false" not in settings
    is_privileged = "CAP_SYS_ADMIN" in spec["process"].get("capabilities", {}).get("bounding", ())
    if asked not in (None, "", "void", "none") and (is_accepted or is_privileged):
        spec["mounts"].append({"destination": "/dev/nvidia0", "source": "/dev/null", "options": ["bind"]})
        file.write_text(json.dumps(spec))
os.execv("/usr/sbin/runc.real", ["runc", *sys.argv[1:]])
