"""Writes the lab's SSH configuration, and the overlay that points the site at the lab."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from lifecycle.host.files import write_durably
from lifecycle.lab import proxy
from lifecycle.lab.layout import IN_SITE, LabFolder
from lifecycle.lab.spec import GATEWAY

# A user may have an overlay of their own, which the lab must neither replace nor remove.
_OVERLAY_HEADER = "# Written by `lifecycle lab up` and removed by `lifecycle lab down`.\n"


def overlay_path(folder: LabFolder) -> Path:
    return folder.path.parent / "local.yaml"


def has_lab_overlay(folder: LabFolder) -> bool:
    """Returns whether the site's local.yaml exists and was written by the lab."""
    overlay = overlay_path(folder)
    return overlay.is_file() and overlay.read_bytes().startswith(_OVERLAY_HEADER.encode())


def write_overlay(folder: LabFolder) -> None:
    """Writes the local.yaml that makes all commands reach the lab instead of the real machines."""
    relative = LabFolder(IN_SITE)
    overlay = {
        "notice": "Commands reach the virtual lab, not real machines, until `lifecycle lab down`.",
        "state_dir": str(relative.state),
        "ssh": {"user": "root", "key": str(relative.client_key), "config": str(relative.ssh_config), "jump": GATEWAY},
    }
    write_durably(overlay_path(folder), _OVERLAY_HEADER + yaml.safe_dump(overlay, sort_keys=False, width=200), None)


def write_ssh_config(folder: LabFolder) -> None:
    folder.ssh_config.write_text(f"""\
Host {GATEWAY}
    ProxyCommand {_command_value(sys.executable, "-I", "-S", proxy.__file__, str(folder.socket))}

Host *
    User root
    IdentityFile {_path_value(folder.client_key)}
    IdentitiesOnly yes
    UserKnownHostsFile {_path_value(folder.known_hosts)}
    StrictHostKeyChecking yes
    UpdateHostKeys no
    # The default takes three times as long as the rest of a login, and no packet leaves this machine.
    KexAlgorithms curve25519-sha256
    ServerAliveInterval 3
    ServerAliveCountMax 5
""")


def ssh_argv(folder: LabFolder, address: str, command: Sequence[str]) -> list[str]:
    """Returns the `ssh` command line that runs a command on a lab machine, through the gateway."""
    ssh = ["ssh", "-F", str(folder.ssh_config)]
    if address == GATEWAY:
        return [*ssh, "--", GATEWAY, *command]
    # Not -J, which passes the configuration's path to a shell without quoting it.
    jump = _command_value(*ssh, "-W", f"{address}:22", GATEWAY)
    return [*ssh, "-o", f"ProxyCommand={jump}", "--", address, *command]


def _command_value(*argv: str) -> str:
    return shlex.join(argv).replace("%", "%%")


def _path_value(path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
