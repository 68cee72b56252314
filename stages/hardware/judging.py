"""Holds what a BMC says of its server against a profile."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from lifecycle.sdk.document import Address, Document, Fault, Fields, Observation, Resource
from lifecycle.site.diagnostics import suggest
from lifecycle.stages.hardware.addresses import FIRMWARE, PARTS_OF, SERIALS, SERVER, SYSTEM
from lifecycle.stages.hardware.serials import TRACKED, Record, missing_slots, swaps
from lifecycle.stages.hardware.server import Part, PartKind, Server
from lifecycle.stages.hardware.versions import is_at_least

# Many BMCs list these parts only while the server runs.
_SEEN_WHILE_ON = ("gpus", "nics", "drives")


class _UnreadError(Exception):
    pass


def what_to_read(wanted: Document) -> set[str]:
    kinds: set[str] = {PARTS_OF[key] for kind, key in wanted if kind == SERVER and key in PARTS_OF}
    kinds.update(TRACKED if SERIALS in wanted else ())
    return kinds | {FIRMWARE for kind, _ in wanted if kind == FIRMWARE}


def judge(wanted: Document, server: Server, record: Record) -> Observation:
    """Of the resources that are validated through the BMC."""
    observation = Observation(incarnation=server.identity, in_service=server.power != "Off")
    for address, resource in wanted.items():
        if address[0] not in (SERVER, FIRMWARE):
            continue
        try:
            fields, faults = _one(address, resource, wanted, server, record)
        except _UnreadError as error:
            observation.unreadable[address] = str(error)
        else:
            observation.state[address] = fields
            observation.faults.update({address: faults} if faults else {})
    return observation


def _one(
    address: Address, resource: Resource, wanted: Document, server: Server, record: Record
) -> tuple[Fields, list[Fault]]:
    kind, key = address
    declared = resource.fields or {}
    if kind == FIRMWARE:
        return _firmware(key, declared, server)
    if address == SYSTEM:
        return _system(declared, wanted, server)
    if address == SERIALS:
        counted = {PARTS_OF[name] for name in PARTS_OF if _is_short(wanted, name, server)}
        return declared, list(swaps(record, server, told_missing=counted))
    return _parts(key, resource, server, record)


def _system(declared: Fields, wanted: Document, server: Server) -> tuple[Fields, list[Fault]]:
    found = _known(declared, {"model": server.model, "bios_version": server.bios_version, "health": server.health})
    if "bios_version" in found and _satisfies(found["bios_version"], declared["bios_version"]):
        found["bios_version"] = declared["bios_version"]
    # A warning can be no more than a full event log, so by itself it leaves the node at work.
    is_critical = found["health"] not in ("OK", "Warning")
    faults = list(_mismatches(declared, found, server.identity, unfit={"health"} if is_critical else set()))
    judged = {PARTS_OF[key] for kind, key in wanted if kind == SERVER and key in PARTS_OF}
    others = (part for kind, parts in server.parts.items() if kind not in judged for part in parts)
    return found, [*faults, *filter(None, map(_ill, others))]


def _firmware(name: str, declared: Fields, server: Server) -> tuple[Fields, list[Fault]]:
    if name not in (versions := server.firmware or {}):
        advice = server.gaps.get(FIRMWARE) or (suggest(name, versions) if versions else "")
        raise _UnreadError(f"the BMC lists no such firmware. {advice}".strip())
    found = declared if _satisfies(versions[name], declared["version"]) else {"version": versions[name]}
    return found, list(_mismatches(declared, found, None))


def _satisfies(found: str, declared: str) -> bool:
    """Several parts of one name have their versions joined by commas, and each must do."""
    if found == declared or not declared.startswith(">="):
        return found == declared
    least = declared.removeprefix(">=").strip()
    verdicts = [is_at_least(each, least) for each in found.split(", ")]
    if None in verdicts and False not in verdicts:
        raise _UnreadError(f"{found!r} cannot be compared with {least!r}; spell the least version as the BMC does")
    return all(verdicts)


def _parts(key: str, resource: Resource, server: Server, record: Record) -> tuple[Fields, list[Fault]]:
    kind, declared, rules = PARTS_OF[key], resource.fields or {}, resource.payload
    parts = server.parts.get(kind)
    if parts is None and kind in _SEEN_WHILE_ON and record.get(kind):
        parts = []  # This BMC has listed them before, so they are gone.
        server = replace(server, parts={**server.parts, kind: parts})
    # CPUs and memory are also summed up for the system, so a BMC need not list them.
    needs_list = bool(rules or declared.keys() - {"gib"}) if key == "memory" else key != "cpus" or bool(rules)
    ill = [fault for part in parts or () if (fault := _ill(part))]
    if server.power == "Off" and kind in _SEEN_WHILE_ON and not parts and declared.get("count") != 0:
        return declared, [Fault("", "list", "one", "none while the server is off", unfit=False, blocks=False)]
    if kind in server.gaps and needs_list and not ill:
        raise _UnreadError(server.gaps[kind])
    if parts is None and needs_list:
        raise _UnreadError(f"the BMC reports no {kind.replace('_', ' ')}")
    totals = _totals(key, server)
    if ill and any(totals[name] is None for name in declared):
        return declared, ill
    found = _known(declared, totals)
    short = {name for name in ("count", "dimms", "gib") if name in found and found[name] < declared[name]}
    faults = list(_mismatches(declared, found, None, unfit=short | {"redundancy"}))
    if parts is not None:
        empty = list(_empty_slots(kind, parts, rules.get("slots"), record, is_short=bool(short)))
        # What takes the node out of service is told at once, even if a part keeps its size or model to itself.
        is_unfit = any(each.unfit for each in (*faults, *ill, *empty))
        faults += [*ill, *_unlike(parts, rules, is_strict=not is_unfit), *empty]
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
        raise _UnreadError(f"the BMC reports no {' or '.join(missing)}")
    return {name: values[name] for name in declared}


def _mismatches(declared: Fields, found: Fields, serial: str | None, unfit: Collection[str] = ()) -> Iterator[Fault]:
    for name, value in declared.items():
        if found[name] != value:
            yield Fault("", name, str(value), str(found[name]), serial, unfit=name in unfit)


def _ill(part: Part) -> Fault | None:
    return None if part.health in (None, "OK") else Fault(part.slot, "health", "OK", str(part.health), part.serial)


def _unlike(parts: list[Part], rules: dict[str, Any], *, is_strict: bool) -> Iterator[Fault]:
    for name, what in (("model", "model"), ("gib", "size in GiB")):
        if name in rules and not parts:
            yield Fault("", f"each one's {what}", str(rules[name]), "none fitted", unfit=False)
        for part in parts if name in rules else ():
            if (value := getattr(part, name)) is None and is_strict:
                raise _UnreadError(f"the BMC reports no {what} for {part.slot}")
            if value not in (None, rules[name]):
                yield Fault(part.slot, what, str(rules[name]), str(value), part.serial, unfit=False)


def _empty_slots(
    kind: PartKind, parts: list[Part], slots: list[str] | None, record: Record, *, is_short: bool
) -> Iterator[Fault]:
    """By the profile's own list, or else by what was fitted when the server was last seen whole."""
    fitted, earlier = {part.slot: part for part in parts}, missing_slots(record, kind, parts)
    expected = (list(earlier) if is_short else []) if slots is None else slots
    for slot in (each for each in expected if each not in fitted):
        yield Fault(slot, "presence", "fitted", "missing", earlier.get(slot), unfit=is_short or slot in earlier)
    for slot in (each for each in fitted if slots is not None and each not in slots):
        yield Fault(slot, "presence", "empty", "fitted", fitted[slot].serial, unfit=False)
