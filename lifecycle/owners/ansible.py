"""Runs a playbook through ansible-runner, over the transport's connections."""

import contextlib
import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from lifecycle.access.relay import relay, tethered, write_ssh_stand_in
from lifecycle.errors import TargetError
from lifecycle.owners import ansible_launcher
from lifecycle.paths import PACKAGE_DIR
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcome, Outcomes

PLAYBOOKS = PACKAGE_DIR / "playbooks"
LAST_TASK = "Finished"
"""Every playbook ends with this task. Ansible's exit status says nothing of hosts that it never came to."""
_SECOND_RUN = "Second run"
"""The name of a play that repeats the one before it."""
FORKS = 32
_TASK_TIMEOUT = 3600
_INHERITED = ("HOME", "USER", "LOGNAME", "TMPDIR", "LD_LIBRARY_PATH")
_SYSTEM_PYTHON = "/usr/bin/python3"
# Where the system's is first on the path anyway, no Python is started to ask for its version.
_IS_USABLE = """[ "$(command -v python3)" = "$0" ] || "$0" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 8))'"""


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Marks all values as data, so that Ansible never takes one for a template."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> yaml.MappingNode:
        pairs = [(self.represent_str(key), self.represent_data(value)) for key, value in mapping.items()]
        return yaml.MappingNode(tag, pairs)

    def represent_text(self, text: str) -> yaml.Node:
        # Ansible reads "0644" under this tag as a number, so the tag goes only where it is needed.
        return yaml.ScalarNode("!unsafe" if "{" in text or "#" in text else "tag:yaml.org,2002:str", text, style='"')


_Dumper.add_representer(str, _Dumper.represent_text)


@dataclass
class HostRun:
    changed: list[str] = field(default_factory=list)
    changed_again: list[str] | None = None
    errors: list[str] = field(default_factory=list)
    finished: bool = False


def run_playbook(
    env: Environment,
    stage: str,
    playbook: str,
    hosts: Mapping[str, Mapping[str, Any]],
    *,
    shared: Mapping[str, Any] | None = None,
    modules: Sequence[Path] = (),
    module_utils: Sequence[Path] = (),
    check: bool = False,
    twice: bool = False,
    few_tasks: bool = False,
    forks: int = FORKS,
) -> Outcomes:
    pythons = _interpreters(env, hosts)
    failed = {host: Outcome(error=str(each)) for host, each in pythons.items() if isinstance(each, TargetError)}
    runs = {host: HostRun() for host in hosts if host not in failed}
    if not runs:
        return failed

    def follow(event: dict[str, Any]) -> None:
        data = event.get("event_data", {})
        if run := runs.get(data.get("host")):
            if event["event"] == "runner_on_start" and data["task"] != LAST_TASK:
                env.events.working(stage, data["host"], data["task"].lower())
            _note(run, event["event"], data)
            for line in re.findall(r'(?m)^\{"note": ".*"\}$', str((data.get("res") or {}).get("stdout"))):
                env.events.note(stage, data["host"], json.loads(line)["note"])

    inventory = {host: {**hosts[host], "ansible_python_interpreter": pythons[host]} for host in runs}
    everything = {"all": {"hosts": inventory, "vars": {"ansible_connection": "ssh", **(shared or {})}}}
    everything["lifecycle_twice"] = {"hosts": dict.fromkeys(runs if twice else ())}
    with workplace(env, frozenset(runs), everything) as (folder, settings):
        settings |= _settings_of_ours(folder, modules, module_utils)
        # Mitogen keeps every host's connection open to the end. Plain Ansible has one for each fork.
        if len(runs) <= env.connections.ssh.allowance.relayed:
            settings |= _mitogen_settings(few_tasks)
        cause = launch(folder, PLAYBOOKS / playbook, settings, ["--check"] * check, follow, min(forks, len(runs)))

    unfinished = f"Ansible ended before it was done with this node. {cause}".strip()
    return failed | {
        host: Outcome(
            tuple(run.changed),
            "; ".join(run.errors) or (None if run.finished else unfinished),
            None if run.changed_again is None else tuple(run.changed_again),
        )
        for host, run in runs.items()
    }


def _interpreters(env: Environment, hosts: Collection[str]) -> dict[str, str | TargetError]:
    """Returns the Python for each host's modules: the one that the site names, or the system's if it is new enough.

    The first on the path may be a venv's or conda's, which lacks the system's bindings, such as those of apt.
    """
    transport = env.connections.ssh
    pythons: dict[str, str | TargetError] = {host: transport.python(host) for host in hosts}
    unnamed = [host for host in hosts if not transport.endpoints.login(host).python]
    for host, done in transport.run_each(dict.fromkeys(unnamed, ("sh", "-c", _IS_USABLE, _SYSTEM_PYTHON))).items():
        if isinstance(done, TargetError):
            pythons[host] = done
        elif not done.status:
            pythons[host] = _SYSTEM_PYTHON
    return pythons


@contextlib.contextmanager
def workplace(
    env: Environment, reachable: frozenset[str], inventory: Mapping[str, Any]
) -> Iterator[tuple[Path, dict[str, str]]]:
    """A private folder with the inventory, and the environment in which Ansible reaches devices through us."""
    with (
        tempfile.TemporaryDirectory(dir=env.connections.scratch, prefix="a", ignore_cleanup_errors=True) as name,
        relay(env.connections.ssh, Path(name), reachable) as relay_environment,
        in_memory(Path(name, "hosts.yaml"), yaml.dump(inventory, Dumper=_Dumper)),
    ):
        Path(name, "ansible.cfg").touch()
        yield Path(name), _environment(env, Path(name)) | relay_environment


def launch(
    folder: Path,
    playbook: Path,
    environment: Mapping[str, str],
    arguments: Sequence[str],
    follow: Callable[[dict[str, Any]], None],
    forks: int,
    inventories_first: Sequence[Path] = (),
) -> str:
    """Returns what is known of why Ansible ended, for the hosts that it did not finish."""
    import ansible_runner

    errors: list[str] = []

    def on_event(event: dict[str, Any]) -> bool:
        follow(event)
        errors.extend(_own_errors(event))
        return False  # Or ansible-runner would store the event.

    config = ansible_runner.RunnerConfig(
        private_data_dir=str(folder),
        playbook=str(playbook),
        inventory=list(map(str, (*inventories_first, folder / "hosts.yaml"))),
        forks=forks,
        cmdline=shlex.join(arguments) or None,
        envvars=dict(environment),
        quiet=True,
        suppress_output_file=True,
    )
    config.prepare()
    config.command = tethered([sys.executable, "-P", ansible_launcher.__file__, *config.command[1:]])
    # ansible-runner passes on our whole environment, and copies it into its artifacts. It may hold secrets.
    config.env = {
        key: value
        for key, value in config.env.items()
        if key in environment or key in _INHERITED or value != os.environ.get(key)
    }
    _, status = ansible_runner.Runner(config, event_handler=on_event).run()
    return " ".join(errors)[:500] or ("It was killed." if status is None else f"Its exit status was {status}.")


def _own_errors(event: dict[str, Any]) -> list[str]:
    """ansible-runner gives whatever Ansible prints to the event before it, which may be of any host."""
    printed = event.get("stdout", "")
    if not event.get("event_data", {}).get("host"):
        return [printed.strip()] if "ERROR" in printed else []
    if event["event"].endswith(("_failed", "_unreachable")):
        return []
    return re.findall(r"(?m)^(?:\[ERROR\]|ERROR!).*\S", printed)


@contextlib.contextmanager
def in_memory(path: Path, text: str) -> Iterator[None]:
    """Lets children read `text` at `path`. It holds files' content, which must not outlive even a killed command."""
    if sys.platform != "linux":
        path.write_text(text)
        yield
        return
    with open(os.memfd_create(path.name), "w") as stream:
        os.fchmod(stream.fileno(), 0o600)  # Ansible runs a password file that can be run.
        stream.write(text)
        stream.flush()
        path.symlink_to(Path("/proc/self").resolve() / "fd" / str(stream.fileno()))
        yield


def _note(run: HostRun, event: str, data: dict[str, Any]) -> None:
    result, task = data.get("res") or {}, data.get("task", "")
    if event == "runner_on_ok":
        run.finished |= task == LAST_TASK
        changed = run.changed
        if data.get("play") == _SECOND_RUN:
            changed = run.changed_again = run.changed_again or []
        if result.get("changed"):
            items = [
                _label(each) for each in result.get("results", ()) if isinstance(each, dict) and each.get("changed")
            ]
            changed += result.get("changed_names") or items or [task.lower()]
    elif event in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
        failures = [each for each in result.get("results", ()) if isinstance(each, dict) and each.get("failed")]
        for failure in failures or [result]:
            said = failure.get("stderr") or (failure.get("stdout") if "cmd" in failure else None) or failure.get("msg")
            # apt says only that dpkg failed, and leaves the cause on standard output.
            if cause := re.search(r"(?m)^dpkg: error .*\n.*", str(failure.get("stdout"))):
                said = cause[0]
            where = f"{task.lower()} ({_label(failure)})" if failures else task.lower()
            run.errors.append(f"{where}: {' '.join(str(said).split())[:600]}")


def _label(result: dict[str, Any]) -> str:
    item = result.get("item")
    return str(item.get("name") if isinstance(item, dict) else item)


def _environment(env: Environment, folder: Path) -> dict[str, str]:
    settings = {
        "CONFIG": folder / "ansible.cfg",
        "LOCAL_TEMP": folder,
        "REMOTE_TMP": "/tmp",
        "SSH_EXECUTABLE": write_ssh_stand_in(env.site.state_dir / "bin"),
        "SSH_ARGS": "",
        "SSH_USETTY": 0,
        "SSH_TRANSFER_METHOD": "piped",
        "PIPELINING": 1,
        "TIMEOUT": max(30, int(3 * env.site.ssh.timeout)),
        "TASK_TIMEOUT": _TASK_TIMEOUT,
        "NO_TARGET_SYSLOG": 1,
        "NOCOLOR": 1,
        "DEPRECATION_WARNINGS": 0,
        "INVENTORY_ENABLED": "yaml",
        "INVENTORY_UNPARSED_FAILED": 1,
    }
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)))
    return _variables(settings) | {"PATH": path, "LC_ALL": "C.UTF-8"}


def _settings_of_ours(folder: Path, modules: Sequence[Path], module_utils: Sequence[Path]) -> dict[str, str]:
    """None of the user's roles, collections or modules has a say in our own playbooks."""
    settings = {
        "HOME": folder,
        # An empty path would stand for `folder`, where ansible-runner leaves a file named like the module `command`.
        "LIBRARY": os.pathsep.join(map(str, modules or [folder / "library"])),
        "MODULE_UTILS": os.pathsep.join(map(str, module_utils or [folder])),
    }
    return _variables(settings)


def _mitogen_settings(few_tasks: bool) -> dict[str, str]:
    # Mitogen takes as long to start on a node as three or four tasks do without it.
    wants_mitogen = os.environ.get("LIFECYCLE_MITOGEN", "0" if few_tasks else "1") != "0"
    if wants_mitogen and (mitogen := find_spec("ansible_mitogen")) and mitogen.origin:
        plugins = Path(mitogen.origin).parent / "plugins/strategy"
        return _variables({"STRATEGY": "mitogen_linear", "STRATEGY_PLUGINS": plugins})
    return {}


def _variables(settings: Mapping[str, object]) -> dict[str, str]:
    return {f"ANSIBLE_{name}": str(value) for name, value in settings.items()}
