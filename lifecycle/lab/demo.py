"""The demo. It runs the ordinary commands, and stops if one of them does not have the expected result."""

import json
import shlex
import shutil
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lifecycle.errors import LifecycleError
from lifecycle.host.programs import PIPE, ProgramResult, Stream, run_program
from lifecycle.lab import api
from lifecycle.paths import LOCAL_DIR, PACKAGE_DIR, private_dir

HAND_EDITS = {
    ("fabric", "leaf1"): "vtysh -c configure -c 'router bgp' -c 'neighbor swp33 shutdown'",
    ("day2", "gpu03"): "chmod 600 /etc/motd",
    ("scheduling", "head"): "scontrol update PartitionName=debug MaxTime=8:00:00",
}
# Nothing checks this file before lldpd is restarted with it, and then lldpd refuses to start.
BAD_CHANGE = """\
gpu[01-04]:
  files:
    /etc/default/lldpd: {content: "DAEMON_ARGS=--no-such-option\\n", restart: lldpd}
"""
_JOB = "srun --chdir=/ --nodes=4 --gres=gpu:8 sh -c 'echo $(hostname) has $(nvidia-smi -L | wc -l) GPUs'"


def run_demo(parent: Path, *, keep: bool) -> None:
    """Runs the demo on a copy of the example site below `parent`. With `keep`, its lab stays up."""
    if reason := api.unavailable_reason():
        raise LifecycleError(f"Cannot start a lab here: {reason}")
    site = private_dir(parent / LOCAL_DIR) / "demo"
    _remove(site)
    shutil.copytree(PACKAGE_DIR / "inventory", site / "inventory")
    demo = _Demo(site)
    try:
        demo.bring_up()
        demo.apply_again()
        demo.catch_drift()
        demo.roll_back()
    finally:
        if keep:
            demo.say(f"The lab is still up. Remove it with: lifecycle lab down --site {shlex.quote(str(site))}")
        else:
            _remove(site)
    demo.say(f"Done in {demo.elapsed}.")


def _remove(site: Path) -> None:
    if site.exists():
        api.down(site)
        shutil.rmtree(site)


class _Demo:
    def __init__(self, site: Path) -> None:
        self._site = site
        self._console = Console(soft_wrap=True)
        self._began = time.monotonic()

    @property
    def elapsed(self) -> str:
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        return f"{minutes} min {seconds} s"

    def say(self, text: str) -> None:
        self._console.print(Text(f"\n== {text}", "bold cyan"))

    def bring_up(self) -> None:
        self.say("1/5  From blank disks and unconfigured switches to a GPU job")
        self._show("lab", "up")
        self._show("apply", "--yes", "--allow-irreversible", "all")
        output = self._on("head", _JOB)
        _expect(
            sorted(output.splitlines()) == [f"gpu0{number} has 8 GPUs" for number in range(1, 5)], "a job on four nodes"
        )
        self.say(f"Blank to job: {self.elapsed}")

    def apply_again(self) -> None:
        self.say("2/5  A second apply changes nothing")
        runs = self._json("runs")
        self._show("apply", "--yes")
        _expect(self._json("runs") == runs, "no new run")

    def catch_drift(self) -> None:
        self.say("3/5  A switch, a node and a partition are edited by hand")
        for (_, target), command in HAND_EDITS.items():
            self._on(target, command)
        self._show("drift", exits=2)
        found = [
            (result["stage"], result["target"])
            for result in self._json("drift")["results"]
            for _ in result["differences"]
        ]
        _expect(sorted(found) == sorted(HAND_EDITS), "exactly those three differences")
        self.say("4/5  They are repaired")
        self._show("apply", "--yes", "--overwrite-drift")
        self._show("drift")

    def roll_back(self) -> None:
        self.say("5/5  A change breaks a service, stops at the first node, and is rolled back")
        day2 = self._site / "inventory" / "day2.yaml"
        good = day2.read_text()
        day2.write_text(f"{good}\n{BAD_CHANGE}")
        self._show("apply", "--yes", exits=3)
        day2.write_text(good)
        _expect(self._on("gpu01", "systemctl is-active lldpd") == "active", "lldpd running again")
        self._show("drift")
        self._show("runs")

    def _show(self, *arguments: str, exits: int = 0) -> None:
        self._echo(arguments)
        status = self._lifecycle(arguments, output=None).status
        _expect(status == exits, f"exit code {exits}, not {status}")

    def _on(self, target: str, command: str) -> str:
        arguments = ("lab", "ssh", target, "--", command)
        self._echo(arguments)
        result = self._lifecycle(arguments)
        print(result.stdout_text, end="", flush=True)
        _expect(result.status == 0, f"the command to work, but it said: {result.stderr_text.strip()}")
        return result.stdout_text.strip()

    def _json(self, command: str) -> dict[str, list[dict[str, str]]]:
        report: dict[str, list[dict[str, str]]] = json.loads(self._lifecycle((command, "--json")).stdout)
        return report

    def _echo(self, arguments: tuple[str, ...]) -> None:
        self._console.print(Text(f"\n$ lifecycle {' '.join(arguments)}", "bold"))

    def _lifecycle(self, arguments: tuple[str, ...], output: Stream = PIPE) -> ProgramResult:
        argv = [sys.executable, "-P", "-m", "lifecycle", *arguments]
        return run_program(argv, cwd=self._site, check=False, stdout=output, stderr=output)


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise LifecycleError(f"the demo stopped: it expected {what}")
