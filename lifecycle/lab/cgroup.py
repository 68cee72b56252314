"""Control groups, by which the lab knows its own processes: unlike a process id, membership is never reused."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_KILL_TIMEOUT_S = 60


def unified_hierarchy() -> Path | None:
    """The cgroup2 mount of a pure or a hybrid host."""
    candidates = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
    return next((path for path in candidates if (path / "cgroup.controllers").exists()), None)


@dataclass(frozen=True)
class Cgroup:
    path: Path

    def populated(self) -> bool:
        try:
            return "populated 1" in (self.path / "cgroup.events").read_text()
        except FileNotFoundError:
            return False

    def command(self, *argv: str) -> list[str]:
        """Wrap a command so that it joins this group before it can start anything."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.path / "cgroup.procs"), *argv]

    def remove(self) -> None:
        """Kill every process in this group and below, wait for them, and remove the groups."""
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
