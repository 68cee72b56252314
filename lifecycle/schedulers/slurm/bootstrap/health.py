"""The health check that slurmd runs on each node."""

import json
import math
from pathlib import Path

from lifecycle.access.programs import read_program
from lifecycle.kinds.files.resource import file_resource
from lifecycle.schedulers.slurm.bootstrap import health_agent
from lifecycle.schedulers.slurm.bootstrap.model import ComputeNode, HealthCheck
from lifecycle.sdk.document import Document
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.documents import HEADER, config_file
from lifecycle.stages.hardware.inside.agents import LOG_AGENTS
from lifecycle.stages.hardware.inside.model import InBand
from lifecycle.stages.hardware.model import profile_names

PROGRAM = "/usr/local/sbin/lifecycle-slurm-health"


def slurm_settings(check: HealthCheck | None) -> dict[str, str]:
    return {"HealthCheckProgram": PROGRAM, "HealthCheckInterval": str(math.ceil(check.interval))} if check else {}


def profiles_by_node(site: Site, check: HealthCheck | None) -> dict[str, str]:
    """Returns the hardware profile of each node whose check must follow one."""
    return profile_names(site) if check else {}


def node_document(site: Site, check: HealthCheck, size: ComputeNode, profile: str | None) -> Document:
    program = f"#!/usr/bin/env python3\n{HEADER}{read_program(*LOG_AGENTS, Path(health_agent.__file__))}\n"
    rules = site.configs["hardware"].profiles[profile].in_band if profile else None
    settings = {"gpus": size.gpus, "timeout": check.timeout, "commands": check.commands}
    orders = json.dumps(settings | {"severities": (rules or InBand()).severities}, indent=2)
    installed = {("files", PROGRAM): file_resource(PROGRAM, program.encode(), mode="0755")}
    return installed | config_file(health_agent.ORDERS, f"{orders}\n")
