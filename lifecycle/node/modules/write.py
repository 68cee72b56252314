"""Loads and unloads kernel modules, and rebuilds the initramfs."""

import base64
import contextlib
import glob
import os
from functools import partial
from pathlib import Path
from typing import Any, Dict, List

from lifecycle.node.atomic import replace_file
from lifecycle.node.boot.fallback import allow_one_try, run_boot_tool, sync_boot, write_fallback
from lifecycle.node.boot.initramfs import (
    EarlierInitramfs,
    drop_earlier_initramfs,
    earlier_initramfs,
    initramfs_to_rebuild,
    initramfs_tool,
    modprobe_config_now,
)
from lifecycle.node.boot.next_kernel import kernel_of_next_boot
from lifecycle.node.boot.trial import (
    EARLIER_MODULES_UNIT,
    FALLBACK_FILE,
    has_fallback,
    why_no_trial,
)
from lifecycle.node.changes import REMEMBERED

Item = Dict[str, str]
# For a node with no initramfs under a usual name in /boot.
REBUILD_ALL_ARGUMENTS = {"update-initramfs": ("-u", "-k", "all"), "dracut": ("--force", "--regenerate-all")}
OUR_FILES = ("/etc/modprobe.d/zz-lifecycle-*.conf", "/etc/modules-load.d/zz-lifecycle-*.conf")
UNIT = Path(EARLIER_MODULES_UNIT)
# It is not enabled. Only the fallback entry's command line asks for it.
UNIT_HEAD = """\
[Unit]
Description=Put back the kernel modules' files from before a failed trial boot
DefaultDependencies=no
After=systemd-remount-fs.service
Before=systemd-modules-load.service systemd-udevd.service systemd-udev-trigger.service sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
"""


def is_loaded(item: Item) -> bool:
    return Path("/sys/module", item["name"], "initstate").exists()


def is_unused(item: Item) -> bool:
    count = Path("/sys/module", item["name"], "refcnt")
    return count.exists() and count.read_text().strip() == "0"


def record_loaded_options(item: Item) -> None:
    """Records the options that a module was loaded with. The kernel hides many, so nothing else can tell."""
    record = Path(item["loaded_with_file"])
    if is_loaded(item) and not record.exists():
        lines = run_boot_tool("modprobe", "--showconfig").splitlines(keepends=True)
        record.parent.mkdir(exist_ok=True)
        record.write_text("".join(line for line in lines if line.startswith(f"options {item['name']} ")))


def forget_loaded_options(item: Item) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(item["loaded_with_file"])


def write_earlier_modules_unit() -> None:
    files = [path for pattern in OUR_FILES for path in sorted(glob.glob(pattern))]
    steps = [f"rm -f {' '.join(OUR_FILES)}"]
    steps += [f"echo {base64.b64encode(Path(path).read_bytes()).decode()} | base64 -d > {path}" for path in files]
    UNIT.parent.mkdir(parents=True, exist_ok=True)
    replace_file(UNIT, UNIT_HEAD + "".join(f'ExecStart=/bin/sh -c "{step}"\n' for step in steps))


def prepare_modules(order: Dict[str, Any], check: bool) -> List[str]:
    """Prepares the fallback boot before the files change, and remembers what `write_modules` needs to know."""
    is_unfinished = UNIT.exists()
    begun = REMEMBERED["modules"] = {
        "rebuilds": bool(order["reconfigured"]) or is_unfinished,
        "is_trial": order["reboots"] and not why_no_trial(),
        "config": None if is_unfinished else modprobe_config_now(),
    }
    if check:
        return []
    for item in order["reconfigured"]:
        record_loaded_options(item)
    if (begun["rebuilds"] or begun["is_trial"]) and not is_unfinished:
        write_earlier_modules_unit()
        if begun["is_trial"]:
            run_boot_tool("sync", "--file-system", str(UNIT))
            write_fallback()
    return []


def finish(begun: Dict[str, Any]) -> None:
    """Rebuilds the initramfs, and then sets up the trial boot or removes the fallback."""
    tool = initramfs_tool() if begun["rebuilds"] else None
    files = initramfs_to_rebuild(kernel_of_next_boot()) if tool else {}
    config, copies = modprobe_config_now(), {release: EarlierInitramfs(file) for release, file in files.items()}
    stale = {release: file for release, file in files.items() if not copies[release].put_back(config)}
    if tool:
        drop_earlier_initramfs(except_for=list(stale.values()))
    for release in stale:
        copies[release].keep(begun["config"])
    if begun["is_trial"]:
        in_boot = partial(os.path.relpath, start="/boot")
        write_fallback({in_boot(file): in_boot(earlier_initramfs(file)) for file in stale.values()})
    for release, file in stale.items():
        run_boot_tool(*(("dracut", "--force", file) if tool == "dracut" else (str(tool), "-u", "-k")), release)
        copies[release].note_replacement()
    if tool and not files:
        run_boot_tool(tool, *REBUILD_ALL_ARGUMENTS[tool])
    if begun["is_trial"]:
        allow_one_try()
    elif begun["rebuilds"]:
        if has_fallback() and begun["config"] is None:
            os.remove(FALLBACK_FILE)
        UNIT.unlink()
    if files or begun["is_trial"]:
        sync_boot()


def unload(items: List[Item], check: bool) -> List[str]:
    """Unloads unused modules, and returns their names. `modprobe -r` would also unload their dependencies."""
    done: List[str] = []
    while True:
        item = next((each for each in items if each["name"] not in done and is_unused(each)), None)
        if not item:
            return done
        if not check:
            run_boot_tool("rmmod", item["name"])
            forget_loaded_options(item)
        done.append(item["name"])


def load(item: Item, check: bool) -> bool:
    # For a module that is loaded or built in, a dry run has nothing to print.
    if is_loaded(item) or not run_boot_tool("modprobe", "--dry-run", "--verbose", item["name"]).strip():
        return False
    if not check:
        run_boot_tool("modprobe", item["name"])
        forget_loaded_options(item)
    return True


def write_modules(order: Dict[str, Any], check: bool) -> List[str]:
    """Runs after the files have changed."""
    begun = REMEMBERED["modules"]
    changed = unload(order["unload"], check)
    if not check:
        finish(begun)
    if begun["rebuilds"] and initramfs_tool():
        changed.append("the initramfs")
    return changed + [item["name"] for item in order["load"] if load(item, check)]
