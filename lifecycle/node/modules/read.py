"""Reads kernel modules."""

import glob
import os
import re
from typing import Any, Dict, Iterable, List, Optional, Set, Tuple

from lifecycle.node.boot.trial import (
    EARLIER_MODULES_UNIT,
    is_boot_read_only,
    why_no_trial,
)
from lifecycle.node.reading import Readings, one_by_one, output_of, text_of

NEXT_BOOT = "/next-boot"
"""The key under which a snapshot reads how a change would reach the next boot."""
# Of two files with one name, modprobe reads the one in the later folder.
_MODPROBE_FOLDERS = ("/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc")
_NVIDIA_SHOWS_AS = {"RmProfilingAdminOnly": "RestrictProfilingToAdminUsers"}


def module_config_file(name: str) -> str:
    return "/etc/modprobe.d/zz-lifecycle-" + name + ".conf"


def module_boot_file(name: str) -> str:
    return "/etc/modules-load.d/zz-lifecycle-" + name + ".conf"


def module_loaded_with_file(name: str) -> str:
    """Returns the file that records the options of the loaded module, from a change until the next boot."""
    return "/run/lifecycle-modules/" + name


def read_modules(keys: Dict[str, Any], snapshot: bool) -> Readings:
    config = _modprobe_config()
    names = {key.partition("/")[0]: None for key in keys if key != NEXT_BOOT}
    modules = one_by_one(names, lambda name: _read_module(name, config, snapshot))
    readings = {key: modules[key.partition("/")[0]] for key in keys if key != NEXT_BOOT}
    if NEXT_BOOT in keys:
        readings[NEXT_BOOT] = _read_next_boot() if snapshot else {}
    return readings


def _read_next_boot() -> Dict[str, Any]:
    from lifecycle.node.boot.initramfs import initramfs_to_rebuild, initramfs_tool, room_lacking_in_boot
    from lifecycle.node.boot.next_kernel import kernel_of_next_boot

    tool = initramfs_tool()
    files = list(initramfs_to_rebuild(kernel_of_next_boot()).values()) if tool else []
    return {
        "tool": tool,
        "initramfs": files,
        "room_lacking": room_lacking_in_boot(files),
        "is_read_only": bool(files) and is_boot_read_only(),
        "no_trial": why_no_trial(),
        "is_unfinished": os.path.exists(EARLIER_MODULES_UNIT),
    }


def _read_module(name: str, config: List[Tuple[str, str]], snapshot: bool) -> Dict[str, Any]:
    state, own_file = _module_state(name), module_config_file(name)
    configured = _options(name, config)
    earlier = text_of(module_loaded_with_file(name))
    given = configured if earlier is None else _options(name, [("", earlier)])
    later = [(path, text) for path, text in config if _modprobe_order(path) > _modprobe_order(own_file)]
    reading: Dict[str, Any] = {
        "state": state,
        "in_use": (text_of("/sys/module/" + name + "/refcnt") or "").strip() != "0",
        "has_boot_file": os.path.exists(module_boot_file(name)),
        "has_config_file": os.path.exists(own_file),
        "shown": _shown_options(name) if state == "loaded" else {},
        "configured": {option: value for option, (value, _) in configured.items()},
        "given": {option: value for option, (value, _) in given.items()},
        "overrides": _options(name, later),
        "is_unfinished": os.path.exists(EARLIER_MODULES_UNIT),
        **_rules_of_others(name, config),
    }
    if snapshot and state in ("loaded", "unloaded"):
        described = output_of(["modinfo", "--parameters", name], check=False)
        reading["accepts"] = sorted({*reading["shown"], *re.findall(r"(?m)^([\w.]+):", described)})
        reading["in_fixed_initramfs"] = _is_in_image_initramfs(name)
        reading["drives"] = _links_and_disks_of(name)
    return reading


def _rules_of_others(name: str, config: List[Tuple[str, str]]) -> Dict[str, Optional[str]]:
    """Returns what keeps a boot from loading the module, and what would load it in spite of our block."""
    rules = [
        (path, words)
        for path, text in config
        if path != module_config_file(name)
        for words in map(_modprobe_words, text.replace("\\\n", "").splitlines())
        if len(words) > 1 and words[1].replace("-", "_") == name
    ]
    # systemd-modules-load obeys a blacklist, though modprobe by name does not.
    barred_by = next((path for path, words in rules if words[0] == "blacklist"), None)
    # Of several `install` lines, the first counts.
    path, command = next(((path, words[2:]) for path, words in rules if words[0] == "install"), ("", []))
    if len(command) == 1 and os.path.basename(command[0]) in ("true", "false"):
        return {"barred_by": barred_by or path, "installed_by": None}
    is_before_ours = path and _modprobe_order(path) < _modprobe_order(module_config_file(name))
    return {"barred_by": barred_by, "installed_by": path if is_before_ours else None}


def _module_state(name: str) -> str:
    if (text_of("/sys/module/" + name + "/initstate") or "").strip() == "live":
        return "loaded"
    for state, index in (("built in", "modules.builtin"), ("unloaded", "modules.dep")):
        lines = (text_of("/lib/modules/" + os.uname().release + "/" + index) or "").splitlines()
        if name in _module_names(line.partition(":")[0] for line in lines):
            return state
    return "missing"


def _module_names(paths: Iterable[str]) -> Set[str]:
    return {path.rpartition("/")[2].partition(".ko")[0].replace("-", "_") for path in paths if ".ko" in path}


def _links_and_disks_of(name: str) -> List[str]:
    """Returns the active links and fixed disks that the module drives, directly or through their controller."""
    links = [path for path in glob.glob("/sys/class/net/*/") if text_of(path + "operstate") == "up\n"]
    disks = [path for path in glob.glob("/sys/block/*/") if text_of(path + "removable") == "0\n"]
    driven = tuple(os.path.realpath(path) + "/" for path in glob.glob("/sys/module/" + name + "/drivers/*/*"))
    return sorted(path.split("/")[-2] for path in links + disks if os.path.realpath(path).startswith(driven))


def _is_in_image_initramfs(name: str) -> bool:
    """Returns whether the module is in the initramfs of the node's image, which a rebuild does not change."""
    initramfs = "/boot/initrd.img-" + os.uname().release
    if not (os.path.exists("/etc/lifecycle/image.json") and os.path.exists(initramfs)):
        return False
    return name in _module_names(output_of(["lsinitramfs", initramfs]).splitlines())


def _modprobe_order(path: str) -> Tuple[bool, str]:
    return path == "/proc/cmdline", os.path.basename(path)


def _modprobe_config() -> List[Tuple[str, str]]:
    """Returns each source of modprobe's config with its text. The last one wins."""
    paths = {}
    for folder in (top + "/modprobe.d" for top in _MODPROBE_FOLDERS):
        for file in os.listdir(folder) if os.path.isdir(folder) else ():
            if file.endswith(".conf") and not file.startswith("."):
                paths[file] = folder + "/" + file
    words = _modprobe_words(text_of("/proc/cmdline") or "")
    arguments = (re.fullmatch(r"([\w-]+)\.([^=]+)=?(.*)", word) for word in words)
    from_kernel = "\n".join('options {} {}="{}"'.format(*argument.groups()) for argument in arguments if argument)
    lists = (word.partition("=")[2] for word in words if word.startswith(("modprobe.blacklist=", "module_blacklist=")))
    from_kernel += "".join("\nblacklist " + name for names in lists for name in names.split(","))
    return [(paths[file], text_of(paths[file]) or "") for file in sorted(paths)] + [("/proc/cmdline", from_kernel)]


def _modprobe_words(line: str) -> List[str]:
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', line)]


def _options(name: str, config: List[Tuple[str, str]]) -> Dict[str, Tuple[str, str]]:
    """Returns, for each option, its last value and the file that sets it."""
    options = {}
    for path, text in config:
        for words in map(_modprobe_words, text.replace("\\\n", "").splitlines()):
            if [word.replace("-", "_") for word in words[:2]] == ["options", name]:
                for option, _, value in (word.partition("=") for word in words[2:]):
                    options[option.replace("-", "_")] = (value or "1", path)
    return options


def _shown_options(name: str) -> Dict[str, str]:
    shown = {}
    if name == "nvidia":
        for line in (text_of("/proc/driver/nvidia/params") or "").splitlines():
            option, _, text = line.partition(": ")
            shown["NVreg_" + _NVIDIA_SHOWS_AS.get(option, option)] = text.strip('"')
    folder = "/sys/module/" + name + "/parameters"
    for option in os.listdir(folder) if os.path.isdir(folder) else ():
        value = _parameter(folder + "/" + option)
        if value is not None:
            shown[option.replace("-", "_")] = value
    return shown


def _parameter(path: str) -> Optional[str]:
    try:
        return (text_of(path) or "").strip()
    except OSError:  # Some can only be written.
        return None
