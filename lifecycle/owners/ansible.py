"""Starts Ansible through ansible-runner, over the transport's connections."""

import contextlib
import logging
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from lifecycle.access.relay import relay, with_watchdog, write_ssh_stand_in
from lifecycle.log import logged
from lifecycle.names import fold
from lifecycle.owners import ansible_launcher
from lifecycle.owners.ansible_log import (
    AnsibleEvent,
    PlaybookLog,
    ansible_errors,
    one_line,
)
from lifecycle.paths import memory_dir
from lifecycle.sdk.environment import Environment

log = logging.getLogger(__name__)

LAST_TASK = "Finished"
"""Every playbook ends with this task. Ansible's exit status does not show that a host was left out."""
FORKS = 32
_TASK_TIMEOUT = 3600
_INHERITED = ("HOME", "USER", "LOGNAME", "TMPDIR", "LD_LIBRARY_PATH")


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


@contextlib.contextmanager
def private_folder(env: Environment) -> Iterator[Path]:
    """Yields a folder for one start of Ansible, with an empty configuration."""
    with tempfile.TemporaryDirectory(dir=env.connections.scratch, prefix="a", ignore_cleanup_errors=True) as name:
        Path(name, "ansible.cfg").touch()
        yield Path(name)


@contextlib.contextmanager
def playbook_folder(
    env: Environment, reachable: frozenset[str], inventory: Mapping[str, Any]
) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yields a private folder with the inventory, and the environment in which Ansible's `ssh` uses our connections."""
    ssh = {
        "SSH_EXECUTABLE": write_ssh_stand_in(env.site.state_dir / "bin"),
        "SSH_ARGS": "",
        "SSH_USETTY": 0,
        "SSH_TRANSFER_METHOD": "piped",
    }
    with (
        private_folder(env) as folder,
        relay(env.connections.ssh, folder, reachable) as relay_environment,
        in_memory(folder / "hosts.yaml", yaml.dump(inventory, Dumper=_Dumper)),
    ):
        yield folder, environment(env, folder) | variables(ssh) | relay_environment


def launch(
    folder: Path,
    playbook: Path,
    settings: Mapping[str, str],
    arguments: Sequence[str],
    hosts: Collection[str],
    playbook_log: PlaybookLog,
    follow: Callable[[AnsibleEvent], None],
    forks: int,
    inventories_first: Sequence[Path] = (),
) -> str:
    """Runs a site's playbook, and passes each event to `follow`. Returns why it ended, for the unfinished hosts."""
    errors: list[str] = []

    def on_event(event: AnsibleEvent) -> None:
        follow(event)
        playbook_log.add(event)
        errors.extend(ansible_errors(event))

    inventories, launcher = (*inventories_first, folder / "hosts.yaml"), Path(ansible_launcher.__file__)
    request = f"playbook {playbook_log.name}" + (" in check mode" if "--check" in arguments else "")
    with logged(log, fold(hosts), request) as exchange:
        status = run(launcher, folder, playbook, settings, arguments, on_event, forks, inventories)
        exchange.result = "killed" if status is None else f"exit {status}"
    return why_it_ended(errors, status, playbook_log.redact)


def run(
    launcher: Path,
    folder: Path,
    playbook: Path,
    settings: Mapping[str, str],
    arguments: Sequence[str],
    on_event: Callable[[AnsibleEvent], None],
    forks: int = FORKS,
    inventories: Sequence[Path] = (),
) -> int | None:
    """Has ansible-runner start `launcher` in place of `ansible-playbook`. Returns its status, or None if killed."""
    import ansible_runner

    def pass_on(event: AnsibleEvent) -> bool:
        on_event(event)
        return False  # Otherwise ansible-runner would store the event.

    config = ansible_runner.RunnerConfig(
        private_data_dir=str(folder),
        playbook=str(playbook),
        inventory=list(map(str, inventories)) or None,
        forks=forks,
        cmdline=shlex.join(arguments) or None,
        envvars=dict(settings),
        quiet=True,
        suppress_output_file=True,
    )
    config.prepare()
    config.command = with_watchdog([sys.executable, "-P", str(launcher), *config.command[1:]])
    # ansible-runner passes on our whole environment, and copies it into its artifacts. It may hold secrets.
    config.env = {
        key: value
        for key, value in config.env.items()
        if key in settings or key in _INHERITED or value != os.environ.get(key)
    }
    status: int | None = ansible_runner.Runner(config, event_handler=pass_on).run()[1]
    return status


def why_it_ended(errors: Sequence[str], status: int | None, redact: Callable[[str], str]) -> str:
    """Returns Ansible's own errors, or else how its process ended."""
    return one_line(redact(" ".join(errors))) or (
        "It was killed." if status is None else f"Its exit status was {status}."
    )


@contextlib.contextmanager
def in_memory(path: Path, text: str) -> Iterator[None]:
    """Lets child processes read `text` at `path`. It is kept off the disk, since it may hold secrets."""
    if sys.platform != "linux":
        path.write_text(text)
        yield
        return
    # Pythons that are built for an old C library, such as conda-forge's, lack the first.
    with (
        open(os.memfd_create(path.name), "w")
        if hasattr(os, "memfd_create")
        else tempfile.TemporaryFile("w", dir=memory_dir())
    ) as stream:
        os.fchmod(stream.fileno(), 0o600)  # Ansible would run a password file that is executable.
        stream.write(text)
        stream.flush()
        path.symlink_to(Path("/proc/self").resolve() / "fd" / str(stream.fileno()))
        yield


def environment(env: Environment, folder: Path) -> dict[str, str]:
    """Returns the environment variables of every Ansible that we start."""
    settings = {
        "CONFIG": folder / "ansible.cfg",
        "LOCAL_TEMP": folder,
        "REMOTE_TMP": "/tmp",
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
    return variables(settings) | {"PATH": path, "LC_ALL": "C.UTF-8"}


def variables(settings: Mapping[str, object]) -> dict[str, str]:
    return {f"ANSIBLE_{name}": str(value) for name, value in settings.items()}
