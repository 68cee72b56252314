"""What `doctor` finds in the way of imaging."""

import os
from collections.abc import Iterator, Mapping

from lifecycle.errors import TargetError
from lifecycle.sdk.diagnosis import SSH, THIS_MACHINE, Diagnosis, Examination
from lifecycle.sdk.document import Work
from lifecycle.sdk.environment import Environment
from lifecycle.stages.imaging.model import NAME, ImagingFile
from lifecycle.stages.imaging.slots import power
from lifecycle.stages.imaging.slots.document import ROOT, Status
from lifecycle.stages.imaging.slots.nodes import Nodes
from lifecycle.stages.imaging.slots.proof import ServerIdentity, mismatches
from lifecycle.stages.imaging.slots.server import serving, why_cannot_listen

_FILE, _SERVE, _MEDIA, _IDENTITY = "image file", "image server", "virtual media", "identity"
_BY_HAND = "Write the deploy image to a USB stick and boot the node from it by hand, once; then apply."


def diagnose(env: Environment, seen: Examination) -> Iterator[Diagnosis]:
    work = {node: document for node, document in seen.desired.items() if ROOT in document}
    if not work or NAME in env.site.observe_only:
        return
    config: ImagingFile = env.site.configs[NAME]
    files = [each[ROOT].payload["file"] for each in work.values()] + [config.deploy and config.deploy.file]
    yield from (_file(env, name) for name in dict.fromkeys(files) if name)
    if config.serve and any(files):
        yield _server(env, config.serve.address, config.serve.port)

    new = {node: document for node, document in work.items() if node not in seen.applied_to}
    off = [node for node in new if seen.power.get(node) == "Off"]
    yield from (Diagnosis.ok(SSH, node, "it is off, and waits for its first image") for node in off)
    nodes = Nodes(env)
    statuses = _statuses(nodes, {node: document for node, document in new.items() if node not in off})
    for node, status in statuses.items():
        yield from _running(node, status, is_own=node in seen.own_nodes)
    with_bmc = [node for node in work if node in seen.power]
    yield from _media(nodes, with_bmc, off)
    yield from _identities(nodes, with_bmc, {node: each for node, each in statuses.items() if each["in_deploy"]})


def _file(env: Environment, name: str) -> Diagnosis:
    path = env.references.path(name)
    if not os.path.isfile(path):
        remedy = "Make it with `lifecycle image build`, or mend its path, which is relative to the site."
        return Diagnosis.problem(_FILE, THIS_MACHINE, f"there is no file {name}", remedy)
    if not os.access(path, os.R_OK):
        return Diagnosis.problem(_FILE, THIS_MACHINE, f"{name} cannot be read", "Give this user the right to.")
    return Diagnosis.ok(_FILE, THIS_MACHINE, f"{name} can be read")


def _server(env: Environment, address: str, port: int) -> Diagnosis:
    if why := why_cannot_listen(address):
        remedy = "In imaging.yaml, give the address at which nodes and BMCs reach this machine."
        return Diagnosis.problem(_SERVE, THIS_MACHINE, why, remedy)
    # A run that is under way has the port, or is about to need it.
    if env.has_local_run():
        return Diagnosis.ok(_SERVE, THIS_MACHINE, f"{address} is an address of this machine")
    try:
        with serving(address, port, ()):
            return Diagnosis.ok(_SERVE, THIS_MACHINE, f"it can listen on {address}, port {port}")
    except TargetError as error:
        return Diagnosis.problem(_SERVE, THIS_MACHINE, str(error), "Give another `port` under `serve`.")


def _statuses(nodes: Nodes, work: Work) -> dict[str, Status]:
    """Why a node does not answer has been said already."""
    with nodes.deploy_image_trusted(work):
        return {node: each for node, each in nodes.statuses(work).items() if not isinstance(each, TargetError)}


def _running(node: str, status: Status, *, is_own: bool) -> Iterator[Diagnosis]:
    if status["in_deploy"]:
        yield Diagnosis.ok(SSH, node, "it runs the deploy image, and waits for its first image")
    elif not status["running"] and is_own:
        detail = "it is this machine, which cannot give itself a first image, and so no later stage reaches it"
        remedy = "Leave it out of `nodes` in imaging.yaml, or image it from another machine."
        yield Diagnosis.problem("controller", node, detail, remedy)
    elif not status["running"]:
        detail = "it runs a system that was not installed from an image of this site"
        remedy = "Power it off to have it imaged, or take it out of `nodes` in imaging.yaml."
        yield Diagnosis.problem("image", node, detail, remedy)


def _media(nodes: Nodes, with_bmc: list[str], waiting: list[str]) -> Iterator[Diagnosis]:
    """Only a first image needs them, so only for the `waiting` is their lack a problem."""
    deploy = nodes.config.deploy
    if not (deploy and (deploy.url or deploy.file)):
        yield from (Diagnosis.problem(_MEDIA, node, "`deploy` has no `file` or `url`", _BY_HAND) for node in waiting)
        return
    for node, has_media in nodes.bmc(with_bmc, power.has_virtual_media).items():
        why = "its BMC has none" if has_media is False else f"they cannot be listed: {has_media}"
        if has_media is True:
            yield Diagnosis.ok(_MEDIA, node, "its BMC has a virtual CD drive")
        elif node in waiting:
            yield Diagnosis.problem(_MEDIA, node, why, f"{_BY_HAND} Some BMCs have virtual media with a licence.")
        else:
            yield Diagnosis.note(_MEDIA, node, why, "Upgrades need none. A blank disk needs a boot from a USB stick.")


def _identities(nodes: Nodes, with_bmc: list[str], in_deploy: Mapping[str, Status]) -> Iterator[Diagnosis]:
    """With a USB stick it is easy to boot the wrong server."""
    answers = nodes.bmc(with_bmc if in_deploy else (), power.identity_of)
    by_bmc = {node: each for node, each in answers.items() if not isinstance(each, TargetError)}
    inside = {
        node: ServerIdentity.of(each["serials"], each["uuid"]) for node, each in in_deploy.items() if node in by_bmc
    }
    wrong = mismatches(by_bmc, inside)
    for node in inside:
        if node in wrong:
            remedy = "See that its `address` and its BMC's `url` belong to one server."
            yield Diagnosis.problem(_IDENTITY, node, wrong[node].partition("; ")[0], remedy)
        else:
            yield Diagnosis.ok(_IDENTITY, node, "the deploy image runs on the server behind its BMC")
