"""Turns faults, each of which may concern several switches, into one finding for each switch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lifecycle.errors import TargetError
from lifecycle.names import fold
from lifecycle.sdk.stage import Finding, Verdict


class Fault(NamedTuple):
    """One thing that is wrong, or that could not be checked."""

    text: str
    devices: Sequence[str]
    """The devices that it concerns.

    It is reported under the first that is being checked. The others refer to that one, and do not pass either.
    """
    verdict: Verdict = Verdict.FAILED


def unread(readings: Mapping[str, object]) -> Iterator[Fault]:
    """Yields a fault with an unknown verdict for each reading that is an error."""
    return (
        Fault(str(reading), [name], Verdict.UNKNOWN)
        for name, reading in readings.items()
        if isinstance(reading, TargetError)
    )


def findings_from(targets: Sequence[str], faults: Iterable[Fault], otherwise: Callable[[str], str]) -> list[Finding]:
    """Returns one finding for each target. A target without faults passes, with the text from `otherwise`."""
    reported: dict[str, dict[str, None]] = {name: {} for name in targets}
    elsewhere: dict[str, set[str]] = {name: set() for name in targets}
    verdicts: dict[str, Verdict] = {}
    for fault in sorted(faults, key=lambda fault: fault.verdict is not Verdict.FAILED):
        concerned = [name for name in dict.fromkeys(fault.devices) if name in reported]
        for name in concerned:
            verdicts.setdefault(name, fault.verdict)
            if name == concerned[0]:
                reported[name][fault.text] = None
            else:
                elsewhere[name].add(concerned[0])

    def finding(name: str) -> Finding:
        if name not in verdicts:
            return Finding(name, Verdict.PASSED, otherwise(name))
        pointer = [f"see {'also ' if reported[name] else ''}{fold(elsewhere[name])}"] if elsewhere[name] else []
        return Finding(name, verdicts[name], "; ".join([*reported[name], *pointer]))

    return [finding(name) for name in targets]
