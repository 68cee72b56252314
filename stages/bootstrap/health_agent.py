"""Starts Slurm's health check, with the hardware stage's reading of logs. Standard library, Python 3.6 and up."""

from typing import Any, Dict, List

from lifecycle.schedulers.slurm.bootstrap.health_agent import run_health_check
from lifecycle.stages.hardware.in_band.log_agent import events_in, fatal_among, log_text, read_logs


def fatal_events(settings: Dict[str, Any]) -> List[str]:
    """Returns the logged events that make a node unfit in a scan. As in a scan, an unreadable log drains nothing."""
    events = events_in(log_text(*read_logs(settings["timeout"] / 2)))
    return fatal_among(events, settings.get("severities", {}))


if __name__ == "__main__":
    run_health_check(fatal_events)
