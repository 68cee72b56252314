"""Changes a node's image: writes it beside the running one, boots it once, and commits it if the node is healthy."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lifecycle.access.power import power_off
from lifecycle.errors import TargetError
from lifecycle.owners.leftovers import activity_on, await_quiet
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Document, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.slots import power
from lifecycle.stages.imaging.slots.batch import Batch
from lifecycle.stages.imaging.slots.data import IDLE, MANAGED, RUNNING, SlotData
from lifecycle.stages.imaging.slots.document import ROOT, SETTLED, SLOT, Status, is_damaged, root_fields, slot_fields
from lifecycle.stages.imaging.slots.nodes import Nodes, boot_within
from lifecycle.stages.imaging.slots.writing import Writer

_UNCOMMITTED = (
    "the running slot is not committed, so the other one is its only way back; "
    "reboot the node, or first declare the image that it runs and apply that"
)
_NEVER_COMMITTED = "its first image never passed its checks; power the node off to have it imaged again"
_POWER_CYCLES = 2
"""A node that hung while shutting down has not tried the new slot yet, and does so after the first power cycle."""


class SlotOwner(Owner):
    def __init__(self, env: Environment, on_trial: dict[str, str]) -> None:
        self._env = env
        self._nodes = Nodes(env)
        self._writer = Writer(env, self._nodes)
        self._data = SlotData(env, self._nodes.config)
        self._on_trial = on_trial
        """The installations that this run has started, and is to commit once they have passed their checks."""
        self._waited_for: set[str] = set()

    def observe(self, work: Work) -> dict[str, Observation]:
        observations = {
            node: Observation(error=str(status))
            if isinstance(status, TargetError)
            else self._observation(node, status, work)
            for node, status in self._nodes.scan(work, self._on_trial).items()
        }
        # Only a snapshot names an installation, so these nodes have been rolled back.
        returned = {
            node: document[ROOT].payload.get(MANAGED, [])
            for node, document in _with_images(work).items()
            if document[ROOT].payload.get("installation", "") == observations[node].incarnation
        }
        for node, places in self._data.find(returned, [IDLE]).items():
            if places[IDLE]:
                observations[node].kept[ROOT] = f"{places[IDLE]} on the idle slot, where the node no longer sees it"
        return observations

    def _observation(self, node: str, status: Status, work: Work) -> Observation:
        if not (running := status["running"]):
            return Observation(
                {address: SETTLED if address == SLOT else None for address in work[node]}, in_service=False
            )
        slot = SETTLED if self._on_trial.get(node) == running["installation"] else slot_fields(status)
        state = {
            address: slot if address == SLOT else root_fields(status, resource)
            for address, resource in work[node].items()
        }
        damaged = frozenset(address for address, fields in state.items() if is_damaged(address, fields, status))
        return Observation(dict(state), incarnation=running["installation"], damaged=damaged)

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        batch = Batch(self._env, work)
        statuses = batch.record(self._nodes.scan(work, self._on_trial, slots=True))
        off = [node for node, status in statuses.items() if not status["running"] and not status["in_deploy"]]
        methods = batch.successes(self._writer.choose_methods(off))
        snapshots = {node: Snapshot(error=why) for node, why in batch.errors.items()}
        for node, document in batch.remaining().items():
            snapshots[node] = _snapshot(statuses[node], document)
            if ROOT in document and (why := self._writer.why_cannot_serve(document[ROOT], methods.get(node))):
                snapshots[node].refused[ROOT] = why
        managed = self._data.managed_files(
            [node for node in _with_images(batch.remaining()) if statuses[node]["running"]]
        )
        for node, places in self._data.find(managed, [RUNNING, IDLE], statuses).items():
            snapshots[node].resources[ROOT].payload[MANAGED] = managed[node]
            if lost := _what_is_lost(places):
                snapshots[node].erases[ROOT] = lost
                snapshots[node].notes[ROOT] = (*snapshots[node].notes.get(ROOT, ()), f"loses {lost} (needs --wipe)")
        return snapshots

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        batch = Batch(self._env, _with_images(work))
        batch.record(self._nodes.scan(batch.remaining(), self._on_trial))
        # The plan may not have reached the node, and the run takes its own snapshot only after the slot is written.
        without_consent = [
            node for node in batch.remaining() if batch.statuses[node]["running"] and node not in consent.wipe
        ]
        for node, places in self._data.find(self._data.managed_files(without_consent), [IDLE]).items():
            if lost := _what_is_lost(places):
                batch.errors[node] = f"the image loses {lost} (to go ahead, add --wipe '{node}')"
        self._writer.write(batch, consent.wipe)
        return dict.fromkeys(work, Outcome()) | batch.outcomes()

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        batch = Batch(self._env, work)
        self._boot(batch, "try_new", "digest")
        self._on_trial |= {node: batch.statuses[node]["running"]["installation"] for node in batch.remaining()}
        return batch.outcomes()

    def dry_run(self, work: Work) -> Outcomes:
        batch = Batch(self._env, work)
        batch.record(self._nodes.statuses(work))
        batch.run_action("try_new", {node: {} for node in _with_images(work)}, check=True)
        return batch.outcomes()

    def confirm(self, work: Work) -> Outcomes:
        batch = Batch(self._env, work)
        batch.record(self._nodes.statuses(work))
        self._commit(batch, {node: self._on_trial.pop(node, "") for node in work})
        return batch.outcomes()

    def why_not_restorable(self, snapshots: Work) -> dict[str, str]:
        return {
            node: f"the other slot no longer holds {(snapshots[node][ROOT].fields or {})['name']}"
            for node, status in self._nodes.statuses(_with_images(snapshots), slots=True).items()
            if not isinstance(status, TargetError)
            and status["running"]
            and snapshots[node][ROOT].payload["installation"]
            not in [identity["installation"] for identity in (status["running"], status["idle"]) if identity]
        }

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        for node in snapshots:
            self._on_trial.pop(node, None)
        batch, images = Batch(self._env, snapshots), _with_images(snapshots)
        self._boot(batch, "try_earlier", "installation")
        self._commit(batch, {node: document[ROOT].payload["installation"] for node, document in images.items()})
        batch.run_action("put_entry_back", {node: {} for node in snapshots if node not in images})
        return batch.outcomes()

    def recover(self, interrupted: Work) -> Outcomes:
        """Gives a node that was being imaged its time to boot, and power-cycles it if it stays unreachable."""
        off = {node for node, is_off in self._nodes.on_bmcs(interrupted, power.is_off).items() if is_off is True}
        timeouts = {
            node: boot_within(document) if ROOT in document and node not in self._waited_for else 0
            for node, document in interrupted.items()
            if node not in off
        }
        with self._nodes.deploy_image_trusted(timeouts):
            errors = await_quiet(self._env, NAME, timeouts)
        imaged = self._env.applied_to(NAME)
        booting = {node: seconds for node, seconds in timeouts.items() if seconds and errors[node] and node in imaged}
        hung = [node for node, answer in activity_on(self._env, booting).items() if isinstance(answer, TargetError)]
        self._nodes.power_cycle_in_turns(hung)
        errors |= await_quiet(self._env, NAME, {node: booting[node] for node in hung})
        errors |= dict.fromkeys(off, "it is powered off")
        # A first image starts from whatever state the node is in.
        return {node: Outcome(error=errors[node] if node in imaged else None) for node in interrupted}

    def _boot(self, batch: Batch, action: str, field: str) -> None:
        """Boots the other slot once, and checks that the node then runs an image with the wanted value in `field`."""

        def started(node: str, status: Status) -> bool:
            return bool(status["boot_id"] != before[node]["boot_id"])

        def is_new(node: str, status: Status) -> bool:
            return action == "try_new" and _has(status, field, wanted[node])

        with self._nodes.deploy_image_trusted(batch.remaining()):
            before = batch.record(self._nodes.statuses(batch.remaining()))
            wanted = {node: document[ROOT] for node, document in _with_images(batch.remaining()).items()}
            batch.run_action(action, {node: {} for node in wanted})
            rebooting = batch.remaining([node for node, changed in batch.changed.items() if changed])
            booted = batch.record(self._nodes.wait_for(rebooting, "the image", started, is_on_trial=is_new))
        for node in batch.remaining():
            status = batch.statuses[node]
            if status["in_deploy"]:
                batch.errors[node] = "it started the deploy image, not its disk; take the medium out and reboot it"
            elif node in booted and (not _has(status, field, wanted[node]) or _is_same(status, before[node])):
                batch.errors[node] = "the image did not start, and the node fell back to its other slot"
            elif not status["running"]:
                batch.errors[node] = "it runs none of the site's images"
        self._power_cycle_back(batch, [node for node in rebooting if node not in booted], rebooting)

    def _power_cycle_back(self, batch: Batch, late: Collection[str], work: Work) -> None:
        """Power-cycles nodes that did not come up. Their one try is used up, so they boot the earlier slot."""
        before = batch.statuses
        self._nodes.on_bmcs([node for node in late if before[node]["in_deploy"]], power_off)
        silent, reports = [node for node in late if not before[node]["in_deploy"]], dict[str, str]()
        for _ in range(_POWER_CYCLES):
            cycled = self._nodes.power_cycle_in_turns(silent)
            reports |= {node: f"it could not be power-cycled: {error}" for node, error in cycled.items() if error}
            back = self._nodes.wait_for(
                {node: work[node] for node, error in cycled.items() if not error},
                "the other slot",
                lambda node, status: status["boot_id"] != before[node]["boot_id"],
            )
            for node, status in back.items():
                result = (
                    status if isinstance(status, TargetError) else f"it runs {(status['running'] or {}).get('name')}"
                )
                reports[node] = f"it was power-cycled, and {result}"
            silent = [node for node, status in back.items() if isinstance(status, TargetError)]
        for node, text in reports.items():
            batch.errors[node] += f"; {text}"
        self._waited_for.update(late)

    def _commit(self, batch: Batch, installations: dict[str, str]) -> None:
        """Makes the running slot the default, and reads that back."""
        batch.run_action(
            "commit", {node: {"installation": installation} for node, installation in installations.items()}
        )
        for node, status in batch.record(self._nodes.statuses(batch.remaining(installations))).items():
            if not status["running"] or slot_fields(status) != SETTLED:
                batch.errors[node] = "the slot does not read back as committed"


def _with_images(work: Work) -> Work:
    return {node: document for node, document in work.items() if ROOT in document}


def _has(status: Status, field: str, wanted: Resource) -> bool:
    """Returns whether the running image has the wanted value in `field`."""
    return bool((status["running"] or {}).get(field) == {**wanted.payload, **(wanted.fields or {})}[field])


def _is_same(status: Status, before: Status) -> bool:
    return bool(before["running"] and status["running"]["installation"] == before["running"]["installation"])


def _what_is_lost(places: Mapping[str, str]) -> str:
    """Describes the data that a new image would lose, or returns "" if there is none."""
    fates = {RUNNING: "left behind on the running slot", IDLE: "erased from the idle slot"}
    return "; and ".join(f"{data}, {fates[slot]}" for slot, data in places.items() if data)


def _snapshot(status: Status, document: Document) -> Snapshot:
    if not (running := status["running"]):
        if ROOT not in document:
            return Snapshot(error="it runs none of the site's images")
        absent = {address: Resource(None, resource.payload) for address, resource in document.items()}
        return Snapshot(absent, irreversible=dict.fromkeys(document, "a first image partitions its disk"))
    snapshot = Snapshot()
    if root := document.get(ROOT):
        payload = root.payload | {"installation": running["installation"]}
        snapshot.resources[ROOT] = replace(root, fields=root_fields(status, root), payload=payload)
        if not status["committed"]:
            snapshot.refused[ROOT] = _UNCOMMITTED if status["has_committed_slot"] else _NEVER_COMMITTED
        if missing := status["missing_tools"]:
            snapshot.refused[ROOT] = f"the running image lacks {', '.join(missing)}, which writing a slot needs"
        if idle := status["idle"]:
            snapshot.notes[ROOT] = (f"overwrites {idle['name']} on the idle slot",)
    if slot := document.get(SLOT):
        # The rollback of a new image ends with a commit.
        fields = SETTLED if root else slot_fields(status)
        snapshot.resources[SLOT] = Resource(fields, slot.payload | {"entry": status["entry"]})
    return snapshot
