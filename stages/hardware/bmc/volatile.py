"""Recognises BIOS attributes that change by themselves."""

import re

from lifecycle.stages.hardware.bmc.translation import Bios

_CLOCK_OR_COUNTER = re.compile(
    r"(^|_|system|rtc|current)(date|time|datetime)(_[0-9A-F]{4})?$|uptime$|poweronhours|(boot|poweron)count(er)?$",
    re.IGNORECASE,
)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d.*")
# Lists of the boot devices that were found, and requests that a boot carries out and clears.
_REWRITTEN = re.compile(
    r"^(set(legacy)?|uefi|fixed)?boot(order|option)(en|dis|fqdd)?[_#]?\d*(_[0-9A-F]{4})?$|^(uefi)?bootseq$"
    r"|^onetime.*(boot|seq)|(tpm|device|pending).*operation(_[0-9A-F]{4})?$",
    re.IGNORECASE,
)


def is_status_value(name: str, bios: Bios) -> bool:
    """Returns whether an attribute is not a setting, but a clock, a counter or a value that the firmware detects."""
    rule = bios.rules.get(name)
    is_read_only = rule.is_read_only if rule else name.endswith("Status")
    return is_read_only or bool(_CLOCK_OR_COUNTER.search(name) or _TIMESTAMP.fullmatch(str(bios.current[name])))


def is_rewritten_at_boot(name: str) -> bool:
    return bool(_REWRITTEN.search(name))
