"""Running programs inside the lab."""

import subprocess
from pathlib import Path


class CommandError(Exception):
    pass


def run(*argv: str | Path, stdin: str = "") -> str:
    result = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise CommandError(f"{' '.join(map(str, argv))}: {result.stderr.strip()}")
    return result.stdout
