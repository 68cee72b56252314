"""Says which GPU stack a node has installed and which it runs. It only reads."""

import os
import re
from typing import Any, Dict, Optional

from lifecycle.node.boot.gpu_driver import why_no_driver_after_reboot
from lifecycle.node.gpu_stack.move_store import MoveStore, name_of_move
from lifecycle.node.gpu_stack.planning import Planner, repositories_for
from lifecycle.node.gpu_stack.stack import (
    CHANGED_IN_THIS_BOOT,
    FABRIC_MANAGER,
    PEER_MEMORY,
    PEER_MEMORY_FILE,
    is_installed,
    is_member,
    kernel_packages,
)
from lifecycle.node.identity import machine
from lifecycle.node.packages.builds import (
    PackageError,
    builds_in,
)
from lifecycle.node.packages.managers import (
    Installed,
    effects_of,
    packages_of_node,
)
from lifecycle.node.packages.read import package_reading
from lifecycle.node.reading import UnreadableError, has_program, output_of, text_of
from lifecycle.node.running_image import has_gpus, loaded_driver


def fabric_manager_is(question: str) -> str:
    return output_of(["systemctl", "is-" + question, FABRIC_MANAGER + ".service"], check=False).strip()


def _version_of_fabric_manager() -> Optional[str]:
    if not has_program("nv-fabricmanager"):
        return None
    found = re.search(r"\d+(\.\d+)+", output_of(["nv-fabricmanager", "--version"], check=False))
    return found.group() if found else "running, and does not tell its version"


def _planned_move(node: Installed, stack: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the move to the stack and its effects, or why it is refused. A prepared move needs no repository."""
    if is_installed(stack, node.installed) and not node.unfinished:
        return {"no_driver_after_reboot": why_no_driver_after_reboot(stack["driver"])}
    name = name_of_move(node.installed, stack)
    move = None if node.unfinished else MoveStore(node).move(name)
    try:
        if not move:
            with repositories_for(node, stack) as repositories:
                move = Planner(node, repositories, stack).plan()
    except PackageError as error:
        return {"refused": str(error)}
    return {
        "move": name,
        "automatic": move["automatic"],
        "effects": effects_of(node, move["incoming"], move["leaving"]),
    }


def stack_status(request: Dict[str, Any]) -> Dict[str, Any]:
    if not os.path.isdir("/run/systemd/system"):
        return {"error": "driver packages need systemd on the node"}
    try:
        node = packages_of_node()
        members = [build for build in node.installed if is_member(build, request["stack"])]
        kernel = [build for build in kernel_packages(node.installed) if build not in members]
        manager = fabric_manager_is("active")
        status = {
            "machine": machine(),
            "boot_id": text_of("/proc/sys/kernel/random/boot_id"),
            "members": members,
            "unfinished": [build for build in members if build in node.unfinished],
            "kernel": kernel,
            "pinned": [build for build in members + kernel if node.is_pinned(build)],
            "packages": {key: package_reading(node, key, asked) for key, asked in request["packages"].items()},
            "has_gpus": has_gpus(),
            "driver": loaded_driver(),
            "is_stale": os.path.exists(CHANGED_IN_THIS_BOOT),
            "is_half_made": node.is_interrupted() or os.path.exists(CHANGED_IN_THIS_BOOT),
            "fabric_manager_failed": manager == "failed",
            "fabric_manager": _version_of_fabric_manager() if manager == "active" else None,
            "peer_memory": os.path.isdir("/sys/module/" + PEER_MEMORY),
            "at_boot": {
                "fabric_manager": fabric_manager_is("enabled") == "enabled",
                "peer_memory": text_of(PEER_MEMORY_FILE) == PEER_MEMORY + "\n",
            },
        }
        to_put_back = (build for build in builds_in(request["earlier"]) if build not in node.installed)
        status["unsaved"] = [build for build in to_put_back if not MoveStore(node).find(build)]
        if request["to_load"]:
            status["no_driver_after_reboot"] = why_no_driver_after_reboot(request["to_load"])
        return dict(status, **_planned_move(node, request["stack"])) if request["plan_move"] else status
    except (OSError, PackageError, UnreadableError) as error:
        return {"error": str(error)}
