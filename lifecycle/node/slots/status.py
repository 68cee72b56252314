"""Says which server this is, which image it runs, and which slot it would boot. It only reads."""

import os
import re
import shutil
from pathlib import Path
from typing import Any, Dict, Optional

from lifecycle.node.running_image import running_stack
from lifecycle.node.slots.disk import (
    HOST_KEY,
    Disk,
    boot_id,
    disk_of,
    run,
    running_identity,
)
from lifecycle.node.slots.hints import disk_by_hints, list_drives


def _dmi(name: str) -> Optional[str]:
    try:
        return Path("/sys/class/dmi/id", name).read_text(errors="replace").strip()
    except OSError:
        return None


def _is_starting() -> bool:
    return run("systemctl", "is-system-running", check=False).strip() in (b"initializing", b"starting")


def slurm_state_on_root(config: str = "/etc/slurm/slurm.conf", root: str = "/") -> Optional[str]:
    """Returns the folder with the Slurm controller's queue, if it is on the root file system."""
    try:
        named = re.findall(r'(?im)^\s*StateSaveLocation\s*=\s*"?([^\s"#]+)', Path(config).read_text(errors="replace"))
        folder = named[-1] if named else "/var/spool"
        return os.path.realpath(folder) if os.stat(f"{folder}/job_state").st_dev == os.stat(root).st_dev else None
    except OSError:
        return None


def slot_status(request: Dict[str, Any]) -> Dict[str, Any]:
    running = running_identity()
    status: Dict[str, Any] = {
        "boot_id": boot_id(),
        "serials": [_dmi("product_serial"), _dmi("board_serial")],
        "uuid": _dmi("product_uuid"),
        "running": running,
    }
    try:
        if running:
            disk = disk_of(running, list_drives)
            entries = disk.entries()
            entry = entries.get(running["slot"])
            status["entry"] = entry.name if entry else None
            status["committed"] = bool(entry and entry.committed)
            status["next_slot"] = list(entries)[-1] if entries else None
            status["next_is_committed"] = bool(entries) and entries[status["next_slot"]].committed
            status["has_committed_slot"] = any(other.committed for other in entries.values())
            if request.get("slots"):
                status["idle"] = disk.identity(disk.idle_slot())
                status["slurm_state"] = slurm_state_on_root()
                status["missing_tools"] = [name for name in ("zstd", "mcopy", "mren") if not shutil.which(name)]
        if running and request.get("stack"):
            status.update(running_stack())
        if request.get("start"):
            status["is_starting"] = _is_starting()
        if request.get("host_key_on"):
            disk = Disk(disk_by_hints(request["host_key_on"]))
            status["host_key"] = disk.read(disk.idle_slot(), HOST_KEY + ".pub").decode()
    except OSError as error:
        return {"error": str(error)}
    return status
