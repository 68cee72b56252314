"""Runs programs inside the lab, where `lifecycle.host.programs` cannot be imported."""

import subprocess
from pathlib import Path


class CommandError(Exception):
    """A program ended with a status other than 0."""


def run(*argv: str | Path, stdin: str = "") -> str:
    """Runs a program, and returns its stdout. Raises CommandError."""
    result = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise CommandError(f"{' '.join(map(str, argv))}: {result.stderr.strip()}")
    return result.stdout
