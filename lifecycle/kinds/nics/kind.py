"""NICs as resources. The day2 stage declares them, since their values come from the fabric."""

import json
import math
import zlib
from dataclasses import replace
from typing import Any, ClassVar

from lifecycle.access.programs import Program
from lifecycle.node.nics.live import dscp_pairs, restore_nic
from lifecycle.node.nics.read import NIC_HALF_WRITTEN, read_nics
from lifecycle.node.nics.write import write_nics
from lifecycle.sdk.document import Disruption, Document, Fields, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, Writer

_MARKINGS = ("traffic_class", "cnp_dscp", "cnp_priority")
_MTU_OF = "mtu of "


def _resource(fields: Fields | None, **payload: Any) -> Resource:
    return Resource(fields, payload, disruption=Disruption.DRAIN, updatable_in_place=("at_boot",))


def nic_resource(name: str, settings: Fields) -> Resource:
    """Returns the resource for a NIC that has these settings, now and at boot."""
    claims = (f"nic:{name}", f"service:lifecycle-nic-{name}", f"file:/etc/systemd/system/lifecycle-nic-{name}.service")
    return replace(_resource(settings | {"at_boot": settings}), claims=claims)


def _at_boot(reading: Reading) -> Any:
    """Returns the settings for boot. Edited files add their checksum, so that two different edits differ."""
    settings, files = reading["boot"]["settings"], reading.get("boot_files")
    return settings if files is None else f"{settings} ({zlib.crc32(json.dumps(files, sort_keys=True).encode()):08x})"


class Nics(Kind):
    name = "nics"
    probe = Probe(read_nics)
    # After the packages and kernel modules that bring the driver and its tools, and before mounts, which may use it.
    tasks: ClassVar = {51: Writer("Set up NICs", write_nics)}

    def scan_request(self, wanted: Resource) -> Any:
        return wanted.payload.get("known_maps")

    def is_damaged(self, reading: Reading) -> bool:
        """Returns whether a change stopped while it wrote the unit, or halfway from one DSCP map to the other."""
        found, known = (reading["live"] or {}).get("dscp_map"), reading["known_maps"]
        if isinstance(reading["boot"]["settings"], str):
            return bool(known and reading["boot"]["settings"] == NIC_HALF_WRITTEN)
        if not known or not found or found in known:
            return False
        before, after = map(dscp_pairs, known)
        return before & after <= dscp_pairs(found) <= before | after

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        live, boot = reading["live"], reading["boot"]
        declared = {name: value for name, value in (wanted.fields or {}).items() if name != "at_boot"}
        if live is None:
            if not wanted.payload.get("going_back"):
                return None
            fields = declared  # If the NIC is gone, only its unit can be restored.
        else:
            # Markings count only where there is an RDMA device, or was one when they were set.
            has_rdma = "traffic_class" in live or (boot.get("marks_rdma") and not wanted.payload.get("going_back"))
            fields = {
                name: value if name in _MARKINGS and not has_rdma else live.get(name)
                for name, value in declared.items()
            }
            above = {_MTU_OF + name: mtu for name, mtu in reading["mtus_above"].items()}
            fields |= {name: above.get(name, value) for name, value in declared.items() if name.startswith(_MTU_OF)}
        return {name: value for name, value in (fields | {"at_boot": _at_boot(reading)}).items() if value is not None}

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        live, at_boot = reading["live"] or {}, _at_boot(reading)
        asked = wanted.fields or {}
        names = (*asked, *_MARKINGS)
        fields = {name: live[name] for name in names if live.get(name) is not None}
        above = reading["mtus_above"]
        lowered = {name: asked["mtu"] for name, mtu in above.items() if mtu > asked.get("mtu", mtu)}
        fields |= {_MTU_OF + name: mtu for name, mtu in above.items() if name in lowered or _MTU_OF + name in asked}
        known = {"known_maps": [live.get("dscp_map") or "", asked.get("dscp_map", "")]}
        before = _resource(
            fields | ({"at_boot": at_boot} if at_boot else {}),
            going_back=True,
            boot_files=reading.get("boot_files"),
            **known,
        )
        unknown_map = "trust" in live and live["dscp_map"] is None
        return ResourceSnapshot(
            before,
            refused=self._refusal(wanted, reading),
            irreversible="mlnx_qos does not show the DSCP map that it has" if unknown_map else None,
            notes=tuple(f"also lowers the MTU of {name}: {above[name]} -> {mtu}" for name, mtu in lowered.items()),
            expected={_MTU_OF + name: mtu for name, mtu in lowered.items()},
            instructions=known,
        )

    def _refusal(self, wanted: Resource, reading: Reading) -> str | None:
        live = reading["live"]
        if live is None:
            return None if wanted.payload.get("going_back") else "the node has no such NIC"
        if reading["carries_us"]:
            return "it carries lifecycle's own SSH session, which the change could cut off"
        if (wanted.fields or {}).get("mtu", 0) > (reading["largest_mtu"] or math.inf):
            return f"its driver takes an MTU of at most {reading['largest_mtu']}"
        if "no_dcb" in live:
            return str(live["no_dcb"])
        if live.get("by_firmware"):
            return "its firmware takes PFC from the switch (DCBX); hand that over with `mlnx_qos -i NIC --dcbx os`"
        observed = self.observed(wanted, reading) or {}
        if missing := [name for name in _MARKINGS if name in (wanted.fields or {}) and name not in observed]:
            why = (
                "its driver has no setting for" if "traffic_class" in live else "its RDMA device has gone, and with it"
            )
            return f"{why} {', '.join(missing)}; `rdma_marking: false` leaves those to applications"
        return None

    def variables(self, work: Document) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "settings": {
                    field: value
                    for field, value in (resource.fields or {}).items()
                    if field != "at_boot" and _MTU_OF not in field
                },
                "at_boot": (resource.fields or {}).get("at_boot"),
                "boot_files": resource.payload.get("boot_files"),
                "mtus_above": {
                    field.removeprefix(_MTU_OF): mtu
                    for field, mtu in (resource.fields or {}).items()
                    if _MTU_OF in field
                },
                "going_back": bool(resource.payload.get("going_back")),
                "at_boot_program": Program.of(restore_nic).script(ascii(name)),
            }
            for name, resource in self.resources_in(work).items()
        ]


KIND = Nics()
