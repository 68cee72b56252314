"""Has GRUB try its default entry once, and then go back to the arguments and modules that the node runs with."""

import os
import re
import shlex
from typing import Dict, Optional

from lifecycle.node.atomic import replace_file
from lifecycle.node.boot.trial import (
    EARLIER_MODULES_UNIT,
    FALLBACK_FILE,
    FALLBACK_HEADING,
    FELL_BACK,
    GRUB_MENU,
    boot_file_text,
)
from lifecycle.node.changes import run_tool

TRIAL_VARIABLE = "lifecycle_trial"
_WANTS_EARLIER_MODULES = "systemd.wants=" + os.path.basename(EARLIER_MODULES_UNIT)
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


def run_boot_tool(*argv: str) -> str:
    """Runs a program that changes what boots. Building an initramfs for each kernel can take many minutes."""
    return run_tool(*argv, seconds=3600)


def sync_boot() -> None:
    """Flushes /boot, since the boot loader does not replay the journal. sync() would hang on a dead NFS server."""
    run_boot_tool("sync", "--file-system", "/boot")


def write_fallback(initramfs: Optional[Dict[str, str]] = None) -> None:
    """Writes a GRUB entry with what the node runs now, and makes that the default for every boot."""
    command_line = boot_file_text("/proc/cmdline").replace(" " + _WANTS_EARLIER_MODULES, "")
    if os.path.exists(EARLIER_MODULES_UNIT):
        command_line = _WANTS_EARLIER_MODULES + " " + command_line
    config = fallback_config(boot_file_text(GRUB_MENU), command_line, initramfs)
    replace_file(FALLBACK_FILE, config, os.stat(GRUB_MENU).st_mode & 0o777)
    sync_boot()


def allow_one_try() -> None:
    """Makes the next boot, and only that, use the new entry."""
    run_boot_tool("grub-editenv", "-", "set", TRIAL_VARIABLE + "=1")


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
