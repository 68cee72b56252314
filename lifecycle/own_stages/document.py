"""Turns a manifest into one opaque resource on each of its targets."""

import base64
import hashlib
import hmac
import json
import os
import re
from typing import Any

from lifecycle.own_stages.model import NONE, OwnStageFile
from lifecycle.own_stages.sources import check_entry, file_of, source_files
from lifecycle.sdk.document import Address, Disruption, Document, Resource
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.references import References
from lifecycle.site.site import Site

SOURCE, PROGRAM = "source", "program"
_CLAIMS = {"files": "file", "packages": "package", "services": "service", "sysctl": "sysctl"}
_DISRUPTIONS = {"none": Disruption.HARMLESS, "restart": Disruption.RESTART, "drain": Disruption.DRAIN}


def address_of(stage: str) -> Address:
    return "run", stage


def desired(name: str, inputs: Inputs) -> dict[str, Document]:
    """Returns the document of each target. Its one field is a digest of the program, its variables and its files."""
    site, references = inputs.site, inputs.references
    config: OwnStageFile = site.configs[name]
    source, key = site.sources[name], config.tool
    try:
        check_entry(references, config.tool, config.entry)
        files = source_files(references, config)
        if config.undo:
            key = "way_back"
            check_entry(references, config.tool, config.undo)
        key = "secrets"
        secrets = {variable: references.text(reference) for variable, reference in config.secrets.items()}
        key = "switches" if config.switches else config.tool
        targets = _targets(site, config)
    except ProblemError as error:
        source.report([key], error.cause, error.suggestion)
        return {}
    program: dict[str, Any] = {"entry": config.entry, "vars": _typed(config.vars), "secrets": secrets}
    if config.pulumi:
        within = {os.path.relpath(path, config.entry): content for path, content in files.items()}
        program["files"] = {path: base64.b64encode(content).decode() for path, content in within.items()}
        program["stack"] = config.stack or site.name
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    # Keyed, since a short secret could otherwise be guessed from it.
    digest = hmac.digest(inputs.derive_secret("own stages"), json.dumps([program, digests]).encode(), "sha256")
    resource = Resource(
        {SOURCE: digest.hex()[:12]},
        {PROGRAM: program},
        disruption=_DISRUPTIONS[config.disruption],
        claims=(
            *(f"{_CLAIMS[kind]}:{key}" for kind, key in config.owns.readable),
            *(f"other:{claim}" for claim in config.owns.other),
        ),
        reserves=tuple(f"file:{pattern}" for pattern in config.owns.patterns),
        place=source.place("owns"),
        retain_on_delete=config.rollback_method == NONE,
    )
    shared = {address_of(name): resource}
    return dict.fromkeys(targets, shared)


def programs(name: str, site: Site, references: References) -> dict[str, bytes]:
    """Returns the site's files that the stage and its rollback run."""
    config: OwnStageFile = site.configs[name]
    undo = [file_of(config.undo)] if config.undo and not config.pulumi else []
    return source_files(references, config) | {os.path.normpath(path): references.read_file(path) for path in undo}


def _targets(site: Site, config: OwnStageFile) -> list[str]:
    if config.pulumi:
        return [config.controller or site.select("all")[0]]
    if not config.switches:
        return site.select(config.nodes or "all")
    by_role = [name for name, switch in site.switches.items() if switch.role == config.switches]
    if not (
        chosen := [device for device in by_role or site.select_devices(config.switches) if device in site.switches]
    ):
        raise ProblemError(f"{config.switches!r} matches no switch", "Name a role, a switch, a range or a group.")
    return chosen


def _typed(value: Any) -> Any:
    """Turns text into booleans and integers where nothing is lost, so that 550.90 and 0644 stay as written."""
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, str) and re.fullmatch(r"true|false|0|-?[1-9]\d{0,17}", value, re.ASCII):
        return json.loads(value)
    return value
