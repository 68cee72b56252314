"""Reads kernel parameters."""

import os

from lifecycle.node.reading import Readings, one_by_one, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, List, Optional, Tuple

SYSCTL_FOLDERS = ("/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d", "/lib/sysctl.d")
_SYSTEMD_SYSCTL = ("/usr/lib/systemd/systemd-sysctl", "/lib/systemd/systemd-sysctl")
# As in sysctl.d(5), a slash stands for a dot within a name: net.ipv4.conf.eth0/100.rp_filter.
_DOTS_AND_SLASHES = {ord("."): "/", ord("/"): "."}
_PAIRS = (
    ("vm.dirty_bytes", "vm.dirty_ratio"),
    ("vm.dirty_background_bytes", "vm.dirty_background_ratio"),
    ("vm.overcommit_kbytes", "vm.overcommit_ratio"),
)
IPV4_FORWARDING = ("net.ipv4.ip_forward", "net.ipv4.conf.all.forwarding")
ACCEPT_REDIRECTS = "net.ipv4.conf.all.accept_redirects"
_FOR_EVERY_INTERFACE = (
    "net.ipv4.conf.all.forwarding",
    "net.ipv6.conf.all.forwarding",
    "net.ipv6.conf.all.disable_ipv6",
)


def sysctl_path(key: str) -> str:
    return "/proc/sys/" + key.translate(_DOTS_AND_SLASHES)


def sysctl_boot_file(key: str) -> str:
    # The last file by name wins, and others begin with digits.
    return "/etc/sysctl.d/zz-lifecycle-" + key.replace("/", "+") + ".conf"


def sysctl_counterpart(key: str) -> "Optional[str]":
    """Returns the parameter that the kernel sets to 0 when this one is written."""
    return next((pair[1 - pair.index(key)] for pair in _PAIRS if key in pair), None)


def sysctl_settings(text: str) -> "Iterator[Tuple[str, Optional[str]]]":
    """Yields each line's parameter, spelt with dots, and its value. `-name` alone unsets it."""
    for line in map(str.strip, text.splitlines()):
        name, has_value, value = line.partition("=")
        if line[:1] not in "#;" and (has_value or line[0] == "-"):
            name = name[name.startswith("-") :].strip()
            path = name if "/" in name.partition(".")[0] else name.translate(_DOTS_AND_SLASHES)
            key = "/".join(part for part in path.split("/") if part not in ("", ".")).translate(_DOTS_AND_SLASHES)
            yield key, " ".join(value.split()) if has_value else None


def read_sysctl(keys: "Dict[str, Any]", snapshot: bool) -> Readings:
    files = _files_in_order()
    first = min(os.path.basename(sysctl_boot_file(key)) for key in keys)
    settings: Dict[str, List[List[Any]]] = {}
    # Only names are compared, since a pattern never overrides a name that is spelt out.
    for name, path in files:
        for key, value in sysctl_settings(_text_in(path)) if name >= first else ():
            settings.setdefault(key, []).append([name, path, value])

    def read(key: str) -> "Dict[str, Any]":
        own = os.path.basename(sysctl_boot_file(key))
        later = [[path, value] for name, path, value in settings.get(key, ()) if name > own]
        value, text = _live_value(key), _text_in(sysctl_boot_file(key))
        reading = {"key": key, "value": value, "text": text or None, "later": later}
        return dict(reading, **_details(key, value)) if snapshot else reading

    return one_by_one(keys, read)


def _files_in_order() -> "List[Tuple[str, str]]":
    """Returns each file's name and path. Of files with one name, only the one in the first folder counts."""
    paths: Dict[str, str] = {}
    for folder in filter(os.path.isdir, SYSCTL_FOLDERS):
        for name in os.listdir(folder):
            if name.endswith(".conf") and not name.startswith("."):
                paths.setdefault(name, folder + "/" + name)
    # systemd reads /etc/sysctl.conf only through a link in those folders. `sysctl --system` reads it last.
    last = [] if any(map(os.path.exists, _SYSTEMD_SYSCTL)) else [("\U0010ffff", "/etc/sysctl.conf")]
    return sorted(paths.items()) + last


def _text_in(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as stream:
        return stream.read().decode("utf-8", "surrogateescape")


def _live_value(key: str) -> "Optional[str]":
    value = text_of(sysctl_path(key))
    return None if value is None else " ".join(value.split())


def _details(key: str, value: "Optional[str]") -> "Dict[str, Any]":
    """Returns what is in the way of a change, and the other parameters that the kernel would change with it."""
    boot_file = sysctl_boot_file(key)
    folder = os.path.dirname(boot_file)
    linked = ACCEPT_REDIRECTS if key in IPV4_FORWARDING else sysctl_counterpart(key)
    details: Dict[str, Any] = {
        "is_writable": os.access(sysctl_path(key), os.W_OK),
        "linked": {linked: _live_value(linked)} if linked and value is not None else {},
    }
    if os.path.islink(boot_file):
        details["cannot_save"] = boot_file + " is a symbolic link; remove it"
    elif not os.access(folder if os.path.isdir(folder) else "/etc", os.W_OK):
        details["cannot_save"] = folder + " cannot be written"
    full_name = IPV4_FORWARDING[1] if key in IPV4_FORWARDING else key
    if full_name in _FOR_EVERY_INTERFACE and value is not None:
        names = os.listdir(os.path.dirname(os.path.dirname(sysctl_path(full_name))))
        keys = (full_name.replace(".all.", "." + name.replace(".", "/") + ".") for name in sorted(names))
        values = ((other, _live_value(other)) for other in keys)
        details["exceptions"] = {other: current for other, current in values if current not in (None, value)}
    return details
