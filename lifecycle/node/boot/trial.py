"""Has GRUB try its default entry once, and then go back to the arguments and modules that the node runs with."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Callable, Dict, Optional

from lifecycle.node.atomic import replace_file
from lifecycle.node.changes import run_tool

RunProgram = Callable[..., str]
"""Takes a program and its arguments, and returns its output."""
GRUB_MENU = "/boot/grub/grub.cfg"
FALLBACK_FILE = "/boot/grub/custom.cfg"
FALLBACK_HEADING = "# Managed by lifecycle, until a boot with new kernel arguments is confirmed.\n"
FELL_BACK = "lifecycle.fell_back=1"
TRIAL_VARIABLE = "lifecycle_trial"
EARLIER_MODULES_UNIT = "/etc/systemd/system/lifecycle-earlier-modules.service"
"""Puts the modules' files back in a fallback boot. It exists from the start of their change until that is confirmed."""
_WANTS_EARLIER_MODULES = "systemd.wants=" + os.path.basename(EARLIER_MODULES_UNIT)
_LOADER_INFO = "/sys/firmware/efi/efivars/LoaderInfo-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
_NO_TRIAL_WITH = {
    "grubby": "grubby changes every entry for good",
    "image": "the node boots from an entry that imaging writes",
    None: "GRUB did not start the node",
}
_LINUX_LINE = r"(?m)^([ \t]*linux(?:efi|16)?[ \t]+(\S+)).*"
# GRUB tries the new entry only if it could save that the one try is used up.
_CHOICE = """
set lifecycle_default="$default"
set default=lifecycle-fallback
if [ -n "${0}" ]; then
  set {0}=
  if save_env {0}; then set default="$lifecycle_default"; fi
fi
"""


def boot_file_text(path: str) -> str:
    return Path(path).read_text(errors="surrogateescape") if os.path.exists(path) else ""


def boot_loader() -> Optional[str]:
    """Returns `grub` for GRUB with update-grub, `grubby`, `image` for a node in slots, or None for any other."""
    if os.path.exists("/etc/lifecycle/image.json"):
        return "image"
    # GRUB's files may be left over from before another loader took its place.
    started_by = (boot_file_text(_LOADER_INFO) or "GRUB").replace("\0", "")
    if "GRUB" not in started_by or " BOOT_IMAGE=" not in " " + boot_file_text("/proc/cmdline"):
        return None
    if shutil.which("update-grub") and os.path.exists(GRUB_MENU):
        return "grub"
    return "grubby" if shutil.which("grubby") else None


def is_boot_read_only() -> bool:
    return os.path.isdir("/boot") and bool(os.statvfs("/boot").f_flag & os.ST_RDONLY)


def has_fallback() -> bool:
    return boot_file_text(FALLBACK_FILE).startswith(FALLBACK_HEADING)


def why_no_trial(run: RunProgram) -> Optional[str]:
    """Returns why this node cannot do a trial boot, or None if it can."""
    loader, menu = boot_loader(), boot_file_text(GRUB_MENU)
    if loader in _NO_TRIAL_WITH:
        return _NO_TRIAL_WITH[loader]
    if os.path.exists(FALLBACK_FILE) and not has_fallback():
        return FALLBACK_FILE + " is in use"
    if "custom.cfg" not in menu or "load_env" not in menu:
        return "grub.cfg does not read custom.cfg and grubenv"
    layers = run("grub-probe", "--target=abstraction", GRUB_MENU).split()
    layers += {"btrfs", "zfs"}.intersection(run("grub-probe", "--target=fs", GRUB_MENU).split())
    return "GRUB cannot count a try on " + layers[-1] if layers else None


def sync_boot(run: RunProgram) -> None:
    """Flushes /boot, since the boot loader does not replay the journal. sync() would hang on a dead NFS server."""
    run("sync", "--file-system", "/boot")


def write_fallback(run: RunProgram, initramfs: Optional[Dict[str, str]] = None) -> None:
    """Writes a GRUB entry with what the node runs now, and makes that the default for every boot."""
    command_line = boot_file_text("/proc/cmdline").replace(" " + _WANTS_EARLIER_MODULES, "")
    if os.path.exists(EARLIER_MODULES_UNIT):
        command_line = _WANTS_EARLIER_MODULES + " " + command_line
    config = fallback_config(boot_file_text(GRUB_MENU), command_line, initramfs)
    replace_file(FALLBACK_FILE, config, os.stat(GRUB_MENU).st_mode & 0o777)
    sync_boot(run)


def allow_one_try(run: RunProgram) -> None:
    """Makes the next boot, and only that, use the new entry."""
    run("grub-editenv", "-", "set", TRIAL_VARIABLE + "=1")


def fallback_config(menu: str, command_line: str, initramfs: Optional[Dict[str, str]] = None) -> str:
    """Returns the running kernel's entry, or failing that the first, with the running arguments.

    `initramfs` has, by its path in /boot, the file to load in place of an entry's own.
    """
    words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', command_line)]
    arguments = [word for word in words if not word.startswith("BOOT_IMAGE=") and word != FELL_BACK]
    entries = re.findall(r"(?ms)^[ \t]*menuentry [^\n]*\n(.*?)^[ \t]*}", menu)
    kernels = [(line.group(2), entry) for entry in entries for line in re.finditer(_LINUX_LINE, entry)]
    entry = next((entry for kernel, entry in kernels if "BOOT_IMAGE=" + kernel in words), kernels[0][1])
    quoted = " ".join(map(shlex.quote, [FELL_BACK, *arguments]))
    body = re.sub(_LINUX_LINE, lambda line: line.group(1) + " " + quoted, entry)
    for own, earlier in (initramfs or {}).items():
        body = re.sub(r"(?m)^([ \t]*initrd.*/)" + re.escape(own) + r"(?!\S)", r"\g<1>" + earlier, body)
    # With GRUB_SAVEDEFAULT, this entry would stay the default after it is gone.
    body = re.sub(r"(?m)^[ \t]*savedefault\n", "", body)
    title = "menuentry 'The earlier kernel arguments and modules' --id lifecycle-fallback {\n"
    return FALLBACK_HEADING + title + body + "}" + _CHOICE.format(TRIAL_VARIABLE)


def run_boot_tool(*argv: str) -> str:
    """Runs a program that changes what boots. Building an initramfs for each kernel can take many minutes."""
    return run_tool(*argv, seconds=3600)
