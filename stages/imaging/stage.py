"""From imaging.yaml to the image that each node must run."""

import re

from lifecycle.engine.document import Disruption, Document, Resource
from lifecycle.engine.stage import Behaviour, Check, Inputs, later
from lifecycle.names import fold
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.stages.imaging.model import DIGEST_PATTERN, ImagingFile

NAME = "imaging"
ROOT = ("image", "root")


def desired(inputs: Inputs) -> dict[str, Document]:
    site, source = inputs.site, inputs.site.sources[NAME]
    config: ImagingFile = site.configs[NAME]
    documents = {name: _document(inputs, config, name) for name in config.images}
    settings = {each: Setting(image, each, ("nodes", each)) for each, image in config.nodes.items()}
    for setting in settings.values():
        if setting.value not in documents:
            source.report(setting.path, f"there is no image {setting.value!r}", suggest(setting.value, documents))
    matches = selectors_by_node(site, source, {each: setting.path for each, setting in settings.items()})
    if without := [node for node in matches if not site.nodes[node].bmc]:
        source.report(["nodes"], f"{fold(without)} cannot be imaged without a BMC", "Add `bmc` in site.yaml.")
    chosen = {
        node: most_specific(site, source, map(settings.__getitem__, each)).value for node, each in matches.items()
    }
    return {node: documents[image] for node, image in chosen.items() if image in documents}


def _document(inputs: Inputs, config: ImagingFile, name: str) -> Document:
    image, digest = config.images[name], ""
    try:
        # A file may be what sha256sum wrote, with the name after the digest.
        digest = inputs.references.public(image.sha256).partition(" ")[0].lower()
        if not inputs.references.offline and not re.fullmatch(DIGEST_PATTERN, digest):
            raise ProblemError(f"{image.sha256} does not hold a SHA-256 digest", "Put 64 hex digits there.")
    except ProblemError as error:
        inputs.site.sources[NAME].report(("images", name, "sha256"), error.cause, error.suggestion)
    fields = {"name": name, "digest": f"sha256:{digest}", "state": "committed"}
    # The rest is in the payload so that a rollback does not depend on what imaging.yaml says by then.
    payload = {
        "url": image.url,
        "disk": config.disk,
        "slot_size_mib": config.slot_size_mib,
        "boot_within": config.boot_within,
    }
    return {ROOT: Resource(fields, payload, disruption=Disruption.REBOOT, renews=True)}


BEHAVIOUR = Behaviour(
    ImagingFile,
    desired,
    owner=later("lifecycle.stages.imaging.owner:ImagingOwner"),
    checks=(Check("health", later("lifecycle.stages.imaging.checks:healthy"), gate=True),),
)
