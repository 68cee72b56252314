"""Makes sshd and the network managers load their files."""

import fnmatch
import glob
import os
import re
import signal
import time
from typing import Any, Dict, List, Sequence, Set

from lifecycle.node.commands import start_detached
from lifecycle.node.reading import UnreadableError, has_program, output_of, text_of

# A manager answers before it has reconfigured a link, and a login at that moment would prove nothing.
_SETTLE_SECONDS = 2
_PROFILES = ("/etc/NetworkManager/system-connections/*", "/etc/sysconfig/network-scripts/*")


def has_systemd() -> bool:
    return os.geteuid() == 0 and os.path.isdir("/run/systemd/system")


def active_units(*units: str) -> List[str]:
    """Returns those of the units that are running."""
    states = output_of(["systemctl", "is-active", "--", *units], check=False).split() if has_systemd() else []
    return [unit for unit, state in zip(units, states) if state in ("active", "reloading")]


def running_state(program: str) -> Dict[str, Any]:
    """Returns what `activate` has to know of the time before a change, since a bad one can stop the program."""
    if program == "sshd":
        return {
            "sockets": active_units("ssh.socket", "sshd.socket"),
            "services": active_units("ssh.service", "sshd.service")[:1],
            "command": _sshd_command(),
        }
    if program == "NetworkManager":
        return {"profiles": [profile["UUID"] for profile in _profiles() if profile["ACTIVE"] == "yes"]}
    return {}


def activate(program: str, paths: Sequence[str], before: Dict[str, Any]) -> None:
    """Brings the files at `paths` into effect. A program that was not running is left alone. Raises UnreadableError."""
    actions = {
        "sshd": _activate_sshd,
        "netplan": _apply_netplan,
        "systemd-networkd": _reload_networkd,
        "NetworkManager": _reload_network_manager,
    }
    if actions[program](paths, before):
        time.sleep(_SETTLE_SECONDS)


def _activate_sshd(paths: Sequence[str], before: Dict[str, Any]) -> bool:
    try:
        output_of(["sshd", "-t"])
    except UnreadableError as error:
        # A rollback can put back a file that was broken before the run. Loading that would stop sshd.
        if "privilege separation directory" not in str(error):  # systemd removes it when sshd stops.
            return False
    sockets, services = before["sockets"], before["services"]
    if not sockets and not services:
        return _reload_plain_sshd(before["command"])
    output_of(["systemctl", "reset-failed", "--", *sockets, *services], check=False)
    if not sockets and all(path.startswith("/etc/ssh/") for path in paths):
        output_of(["systemctl", "reload-or-restart", "--", *services])
    else:
        # Ubuntu generates the socket's addresses from sshd_config at a daemon-reload.
        output_of(["systemctl", "daemon-reload"])
        if sockets:
            # A running sshd keeps the old socket, and systemd starts no socket whose service runs.
            for service in active_units("ssh.service", "sshd.service")[:1]:
                output_of(["systemctl", "stop", "--", service])
        for unit in (*sockets, *services):
            output_of(["systemctl", "restart", "--", unit])
    time.sleep(1)
    stopped = set(sockets + services).difference(active_units(*sockets, *services))
    if stopped:
        raise UnreadableError(" and ".join(sorted(stopped)) + " stopped; see its journal")
    return False


def _sshd_pid() -> str:
    pid = (text_of("/run/sshd.pid") or "").strip()
    return pid if pid.isdigit() and re.search(r"\(sshd\) [^Z]", text_of(f"/proc/{pid}/stat") or "") else ""


def _sshd_command() -> List[str]:
    """Returns the command line of the listening sshd, which shows it as `sshd: COMMAND [listener] ...`."""
    pid = _sshd_pid()
    title = text_of(f"/proc/{pid}/cmdline") if pid else None
    return re.sub(r"^sshd: | \[listener\].*", "", (title or "").replace("\0", " ")).split()


def _reload_plain_sshd(command: List[str]) -> bool:
    if not command:
        return False
    pid = _sshd_pid()
    if pid:
        os.kill(int(pid), signal.SIGHUP)
    else:
        start_detached(command)
    time.sleep(1)
    return False


def _netplan_links() -> Set[str]:
    files = glob.glob("/run/systemd/network/*-netplan-*.netdev")
    return {name for path in files for name in re.findall(r"(?m)^Name=(.+)", text_of(path) or "")}


def _apply_netplan(paths: Sequence[str], before: Dict[str, Any]) -> bool:
    if not (has_systemd() and has_program("netplan")):
        return False
    links = _netplan_links()
    try:
        output_of(["netplan", "generate"])
    except UnreadableError:  # A rollback can put back a file that was broken before the run.
        return False
    # netplan does not delete the bonds, bridges and VLANs that were removed from its files.
    for link in sorted(links - _netplan_links()):
        output_of(["ip", "link", "delete", "dev", link], check=False)
    output_of(["netplan", "apply"], seconds=180)
    return True


def _reload_networkd(paths: Sequence[str], before: Dict[str, Any]) -> bool:
    if not active_units("systemd-networkd.service"):
        return False
    output_of(["systemctl", "reload-or-restart", "systemd-networkd.service"])
    # A reload skips a link that networkd has marked as failed.
    for index in failed_links(paths):
        output_of(["networkctl", "reconfigure", index])
    return True


def failed_links(paths: Sequence[str]) -> Dict[str, str]:
    """Returns the links that networkd failed to set up from a file in `paths`: each index with its file."""
    files = {re.sub(r"\.d/[^/]*$", "", path) for path in paths}
    is_netplan = any(path.startswith("/etc/netplan/") for path in paths)
    found = {}
    for state_file in glob.glob("/run/systemd/netif/links/*"):
        state = dict(line.partition("=")[::2] for line in (text_of(state_file) or "").splitlines())
        file = state.get("NETWORK_FILE", "")
        if state.get("ADMIN_STATE") == "failed" and (file in files or (is_netplan and "-netplan-" in file)):
            found[os.path.basename(state_file)] = file
    return found


def _profiles() -> List[Dict[str, str]]:
    if not active_units("NetworkManager.service"):
        return []
    names = ("UUID", "ACTIVE", "AUTOCONNECT", "FILENAME")
    listed = output_of(["nmcli", "--terse", "--escape", "no", "--fields", ",".join(names), "connection", "show"])
    return [dict(zip(names, line.split(":", 3))) for line in listed.splitlines()]


def unloaded_profiles(paths: Sequence[str]) -> List[str]:
    """Returns those of the connection files that a running NetworkManager has rejected."""
    files = [path for path in paths if path.endswith(".nmconnection") and os.path.exists(path)]
    if not (files and active_units("NetworkManager.service")):
        return []
    return sorted(set(files).difference(profile["FILENAME"] for profile in _profiles()))


def _reload_network_manager(paths: Sequence[str], before: Dict[str, Any]) -> bool:
    if not active_units("NetworkManager.service"):
        return False
    profiles = [path for path in paths if any(fnmatch.fnmatchcase(path, pattern) for pattern in _PROFILES)]
    if len(profiles) < len(paths):
        output_of(["systemctl", "reload", "NetworkManager.service"])
    if profiles:
        output_of(["nmcli", "connection", "reload"])
    # A reload leaves an active connection as it is. Routes and rules belong to the ifcfg file of their name.
    files = {re.sub(r"(?<=network-scripts/)(route|rule)6?-", "ifcfg-", path) for path in profiles}
    is_removal = not all(map(os.path.exists, profiles))
    for profile in _profiles():
        is_active = profile["ACTIVE"] == "yes"
        is_changed = profile["FILENAME"] in files and (is_active or profile["AUTOCONNECT"] == "yes")
        was_displaced = is_removal and profile["UUID"] in before["profiles"] and not is_active
        if is_changed or was_displaced:
            output_of(["nmcli", "--wait", "90", "connection", "up", "uuid", profile["UUID"]], seconds=100)
    return True
