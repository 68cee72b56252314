"""Runs `lifecycle` itself, on a site that describes a fleet."""

import json
from collections.abc import Collection
from pathlib import Path

from benchmarks.checks import Findings, require
from benchmarks.commands import Command, Finished
from benchmarks.fleet import MODE, Fleet
from benchmarks.testbed import BIN, JUMP_ADDRESS, JUMP_PORT, PORT, SILENT_PORT, Testbed

OPEN_FILES = 1024
SSH_TIMEOUT = 10


def lifecycle(testbed: Testbed, *arguments: str | Path) -> Command:
    return testbed.command("prlimit", f"--nofile={OPEN_FILES}:{OPEN_FILES}", BIN / "lifecycle", *arguments)


class Site:
    """A site that declares the fleet's files."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.root = fleet.testbed.new_folder()
        (self.root / "inventory").mkdir()
        (self.root / "known_hosts").write_text(fleet.testbed.known_hosts(list(fleet.addresses.values())))
        self.write("day2", "".join(map(self._files_for, ["all"] if fleet.shared else fleet.names)))
        self.route()

    def write(self, name: str, text: str) -> None:
        (self.root / "inventory" / f"{name}.yaml").write_text(text)

    def route(self, *, jump: bool = False, hung: Collection[str] = ()) -> None:
        """Writes site.yaml, with or without the jump host, and with these hosts hanging. The state is kept."""
        self._hung = set(hung)
        login = {
            "user": "root",
            "port": PORT,
            "key": str(self.fleet.testbed.key),
            "known_hosts": "known_hosts",
            "timeout": f"{SSH_TIMEOUT}s",
            "jump": f"root@{JUMP_ADDRESS}:{JUMP_PORT}" if jump else "none",
        }
        silent = f", ssh: {{port: {SILENT_PORT}}}"
        nodes = "".join(
            f"  {name}: {{address: {address}{silent if name in self._hung else ''}}}\n"
            for name, address in self.fleet.addresses.items()
        )
        self.write("site", f"name: bench\nssh: {json.dumps(login)}\nnodes:\n{nodes}")

    def command(self, *arguments: str) -> Command:
        return lifecycle(self.fleet.testbed, *arguments, "--site", self.root)

    def record_baseline(self) -> None:
        self.fleet.put_in_sync()
        _, changed = self.apply()
        require(not changed, "recording the baseline changed files")

    def drift(self) -> tuple[Finished, Findings]:
        finished = self.command("drift", "--json").run(code=2)
        results = json.loads(finished.output)["results"]
        unknown = {result["target"]: result["reason"] for result in results if result["status"] == "unknown"}
        reasons = "; ".join(sorted(set(unknown.values()))[:3])
        require(set(unknown) == self._hung, f"{len(unknown)} hosts are unknown and {len(self._hung)} hang: {reasons}")
        differences = [(result["target"], difference) for result in results for difference in result["differences"]]
        require(
            all(difference["cause"] == "drift" for _, difference in differences),
            "a difference is not put down to drift",
        )
        return finished, {(host, difference["path"][1]) for host, difference in differences}

    def apply(self, *flags: str) -> tuple[Finished, Findings]:
        finished = self.command("apply", "--yes", "--json", *flags).run()
        results = json.loads(finished.output)["results"]
        return finished, {(result["target"], change["path"][1]) for result in results for change in result["changed"]}

    def _files_for(self, selector: str) -> str:
        return f"{selector}:\n  files:\n" + "".join(
            f'    {self.fleet.folder(selector)}/{name}: {{content: {json.dumps(content)}, mode: "{MODE:04o}"}}\n'
            for name, content in self.fleet.contents.items()
        )
