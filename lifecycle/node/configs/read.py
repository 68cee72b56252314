"""Reads configuration files: which of them their program skips or overrides."""

import os
from typing import Any, Dict, Iterator, List, Optional, Tuple

from lifecycle.node.reading import Readings, UnreadableError, one_by_one, output_of, text_of
from lifecycle.node.ssh_keys.sshd import SshdLine, sshd_lines

SSHD_CONFIG = "/etc/ssh/sshd_config"
_DEEPEST_SUDO_INCLUDE = 8
# For any other keyword, sshd keeps the first value.
_CUMULATIVE_KEYWORDS = (
    *("acceptenv", "allowgroups", "allowusers", "denygroups", "denyusers"),
    *("hostcertificate", "hostkey", "listenaddress", "port", "subsystem"),
)


class OverrideReason(str):
    """Why a file is not in effect, when the cause is a setting in the file `by`."""

    by = ""


def read_configs(keys: Dict[str, Any], snapshot: bool) -> Readings:
    return one_by_one(keys, lambda key: {"ignored": ignored_files(keys[key], with_socket=True)})


def ignored_files(managed: List[str], with_socket: bool) -> Dict[str, str]:
    """Returns the files that exist but are not in effect, with the reason. It runs sshd only to confirm a case."""
    present = [path for path in managed if os.path.isfile(path)]
    reasons = {path: _why_sudo_skips(path) or _why_a_network_manager_skips(path) for path in present}
    of_sshd = [path for path in present if path.startswith(SSHD_CONFIG)]
    if of_sshd and os.path.exists(SSHD_CONFIG):
        reasons.update(_ignored_by_sshd(of_sshd, with_socket))
    return {path: why for path, why in reasons.items() if why}


def _lines(path: str) -> List[str]:
    return [line.strip() for line in (text_of(path) or "").splitlines()]


def _why_sudo_skips(path: str) -> Optional[str]:
    if not path.startswith("/etc/sudoers") or not os.path.exists("/etc/sudoers"):
        return None
    if all(line[:1] in ("", "#") and not line.startswith("#include") for line in _lines(path)):
        return None
    status = os.stat(path)
    if status.st_uid or status.st_mode & 0o002 or (status.st_mode & 0o020 and status.st_gid):
        return "sudo skips a file that anyone but root owns or may write"
    if path == "/etc/sudoers":
        return None
    folder, name = os.path.split(path)
    included = list(_sudo_includes("/etc/sudoers", 0))
    if path in included:
        return None
    if folder not in included:
        return "/etc/sudoers does not include it"
    return None if _is_sudoers_name(name) else "sudo skips a file whose name has a dot or ends in ~"


def _is_sudoers_name(name: str) -> bool:
    return "." not in name and not name.endswith("~")


def _sudo_includes(path: str, depth: int) -> Iterator[str]:
    for words in (line.split(None, 1) for line in _lines(path) if line[:1] in ("#", "@")):
        if len(words) == 2 and words[0][1:] in ("include", "includedir") and depth < _DEEPEST_SUDO_INCLUDE:
            target = words[1].strip('"').replace("\\ ", " ").replace("%h", os.uname()[1].partition(".")[0])
            target = os.path.normpath(os.path.join(os.path.dirname(path), target))
            yield target
            names = filter(_is_sudoers_name, os.listdir(target)) if os.path.isdir(target) else None
            for included in [target] if names is None else [os.path.join(target, name) for name in names]:
                yield from _sudo_includes(included, depth + 1) if os.path.isfile(included) else ()


def _why_a_network_manager_skips(path: str) -> Optional[str]:
    status = os.stat(path)
    if path.startswith("/etc/NetworkManager/system-connections/") and (status.st_uid or status.st_mode & 0o077):
        return 'NetworkManager skips a connection that anyone but root may read; give it `mode: "0600"`'
    if path.startswith("/etc/netplan/") and path.endswith(".yml"):
        return "netplan reads only files whose name ends in .yaml"
    if path.startswith("/etc/systemd/network/") and not (status.st_mode & 0o004 or status.st_uid or status.st_gid):
        return 'systemd-networkd cannot read it; give it `group: systemd-network` and `mode: "0640"`'
    return None


def _ignored_by_sshd(managed: List[str], with_socket: bool) -> Dict[str, str]:
    settings = list(sshd_lines(SSHD_CONFIG, {}))
    has_addresses = any(setting[3].lower() == "listenaddress" for setting in settings)
    reasons: Dict[str, str] = {}
    first: Dict[Tuple[str, str], SshdLine] = {}
    for setting in settings:
        path, _, condition, keyword, value = setting
        winner = first.setdefault((condition, keyword.lower()), setting)
        if path not in managed or path in reasons:
            continue
        # Overriding the main file is what a managed drop-in is for.
        is_meant = path == SSHD_CONFIG and winner[0] != path and winner[0] in managed
        is_overridden = keyword.lower() not in _CUMULATIVE_KEYWORDS and winner[4] != value and not is_meant
        if is_overridden and _differs_to_sshd(keyword, value, winner[4]):
            reason = OverrideReason(f"sshd takes {keyword} from line {winner[1]} of {winner[0]}, which it reads first")
            reason.by = winner[0]
            reasons[path] = reason
        elif (
            keyword.lower() == "port"
            and with_socket
            and not has_addresses
            and _socket_lacks(value.split("#")[0].strip(' "'))
        ):
            reasons[path] = f"sshd's socket unit does not listen on port {value}; set ListenStream in a drop-in for it"
    read = {os.path.realpath(setting[0]) for setting in settings}
    for path in managed:
        if os.path.realpath(path) not in read and path.startswith(SSHD_CONFIG + ".d/"):
            # Keys and banners are kept there too.
            own = next(sshd_lines(path, {}), None)
            if own and _effective_with(own[3], own[4]) is not None:
                reasons[path] = f"no Include in {SSHD_CONFIG} matches it"
    return reasons


def _effective_with(keyword: str, value: str) -> Optional[str]:
    try:
        return output_of(["sshd", "-T", "-o", keyword + " " + value])
    except UnreadableError:
        return None


def _differs_to_sshd(keyword: str, value: str, other: str) -> bool:
    """Returns whether two values differ to sshd. `1m` and `60` do not, nor do those of an obsolete keyword."""
    ours = _effective_with(keyword, value)
    return ours is None or ours != _effective_with(keyword, other)


def _socket_lacks(port: str) -> bool:
    units = ("ssh.socket", "sshd.socket")
    enabled = [unit for unit in units if os.path.lexists("/etc/systemd/system/sockets.target.wants/" + unit)]
    if not enabled or not os.path.isdir("/run/systemd/system"):
        return False
    shown = output_of(["systemctl", "show", "--property=ActiveState,Listen", enabled[0]])
    return "ActiveState=active" in shown and f":{port} " not in shown
