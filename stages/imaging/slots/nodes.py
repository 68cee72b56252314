"""Asks nodes which image they run, and waits for them to boot."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

import asyncssh

from lifecycle.access.bmc import Redfish
from lifecycle.access.own_machine import IS_THIS_MACHINE, is_own_boot
from lifecycle.access.power import power_cycle
from lifecycle.access.programs import Program
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.waiting import poll
from lifecycle.node.slots.status import slot_status
from lifecycle.sdk.document import Document, Work
from lifecycle.sdk.environment import Environment
from lifecycle.site.diagnostics import ProblemError
from lifecycle.stages.imaging.model import NAME, ImagingFile
from lifecycle.stages.imaging.slots import power
from lifecycle.stages.imaging.slots.document import ROOT, Status
from lifecycle.stages.imaging.slots.pacing import Pace

log = logging.getLogger(__name__)

ValueT = TypeVar("ValueT")
Statuses = dict[str, Status | TargetError]
_POLL_SECONDS = 0.5
_OFF: Status = {"running": None, "in_deploy": False}
_NOT_OURS = (
    "it runs a system that was not installed from an image of this site; "
    "power it off to have it imaged, or give it `packages`"
)
_IS_THE_CONTROLLER = (
    f"{IS_THIS_MACHINE}, so it cannot get a first image; leave it out of imaging.yaml, or image it from another machine"
)


def boot_within(document: Document) -> float:
    """Returns the seconds that a node has to boot."""
    return max((resource.payload["boot_within"] for resource in document.values()), default=0)


class Nodes:
    """Reads the nodes that run images, over SSH and through their BMCs."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._transport = env.connections.ssh
        self._program = Program.of(slot_status)
        # A rollback can come after imaging.yaml is gone.
        self.config: ImagingFile = env.site.configs.get(NAME) or ImagingFile(nodes={})
        self._deploy_key = _deploy_key(env, self.config)
        self._pace = Pace({name: node.rack for name, node in env.site.nodes.items()}, self.config.power_on_every)

    @contextlib.contextmanager
    def deploy_image_trusted(self, nodes: Collection[str]) -> Iterator[None]:
        """Accepts the deploy image's host key. All nodes share it, so only imaging does, which sends no secret."""
        with self._transport.also_trusting(nodes, self._deploy_key) if self._deploy_key else contextlib.nullcontext():
            yield

    def on_bmcs(self, nodes: Collection[str], action: Callable[[Redfish], ValueT]) -> dict[str, ValueT | TargetError]:
        return self._env.connections.bmcs.each(nodes, lambda _, redfish: action(redfish))

    def statuses(self, work: Work, *, host_key: bool = False, start: bool = False, slots: bool = False) -> Statuses:
        """Asks the nodes for their status. The flags add the new host key, systemd's state and the idle slot."""

        async def ask(node: str) -> Status:
            root = work[node].get(ROOT)
            request = {
                "stack": bool(root and {"kernel", "driver"}.intersection(root.fields or ())),
                "host_key_on": host_key and root and root.payload["disk"],
                "start": start,
                "slots": slots,
            }
            status: Status = await self._transport.answer_of(node, self._program, request, any_system=True)
            if "error" in status:
                raise TargetError(status["error"])
            key = await self._transport.pool.verified_key(self._transport.endpoints.of(node), is_jump=False)
            in_deploy = key == self._deploy_key
            return status | {"in_deploy": in_deploy, "running": None if in_deploy else status["running"]}

        return self._transport.each(work, ask)

    def scan(self, work: Work, just_imaged: Collection[str] = (), *, slots: bool = False) -> Statuses:
        """Returns each node's status. A node that we never imaged counts as blank if it is off.

        Its disk is still checked before it is written.
        """
        imaged = self._env.applied_to(NAME).union(just_imaged)
        new = self.on_bmcs([node for node in work if node not in imaged], power.is_off)
        statuses: Statuses = {node: _OFF for node, off in new.items() if off is True}
        asked = {node: document for node, document in work.items() if node not in statuses}
        with self.deploy_image_trusted(asked):
            statuses |= self.statuses(asked, slots=slots)
        silent = [node for node in asked if isinstance(statuses[node], TargetError)]
        for node, off in (new | self.on_bmcs([node for node in silent if node not in new], power.is_off)).items():
            if node in silent and off:
                statuses[node] = TargetError("it is powered off" if off is True else f"{statuses[node]}; {off}")
        for node in asked:
            status = statuses[node]
            if not isinstance(status, TargetError) and not status["running"] and not status["in_deploy"]:
                statuses[node] = TargetError(_IS_THE_CONTROLLER if is_own_boot(status["boot_id"]) else _NOT_OURS)
        return statuses

    def power_cycle_in_turns(self, nodes: Collection[str]) -> dict[str, TargetError | None]:
        turns = self._pace.turns(nodes, len(nodes))
        return {node: error for turn in turns for node, error in self.on_bmcs(turn, power_cycle).items()}

    def wait_for(
        self,
        work: Work,
        what: str,
        arrived: Callable[[str, Status], bool],
        power_on: Callable[[list[str]], Mapping[str, TargetError | None]] | None = None,
        is_on_trial: Callable[[str, Status], bool] = lambda _node, _status: False,
    ) -> Statuses:
        """Waits until each node's status has `arrived`, and returns that status or an error.

        `power_on` starts the nodes, a few at a time, since each one downloads what it boots. A system that is still
        starting may lack its disks or its driver, so it is accepted only at the deadline, and never if it is on trial.
        """
        results: Statuses = {}
        began: dict[str, float] = {}

        def start_clocks(errors: Mapping[str, TargetError | None]) -> None:
            for node, error in errors.items():
                if error:
                    results[node] = error
                else:
                    began[node] = time.monotonic()
                    self._env.events.working(NAME, node, f"wait for {what}")

        def have_all_ended() -> bool:
            if power_on:
                queue = [node for node in work if node not in results and node not in began]
                for turn in self._pace.turns(queue, self.config.transfers.at_once - len(began)):
                    start_clocks(power_on(turn))
            self._transport.disconnect(began)
            for node, status in self.statuses({node: work[node] for node in began}, start=True).items():
                limit, seconds = boot_within(work[node]), time.monotonic() - began[node]
                is_late = seconds > limit
                if (
                    not isinstance(status, TargetError)
                    and arrived(node, status)
                    and (not status["is_starting"] or (is_late and not is_on_trial(node, status)))
                ):
                    results[node], result = status, f"booted, with boot id {status['boot_id']}"
                    self._env.events.working(NAME, node, "booted")
                elif is_late:
                    result = f"{what} did not come up within {limit:g} s{_last_seen(status)}"
                    results[node] = TargetError(result)
                else:
                    continue
                log.info("%s: wait for %s -> %s (%.2f s)", node, what, result, seconds)
                del began[node]
            return len(results) == len(work)

        if not power_on:
            start_clocks(dict.fromkeys(work))
        if work:
            poll(have_all_ended, every=_POLL_SECONDS)
        return results


def _last_seen(status: Status | TargetError) -> str:
    if isinstance(status, TargetError):
        return f" ({status})"
    return " (systemd is still starting)" if status["is_starting"] else ""


def _deploy_key(env: Environment, config: ImagingFile) -> asyncssh.SSHKey | None:
    if not config.deploy:
        return None
    place = env.site.sources[NAME].place("deploy", "host_key")
    try:
        return asyncssh.import_public_key(env.references.public(config.deploy.host_key))
    except ProblemError as error:
        raise LifecycleError(f"{place}: {error.cause}. {error.suggestion}") from None
    except asyncssh.KeyImportError:
        raise LifecycleError(f"{place}: host_key is not an SSH public key") from None
