"""The demo. It runs the ordinary commands, and stops if one does not do what is claimed of it."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lifecycle.errors import LifecycleError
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
        _expect(sorted(output.splitlines()) == [f"gpu0{n} has 8 GPUs" for n in range(1, 5)], "a job on four nodes")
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
            (each["stage"], each["target"]) for each in self._json("drift")["results"] for _ in each["differences"]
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
        status = subprocess.run(self._argv(arguments), cwd=self._site, stdin=subprocess.DEVNULL).returncode
        _expect(status == exits, f"exit code {exits}, not {status}")

    def _on(self, target: str, command: str) -> str:
        arguments = ("lab", "ssh", target, "--", command)
        self._echo(arguments)
        done = subprocess.run(
            self._argv(arguments), cwd=self._site, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        print(done.stdout, end="", flush=True)
        _expect(done.returncode == 0, f"the command to work, but it said: {done.stderr.strip()}")
        return done.stdout.strip()

    def _json(self, command: str) -> dict[str, list[dict[str, str]]]:
        done = subprocess.run(self._argv((command, "--json")), cwd=self._site, capture_output=True)
        report: dict[str, list[dict[str, str]]] = json.loads(done.stdout)
        return report

    def _echo(self, arguments: tuple[str, ...]) -> None:
        self._console.print(Text(f"\n$ lifecycle {' '.join(arguments)}", "bold"))

    @staticmethod
    def _argv(arguments: tuple[str, ...]) -> list[str]:
        return [sys.executable, "-P", "-m", "lifecycle", *arguments]


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise LifecycleError(f"the demo stopped: it expected {what}")
