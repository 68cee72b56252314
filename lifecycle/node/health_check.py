"""Starts Slurm's health check, with the hardware stage's reading of logs."""

from typing import Any, Dict, List

from lifecycle.node.hardware.logs import events_in, fatal_among, log_text, read_logs
from lifecycle.node.slurm.health import run_health_check


def fatal_events(settings: Dict[str, Any]) -> List[str]:
    """Returns the logged events that make a node unfit in a scan. As in a scan, an unreadable log drains nothing."""
    events = events_in(log_text(*read_logs(settings["timeout"] / 2)))
    return fatal_among(events, settings.get("severities", {}))


def check_health() -> None:
    run_health_check(fatal_events)
