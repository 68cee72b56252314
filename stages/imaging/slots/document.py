"""Builds the desired document of a node that runs an image, and turns a node's status into the same fields."""

from collections.abc import Mapping
from typing import Any

from lifecycle.names import fold
from lifecycle.sdk.document import Address, Disruption, Document, Fields, Resource
from lifecycle.sdk.stage import Inputs
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.site.site import Site
from lifecycle.stages.imaging.image_model import DiskHints
from lifecycle.stages.imaging.model import NAME, ImagingFile
from lifecycle.stages.imaging.slots.digests import digest_of
from lifecycle.stages.imaging.versions import numbers_of

ROOT = ("image", "root")
SLOT = ("image", "slot")
"""A resource of its own, because a commit alone needs no reboot and leaves later stages' work in place."""
SETTLED = {"state": "settled"}
_NOT_LOADED = "not loaded"
Status = dict[str, Any]
"""The answer of node/slots/status.py."""


def image_documents(inputs: Inputs, image_of: Mapping[str, str]) -> dict[str, Document]:
    """Returns the desired document of each node, given the name of its image."""
    site = inputs.site
    config: ImagingFile = site.configs[NAME]
    digests = {name: digest_of(inputs, name) for name in config.images}
    hints = _hints(site, config)
    _report_gaps(site, config, image_of, hints)
    choices = {node: (image, hints.get(node, config.disk)) for node, image in image_of.items()}
    documents = {(name, disk): _document(config, name, digests[name], disk) for name, disk in set(choices.values())}
    return {node: documents[choice] for node, choice in choices.items()}


def _hints(site: Site, config: ImagingFile) -> dict[str, DiskHints]:
    source = site.sources[NAME]
    settings = {selector: Setting(hints, selector, ("disks", selector)) for selector, hints in config.disks.items()}
    matches = selectors_by_node(site, source, {selector: setting.path for selector, setting in settings.items()})
    return {
        node: most_specific(site, source, (settings[key] for key in selectors)).value
        for node, selectors in matches.items()
    }


def _report_gaps(site: Site, config: ImagingFile, nodes: Mapping[str, str], hints: Mapping[str, DiskHints]) -> None:
    report = site.sources[NAME].report
    if without := [node for node in nodes if not site.nodes[node].bmc]:
        report(["nodes"], f"{fold(without)} cannot be imaged without a BMC", "Add `bmc` in site.yaml.")
    if not config.disk and (without := [node for node in nodes if node not in hints]):
        report(["nodes"], f"nothing says which disk of {fold(without)} gets the image", "Add `disk` or `disks`.")
    if nodes and not config.deploy:
        report(["nodes"], "a first image needs the deploy image", "Add `deploy`, with its `host_key`.")
    media = {("deploy",): config.deploy} | {("images", name): image for name, image in config.images.items()}
    for path in [path for path, medium in media.items() if medium and medium.file and not config.serve][:1]:
        report([*path, "file"], "nothing says where to serve this file", "Add `serve`, with the management address.")


def _document(config: ImagingFile, name: str, digest: str, disk: DiskHints | None) -> Document:
    image = config.images[name]
    fields = {"name": name, "digest": digest} | image.model_dump(include={"kernel", "driver"}, exclude_none=True)
    # The rest is in the payload so that a rollback does not depend on what imaging.yaml says by then.
    payload = {
        "url": image.url,
        "file": image.file,
        "disk": disk and disk.model_dump(exclude_none=True),
        "slot_size_mib": config.slot_size_mib,
        "boot_within": config.boot_within,
    }
    return {
        ROOT: Resource(fields, payload, disruption=Disruption.REBOOT, reimages=True),
        SLOT: Resource(SETTLED, {"boot_within": config.boot_within}, retain_on_delete=True),
    }


def root_fields(status: Status, wanted: Resource) -> Fields:
    """Returns the observed fields of the image, limited to those that are declared."""
    running, asked = status["running"], wanted.fields or {}
    # The digest identifies the image, so renaming it causes no reboot.
    name = asked["name"] if running["digest"] == asked.get("digest") else running["name"]
    fields = {"name": name, "digest": running["digest"]}
    if "kernel" in asked:
        fields["kernel"] = status["kernel"]
    if "driver" in asked:
        fields["driver"] = _driver(status, asked["driver"])
    return fields


def _driver(status: Status, asked: str) -> str:
    if not (loaded := status["driver"]):
        # One image also serves nodes without GPUs, which load no driver.
        return _NOT_LOADED if status["has_gpus"] else asked
    is_plain = all(part.isdecimal() for version in (loaded, asked) for part in version.split("."))
    return asked if is_plain and numbers_of(loaded) == numbers_of(asked) else str(loaded)


def slot_fields(status: Status) -> Fields:
    """Returns whether the running slot is committed and boots next, as the slot's fields."""
    slot = status["running"]["slot"]
    if not status["committed"]:
        return {"state": f"slot {slot} is not committed"}
    if status["next_slot"] != slot:
        return {"state": f"slot {slot} runs, and slot {status['next_slot']} boots next"}
    return SETTLED


def is_damaged(address: Address, fields: Fields, status: Status) -> bool:
    """Returns whether this state is a fault and not an edit: an unloaded driver, or an interrupted slot change."""
    if address == ROOT:
        return fields.get("driver") == _NOT_LOADED
    return not (status["committed"] and status["next_is_committed"])
