"""Writes images to idle slots. A blank node is first booted into the deploy image."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path

import asyncssh

from lifecycle.access.power import power_off
from lifecycle.errors import TargetError
from lifecycle.sdk.document import Resource
from lifecycle.sdk.environment import Environment
from lifecycle.stages.imaging.slots import power
from lifecycle.stages.imaging.slots.batch import Batch
from lifecycle.stages.imaging.slots.booting import METHOD_ERRORS, Method, choose_methods, methods_of
from lifecycle.stages.imaging.slots.document import ROOT
from lifecycle.stages.imaging.slots.nodes import Nodes
from lifecycle.stages.imaging.slots.proof import ServerIdentity, mismatches
from lifecycle.stages.imaging.slots.server import serving, why_cannot_listen


class Writer:
    """Puts each node's image on its disk, without making the node boot it."""

    def __init__(self, env: Environment, nodes: Nodes) -> None:
        self._env, self._nodes, self._config = env, nodes, nodes.config

    @cached_property
    def _methods(self) -> list[Method]:
        # Only blank nodes need them, so a rollback does not depend on a plug-in.
        return methods_of(self._env)

    def choose_methods(self, off: Collection[str]) -> dict[str, Method | TargetError]:
        """Returns the method that will boot each node into the deploy image, or why none can."""
        return choose_methods(self._methods, off) if off else {}

    def why_cannot_serve(self, image: Resource, method: Method | None) -> str | None:
        """Returns why this machine cannot serve the files for an image, and for the method that boots its node."""
        names = _files_to_serve([image], [method] if method else [])
        for name in names:
            if not self._env.references.path(name).is_file():
                return f"there is no file {name}"
        return why_cannot_listen(self._config.serve.address) if names and self._config.serve else None

    def write(self, batch: Batch, may_wipe: frozenset[str]) -> None:
        """Writes the images, and records each failure in `batch`."""
        blank = [node for node in batch.remaining() if not batch.statuses[node]["running"]]
        in_deploy = [node for node in blank if batch.statuses[node]["in_deploy"]]
        chosen = batch.successes(self.choose_methods([node for node in blank if node not in in_deploy]))
        images = {node: document[ROOT] for node, document in batch.remaining().items()}
        try:
            with (
                self._served(_files_to_serve(images.values(), chosen.values())) as urls,
                self._nodes.deploy_image_trusted(blank),
                contextlib.ExitStack() as services,
            ):
                by_bmc = batch.successes(self._nodes.on_bmcs(blank, power.identity_of))
                for method, nodes in _by_method(chosen, batch.remaining(chosen)).items():
                    services.enter_context(method.booter.running(nodes, {name: urls[name] for name in method.files}))
                self._boot_deploy_image(batch, chosen)
                self._prove_identities(batch, by_bmc, may_wipe)
                self._write_slots(batch, images, urls, may_wipe)
                self._pin_host_keys(batch, blank)
                boot_from_disk = partial(power.boot_from_disk, for_good=True)
                batch.successes(self._nodes.on_bmcs(batch.remaining(blank), boot_from_disk))
        except METHOD_ERRORS as error:
            batch.errors |= dict.fromkeys(batch.remaining(), str(error))
        self._clean_up(batch, chosen, in_deploy)
        if batch.errors:
            # The wave ends here. Blank nodes are powered off again, which is how the next plan recognizes them.
            self._nodes.on_bmcs(chosen, partial(power.boot_from_disk, for_good=False))
            self._nodes.on_bmcs(chosen, power_off)

    @contextlib.contextmanager
    def _served(self, names: Collection[str]) -> Iterator[dict[str, str]]:
        """Serves the site's files, and yields the URL of each."""
        if not names or not self._config.serve:
            yield {}
            return
        files: dict[str, Path] = {name: self._env.references.path(name) for name in names}
        with serving(self._config.serve.address, self._config.serve.port, set(files.values())) as urls:
            yield {name: urls[file] for name, file in files.items()}

    def _boot_deploy_image(self, batch: Batch, chosen: Mapping[str, Method]) -> None:
        def boot(turn: Collection[str]) -> dict[str, TargetError | None]:
            groups = _by_method(chosen, turn).items()
            return {node: error for method, nodes in groups for node, error in method.boot(nodes).items()}

        work = batch.remaining(chosen)
        batch.record(self._nodes.wait_for(work, "the deploy image", lambda _, status: status["in_deploy"], boot))

    def _prove_identities(self, batch: Batch, by_bmc: Mapping[str, ServerIdentity], may_wipe: frozenset[str]) -> None:
        """Fails each node whose deploy image runs on another server than the one behind its BMC."""
        statuses = {node: batch.statuses[node] for node in batch.remaining(by_bmc)}
        inside = {node: ServerIdentity.of(status["serials"], status["uuid"]) for node, status in statuses.items()}
        for node, reason in mismatches(by_bmc, inside, may_wipe).items():
            batch.errors[node] = f"{reason}; nothing was written"

    def _write_slots(
        self, batch: Batch, images: Mapping[str, Resource], urls: Mapping[str, str], may_wipe: frozenset[str]
    ) -> None:
        parameters = {
            node: {
                "url": urls.get(image.payload["file"]) or image.payload["url"],
                "direct": bool(image.payload["file"]),
                "mib_per_second": self._config.transfers.mib_per_second,
                "wipe": node in may_wipe,
            }
            for node, image in images.items()
        }
        batch.run_action("write", parameters, at_once=self._config.transfers.at_once)

    def _pin_host_keys(self, batch: Batch, blank: list[str]) -> None:
        transport = self._env.connections.ssh
        for node, status in batch.successes(self._nodes.statuses(batch.remaining(blank), host_key=True)).items():
            if status["boot_id"] != batch.statuses[node]["boot_id"]:
                batch.errors[node] = "it has rebooted since it was identified, or another server has its address"
            else:
                transport.pins.pin_key(transport.endpoints.of(node), asyncssh.import_public_key(status["host_key"]))

    def _clean_up(self, batch: Batch, chosen: Mapping[str, Method], in_deploy: list[str]) -> None:
        """Has each method clean up after its nodes, and after those that an interrupted command may have booted."""
        booted = _by_method(chosen, chosen)
        for method in self._methods if chosen or in_deploy else ():
            for node, error in method.clean_up([*booted.get(method, ()), *in_deploy]).items():
                if error:
                    earlier = f"{batch.errors[node]}; " if node in batch.errors else ""
                    batch.errors[node] = f"{earlier}the clean-up after its boot failed: {error}"


def _by_method(chosen: Mapping[str, Method], nodes: Iterable[str]) -> dict[Method, list[str]]:
    groups: dict[Method, list[str]] = {}
    for node in nodes:
        groups.setdefault(chosen[node], []).append(node)
    return groups


def _files_to_serve(images: Iterable[Resource], methods: Iterable[Method]) -> list[str]:
    names = [name for method in methods for name in method.files] + [image.payload["file"] for image in images]
    return list(dict.fromkeys(filter(None, names)))
