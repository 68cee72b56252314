"""Runs `lifecycle` itself, from this checkout or another."""

import json
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any

from benchmarks.checks import Findings, require
from benchmarks.commands import Command, Finished
from benchmarks.fleet import FOLDER, MODE, Deploy, Fleet
from benchmarks.testbed import BIN, JUMP_ADDRESS, SILENT_PORT, Testbed
from benchmarks.tool import Tool
from tests import hosts

OPEN_FILES = 1024
SSH_TIMEOUT = 10


class Lifecycle(Tool):
    def __init__(self, testbed: Testbed, fleet: Fleet, programs: Path = BIN) -> None:
        self._programs = programs
        super().__init__(testbed, fleet)

    def new_project(self) -> None:
        super().new_project()
        (self.root / "inventory").mkdir()
        self._baseline: Deploy | None = None
        self.route()

    def write(self, name: str, content: Any) -> None:
        (self.root / "inventory" / f"{name}.yaml").write_text(json.dumps(content, indent=1))

    def route(self, *, jump: bool = False, hung: Collection[str] = (), **settings: Any) -> None:
        """Writes site.yaml, with or without the jump host, and with these hosts hanging. The state is kept."""
        self._hung = set(hung)
        login = {
            "user": "root",
            "key": str(self.testbed.key),
            "known_hosts": "known_hosts",
            "timeout": f"{SSH_TIMEOUT}s",
            "jump": f"root@{JUMP_ADDRESS}:{hosts.PORT}" if jump else "none",
        }
        nodes = {
            name: {"address": node.address, "ssh": {"port": SILENT_PORT if name in self._hung else node.port}}
            for name, node in self.fleet.nodes.items()
        }
        self.write("site", {"name": "bench", "ssh": login, "nodes": nodes, **settings})

    def start_from(self, deploy: Deploy) -> None:
        """Also records a baseline in a new state. That costs a scan, so one that still holds is used again."""
        if deploy != self._baseline:
            self.new_project()
        self.route()
        super().start_from(deploy)
        if deploy != self._baseline and deploy.files:
            self.record_baseline()

    def record_baseline(self) -> None:
        results = json.loads(self.command("apply", "--yes", "--json").run().output)["results"]
        require(not any(result["changed"] for result in results), "recording the baseline changed files")
        self._baseline = self.deploy

    def declare(self, deploy: Deploy) -> None:
        super().declare(deploy)
        common = {"mode": f"{MODE:04o}"} | ({"restart": deploy.restart} if deploy.restart else {})
        files = {f"{FOLDER}/{name}": {"source": f"files/{name}", **common} for name in deploy.files}
        packages = {deploy.package: "present"} if deploy.package else {}
        self.write("day2", {"all": {"files": files, "packages": packages}})

    def declare_template(self, name: str, template: str) -> None:
        (self.root / "template.j2").write_text(template)
        self.write("day2", {"all": {"files": {f"{FOLDER}/{name}": {"template": "template.j2"}}}})

    def program(self, *arguments: str | Path) -> Command:
        limit = ("prlimit", f"--nofile={OPEN_FILES}:{OPEN_FILES}")
        return self.testbed.command(*limit, self._programs / "lifecycle", *arguments, programs=self._programs)

    def command(self, *arguments: str | Path) -> Command:
        return self.program(*arguments, "--site", self.root)

    def time(self, *arguments: str | Path, code: int = 0) -> Finished:
        return self.testbed.time(self.command(*arguments), code=code)

    def apply(self) -> Finished:
        self._baseline = None
        return self.time("apply", "--yes")

    def scan(self) -> tuple[Finished, Findings]:
        finished = self.time("drift", "--json", code=2)
        results = json.loads(finished.output)["results"]
        unknown = {result["target"]: result["reason"] for result in results if result["status"] == "unknown"}
        reasons = "; ".join(sorted(set(unknown.values()))[:3])
        require(set(unknown) == self._hung, f"{len(unknown)} hosts are unknown and {len(self._hung)} hang: {reasons}")
        differences = [(result["target"], difference) for result in results for difference in result["differences"]]
        require(all(each["cause"] == "drift" for _, each in differences), "a difference is not put down to drift")
        return finished, {(host, PurePath(difference["path"][1]).name) for host, difference in differences}
