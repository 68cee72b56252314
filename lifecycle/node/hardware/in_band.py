"""Collects the in-band readings on the node, and changes nothing."""

import glob
import os
import re
import threading
from typing import Any, Callable, Dict

from lifecycle.node.hardware.logs import read_fabric_log, read_kernel_log
from lifecycle.node.hardware.tools import ask_tool, is_running, run_smi
from lifecycle.node.reading import value_in

PCI_DEVICES = "/sys/bus/pci/devices"
_NVIDIA, _DISPLAY, _OTHER_BRIDGE = "0x10de", "0x03", "0x0680"
# Clock tables are most of the report, and the names of users' processes need not be well-formed XML.
_NOT_NEEDED = re.compile(r"<(supported_clocks|processes|accounted_processes)>.*?</\1>|(?<=>)\s+(?=<)", re.DOTALL)


def _gpus(seconds: float) -> Dict[str, Any]:
    query = run_smi("query", seconds)
    query["out"] = _NOT_NEEDED.sub("", query["out"])
    links = run_smi("links", seconds) if query["status"] is not None and "</gpu>" in query["out"] else None
    return {"query": query, "links": links, "module": value_in("/sys/module/nvidia/version")}


def _fabric(seconds: float) -> Dict[str, Any]:
    # Without systemd, or in a container, it runs without a unit.
    running = is_running("nv-fabricmanager")
    version = ask_tool(["nv-fabricmanager", "--version"], seconds)
    service = "active" if running else ""
    if not running and version["status"] != 127:
        service = ask_tool(["systemctl", "is-active", "nvidia-fabricmanager"], seconds)["out"].strip()
    return {"version": version, "service": service}


def _pci(_: float) -> Dict[str, Any]:
    """Returns the width of the port above each GPU, and the number of NVSwitches."""
    widths, switches = {}, 0
    for device in glob.glob(PCI_DEVICES + "/*"):
        kind = value_in(device + "/class") if value_in(device + "/vendor") == _NVIDIA else ""
        if kind.startswith(_DISPLAY):
            width = value_in(os.path.dirname(os.path.realpath(device)) + "/max_link_width")
            widths[os.path.basename(device)] = int(width) if width.isdigit() else None
        elif kind.startswith(_OTHER_BRIDGE):
            switches += 1
    return {"slot_widths": widths, "nvswitches": switches}


def _rdma(seconds: float) -> Dict[str, Any]:
    return ask_tool(["ibstat"], seconds)


def read_in_band(seconds: float) -> Dict[str, Any]:
    """Reads all parts in parallel. Each makes at most two calls, and a part that fails answers with its error."""
    answers: Dict[str, Any] = {}

    def read(name: str, part: Callable[[float], Any]) -> None:
        try:
            answers[name] = part(seconds)
        except Exception as error:
            answers[name] = f"{type(error).__name__}: {error}"

    parts: Dict[str, Callable[[float], Any]] = {
        "gpus": _gpus,
        "kernel": read_kernel_log,
        "fabric": _fabric,
        "switches": read_fabric_log,
        "rdma": _rdma,
        "pci": _pci,
    }
    threads = [threading.Thread(target=read, args=item) for item in parts.items()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return answers
