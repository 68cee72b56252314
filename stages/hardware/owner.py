"""The owner of the hardware stage."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lifecycle.access.bmc import Redfish, UnresponsiveError
from lifecycle.errors import TargetError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import ANY_VALUE, Address, Document, Fields, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Fault, Listing, Observation
from lifecycle.sdk.owner import Outcomes, Owner
from lifecycle.sdk.snapshot import RestoreEffects, Snapshot
from lifecycle.stages.hardware import serials
from lifecycle.stages.hardware.addresses import BIOS, PARTS_OF, SERIALS, SYSTEM
from lifecycle.stages.hardware.bios import notes as bios_notes
from lifecycle.stages.hardware.bios import settings as bios_settings
from lifecycle.stages.hardware.bios.change import BiosChange
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.in_band import validation as in_band_validation
from lifecycle.stages.hardware.in_band.model import KIND
from lifecycle.stages.hardware.in_band.reading import InBandReading, read_nodes
from lifecycle.stages.hardware.validation import validate_server, what_to_read

_GPUS = (KIND, "gpus")


class HardwareOwner(Owner):
    """Validates servers through their BMCs and in-band, and manages their BIOS settings."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._bios = BiosChange(env)

    def observe(self, work: Work) -> dict[str, Observation]:
        env = self._env
        stored = serials.read_records(env, work)
        records = dict(stored)
        intermediate = bios_notes.read_values(env, bios_notes.INTERMEDIATE, work)
        timeouts = {
            node: seconds for node, document in work.items() if (seconds := in_band_validation.timeout_of(document))
        }
        with_bmc = [
            node
            for node, document in work.items()
            if not all(resource.needs_running_os for resource in document.values())
        ]

        def read_bmc(node: str, redfish: Redfish) -> Observation:
            observation, records[node] = _observe_through_bmc(redfish, work[node], records[node])
            return bios_settings.observe(redfish, work[node], observation, intermediate.get(node, {}))

        found: dict[str, Mapping[str, Any]] = run_in_parallel(
            {
                "bmc": lambda: env.connections.bmcs.each(with_bmc, read_bmc),
                "in_band": lambda: read_nodes(env, timeouts),
            }
        )
        observations = {}
        for node, wanted in work.items():
            observation, in_band = found["bmc"].get(node, Observation()), found["in_band"].get(node)
            if isinstance(observation, TargetError):
                observation = _bmc_failure(observation, wanted, records[node])
            if in_band:
                observation, records[node] = _add_in_band(observation, in_band, wanted, records[node])
            observations[node] = observation
        serials.write_records(env, {node: record for node, record in records.items() if record != stored[node]})
        return observations

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return self._bios.snapshot(work)

    def list_all(self, work: Work) -> dict[str, Listing]:
        return self._bios.list_all(work)

    def undo_unplanned(self, before: Mapping[Address, Fields | None]) -> Document:
        return {
            address: bios_settings.from_listing(fields)
            for address, fields in before.items()
            if address[0] == BIOS and fields
        }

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


def _observe_through_bmc(
    redfish: Redfish, wanted: Document, record: serials.SerialRecord
) -> tuple[Observation, serials.SerialRecord]:
    kinds = what_to_read(wanted)
    server = read_server(redfish, kinds)
    if SYSTEM in wanted and server.health not in (None, "OK"):
        server = read_server(redfish, kinds.union(PARTS_OF.values()))  # To find the part that is unhealthy.
    observation = validate_server(wanted, server, record)
    # Without the profile, as when a BIOS change is read back, we cannot know whether swaps are allowed.
    return observation, serials.updated(record, server, tracking=SERIALS in wanted) if SYSTEM in wanted else record


def _bmc_failure(error: TargetError, wanted: Document, record: serials.SerialRecord) -> Observation:
    if not isinstance(error, UnresponsiveError) or SYSTEM not in wanted:
        return Observation(error=str(error))
    drains = wanted[SYSTEM].payload["silent_bmc"] == "drain"
    fault = Fault("BMC", "answer", "one", "none", record.identity, unfit=drains)
    return Observation(error=str(error), faults={SYSTEM: [fault]})


def _add_in_band(
    from_bmc: Observation, in_band: InBandReading | TargetError, wanted: Document, record: serials.SerialRecord
) -> tuple[Observation, serials.SerialRecord]:
    """Returns the observation and the record of serials, each with the in-band results added."""
    if isinstance(in_band, TargetError):
        why = f"in-band: {in_band if from_bmc.in_service else 'it is powered off'}"
        return replace(from_bmc, error="; ".join(filter(None, (from_bmc.error, why)))), record
    known = {slot: serial for slot, serial in record.slots(serials.IN_BAND).items() if serial}
    seen = in_band_validation.observe(wanted, in_band, known)
    now = in_band_validation.serials(in_band)
    if _GPUS in wanted and wanted[_GPUS].payload["tracks_serials"] and (swaps := serials.swaps_in_band(record, now)):
        seen.unreadable.pop(_GPUS, None)
        seen.state[_GPUS] = wanted[_GPUS].fields
        seen.faults[_GPUS] = [*seen.faults.get(_GPUS, ()), *swaps]
    else:
        record = record.with_slots(serials.IN_BAND, known | now)
    observation = replace(
        from_bmc,
        state=from_bmc.state | seen.state,
        unreadable=from_bmc.unreadable | seen.unreadable,
        faults=from_bmc.faults | seen.faults,
    )
    return observation, record
