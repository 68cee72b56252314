"""Whether the tools that own the stages in use start on this machine."""

import importlib
import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.owners import ansible_launcher
from lifecycle.owners.pulumi import OLDEST, find_pulumi
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis

_START_SECONDS = 120
_REINSTALL = "Install lifecycle again, into a new virtual environment."


def check_tools(workspace: Workspace) -> list[Diagnosis]:
    """Ansible and Pulumi only write, so a stage that is only observed does without them."""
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
        said = _output(argv, scratch, ANSIBLE_HOME=scratch, ANSIBLE_LOCAL_TEMP=scratch, LC_ALL="C.UTF-8")
    except LifecycleError as error:
        return Diagnosis.problem("ansible", THIS_MACHINE, str(error), _REINSTALL)
    return Diagnosis.ok("ansible", THIS_MACHINE, ".".join(map(str, _version_in(said))))


def _pulumi(scratch: str) -> Diagnosis:
    oldest = ".".join(map(str, OLDEST))
    if not (program := find_pulumi()):
        detail = "it is not installed, so the first change that needs it fetches it from conda-forge"
        return Diagnosis.note("pulumi", THIS_MACHINE, detail, f"Without a way there, put Pulumi {oldest} on PATH.")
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
    """With `scratch` for a home, since these tools write there whatever they are asked."""
    environment = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    try:
        done = subprocess.run(
            argv,
            cwd=scratch,
            env=environment | {"HOME": scratch, **settings},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_START_SECONDS,
        )
    except OSError as error:
        raise LifecycleError(f"it does not start: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise LifecycleError(f"it gives no version within {_START_SECONDS} s") from None
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip() or f"exit status {done.returncode}").splitlines()[-1]
        raise LifecycleError(f"it does not start: {said[:500]}")
    return done.stdout


def _version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()
