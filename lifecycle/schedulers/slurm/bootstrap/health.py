"""The files and settings of the health check that slurmd runs on each node."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

from lifecycle.kinds.files.resource import file_resource
from lifecycle.node.slurm.health import HEALTH_SETTINGS
from lifecycle.schedulers.bootstrapping import HEADER, config_file
from lifecycle.schedulers.slurm.bootstrap.model import ComputeNode, HealthCheck
from lifecycle.sdk.document import Document

PROGRAM = "/usr/local/sbin/lifecycle-slurm-health"


@dataclass(frozen=True)
class HealthInputs:
    """What the health check needs to judge a node's logs as the hardware stage does."""

    program: str
    """The source of the whole program."""
    profiles: Mapping[str, str]
    """The hardware profile of each node that has one."""
    severities: Mapping[str | None, object]
    """How each profile grades logged events, as JSON. The key None is for nodes without a profile."""


def slurm_settings(check: HealthCheck | None) -> dict[str, str]:
    """Returns the settings for slurm.conf."""
    return {"HealthCheckProgram": PROGRAM, "HealthCheckInterval": str(math.ceil(check.interval))} if check else {}


def node_document(check: HealthCheck, inputs: HealthInputs, size: ComputeNode, profile: str | None) -> Document:
    """Returns the program and its settings for one node."""
    program = f"#!/usr/bin/env python3\n{HEADER}{inputs.program}\n"
    settings = {
        "gpus": size.gpus,
        "timeout": check.timeout,
        "commands": check.commands,
        "severities": inputs.severities[profile],
    }
    executable = {("files", PROGRAM): file_resource(PROGRAM, program.encode(), mode="0755")}
    return executable | config_file(HEALTH_SETTINGS, json.dumps(settings, indent=2) + "\n")
