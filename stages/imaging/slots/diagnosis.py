"""Finds what would keep nodes from being imaged, for `doctor`."""

import os
from collections.abc import Iterator, Mapping

from lifecycle.errors import TargetError
from lifecycle.sdk.diagnosis import SSH, THIS_MACHINE, Diagnosis, DoctorInputs
from lifecycle.sdk.document import Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.imaging_method import BootSupport
from lifecycle.stages.imaging.model import NAME, ImagingFile
from lifecycle.stages.imaging.slots import power
from lifecycle.stages.imaging.slots.booting import Method, methods_of
from lifecycle.stages.imaging.slots.document import ROOT, Status
from lifecycle.stages.imaging.slots.nodes import Nodes
from lifecycle.stages.imaging.slots.proof import ServerIdentity, mismatches
from lifecycle.stages.imaging.slots.server import serving, why_cannot_listen

_FILE, _SERVE, _IDENTITY = "image file", "image server", "identity"
_BY_HAND = "Write the deploy image to a USB stick and boot the node from it by hand, once; then apply."


def diagnose(env: Environment, examination: DoctorInputs) -> Iterator[Diagnosis]:
    work = {node: document for node, document in examination.desired.items() if ROOT in document}
    if not work or NAME in env.site.observe_only:
        return
    config: ImagingFile = env.site.configs[NAME]
    methods = methods_of(env)
    files = [document[ROOT].payload["file"] for document in work.values()] + [config.deploy and config.deploy.file]
    files += [name for method in methods for name in method.files]
    yield from (_file(env, name) for name in dict.fromkeys(files) if name)
    if config.serve and any(files):
        yield _server(env, config.serve.address, config.serve.port)

    new = {node: document for node, document in work.items() if node not in examination.applied_to}
    off = [node for node in new if examination.power.get(node) == "Off"]
    yield from (Diagnosis.ok(SSH, node, "it is off, and waits for its first image") for node in off)
    nodes = Nodes(env)
    statuses = _statuses(nodes, {node: document for node, document in new.items() if node not in off})
    for node, status in statuses.items():
        yield from _running(node, status, is_own=node in examination.own_nodes)
    with_bmc = [node for node in work if node in examination.power]
    yield from _boot_methods(methods, with_bmc, off)
    yield from _identities(nodes, with_bmc, {node: status for node, status in statuses.items() if status["in_deploy"]})


def _file(env: Environment, name: str) -> Diagnosis:
    path = env.references.path(name)
    if not os.path.isfile(path):
        remedy = "Make it with `lifecycle image build`, or fix its path, which is relative to the site."
        return Diagnosis.problem(_FILE, THIS_MACHINE, f"there is no file {name}", remedy)
    if not os.access(path, os.R_OK):
        return Diagnosis.problem(_FILE, THIS_MACHINE, f"{name} cannot be read", "Give this user read access.")
    return Diagnosis.ok(_FILE, THIS_MACHINE, f"{name} can be read")


def _server(env: Environment, address: str, port: int) -> Diagnosis:
    if why := why_cannot_listen(address):
        remedy = "In imaging.yaml, give the address at which nodes and BMCs reach this machine."
        return Diagnosis.problem(_SERVE, THIS_MACHINE, why, remedy)
    # A run in progress has the port, or is about to need it.
    if env.has_local_run():
        return Diagnosis.ok(_SERVE, THIS_MACHINE, f"{address} is an address of this machine")
    try:
        with serving(address, port, ()):
            return Diagnosis.ok(_SERVE, THIS_MACHINE, f"it can listen on {address}, port {port}")
    except TargetError as error:
        return Diagnosis.problem(_SERVE, THIS_MACHINE, str(error), "Give another `port` under `serve`.")


def _statuses(nodes: Nodes, work: Work) -> dict[str, Status]:
    """Returns the statuses of the nodes that answer. `doctor` has already reported the others."""
    with nodes.deploy_image_trusted(work):
        return {node: status for node, status in nodes.statuses(work).items() if not isinstance(status, TargetError)}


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


def _boot_methods(methods: list[Method], with_bmc: list[str], waiting: list[str]) -> Iterator[Diagnosis]:
    """Yields what each imaging method can do for each node.

    Only a first image needs a method, so it is a problem only if a node is waiting for one and would not be booted.
    """
    answers: dict[str, dict[Method, BootSupport | TargetError]] = {node: {} for node in with_bmc}
    for method in methods:
        reason = method.booter.why_unusable()
        supports = dict.fromkeys(waiting, BootSupport(False, reason)) if reason else method.check(with_bmc)
        for node, support in supports.items():
            answers[node][method] = support
    for node, by_method in answers.items():
        # A plan, too, stops at the first method that can boot the node or that cannot be checked.
        deciding = next(
            (answer for answer in by_method.values() if isinstance(answer, TargetError) or answer.can_boot), None
        )
        for method, answer in by_method.items():
            support = (
                BootSupport(False, f"it cannot be checked: {answer}") if isinstance(answer, TargetError) else answer
            )
            if support.can_boot:
                yield Diagnosis.ok(method.title, node, support.detail)
            elif isinstance(deciding, BootSupport):
                yield Diagnosis.note(method.title, node, support.detail, "Another of the site's methods can boot it.")
            elif node in waiting:
                yield Diagnosis.problem(method.title, node, support.detail, f"{_BY_HAND} {support.remedy}".strip())
            else:
                remedy = "An upgrade does not need it. A blank disk needs a boot from a USB stick."
                yield Diagnosis.note(method.title, node, support.detail, remedy)


def _identities(nodes: Nodes, with_bmc: list[str], in_deploy: Mapping[str, Status]) -> Iterator[Diagnosis]:
    """Checks which server each deploy image runs on. With a USB stick it is easy to boot the wrong one."""
    answers = nodes.on_bmcs(with_bmc if in_deploy else (), power.identity_of)
    by_bmc = {node: identity for node, identity in answers.items() if not isinstance(identity, TargetError)}
    inside = {
        node: ServerIdentity.of(status["serials"], status["uuid"])
        for node, status in in_deploy.items()
        if node in by_bmc
    }
    wrong = mismatches(by_bmc, inside)
    for node in inside:
        if node in wrong:
            remedy = "Check that its `address` and its BMC's `url` belong to one server."
            yield Diagnosis.problem(_IDENTITY, node, wrong[node], remedy)
        else:
            yield Diagnosis.ok(_IDENTITY, node, "the deploy image runs on the server behind its BMC")
