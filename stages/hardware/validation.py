"""Validates the inventory that a BMC reports against a profile."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.observation import Fault, Observation
from lifecycle.site.diagnostics import suggest
from lifecycle.stages.hardware.addresses import FIRMWARE, PARTS_OF, SERIALS, SERVER, SYSTEM
from lifecycle.stages.hardware.serials import TRACKED, SerialRecord, missing_slots, swaps
from lifecycle.stages.hardware.server import Part, PartKind, Server
from lifecycle.stages.hardware.versions import is_at_least

# Many BMCs list these parts only while the server runs.
_LISTED_ONLY_WHILE_ON = ("gpus", "nics", "drives")


class _UnreadableError(Exception):
    """The BMC does not report a value that the profile checks."""


def what_to_read(wanted: Document) -> set[str]:
    """Returns the kinds of part that must be read to validate this document, and "firmware" if it is needed."""
    kinds: set[str] = {PARTS_OF[key] for kind, key in wanted if kind == SERVER and key in PARTS_OF}
    kinds.update(TRACKED if SERIALS in wanted else ())
    return kinds | {FIRMWARE for kind, _ in wanted if kind == FIRMWARE}


def validate_server(wanted: Document, server: Server, record: SerialRecord) -> Observation:
    """Returns the observation of the resources that are validated through the BMC."""
    observation = Observation(incarnation=server.identity, in_service=server.power != "Off")
    for address, resource in wanted.items():
        if address[0] not in (SERVER, FIRMWARE):
            continue
        try:
            fields, faults = _validate_resource(address, resource, wanted, server, record)
        except _UnreadableError as error:
            observation.unreadable[address] = str(error)
        else:
            observation.state[address] = fields
            observation.faults.update({address: faults} if faults else {})
    return observation


def _validate_resource(
    address: Address, resource: Resource, wanted: Document, server: Server, record: SerialRecord
) -> tuple[Fields, list[Fault]]:
    kind, key = address
    declared = resource.fields or {}
    if kind == FIRMWARE:
        return _firmware(key, declared, server)
    if address == SYSTEM:
        return _system(declared, wanted, server)
    if address == SERIALS:
        counted = {PARTS_OF[name] for name in PARTS_OF if _is_short(wanted, name, server)}
        return declared, list(swaps(record, server, already_reported=counted))
    return _parts(key, resource, server, record)


def _system(declared: Fields, wanted: Document, server: Server) -> tuple[Fields, list[Fault]]:
    found = _known(declared, {"model": server.model, "bios_version": server.bios_version, "health": server.health})
    if "bios_version" in found and _satisfies(found["bios_version"], declared["bios_version"]):
        found["bios_version"] = declared["bios_version"]
    # A warning may only mean that the event log is full, so by itself it leaves the node in service.
    is_critical = found["health"] not in ("OK", "Warning")
    faults = list(_mismatches(declared, found, server.identity, unfit={"health"} if is_critical else set()))
    checked = {PARTS_OF[key] for kind, key in wanted if kind == SERVER and key in PARTS_OF}
    others = (part for kind, parts in server.parts.items() if kind not in checked for part in parts)
    return found, [*faults, *filter(None, map(_health_fault, others))]


def _firmware(name: str, declared: Fields, server: Server) -> tuple[Fields, list[Fault]]:
    if name not in (versions := server.firmware or {}):
        advice = server.gaps.get(FIRMWARE) or (suggest(name, versions) if versions else "")
        raise _UnreadableError(f"the BMC lists no such firmware. {advice}".strip())
    found = declared if _satisfies(versions[name], declared["version"]) else {"version": versions[name]}
    return found, list(_mismatches(declared, found, None))


def _satisfies(found: str, declared: str) -> bool:
    """Returns whether a version is as declared. If several are joined by commas, each must be."""
    if found == declared or not declared.startswith(">="):
        return found == declared
    least = declared.removeprefix(">=").strip()
    verdicts = [is_at_least(version, least) for version in found.split(", ")]
    if None in verdicts and False not in verdicts:
        raise _UnreadableError(
            f"{found!r} cannot be compared with {least!r}; spell the minimum version as the BMC does"
        )
    return all(verdicts)


def _parts(key: str, resource: Resource, server: Server, record: SerialRecord) -> tuple[Fields, list[Fault]]:
    kind, declared, rules = PARTS_OF[key], resource.fields or {}, resource.payload
    parts = server.parts.get(kind)
    if parts is None and kind in _LISTED_ONLY_WHILE_ON and record.slots(kind):
        parts = []  # This BMC has listed them before, so they are gone.
        server = replace(server, parts={**server.parts, kind: parts})
    # CPUs and memory are also summed up for the system, so a BMC need not list them.
    needs_list = bool(rules or declared.keys() - {"gib"}) if key == "memory" else key != "cpus" or bool(rules)
    unhealthy = [fault for part in parts or () if (fault := _health_fault(part))]
    if server.power == "Off" and kind in _LISTED_ONLY_WHILE_ON and not parts and declared.get("count") != 0:
        return declared, [Fault("", "list", "one", "none while the server is off", unfit=False, blocks=False)]
    if kind in server.gaps and needs_list and not unhealthy:
        raise _UnreadableError(server.gaps[kind])
    if parts is None and needs_list:
        raise _UnreadableError(f"the BMC reports no {kind.replace('_', ' ')}")
    totals = _totals(key, server)
    if unhealthy and any(totals[name] is None for name in declared):
        return declared, unhealthy
    found = _known(declared, totals)
    short = {name for name in ("count", "dimms", "gib") if name in found and found[name] < declared[name]}
    faults = list(_mismatches(declared, found, None, unfit=short | {"redundancy"}))
    if parts is not None:
        empty = list(_empty_slots(kind, parts, rules.get("slots"), record, is_short=bool(short)))
        # A fault that makes the node unfit is reported even if some part has no size or model.
        is_unfit = any(problem.unfit for problem in (*faults, *unhealthy, *empty))
        faults += [*unhealthy, *_model_and_size_faults(parts, rules, is_strict=not is_unfit), *empty]
    return found, faults


def _totals(key: str, server: Server) -> Fields:
    parts = server.parts.get(PARTS_OF[key])
    count = None if parts is None else len(parts)
    return {
        "count": server.cpus if key == "cpus" else count,
        "dimms": count,
        "gib": server.memory_gib,
        "redundancy": server.power_redundancy,
    }


def _is_short(wanted: Document, key: str, server: Server) -> bool:
    declared = resource.fields or {} if (resource := wanted.get((SERVER, key))) else {}
    found = _totals(key, server)["count"]
    return found is not None and found < declared.get("count", 0)


def _known(declared: Fields, values: Fields) -> Fields:
    if missing := [name for name in declared if values[name] is None]:
        raise _UnreadableError(f"the BMC reports no {' or '.join(missing)}")
    return {name: values[name] for name in declared}


def _mismatches(declared: Fields, found: Fields, serial: str | None, unfit: Collection[str] = ()) -> Iterator[Fault]:
    for name, value in declared.items():
        if found[name] != value:
            yield Fault("", name, str(value), str(found[name]), serial, unfit=name in unfit)


def _health_fault(part: Part) -> Fault | None:
    return None if part.health in (None, "OK") else Fault(part.slot, "health", "OK", str(part.health), part.serial)


def _model_and_size_faults(parts: list[Part], rules: dict[str, Any], *, is_strict: bool) -> Iterator[Fault]:
    for name, what in (("model", "model"), ("gib", "size in GiB")):
        if name in rules and not parts:
            yield Fault("", f"each one's {what}", str(rules[name]), "none fitted", unfit=False)
        for part in parts if name in rules else ():
            if (value := getattr(part, name)) is None and is_strict:
                raise _UnreadableError(f"the BMC reports no {what} for {part.slot}")
            if value not in (None, rules[name]):
                yield Fault(part.slot, what, str(rules[name]), str(value), part.serial, unfit=False)


def _empty_slots(
    kind: PartKind, parts: list[Part], slots: list[str] | None, record: SerialRecord, *, is_short: bool
) -> Iterator[Fault]:
    """Yields missing and extra parts, by the profile's list of slots or else by what earlier scans saw."""
    fitted, earlier = {part.slot: part for part in parts}, missing_slots(record, kind, parts)
    expected = (list(earlier) if is_short else []) if slots is None else slots
    for slot in (name for name in expected if name not in fitted):
        yield Fault(slot, "presence", "fitted", "missing", earlier.get(slot), unfit=is_short or slot in earlier)
    for slot in (name for name in fitted if slots is not None and name not in slots):
        yield Fault(slot, "presence", "empty", "fitted", fitted[slot].serial, unfit=False)
