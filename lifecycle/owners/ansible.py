"""Runs a playbook through ansible-runner, over the transport's connections."""

import contextlib
import json
import logging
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

from lifecycle.access.relay import relay, with_watchdog, write_ssh_stand_in
from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.names import fold
from lifecycle.owners import ansible_launcher
from lifecycle.owners.ansible_log import (
    AnsibleEvent,
    PlaybookLog,
    ansible_errors,
    changed_names,
    item_name,
    items_with,
    one_line,
)
from lifecycle.paths import PACKAGE_DIR
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcome, Outcomes

log = logging.getLogger(__name__)

PLAYBOOKS = PACKAGE_DIR / "playbooks"
LAST_TASK = "Finished"
"""Every playbook ends with this task. Ansible's exit status does not show that a host was left out."""
_SECOND_RUN = "Second run"
"""The name of a play that repeats the one before it."""
FORKS = 32
_TASK_TIMEOUT = 3600
_INHERITED = ("HOME", "USER", "LOGNAME", "TMPDIR", "LD_LIBRARY_PATH")
_SYSTEM_PYTHON = "/usr/bin/python3"
# If the system's Python is first on the path anyway, it is not started to ask for its version.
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
class _HostRun:
    """What one of our playbooks has done on one host so far."""

    changed: list[str] = field(default_factory=list)
    changed_again: list[str] | None = None
    errors: list[str] = field(default_factory=list)
    finished: bool = False

    def record(self, event: str, data: dict[str, Any], redact: Callable[[str], str]) -> None:
        result, task = data.get("res") or {}, data.get("task", "")
        if event == "runner_on_ok":
            self.finished |= task == LAST_TASK
            changed = self.changed
            if data.get("play") == _SECOND_RUN:
                changed = self.changed_again = self.changed_again or []
            if result.get("changed"):
                changed += changed_names(result) or [task.lower()]
        elif event in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            items = items_with(result, "failed")
            for failure in items or [result]:
                where = f"{task.lower()} ({item_name(failure)})" if items else task.lower()
                self.errors.append(f"{where}: {one_line(redact(_failure_reason(failure)))}")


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
    """Runs one of our playbooks, and returns the outcome on each host. `hosts` has each host's variables.

    `shared` has the variables for all hosts. With `twice`, the playbook's second play repeats the first, to prove
    idempotency. `few_tasks` says that Mitogen would not be worth its start-up time.
    """
    pythons = _interpreters(env, hosts)
    failed = {host: Outcome(error=str(python)) for host, python in pythons.items() if isinstance(python, TargetError)}
    runs = {host: _HostRun() for host in hosts if host not in failed}
    if not runs:
        return failed

    def follow(event: AnsibleEvent) -> None:
        data = event.get("event_data", {})
        if run := runs.get(data.get("host")):
            if event["event"] == "runner_on_start" and data["task"] != LAST_TASK:
                env.events.working(stage, data["host"], data["task"].lower())
            run.record(event["event"], data, env.references.redact)
            for line in re.findall(r'(?m)^\{"note": ".*"\}$', str((data.get("res") or {}).get("stdout"))):
                env.events.note(stage, data["host"], json.loads(line)["note"])

    inventory = {host: {**hosts[host], "ansible_python_interpreter": pythons[host]} for host in runs}
    groups = {"all": {"hosts": inventory, "vars": {"ansible_connection": "ssh", **(shared or {})}}}
    groups["lifecycle_twice"] = {"hosts": dict.fromkeys(runs if twice else ())}
    with playbook_folder(env, frozenset(runs), groups) as (folder, settings):
        settings |= _isolation_settings(folder, modules, module_utils)
        # Mitogen keeps every host's connection open to the end. Plain Ansible has one for each fork.
        if len(runs) <= env.connections.ssh.file_budget.relayed:
            settings |= _mitogen_settings(few_tasks)
        playbook_log = PlaybookLog(playbook, env.references.redact, names_items=True)
        arguments = ["--check"] if check else []
        cause = launch(
            folder, PLAYBOOKS / playbook, settings, arguments, runs, playbook_log, follow, min(forks, len(runs))
        )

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
def playbook_folder(
    env: Environment, reachable: frozenset[str], inventory: Mapping[str, Any]
) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yields a private folder with the inventory, and the environment in which Ansible uses our connections."""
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
    hosts: Collection[str],
    playbook_log: PlaybookLog,
    follow: Callable[[AnsibleEvent], None],
    forks: int,
    inventories_first: Sequence[Path] = (),
) -> str:
    """Runs Ansible, and passes each event to `follow`. Returns why it ended, for the hosts that it did not finish."""
    import ansible_runner

    errors: list[str] = []

    def on_event(event: AnsibleEvent) -> bool:
        follow(event)
        playbook_log.add(event)
        errors.extend(ansible_errors(event))
        return False  # Otherwise ansible-runner would store the event.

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
    config.command = with_watchdog([sys.executable, "-P", ansible_launcher.__file__, *config.command[1:]])
    # ansible-runner passes on our whole environment, and copies it into its artifacts. It may hold secrets.
    config.env = {
        key: value
        for key, value in config.env.items()
        if key in environment or key in _INHERITED or value != os.environ.get(key)
    }
    request = f"playbook {playbook_log.name}" + (" in check mode" if "--check" in arguments else "")
    with logged(log, fold(hosts), request) as exchange:
        _, status = ansible_runner.Runner(config, event_handler=on_event).run()
        exchange.result = "killed" if status is None else f"exit {status}"
    cause = one_line(playbook_log.redact(" ".join(errors)))
    return cause or ("It was killed." if status is None else f"Its exit status was {status}.")


@contextlib.contextmanager
def in_memory(path: Path, text: str) -> Iterator[None]:
    """Lets child processes read `text` at `path`. It is kept off the disk, since it may hold secrets."""
    if sys.platform != "linux":
        path.write_text(text)
        yield
        return
    with open(os.memfd_create(path.name), "w") as stream:
        os.fchmod(stream.fileno(), 0o600)  # Ansible would run a password file that is executable.
        stream.write(text)
        stream.flush()
        path.symlink_to(Path("/proc/self").resolve() / "fd" / str(stream.fileno()))
        yield


def _failure_reason(failure: dict[str, Any]) -> str:
    # apt says only that dpkg failed, and leaves the cause on standard output.
    if cause := re.search(r"(?m)^dpkg: error .*\n.*", str(failure.get("stdout"))):
        return cause[0]
    return str(failure.get("stderr") or (failure.get("stdout") if "cmd" in failure else None) or failure.get("msg"))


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


def _isolation_settings(folder: Path, modules: Sequence[Path], module_utils: Sequence[Path]) -> dict[str, str]:
    """Returns the settings that keep the user's roles, collections and modules out of our own playbooks."""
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
