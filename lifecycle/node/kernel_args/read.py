"""Reads the kernel's arguments."""

import re
from typing import Any, Dict, List

from lifecycle.node.boot.trial import (
    GRUB_MENU,
    boot_loader,
    has_fallback,
    is_boot_read_only,
    why_no_trial,
)
from lifecycle.node.reading import Readings, UnreadableError, output_of, text_of

# These files are shell scripts, and grub-mkconfig reads them in this order.
_PRINT_GRUB_DEFAULTS = """
for file in /etc/default/grub /etc/default/grub.d/*.cfg; do if [ -e "$file" ]; then . "$file" >&2; fi; done
printf %s "$GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT"
"""


def kernel_argument_name(word: str) -> str:
    return word.partition("=")[0].replace("-", "_")


def kernel_argument_file(name: str) -> str:
    return "/etc/default/grub.d/zz-lifecycle-" + name + ".cfg"


def kernel_arguments_in(line: str) -> List[str]:
    """Returns the kernel's arguments without quotes, which GRUB moves around. What follows `--` is for init."""
    words = [re.sub(r"""["'\\]""", "", word) for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line)]
    return words[: words.index("--")] if "--" in words else words


def read_kernel_args(keys: Dict[str, Any], snapshot: bool) -> Readings:
    running = kernel_arguments_in(text_of("/proc/cmdline") or "")
    boot: Dict[str, Any] = {"loader": boot_loader()}
    if boot["loader"] in ("grub", "grubby"):
        boot.update(_read_grub() if boot["loader"] == "grub" else _read_grubby(snapshot or any(keys.values())))
    if snapshot:
        boot.update(no_trial=why_no_trial(), is_read_only=is_boot_read_only())
    boot["managed"] = [key.partition("/")[0] for key in keys]
    readings = {}
    for key in keys:
        name = key.partition("/")[0]
        readings[key] = dict(boot, name=name, running=running, drop_in=text_of(kernel_argument_file(name)))
    return readings


def _read_grub() -> Dict[str, Any]:
    entries = re.findall(r"(?ms)^menuentry .*?^}", text_of(GRUB_MENU) or "")
    lines = (re.findall(r"(?m)^\s*linux(?:efi|16)?\s+\S+(.*)", entry) for entry in entries)
    # An entry that tries a boot without an initramfs has the usual line last.
    line = next((found[-1] for found in lines if found), None)
    if line is None:
        raise UnreadableError(GRUB_MENU + " has no entry for Linux")
    defaults = kernel_arguments_in(output_of(["sh", "-c", _PRINT_GRUB_DEFAULTS]))
    return {"at_boot": kernel_arguments_in(line), "configured": defaults, "has_fallback": has_fallback()}


def _grubby_lines(which: str) -> Dict[str, str]:
    listing = output_of(["grubby", "--info=" + which])
    return dict(re.findall(r'(?m)^kernel="?(.*?)"?\nargs="(.*)"$', listing))


def _read_grubby(every_entry: bool) -> Dict[str, Any]:
    lines = list(_grubby_lines("DEFAULT").values())
    if not lines:
        raise UnreadableError("grubby names no default kernel")
    at_boot, entries = kernel_arguments_in(lines[0]), _grubby_lines("ALL") if every_entry else {}
    return {"at_boot": at_boot, "configured": at_boot, "entries": entries}
