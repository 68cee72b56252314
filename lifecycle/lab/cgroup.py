"""Tracks the lab's processes in control groups. Unlike a process id, membership of a group is never reused.

The supervisor imports this too, and has only the standard library. So it cannot use `lifecycle.host.waiting.poll`.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_KILL_TIMEOUT_S = 60


def unified_hierarchy() -> Path | None:
    """Returns the cgroup2 mount of a pure or a hybrid host, or None if there is none."""
    candidates = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
    return next((path for path in candidates if (path / "cgroup.controllers").exists()), None)


@dataclass(frozen=True)
class Cgroup:
    """A control group, which need not exist yet."""

    path: Path

    def populated(self) -> bool:
        """Returns whether any process is in this group or below it."""
        try:
            return "populated 1" in (self.path / "cgroup.events").read_text()
        except FileNotFoundError:
            return False

    def command(self, *argv: str) -> list[str]:
        """Returns a command line that joins this group before it runs `argv`."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.path / "cgroup.procs"), *argv]

    def remove(self) -> None:
        """Kills all processes in this group and below, waits for them, and removes the groups."""
        deadline = time.monotonic() + _KILL_TIMEOUT_S
        while self.path.exists():
            (self.path / "cgroup.kill").write_text("1")
            # Removal fails for as long as a process is still exiting.
            with suppress(OSError):
                for group, _, _ in os.walk(self.path, topdown=False):
                    os.rmdir(group)
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"the processes in {self.path} did not end within {_KILL_TIMEOUT_S} s")
            time.sleep(0.02)
