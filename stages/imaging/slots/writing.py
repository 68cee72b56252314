"""Writes images to idle slots. A blank node is first booted into the deploy image."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

import asyncssh

from lifecycle.access.power import power_off
from lifecycle.errors import TargetError
from lifecycle.sdk.document import Resource
from lifecycle.sdk.environment import Environment
from lifecycle.stages.imaging.slots import power
from lifecycle.stages.imaging.slots.batch import Batch
from lifecycle.stages.imaging.slots.document import ROOT
from lifecycle.stages.imaging.slots.nodes import Nodes
from lifecycle.stages.imaging.slots.proof import ServerIdentity, mismatches
from lifecycle.stages.imaging.slots.server import serving, why_cannot_listen

_BY_HAND = "boot the deploy image on it by hand, from a USB stick, and apply again"


class Writer:
    def __init__(self, env: Environment, nodes: Nodes) -> None:
        self._env, self._nodes, self._config = env, nodes, nodes.config

    def why_cannot_boot(self, off: Collection[str]) -> dict[str, str]:
        """Into the deploy image."""
        if not (self._config.deploy and (self._config.deploy.url or self._config.deploy.file)):
            return dict.fromkeys(off, f"`deploy` has no `file` or `url`; {_BY_HAND}")
        return {
            node: f"its BMC has no virtual media; {_BY_HAND}" if has is False else str(has)
            for node, has in self._nodes.bmc(off, power.has_virtual_media).items()
            if has is not True
        }

    def why_cannot_serve(self, image: Resource, *, is_off: bool) -> str | None:
        names = self._names([image], needs_deploy_image=is_off)
        for name in names:
            if not self._env.references.path(name).is_file():
                return f"there is no file {name}"
        return why_cannot_listen(self._config.serve.address) if names and self._config.serve else None

    def write(self, batch: Batch, may_wipe: frozenset[str]) -> None:
        images = {node: document[ROOT] for node, document in batch.going().items()}
        blank = [node for node in images if not batch.statuses[node]["running"]]
        off = [node for node in blank if not batch.statuses[node]["in_deploy"]]
        try:
            with (
                self._served(self._names(images.values(), needs_deploy_image=bool(off))) as urls,
                self._nodes.deploy_image_trusted(blank),
            ):
                self._start_deploy_image(batch, blank, off, urls, may_wipe)
                extras = {
                    node: {
                        "url": urls.get(image.payload["file"]) or image.payload["url"],
                        "direct": bool(image.payload["file"]),
                        "mib_per_second": self._config.transfers.mib_per_second,
                        "wipe": node in may_wipe,
                    }
                    for node, image in images.items()
                }
                batch.play("write", extras, at_once=self._config.transfers.at_once)
                self._pin_host_keys(batch, blank)
                batch.keep(self._nodes.bmc(batch.going(blank), partial(power.boot_from_disk, for_good=True)))
        except TargetError as error:
            batch.errors |= dict.fromkeys(batch.going(), str(error))
        if batch.errors:
            # The wave ends here. Blank nodes go back to being off, which is how the next plan knows them.
            self._nodes.bmc(off, partial(power.boot_from_disk, for_good=False))
            self._nodes.bmc(off, power_off)

    def _names(self, images: Collection[Resource], *, needs_deploy_image: bool) -> list[str]:
        deploy = self._config.deploy.file if needs_deploy_image and self._config.deploy else None
        return list(dict.fromkeys(filter(None, (deploy, *(each.payload["file"] for each in images)))))

    @contextlib.contextmanager
    def _served(self, names: Collection[str]) -> Iterator[dict[str, str]]:
        if not names or not self._config.serve:
            yield {}
            return
        files: dict[str, Path] = {name: self._env.references.path(name) for name in names}
        with serving(self._config.serve.address, self._config.serve.port, set(files.values())) as urls:
            yield {name: urls[file] for name, file in files.items()}

    def _start_deploy_image(
        self, batch: Batch, blank: list[str], off: list[str], urls: Mapping[str, str], may_wipe: frozenset[str]
    ) -> None:
        by_bmc = batch.keep(self._nodes.bmc(blank, power.identity_of))
        if off and (deploy := self._config.deploy):
            boot = partial(power.boot_deploy_image, url=deploy.url or urls.get(deploy.file or "", ""))
            batch.see(self._nodes.wait_for(batch.going(off), "the deploy image", lambda _, it: it["in_deploy"], boot))
        seen = {node: batch.statuses[node] for node in batch.going(blank)}
        inside = {node: ServerIdentity.of(status["serials"], status["uuid"]) for node, status in seen.items()}
        batch.errors |= mismatches(by_bmc, inside, may_wipe)

    def _pin_host_keys(self, batch: Batch, blank: list[str]) -> None:
        transport = self._env.connections.ssh
        for node, status in batch.keep(self._nodes.statuses(batch.going(blank), host_key=True)).items():
            if status["boot_id"] != batch.statuses[node]["boot_id"]:
                batch.errors[node] = "it has rebooted since it was identified, or another server has its address"
            else:
                transport.pins.pin_key(transport.endpoints.of(node), asyncssh.import_public_key(status["host_key"]))
