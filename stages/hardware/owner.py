"""Validates servers through their BMCs and from inside, and manages their BIOS settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lifecycle.access.bmc import Redfish, SilentBmcError
from lifecycle.errors import TargetError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import (
    ANY_VALUE,
    Address,
    Document,
    Fault,
    Fields,
    Listing,
    Observation,
    RestoreEffects,
    Snapshot,
    Work,
)
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcomes, Owner
from lifecycle.stages.hardware import bios_settings, serials
from lifecycle.stages.hardware.addresses import BIOS, PARTS_OF, SERIALS, SYSTEM
from lifecycle.stages.hardware.bios_change import DETOUR, BiosChange
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.inside import judging as from_inside
from lifecycle.stages.hardware.inside.model import KIND
from lifecycle.stages.hardware.inside.reading import Inside, read_nodes
from lifecycle.stages.hardware.judging import judge, what_to_read

_GPUS = (KIND, "gpus")


class HardwareOwner(Owner):
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._bios = BiosChange(env)

    def observe(self, work: Work) -> dict[str, Observation]:
        env = self._env
        stored = env.notes(serials.TOPIC, work)
        detours = env.notes(DETOUR, work)
        records: dict[str, serials.Record] = {node: dict(stored.get(node, {})) for node in work}
        timeouts = {node: seconds for node, each in work.items() if (seconds := from_inside.timeout_of(each))}
        with_bmc = [node for node, each in work.items() if not all(one.needs_system for one in each.values())]

        def through_bmc(node: str, redfish: Redfish) -> Observation:
            observation, records[node] = _through_bmc(redfish, work[node], records[node])
            return bios_settings.observe(redfish, work[node], observation, detours.get(node, {}))

        found: dict[str, Mapping[str, Any]] = run_in_parallel(
            {
                "bmc": lambda: env.connections.bmcs.each(with_bmc, through_bmc),
                "inside": lambda: read_nodes(env, timeouts),
            }
        )
        observations = {}
        for node, wanted in work.items():
            outside, inside = found["bmc"].get(node, Observation()), found["inside"].get(node)
            if isinstance(outside, TargetError):
                outside = _unread(outside, wanted, records[node])
            observations[node] = _joined(outside, inside, wanted, records[node]) if inside else outside
        env.set_notes(serials.TOPIC, {n: each for n, each in records.items() if each != stored.get(n, {})})
        return observations

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return self._bios.snapshot(work)

    def list_all(self, work: Work) -> dict[str, Listing]:
        return self._bios.list_all(work)

    def undo_unplanned(self, before: Mapping[Address, Fields | None]) -> Document:
        return {at: bios_settings.from_listing(fields) for at, fields in before.items() if at[0] == BIOS and fields}

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        """A BMC may or may not show a forced value as pending."""
        return {address: {"after_reboot": ANY_VALUE} for address in before if address not in changes}

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._bios.apply(work)

    def restore_effects(self, snapshots: Work) -> dict[str, RestoreEffects]:
        return self._bios.restore_effects(snapshots)

    def dry_run(self, work: Work) -> Outcomes:
        return self._bios.dry_run(work)

    def recover(self, interrupted: Work) -> Outcomes:
        return self._bios.recover(interrupted)


def _through_bmc(redfish: Redfish, wanted: Document, record: serials.Record) -> tuple[Observation, serials.Record]:
    kinds = what_to_read(wanted)
    server = read_server(redfish, kinds)
    if SYSTEM in wanted and server.health not in (None, "OK"):
        server = read_server(redfish, kinds.union(PARTS_OF.values()))  # To name the part.
    observation = judge(wanted, server, record)
    # Without the profile, as when a BIOS change is read back, nothing says whether a swap may pass.
    return observation, serials.updated(record, server, tracking=SERIALS in wanted) if SYSTEM in wanted else record


def _unread(error: TargetError, wanted: Document, record: serials.Record) -> Observation:
    if not isinstance(error, SilentBmcError) or SYSTEM not in wanted:
        return Observation(error=str(error))
    drains = wanted[SYSTEM].payload["silent_bmc"] == "drain"
    fault = Fault("BMC", "answer", "one", "none", serials.identity_in(record), unfit=drains)
    return Observation(error=str(error), faults={SYSTEM: [fault]})


def _joined(
    outside: Observation, inside: Inside | TargetError, wanted: Document, record: serials.Record
) -> Observation:
    if isinstance(inside, TargetError):
        why = f"from inside: {inside if outside.in_service else 'it is powered off'}"
        return replace(outside, error="; ".join(filter(None, (outside.error, why))))
    known: Mapping[str, str] = {slot: serial for slot, serial in record.get(serials.INSIDE, {}).items() if serial}
    seen = from_inside.observe(wanted, inside, known)
    now = from_inside.serials(inside)
    if _GPUS in wanted and wanted[_GPUS].payload["tracks_serials"] and (swaps := serials.swaps_inside(record, now)):
        seen.unreadable.pop(_GPUS, None)
        seen.state[_GPUS] = wanted[_GPUS].fields
        seen.faults[_GPUS] = [*seen.faults.get(_GPUS, ()), *swaps]
    else:
        record[serials.INSIDE] = {**known, **now}
    return replace(
        outside,
        state=outside.state | seen.state,
        unreadable=outside.unreadable | seen.unreadable,
        faults=outside.faults | seen.faults,
    )
