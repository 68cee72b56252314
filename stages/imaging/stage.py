"""From imaging.yaml to what each node must run."""

from collections.abc import Mapping
from pathlib import Path

from lifecycle.names import fold
from lifecycle.sdk.document import Document
from lifecycle.sdk.stage import Behaviour, Check, Inputs, Stage, later
from lifecycle.site.diagnostics import suggest
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.site.site import Site
from lifecycle.stages.hardware.model import profile_names
from lifecycle.stages.imaging.model import NAME, ImagingFile
from lifecycle.stages.imaging.packages.document import stack_documents
from lifecycle.stages.imaging.slots.document import image_documents
from lifecycle.stages.imaging.versions import GpuStack, clashes


def desired(inputs: Inputs) -> dict[str, Document]:
    site = inputs.site
    config: ImagingFile = site.configs[NAME]
    chosen = choices(site)
    _report_clashes(site, "images", config.images, chosen)
    _report_clashes(site, "packages", config.packages, chosen)
    for name in (each for each in config.packages if each in config.images):
        site.sources[NAME].report(("packages", name), f"{name!r} is also the name of an image", "Rename one of them.")
    documents = stack_documents(site, {node: name for node, name in chosen.items() if name in config.packages})
    documents |= image_documents(inputs, {node: name for node, name in chosen.items() if name in config.images})
    return {node: documents[node] for node in chosen if node in documents}


def choices(site: Site) -> dict[str, str]:
    """For each node of the stage, the name of what it runs."""
    source = site.sources[NAME]
    config: ImagingFile = site.configs[NAME]
    settings = {each: Setting(name, each, ("nodes", each)) for each, name in config.nodes.items()}
    names, what = [*config.images, *config.packages], "image or stack of packages" if config.packages else "image"
    for setting in settings.values():
        if setting.value not in names:
            source.report(setting.path, f"there is no {what} {setting.value!r}", suggest(setting.value, names))
    matches = selectors_by_node(site, source, {each: setting.path for each, setting in settings.items()})
    return {node: most_specific(site, source, map(settings.__getitem__, each)).value for node, each in matches.items()}


def _report_clashes(site: Site, section: str, stacks: Mapping[str, GpuStack], chosen: Mapping[str, str]) -> None:
    users: dict[str, dict[str, list[str]]] = {name: {} for name in stacks}
    for node, profile in profile_names(site).items() if any(each.driver for each in stacks.values()) else ():
        if chosen.get(node) in users and (model := site.configs["hardware"].profiles[profile].gpu_model):
            users[chosen[node]].setdefault(model, []).append(node)
    for name, stack in stacks.items():
        for clash in clashes(stack, [(model, fold(nodes)) for model, nodes in users[name].items()]):
            site.sources[NAME].report((section, name, clash.key), clash.cause, clash.remedy)


BEHAVIOUR = Behaviour(
    ImagingFile,
    desired,
    owner=later("lifecycle.stages.imaging.owner:ImagingOwner"),
    checks=(Check("health", later("lifecycle.stages.imaging.checks:healthy"), gate=True),),
    diagnose=later("lifecycle.stages.imaging.slots.diagnosis:diagnose"),
)
STAGE = Stage.from_folder(Path(__file__).parent, BEHAVIOUR)
