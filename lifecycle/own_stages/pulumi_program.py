"""Runs a site's own Pulumi program, from the copy of its files that the journal keeps."""

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lifecycle.access.relay import relay, tethered, write_launcher, write_ssh_stand_in
from lifecycle.errors import LifecycleError
from lifecycle.own_stages.sources import project_of
from lifecycle.own_stages.tool import Program, Ran, Tool
from lifecycle.owners.pulumi import pulumi_environment

_CHILD = Path(__file__).with_name("pulumi_child.py")
_DYNAMIC_PROVIDER = "pulumi-resource-pulumi-python"


class PulumiProgram(Tool):
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, Ran]:
        answer = self._ask(program, targets, "preview" if check else "up")
        return {target: Ran(answer["changed"], failure=answer.get("failure")) for target in targets}

    def resources_in_stack(self, program: Program) -> int:
        answer = self._ask(program, (), "count")
        if "failure" in answer:
            raise LifecycleError(answer["failure"])
        return int(answer["resources"])

    def _ask(self, program: Program, targets: Collection[str], action: str) -> dict[str, Any]:
        env, topic = self._env, f"pulumi update of {self._stage}"
        try:
            with (
                tempfile.TemporaryDirectory(dir=env.connections.scratch, prefix="p") as name,
                relay(env.connections.ssh, Path(name), self._reachable(targets)) as to_relay,
                pulumi_environment(env, Path(name), is_changing=action == "up") as settings,
            ):
                folder, project, libraries = self._unpacked(program, Path(name, "program"))
                if not shutil.which(_DYNAMIC_PROVIDER):
                    write_launcher(env.site.state_dir / "bin" / _DYNAMIC_PROVIDER, "-u", "-m", "pulumi.dynamic")
                settings |= {"LIFECYCLE_SSH": str(write_ssh_stand_in(env.site.state_dir / "bin"))} | to_relay
                settings |= {"PYTHONPATH": os.pathsep.join(map(str, (folder, *libraries)))}
                request = {key: program[key] for key in ("vars", "secrets", "stack")} | {
                    "action": action,
                    "project": project,
                    "root": name,
                    "is_there": not program.get("is_emptied"),
                    "secrets_provider": env.site.state.pulumi.secrets_provider,
                    "was_interrupted": program["stack"] in env.notes(topic),
                }
                env.set_notes(topic, {program["stack"]: "under way"} if action == "up" else {})
                done = subprocess.run(
                    tethered([sys.executable, "-P", str(_CHILD)]),
                    input=json.dumps(request),
                    cwd=folder,
                    env=os.environ | settings,
                    capture_output=True,
                    text=True,
                )
        except LifecycleError as error:
            return {"changed": [], "failure": str(error)}
        if not done.stdout:
            return {"changed": [], "failure": f"Pulumi ended early: {' '.join(done.stderr.split())[-500:]}"}
        env.set_notes(topic, {program["stack"]: None} if action == "up" else {})
        return dict(json.loads(done.stdout))

    def _unpacked(self, program: Program, folder: Path) -> tuple[Path, str, list[Path]]:
        """With the project's name, and the libraries of its virtual environment."""
        for path, content in program["files"].items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(base64.b64decode(content))
        project, environment = project_of((folder / "Pulumi.yaml").read_bytes())
        home = self._env.references.path(program["entry"])
        return folder, project, list((home / environment).glob("lib/python3*/site-packages")) if environment else []
