"""Tells an account that does not exist from one whose directory is down. The C library gives one answer for both."""

import os
import re
from typing import Any, List, Optional, Union

from lifecycle.node.reading import UnreadableError, output_of, text_of

_SOURCES_ON_THE_NODE = ("files", "compat", "db", "systemd", "extrausers", "altfiles", "usrfiles", "cache", "mymachines")
_NSS_LOOKUPS = {"passwd": ("getpwnam_r", "getpwuid_r"), "group": ("getgrnam_r", "getgrgid_r")}
_NSS_NOT_FOUND = 0
_SSSD_PIPES = "/var/lib/sss/pipes/private/"


def require_directories(table: str, key: Union[str, int]) -> None:
    """Raises UnreadableError unless every directory of the node says that it has no such name or number."""
    for source in _directories_for(table):
        status = _nss_status(source, table, key)
        if status not in (None, _NSS_NOT_FOUND):
            problem = f"the directory `{source}` in /etc/nsswitch.conf does not answer"
        elif status is not None and source == "sss":
            problem = _sssd_problem()
        else:
            problem = ""
        if problem:
            raise UnreadableError(f"{problem}, so it is not known whether it has {key}")


def _directories_for(table: str) -> List[str]:
    found = re.search(r"(?m)^\s*" + table + r"\s*:([^#\n]*)", text_of("/etc/nsswitch.conf") or "")
    sources = re.sub(r"\[.*?\]", " ", found.group(1)).split() if found else []
    return [
        source for source in sources if source not in _SOURCES_ON_THE_NODE and (source != "sss" or _is_sssd_set_up())
    ]


def _is_sssd_set_up() -> bool:
    """Returns whether sssd is configured. RHEL lists `sss` in nsswitch.conf even on nodes that never ran it."""
    folder = "/etc/sssd/conf.d"
    parts = os.listdir(folder) if os.access(folder, os.R_OK) else []
    return os.path.exists("/etc/sssd/sssd.conf") or any(name.endswith(".conf") for name in parts)


def _nss_status(source: str, table: str, key: Union[str, int]) -> Optional[int]:
    """Asks the source's own module, as the C library does. Returns None if that is not installed."""
    import ctypes

    try:
        module = ctypes.CDLL(f"libnss_{source}.so.2")
        lookup = getattr(module, f"_nss_{source}_" + _NSS_LOOKUPS[table][isinstance(key, int)])
    except (OSError, AttributeError):
        return None
    asked: Any = ctypes.c_uint(key) if isinstance(key, int) else key.encode()
    entry, strings = ctypes.create_string_buffer(256), ctypes.create_string_buffer(2**16)
    return int(lookup(asked, entry, strings, ctypes.c_size_t(len(strings)), ctypes.byref(ctypes.c_int())))


def _sssd_problem() -> str:
    """Returns why sssd's "not found" cannot be trusted, if so. Offline, it says that of all that is not cached."""
    try:
        offline = _offline_by_sockets()
    except (OSError, UnreadableError):
        try:
            domains = output_of(["sssctl", "domain-list"], seconds=10).split()
            status = ["sssctl", "domain-status", "--online"]
            offline = [domain for domain in domains if ": Online" not in output_of([*status, domain], seconds=10)]
        except UnreadableError as error:
            return f"sssd cannot be asked whether it is online ({error}; it comes with sssd-tools)"
    return f"sssd is offline from the directory {', '.join(offline)}" if offline else ""


def _offline_by_sockets() -> List[str]:
    """Returns the offline domains. Before sssd 2.10 each has a socket, which answers even without sssd-tools."""
    links = [name for name in os.listdir(_SSSD_PIPES) if name.startswith("sbus-dp_")]
    domains = [name[len("sbus-dp_") :] for name in sorted(links) if os.path.islink(_SSSD_PIPES + name)]
    if not domains:
        raise UnreadableError("sssd has no socket for a domain")
    return [domain for domain in domains if "boolean true" not in _ask_sssd_domain(domain)]


def _ask_sssd_domain(domain: str) -> str:
    name = "sssd.domain_" + re.sub(r"[^A-Za-z0-9]", lambda odd: f"_{ord(odd.group()):02x}", domain)
    bus = ["--bus=unix:path=" + _SSSD_PIPES + "sbus-dp_" + domain, "--dest=" + name, "--print-reply"]
    return output_of(["dbus-send", *bus, "/sssd", "sssd.DataProvider.Backend.IsOnline", "string:" + domain], seconds=10)
