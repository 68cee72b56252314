"""Runs a site's own Pulumi program, from the copy of its files that the journal keeps."""

import base64
import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path

from lifecycle.access.relay import relay, with_watchdog, write_launcher, write_ssh_stand_in
from lifecycle.errors import LifecycleError
from lifecycle.host.programs import run_program
from lifecycle.own_stages.pulumi_messages import Action, Answer, Request
from lifecycle.own_stages.pulumi_resources import ProgramProvider
from lifecycle.own_stages.sources import project_of
from lifecycle.own_stages.tool import Program, Tool, ToolResult
from lifecycle.owners.pulumi import PulumiSetup, set_up_pulumi, update_topic
from lifecycle.owners.pulumi_provider import serving
from lifecycle.schedulers.pulumi import ACCESS_VARIABLE
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import describe

log = logging.getLogger(__name__)

_CHILD = Path(__file__).with_name("pulumi_child.py")
_DYNAMIC_PROVIDER = "pulumi-resource-pulumi-python"


class PulumiProgram(Tool):
    """Runs `pulumi up`, or `pulumi preview` for a check."""

    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, ToolResult]:
        return _for_each(targets, self._call(program, targets, "preview" if check else "up"))

    def change(self, program: Program, targets: Collection[str], consent: Consent) -> dict[str, ToolResult]:
        return _for_each(targets, self._call(program, targets, "up", consent))

    def resources_in_stack(self, program: Program) -> int:
        """Returns how many resources the program's stack has. Raises LifecycleError."""
        answer = self._call(program, (), "count")
        if answer.failure:
            raise LifecycleError(answer.failure)
        return answer.resources

    def _call(
        self, program: Program, targets: Collection[str], action: Action, consent: Consent = NO_CONSENT
    ) -> Answer:
        env, topic, stack, is_change = self._env, update_topic(self._stage), program["stack"], action == "up"
        was_interrupted = stack in env.notes(topic)
        provider = ProgramProvider(env, self._stage, stack, consent, was_interrupted=was_interrupted and is_change)
        provider.is_read_only = not is_change
        try:
            with (
                tempfile.TemporaryDirectory(dir=env.connections.scratch, prefix="p") as scratch,
                serving(provider) as to_provider,
                relay(env.connections.ssh, Path(scratch), self._reachable(targets)) as to_relay,
            ):
                setup = set_up_pulumi(env, Path(scratch), to_relay | to_provider | {ACCESS_VARIABLE: provider.access})
                if is_change:
                    env.set_notes(topic, {stack: "under way"})
                try:
                    answer = self._run_child(program, action, setup, was_interrupted=was_interrupted)
                finally:
                    if is_change:
                        setup.save_state()
            if is_change:
                env.set_notes(topic, {stack: None})
                provider.record_stack(is_complete=not answer.failure)
            if answer.failure:
                return Answer(failure=provider.failure or answer.failure)
            if is_change:
                provider.delete_orphans()
            orphans = provider.deleted_orphans if is_change else provider.orphans()
            answer.changed += [f"delete {describe(address)}" for address in orphans]
        except LifecycleError as error:
            return Answer(failure=str(error))
        return answer

    def _run_child(self, program: Program, action: Action, setup: PulumiSetup, *, was_interrupted: bool) -> Answer:
        """Runs pulumi_child.py, and passes its log on. Raises LifecycleError if it gives no answer."""
        folder, log_file = setup.root / "program", setup.root / "log"
        project, variables = self._unpack(program, folder)
        request = Request(
            action=action,
            project=project,
            stack=program["stack"],
            root=str(setup.root),
            vars=program["vars"],
            secrets=program["secrets"],
            secrets_provider=self._env.site.state.pulumi.secrets_provider,
            is_emptied=bool(program.get("is_emptied")),
            was_interrupted=was_interrupted,
        )
        try:
            result = run_program(
                with_watchdog([sys.executable, "-P", str(_CHILD), str(log_file)]),
                input=json.dumps(asdict(request)),
                cwd=folder,
                env={**os.environ, **setup.variables, **variables},
                check=False,
                log_as=f"the Pulumi program of {self._stage} ({action})",
            )
        finally:
            for line in log_file.read_text("utf-8").splitlines() if log_file.exists() else ():
                log.info("%s", line)
        if not result.stdout:
            raise LifecycleError(f"Pulumi ended early: {' '.join(result.stderr_text.split())[-500:]}")
        return Answer(**json.loads(result.stdout))

    def _unpack(self, program: Program, folder: Path) -> tuple[str, Mapping[str, str]]:
        """Writes the program's files. Returns its project's name, and the environment variables that it needs."""
        for path, content in program["files"].items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(base64.b64decode(content))
        project, virtualenv = project_of((folder / "Pulumi.yaml").read_bytes())
        home, bin_dir = self._env.references.path(program["entry"]), self._env.site.state_dir / "bin"
        libraries = (home / virtualenv).glob("lib/python3*/site-packages") if virtualenv else ()
        if not shutil.which(_DYNAMIC_PROVIDER):
            write_launcher(bin_dir / _DYNAMIC_PROVIDER, "-u", "-m", "pulumi.dynamic")
        search_path = os.pathsep.join(map(str, (folder, *libraries)))
        return project, {"LIFECYCLE_SSH": str(write_ssh_stand_in(bin_dir)), "PYTHONPATH": search_path}


def _for_each(targets: Collection[str], answer: Answer) -> dict[str, ToolResult]:
    return {target: ToolResult(answer.changed, failure=answer.failure) for target in targets}
