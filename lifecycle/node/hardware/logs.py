"""Reads and classifies this boot's kernel and Fabric Manager logs."""

import os
import re
import time
from typing import Any, Dict, Iterable, Iterator, List, Mapping, NamedTuple, Optional, Tuple, Union

from lifecycle.node.hardware.log_table import (
    FATAL,
    GRADED_XIDS,
    IGNORE,
    MESSAGES,
    NO_ACTION,
    NOT_LISTED,
    OFF_THE_BUS,
    RECOVERY_XID,
    SXID_GRADES,
    SXIDS,
    UNLISTED,
    WARN,
    XID_GRADES,
    XIDS,
)
from lifecycle.node.hardware.tools import BUS, ask_tool, pci_address, uptime

FABRIC_LOG = "/var/log/fabricmanager.log"
_LOG_TAIL = 8 * 2**20
_BOOT_LINE = "Linux version "

# The process name comes before the severity, and can be any word.
_XID = (
    rf"NVRM: Xid \((?:PCI:)?({BUS})[^)\n]*\): (\d+)"
    r"(?:(?<=14[4-9]|150),.* (Fatal|Non-?fatal)\b|,.* recovery action changed from .* to \w+ \(([\w ]+)\))?"
)
# In the long form, the address is up to two lines earlier. The message also counts without an address.
_FALLEN = (
    rf"NVRM: (?:GPU (?:at )?(?:PCI:)?({BUS}).* has fallen off the bus"
    rf"|(?:The NVIDIA GPU ({BUS})(?:.*\n){{1,2}})?.*fallen off the bus and is not responding)"
)
_SXID = rf"SXid \(PCI:({BUS})\): (\d+), (?!Severity \d|Data \{{)(Fatal|Non-fatal|Correctable|\w)"
_SWITCH_ERROR = rf"NVSwitch (fatal|non-fatal) error (\d+) .*bus id ({BUS})"
_SERIAL = r"NVRM: GPU (?:at PCI:\S+|Board Serial Number: \w+)"
_RELEVANT_PATTERNS = (_BOOT_LINE, _SERIAL, _XID, _FALLEN, _SXID, *(message.pattern for message in MESSAGES.values()))
_OF_FABRIC_MANAGER = rf"(?m)^\[(\w+ \d+ \d+ [\d:]+)\] \[ERROR\].*? (?:detected ({_SWITCH_ERROR})|(failed to find .*))"


class Event(NamedTuple):
    """One kind of message that was logged about one device."""

    slot: str
    name: str
    """Such as `Xid 79`, or a key of `MESSAGES`."""
    code: Optional[int]
    severity: str
    meaning: str

    @property
    def found(self) -> str:
        return f"in this boot ({self.meaning})"


def read_kernel_log(seconds: float) -> Dict[str, Any]:
    """Returns the relevant messages of the ring buffer, and of the journal if the ring has lost the boot's start."""
    keep = [re.compile(pattern.encode()) for pattern in _RELEVANT_PATTERNS]
    ring = ask_tool(["dmesg"], seconds, keep)
    if ring["status"] == 0 and _BOOT_LINE in ring["out"]:
        return {"ring": ring, "journal": None}
    journal = ask_tool(["journalctl", "--dmesg", "--boot", "--quiet", "--no-pager", "--output=cat"], seconds, keep)
    return {"ring": ring, "journal": journal}


def read_fabric_log(_: float) -> List[str]:
    """Returns Fabric Manager's errors of this boot. Its log outlives the boot, and is in local time."""
    try:
        with open(FABRIC_LOG, "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL))
            text = log.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    booted = time.time() - uptime()
    found = {
        re.sub(r"\d{10,}", "0", error or other)  # Handles differ in every line.
        for stamp, error, *_, other in re.findall(_OF_FABRIC_MANAGER, text if "[ERROR]" in text else "")
        if time.mktime(time.strptime(stamp, "%b %d %Y %H:%M:%S")) >= booted
    }
    return sorted(found)


def read_logs(seconds: float) -> Tuple[Dict[str, Any], Union[List[str], str]]:
    """Returns both logs, within twice `seconds`. If Fabric Manager's cannot be read, its part is the reason."""
    kernel = read_kernel_log(seconds)
    try:
        return kernel, read_fabric_log(seconds)
    except (OSError, ValueError) as error:
        return kernel, str(error)


def log_text(kernel: Mapping[str, Any], of_fabric_manager: Union[List[str], str]) -> str:
    """Joins what was read. The ring has the kernel's newest messages, so it follows the journal."""
    parts = [kernel[name]["out"] for name in ("journal", "ring") if kernel[name]]
    return "\n".join(parts if isinstance(of_fabric_manager, str) else parts + of_fabric_manager)


def events_in(text: str) -> List[Event]:
    """Returns each distinct event, with its default severity."""
    events = {*_xids(text), *_sxids(text), *_messages(text)}
    return sorted(events, key=lambda event: (event.slot, event.code or 0, event.name, event.meaning))


def _xids(text: str) -> Iterator[Event]:
    recoveries = {}
    for bus, digits, grade, recovery in re.findall(_XID, text):
        slot, code = _slot("GPU", bus), int(digits)
        usual = XIDS.get(code, NOT_LISTED)
        if code == RECOVERY_XID and recovery:
            recoveries[slot] = NO_ACTION if recovery == "None" else (FATAL, f"the driver asks for: {recovery}")
        elif code in GRADED_XIDS and grade:
            yield Event(slot, f"Xid {code}", code, *XID_GRADES[grade.lower().replace("-", "")])
        else:
            yield Event(slot, f"Xid {code}", code, *usual)
    for slot, latest in recoveries.items():
        yield Event(slot, f"Xid {RECOVERY_XID}", RECOVERY_XID, *latest)
    for short, long in re.findall(_FALLEN, text):
        yield Event(_slot("GPU", short or long), f"Xid {OFF_THE_BUS}", OFF_THE_BUS, *XIDS[OFF_THE_BUS])


def _sxids(text: str) -> Iterator[Event]:
    for bus, digits, word in re.findall(_SXID, text) + [groups[::-1] for groups in re.findall(_SWITCH_ERROR, text)]:
        code, logged = int(digits), SXID_GRADES.get(word.lower(), NOT_LISTED)
        grade = logged if logged[0] == FATAL else SXIDS.get(code, logged)
        yield Event(_slot("NVSwitch", bus), f"SXid {code}", code, *grade)


def _messages(text: str) -> Iterator[Event]:
    for name, message in MESSAGES.items():
        for match in re.finditer(message.pattern, text):
            yield Event(_slot(message.part, "".join(match.groups())), name, None, message.severity, message.meaning)


def _slot(part: str, device: str) -> str:
    return f"{part} {pci_address(device) if re.fullmatch(BUS, device) else device}".strip()


def faults_among(events: Iterable[Event], stated: Mapping[str, str]) -> List[Event]:
    """Returns the events that are not ignored. For each device and code, it keeps only the most severe.

    `stated` has the profile's own severities, by code, by message name, and for `unlisted`.
    """
    most_severe: Dict[Tuple[str, str], Event] = {}
    for event in events:
        usual = stated.get(UNLISTED, WARN) if event.severity == UNLISTED else event.severity
        severity = stated.get(event.name if event.code is None else str(event.code), usual)
        key = event.slot, event.name
        if severity != IGNORE and (key not in most_severe or event.severity == FATAL):
            most_severe[key] = event._replace(severity=severity)
    return list(most_severe.values())


def fatal_among(events: Iterable[Event], stated: Mapping[str, str]) -> List[str]:
    """Describes the events that make a node unfit."""
    return [
        f"{event.slot} {event.name} {event.found}" for event in faults_among(events, stated) if event.severity == FATAL
    ]
