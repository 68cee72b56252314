"""Gives Slurm's health check what it needs from the hardware stage."""

from lifecycle.access.programs import Program
from lifecycle.node.health_check import check_health
from lifecycle.schedulers.slurm.bootstrap.health import HealthInputs
from lifecycle.site.site import Site
from lifecycle.stages.hardware.in_band.model import InBand
from lifecycle.stages.hardware.model import profile_names


def health_inputs(site: Site) -> HealthInputs:
    profiles = profile_names(site)
    rules = {
        name: site.configs["hardware"].profiles[name].in_band if name else None for name in {None, *profiles.values()}
    }
    severities = {name: (in_band or InBand()).severities for name, in_band in rules.items()}
    return HealthInputs(Program.of(check_health).script(), profiles, severities)
