"""The probe's fragment for kernel parameters."""

from typing import Any, Dict

from lifecycle.kinds.probe import Readings, one_by_one, text_of


def sysctl_path(key: str) -> str:
    # As in sysctl.d(5), a slash stands for a dot within a name: net.ipv4.conf.eth0/100.rp_filter.
    return "/proc/sys/" + key.translate({ord("."): "/", ord("/"): "."})


def sysctl_boot_file(key: str) -> str:
    # The last file by name wins, and others begin with digits.
    return "/etc/sysctl.d/zz-lifecycle-" + key.replace("/", "+") + ".conf"


def read_sysctl(keys: Dict[str, Any], snapshot: bool) -> Readings:
    return one_by_one(keys, _read_parameter)


def _read_parameter(key: str) -> Dict[str, Any]:
    value, saved = text_of(sysctl_path(key)), text_of(sysctl_boot_file(key))
    lines = (line.partition("=") for line in (saved or "").splitlines())
    at_boot = [" ".join(text.split()) for name, _, text in lines if name.strip() == key]
    return {"value": None if value is None else " ".join(value.split()), "at_boot": at_boot[-1] if at_boot else None}
