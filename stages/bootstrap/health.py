"""Gives Slurm's health check what it needs from the hardware stage."""

from pathlib import Path

from lifecycle.access.programs import read_program
from lifecycle.schedulers.slurm.bootstrap.health import HealthInputs
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap import health_agent
from lifecycle.stages.hardware.in_band.model import InBand
from lifecycle.stages.hardware.model import profile_names


def health_inputs(site: Site) -> HealthInputs:
    profiles = profile_names(site)
    rules = {
        name: site.configs["hardware"].profiles[name].in_band if name else None for name in {None, *profiles.values()}
    }
    severities = {name: (in_band or InBand()).severities for name, in_band in rules.items()}
    return HealthInputs(read_program(Path(health_agent.__file__)), profiles, severities)
