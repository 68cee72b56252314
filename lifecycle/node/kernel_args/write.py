"""Sets the kernel's arguments in the boot loader."""

import re
from pathlib import Path
from typing import Any, Dict, List

from lifecycle.node.atomic import replace_file
from lifecycle.node.boot.fallback import allow_one_try, run_boot_tool, sync_boot, write_fallback
from lifecycle.node.boot.trial import (
    EARLIER_MODULES_UNIT,
    FALLBACK_FILE,
    GRUB_MENU,
    has_fallback,
)
from lifecycle.node.changes import NotWrittenError
from lifecycle.node.labels import give_default_label, make_folders
from lifecycle.node.reading import has_program

Item = Dict[str, Any]
MENU = Path(GRUB_MENU)
FALLBACK = Path(FALLBACK_FILE)


def write_drop_in(item: Item, check: bool) -> bool:
    file = Path(item["file"])
    differs = (file.read_text(errors="replace") if file.exists() else None) != item["drop_in"]
    if differs and not check:
        if item["drop_in"] is None:
            file.unlink()
        else:
            make_folders(bytes(file.parent))
            replace_file(file, item["drop_in"], on_new=give_default_label)
    return bool(differs)


def menu_lines() -> List[bytes]:
    return re.findall(rb"(?m)^\s*linux.*", MENU.read_bytes())


def with_update_grub(items: List[Item], is_trial: bool, check: bool) -> List[str]:
    # A fallback that the modules have written has the running arguments too, and the earlier initramfs.
    is_shared = has_fallback() and Path(EARLIER_MODULES_UNIT).exists()
    if is_trial and not is_shared and not check:
        if FALLBACK.exists() and not has_fallback():
            raise NotWrittenError(f"{FALLBACK} is in use, so the kernel's arguments cannot be tried")
        write_fallback()
    changed, before = [item["name"] for item in items if write_drop_in(item, check)], menu_lines()
    is_left_over = has_fallback() and not is_trial and not is_shared
    if not check:
        # Also with no drop-in changed: an earlier run may have ended between the two.
        run_boot_tool("update-grub")
        if is_trial:
            allow_one_try()
        elif is_left_over:
            FALLBACK.unlink()
    return changed or ([str(MENU)] if is_trial or is_left_over or menu_lines() != before else [])


def plain(words: List[str]) -> List[str]:
    return [name.replace("-", "_") + equals + value for name, equals, value in (word.partition("=") for word in words)]


def grubby_entries(name: str) -> Dict[str, List[str]]:
    lines = re.findall(r'(?m)^kernel="?(.*?)"?\nargs="(.*)"$', run_boot_tool("grubby", "--info=ALL"))
    return {
        kernel: [word for word in line.split() if word.partition("=")[0].replace("-", "_") == name]
        for kernel, line in lines
    }


def grubby_set(kernel: str, present: List[str], words: List[str]) -> None:
    # Once for each occurrence, since some versions remove only one at a time.
    for word in present:
        run_boot_tool("grubby", "--update-kernel", kernel, "--remove-args", word.partition("=")[0])
    if words:
        run_boot_tool("grubby", "--update-kernel", kernel, "--args", " ".join(words))


def with_grubby(item: Item, check: bool) -> bool:
    """Sets an argument in all entries, including future ones, and then each entry's own value from a snapshot."""
    found = grubby_entries(item["name"])
    entries: Dict[str, List[str]] = item["entries"] or {}
    wanted = {kernel: entries.get(kernel, list(item["words"])) for kernel in found}
    differs = any(plain(found[kernel]) != plain(words) for kernel, words in wanted.items())
    if differs and not check:
        grubby_set("ALL", [word for words in found.values() for word in words], item["words"])
        for kernel, words in wanted.items():
            if words != item["words"]:
                grubby_set(kernel, item["words"], words)
    return differs


def write_kernel_args(order: Dict[str, Any], check: bool) -> List[str]:
    if has_program("update-grub") and MENU.exists():
        changed = with_update_grub(order["arguments"], order["trial"], check)
    else:
        changed = [item["name"] for item in order["arguments"] if with_grubby(item, check)]
    if changed and not check:
        sync_boot()
    return changed
