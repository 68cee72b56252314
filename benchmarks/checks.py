"""Checks that a timed command gave the right answer, since otherwise its time does not count."""

Findings = set[tuple[str, str]]
"""Pairs of a host's name and a file's name."""


class InvalidRunError(Exception):
    """A tool failed or gave a wrong answer, so its time means nothing."""


def require(condition: object, message: str) -> None:
    """Raises InvalidRunError unless the condition holds."""
    if not condition:
        raise InvalidRunError(message)


def require_findings(found: Findings, planted: Findings) -> None:
    """Raises InvalidRunError unless a tool found exactly the planted changes."""
    for problem, wrong in (("missed", planted - found), ("reported but not planted", found - planted)):
        if wrong:
            host, file = min(wrong)
            raise InvalidRunError(f"{problem}: {len(wrong)} changes, such as {file} on {host}")
