"""Runs one test on the node, unless its GPUs are in use."""

import time
from typing import Any, Dict

from lifecycle.node.hardware.tools import ask_tool, run_smi

# Killed outright, dcgmi would leave its diagnostic running in the host engine.
_GRACE_SECONDS = 10


def run_acceptance(request: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the test's output as `test`. If it cannot run, returns `mig`, or nvidia-smi's output as `smi`."""
    argv, smi_timeout = request["argv"], request["smi_timeout"]
    query = run_smi("query", smi_timeout)
    count = query["out"].count("<gpu id=")
    if query["status"] is None or (not count and any("{gpus}" in word for word in argv)):
        return {"smi": query}
    if "<current_mig>Enabled<" in query["out"]:
        return {"mig": True}
    argv = [word.replace("{gpus}", str(count)) for word in argv]
    settled = time.monotonic() + request["settle"]
    while True:
        jobs = run_smi("jobs", smi_timeout)
        if jobs["status"] == 0 and jobs["out"].strip() in ("", "No running processes found"):
            return {"test": ask_tool(argv, request["timeout"], grace=_GRACE_SECONDS)}
        if jobs["status"] != 0 or time.monotonic() >= settled:
            return {"smi": jobs}
        time.sleep(0.5)
