"""The imaging stage: turns imaging.yaml into what each node must run."""

from collections.abc import Iterator, Mapping

from lifecycle.names import fold
from lifecycle.sdk.diagnosis import Diagnosis, DoctorInputs
from lifecycle.sdk.document import Document
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.stage import Check, CheckScope, Finding, Inputs, StageCode
from lifecycle.site.site import Site
from lifecycle.stages.hardware.model import profile_names
from lifecycle.stages.imaging.choices import choices
from lifecycle.stages.imaging.method_settings import configured_methods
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
    configured_methods(site, site.sources[NAME])  # Reports their errors.
    for name in (name for name in config.packages if name in config.images):
        site.sources[NAME].report(("packages", name), f"{name!r} is also the name of an image", "Rename one of them.")
    documents = stack_documents(site, {node: name for node, name in chosen.items() if name in config.packages})
    documents |= image_documents(inputs, {node: name for node, name in chosen.items() if name in config.images})
    return {node: documents[node] for node in chosen if node in documents}


def _report_clashes(site: Site, section: str, stacks: Mapping[str, GpuStack], chosen: Mapping[str, str]) -> None:
    """Reports versions that cannot work with each other, or with the GPUs of the nodes that get them."""
    users: dict[str, dict[str, list[str]]] = {name: {} for name in stacks}
    for node, profile in profile_names(site).items() if any(stack.driver for stack in stacks.values()) else ():
        if chosen.get(node) in users and (model := site.configs["hardware"].profiles[profile].gpu_model):
            users[chosen[node]].setdefault(model, []).append(node)
    for name, stack in stacks.items():
        for clash in clashes(stack, [(model, fold(nodes)) for model, nodes in users[name].items()]):
            site.sources[NAME].report((section, name, clash.key), clash.cause, clash.remedy)


# These import their modules when called, so that `validate` loads no device library.
def _owner(env: Environment) -> Owner:
    from lifecycle.stages.imaging.owner import ImagingOwner

    return ImagingOwner(env)


def _healthy(env: Environment, scope: CheckScope) -> list[Finding]:
    from lifecycle.stages.imaging.checks import healthy

    return healthy(env, scope)


def _diagnose(env: Environment, examination: DoctorInputs) -> Iterator[Diagnosis]:
    from lifecycle.stages.imaging.slots.diagnosis import diagnose

    return diagnose(env, examination)


BEHAVIOUR = StageCode(ImagingFile, desired, _owner, checks=(Check("health", _healthy, gate=True),), diagnose=_diagnose)
