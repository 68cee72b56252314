"""From faults, which may concern several switches, to one finding for each switch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lifecycle.errors import TargetError
from lifecycle.names import fold
from lifecycle.sdk.stage import Finding, Verdict


class Fault(NamedTuple):
    text: str
    devices: Sequence[str]
    """It is told under the first of them that is being checked. The others point there, and do not pass either."""
    verdict: Verdict = Verdict.FAILED


def unread(readings: Mapping[str, object]) -> Iterator[Fault]:
    return (
        Fault(str(each), [name], Verdict.UNKNOWN) for name, each in readings.items() if isinstance(each, TargetError)
    )


def findings_from(targets: Sequence[str], faults: Iterable[Fault], otherwise: Callable[[str], str]) -> list[Finding]:
    told: dict[str, dict[str, None]] = {name: {} for name in targets}
    elsewhere: dict[str, set[str]] = {name: set() for name in targets}
    verdicts: dict[str, Verdict] = {}
    for fault in sorted(faults, key=lambda each: each.verdict is not Verdict.FAILED):
        concerned = [name for name in dict.fromkeys(fault.devices) if name in told]
        for name in concerned:
            verdicts.setdefault(name, fault.verdict)
            if name == concerned[0]:
                told[name][fault.text] = None
            else:
                elsewhere[name].add(concerned[0])

    def finding(name: str) -> Finding:
        if name not in verdicts:
            return Finding(name, Verdict.PASSED, otherwise(name))
        pointer = [f"see {'also ' * bool(told[name])}{fold(elsewhere[name])}"] if elsewhere[name] else []
        return Finding(name, verdicts[name], "; ".join([*told[name], *pointer]))

    return [finding(name) for name in targets]
