"""What a run must have found for its time to count."""

Findings = set[tuple[str, str]]
"""Pairs of a host's name and a file's path."""


class InvalidRunError(Exception):
    """A tool failed or gave a wrong answer, so its time means nothing."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidRunError(complaint)


def require_findings(found: Findings, planted: Findings) -> None:
    for problem, wrong in (("missed", planted - found), ("reported but not planted", found - planted)):
        if wrong:
            host, path = min(wrong)
            raise InvalidRunError(f"{problem}: {len(wrong)} changes, such as {path} on {host}")
