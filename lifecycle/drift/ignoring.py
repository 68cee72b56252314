"""Ignore rules. They keep drift out of reports, but an apply still corrects it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.sdk.diff import Cause
from lifecycle.sdk.document import Address, spellings_of
from lifecycle.site.site import Site


class IgnoreRules:
    """The rules of drift.yaml that have not expired."""

    def __init__(self, site: Site) -> None:
        now = datetime.now(UTC)
        self.expired = [rule for rule in site.drift.ignore if (until := site.drift.expiry_of(rule)) and until <= now]
        self._rules = [
            (rule, frozenset(site.select_devices(rule.targets)))
            for rule in site.drift.ignore
            if rule not in self.expired
        ]

    def reason_for(self, stage: str, target: str, address: Address, field: str | None = None) -> str | None:
        """Returns the reason of the first rule that matches. A rule for a field does not cover a missing resource."""
        for rule, targets in self._rules:
            if (
                target in targets
                and rule.stage in (None, stage)
                and any(_matches(name, rule.path) for name in spellings_of(address))
                and (rule.field is None or (field is not None and _matches(field, rule.field)))
            ):
                return rule.reason
        return None

    def move_ignored(self, results: Iterable[TargetResult]) -> None:
        """Moves the drift that a rule matches from each result's `differences` to its `ignored`."""
        for result in results if self._rules else ():
            reported = []
            for difference in result.differences:
                why = difference.cause is Cause.DRIFT and self.reason_for(
                    result.stage, result.target, difference.address, difference.field
                )
                if why:
                    result.ignored.append((difference, why))
                else:
                    reported.append(difference)
            result.differences = reported
            if result.status is Status.DIFFERS and not reported:
                result.status = Status.HELD if result.held_differences else Status.IN_SYNC


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
