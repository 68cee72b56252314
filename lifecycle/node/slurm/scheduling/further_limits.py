"""The settings of QOS and associations that the site has no keys for."""

from typing import Dict

_COMMON_LIMITS = (
    *("GrpJobs", "GrpSubmitJobs", "GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "GrpWall"),
    *("MaxTRES", "MaxTRESMins", "MaxTRESPerNode", "MaxWall"),
)
FURTHER_OF_QOS = (
    *_COMMON_LIMITS,
    *("Flags", "GraceTime", "MinTRES", "Preempt", "PreemptMode", "UsageFactor", "UsageThreshold"),
    *("MaxJobsPerUser", "MaxSubmitJobsPerUser", "MaxTRESPerUser"),
    *("MaxJobsPerAccount", "MaxSubmitJobsPerAccount", "MaxTRESPerAccount"),
)
FURTHER_OF_ASSOCIATIONS = (*_COMMON_LIMITS, "Fairshare", "MaxJobs", "MaxSubmitJobs", "Priority")
_DEFAULT_LIMITS = {"GraceTime": "00:00:00", "PreemptMode": "cluster", "UsageFactor": "1.000000", "Fairshare": "1"}


def further_in(row: Dict[str, str]) -> Dict[str, str]:
    """Returns the settings in a row of sacctmgr that are not at their default, in the form that sacctmgr takes."""
    found = {name: value for name, value in row.items() if value not in ("", _DEFAULT_LIMITS.get(name))}
    if "GraceTime" in found:  # It is shown as a time, and set in seconds.
        days, _, time = found["GraceTime"].rpartition("-")
        parts = zip((days or 0, *time.split(":")), (86400, 3600, 60, 1))
        found["GraceTime"] = str(sum(int(number) * seconds for number, seconds in parts))
    return found
