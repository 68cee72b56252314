"""Checks that the tools of the stages in use start on this machine."""

import importlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.host.programs import ProgramStartError, ProgramTimeoutError, run_program
from lifecycle.owners import ansible_launcher
from lifecycle.owners.pulumi import OLDEST, find_pulumi
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis

_START_SECONDS = 120
_REINSTALL = "Install lifecycle again, into a new virtual environment."


def check_tools(workspace: Workspace) -> list[Diagnosis]:
    """Checks each tool that is needed. A stage that is only observed needs neither Ansible nor Pulumi."""
    site, scratch = workspace.site, str(workspace.connections.scratch)
    reading: dict[str, Callable[[], Diagnosis]] = {
        "redfish": partial(_library, "sushy"),
        "nornir": partial(_library, "nornir"),
    }
    writing = {"ansible-runner": partial(_ansible, scratch), "pulumi": partial(_pulumi, scratch)}
    checks: dict[str, Callable[[], Diagnosis]] = {
        stage.manifest.owner: check
        for name, stage in workspace.catalog.items()
        if name in site.configs
        if (check := (reading if name in site.observe_only else reading | writing).get(stage.manifest.owner))
    }
    return list(run_in_parallel(checks).values())


def tool_versions() -> list[Diagnosis]:
    """Checks the tools that are programs of their own, whether or not a site needs them."""
    with tempfile.TemporaryDirectory() as scratch:
        return list(
            run_in_parallel({"ansible": partial(_ansible, scratch), "pulumi": partial(_pulumi, scratch)}).values()
        )


def _library(name: str) -> Diagnosis:
    try:
        importlib.import_module(name)
        return Diagnosis.ok(name, THIS_MACHINE, version(name))
    except ImportError as error:
        return Diagnosis.problem(name, THIS_MACHINE, f"it cannot be loaded: {error}", _REINSTALL)


def _ansible(scratch: str) -> Diagnosis:
    if (runner := _library("ansible_runner")).remedy:
        return runner
    argv = [sys.executable, "-P", ansible_launcher.__file__, "--version"]
    try:
        output = _output(argv, scratch, ANSIBLE_HOME=scratch, ANSIBLE_LOCAL_TEMP=scratch, LC_ALL="C.UTF-8")
    except LifecycleError as error:
        return Diagnosis.problem("ansible", THIS_MACHINE, str(error), _REINSTALL)
    return Diagnosis.ok("ansible", THIS_MACHINE, ".".join(map(str, _version_in(output))))


def _pulumi(scratch: str) -> Diagnosis:
    oldest = ".".join(map(str, OLDEST))
    if not (program := find_pulumi()):
        detail = "it is not installed, so the first change that needs it fetches it from conda-forge"
        return Diagnosis.note(
            "pulumi", THIS_MACHINE, detail, f"If this machine cannot reach that, put Pulumi {oldest} on PATH."
        )
    remedy = f"Replace {program} with Pulumi 3, {oldest} or later."
    try:
        found = _version_in(_output([program, "version"], scratch, PULUMI_SKIP_UPDATE_CHECK="true"))
    except LifecycleError as error:
        return Diagnosis.problem("pulumi", THIS_MACHINE, str(error), remedy)
    shown = ".".join(map(str, found)) or "unknown"
    if not OLDEST <= found < (OLDEST[0] + 1,):
        return Diagnosis.problem("pulumi", THIS_MACHINE, f"its version is {shown}", remedy)
    return Diagnosis.ok("pulumi", THIS_MACHINE, shown)


def _output(argv: list[str], scratch: str, **settings: str) -> str:
    """Returns what a tool prints. `scratch` is its home, because these tools write there even for `--version`."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    env = inherited | {"HOME": scratch, **settings}
    try:
        done = run_program(argv, cwd=scratch, env=env, timeout=_START_SECONDS, check=False, log_output=True)
    except ProgramStartError as error:
        raise LifecycleError(f"it does not start: {error.reason}") from None
    except ProgramTimeoutError:
        raise LifecycleError(f"it gives no version within {_START_SECONDS} s") from None
    if done.status:
        output = done.stderr_text.strip() or done.stdout_text.strip() or f"exit status {done.status}"
        raise LifecycleError(f"it does not start: {output.splitlines()[-1][:500]}")
    return done.stdout_text


def _version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()
